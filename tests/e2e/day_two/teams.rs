//! Teams in namespaces of their own, under an operator that sees no other, and under the company's CA.

use anyhow::ensure;
use futures::future::try_join_all;
use serde_json::json;

use super::Scene;
use crate::lab::company::Company;
use crate::lab::full::{EtcdClient, Node};
use crate::lab::{self, Lab, PATIENCE, Result, Run, Test, eventually};

const CONSENT: &str = "stretchplane.dev/secrets-from";

pub fn tests() -> Vec<Test> {
    lab::tests![use_their_keys_through_rotations_with_no_step_by_hand]
}

struct Team {
    name: &'static str,
    namespace: String,
}

impl Team {
    fn secret(&self) -> String {
        format!("orders-client-{}", self.name)
    }

    /// With whatever its own Secret holds, as an application that reads its files again.
    async fn writes(&self, node: &Node) -> Result<EtcdClient> {
        eventually(&format!("{} to write", self.name), PATIENCE, async || {
            let client = EtcdClient::new(node, &self.namespace, &self.secret()).await?;
            client.try_put(&format!("{}/last", self.name), "x").await?;
            Ok(client)
        })
        .await
    }
}

async fn use_their_keys_through_rotations_with_no_step_by_hand(lab: Lab) -> Result {
    let world = lab.world().await?;
    let home = &world.namespace;
    let billing = Team {
        name: "billing",
        namespace: world
            .add_namespace("billing", json!({CONSENT: format!("other, {home}")}))
            .await?,
    };
    let shop = Team {
        name: "shop",
        namespace: world.add_namespace("shop", json!({})).await?,
    };
    let narrow = format!(
        "--set=watchNamespaces={{{home},{},{}}}",
        billing.namespace, shop.namespace
    );
    let narrow = [&*narrow];
    try_join_all(world.nodes.iter().map(|node| world.install(node, &narrow))).await?;
    let mut pry = world["east"].tool("kubectl")?;
    pry.env("KUBECONFIG", world["east"].operators_kubeconfig()?);
    let refusal = pry
        .args(["get", "secrets", "--namespace=kube-system"])
        .attempt()
        .await?;
    ensure!(refusal.stderr.contains("Forbidden"), "{refusal:?}");

    let mut scene = Scene::found(&world, world.etcd("orders")).await?;
    let client = |team: &Team| json!({"name": team.name, "namespace": team.namespace, "grants": [{"prefix": format!("{}/", team.name), "access": "ReadWrite"}]});
    scene.orders.spec["clients"] = json!([client(&billing), client(&shop)]);
    let plan = scene.plan().await.unwrap_or_else(|error| error.to_string());
    ensure!(plan.contains("consented"), "{plan}");
    scene.apply().await?;
    scene
        .reaches("Available=True Stalled=True/NoConsent")
        .await?;
    scene
        .says("Stalled", "the client shop gets no Secret")
        .await?;
    let old = billing.writes(&world["west"]).await?;
    for node in &world.nodes {
        assert_eq!(
            node.find("secrets", &shop.namespace, &shop.secret())
                .await?,
            None
        );
        node.patch(
            "namespaces",
            "",
            &shop.namespace,
            &json!({"metadata": {"annotations": {CONSENT: home}}}),
        )
        .await?;
    }
    scene.orders.ready().await?;
    shop.writes(&world["north"])
        .await?
        .is_refused("get billing/last", "permission denied")
        .await?;

    scene.run("rotate NAME --client billing").await?;
    old.is_refused("get billing/last", "permission denied")
        .await?;
    the_companys_ca_takes_over(&mut scene, [&billing, &shop]).await?;

    scene.orders.spec["clients"] = json!([client(&billing)]);
    scene.apply().await?;
    eventually("the Secret to go with its client", PATIENCE, async || {
        for node in &world.nodes {
            ensure!(
                node.find("secrets", &shop.namespace, &shop.secret())
                    .await?
                    .is_none()
            );
        }
        Ok(())
    })
    .await
}

async fn the_companys_ca_takes_over(scene: &mut Scene<'_>, teams: [&Team; 2]) -> Result {
    let (world, company) = (scene.world, Company::new()?);
    let secret =
        json!({"metadata": {"name": "team-ca"}, "stringData": company.issue("orders", |_| {})?});
    scene
        .east
        .create("secrets", &world.namespace, &secret)
        .await?;
    scene.orders.spec["tls"] = json!({"authoritySecretName": "team-ca"});
    let writer = scene.client.keep_writing();
    scene.apply().await?;
    scene
        .reaches("Ready=True Progressing=False/RotatingCertificates")
        .await?;
    let writes = writer.stop().await?;
    scene.run("rotate NAME --ca --drop-old --yes").await?;
    scene.orders.ready().await?;
    scene
        .orders
        .client(scene.east)
        .await?
        .has_all(&writes)
        .await?;
    for node in &world.nodes {
        try_join_all(teams.map(|team| team.writes(node))).await?;
    }

    // An application may know the company's root alone.
    let client = teams[0].writes(scene.east).await?;
    let plant = |files: &serde_json::Value, name: &str| {
        std::fs::write(
            client.files.join(name),
            files[name].as_str().unwrap_or_default(),
        )
    };
    let stranger = company.issue("root", |it| it.is_ca = rcgen::IsCa::NoCa)?;
    plant(&stranger, "ca.crt")?;
    client.put("billing/last", "trusting the root").await?;
    plant(&stranger, "tls.crt")?;
    plant(&stranger, "tls.key")?;
    for pool in ["east", "west", "north"] {
        let attempt = client.only(pool)?.try_put("billing/last", "lost").await;
        ensure!(
            attempt.is_err(),
            "{pool} lets in a certificate of the root's"
        );
    }
    Ok(())
}
