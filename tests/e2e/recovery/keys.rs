//! `restore --prefix`.

use anyhow::{Context, ensure};
use serde_json::json;

use super::{archived, says, tells};
use crate::lab::{self, Lab, Result, Run, Test};

pub fn tests() -> Vec<Test> {
    lab::tests![one_teams_keys_come_back_from_encrypted_backups_while_others_write]
}

async fn one_teams_keys_come_back_from_encrypted_backups_while_others_write(lab: Lab) -> Result {
    let world = lab.world().await?;
    let (s3, [east, west]) = (world.store().await?, ["east", "west"].map(|it| &world[it]));
    let mut orders = world.etcd("orders");
    let may_write = |prefix| json!([{"prefix": prefix, "access": "ReadWrite"}]);
    orders.spec["clients"] = json!([
        {"name": "billing", "grants": may_write("/billing/")},
        {"name": "shop", "grants": may_write("writes/")},
    ]);
    orders.spec["sharedClient"] = json!(false);
    orders.spec["backup"] = s3.at("orders");
    orders.spec["backup"]["encryptionSecretName"] = json!("sealing");
    orders.apply(east).await?;
    tells(&orders, east, "Stalled", "sealing").await?;
    assert_eq!(s3.names("orders", "").await?, [""; 0]);

    let key = lab.tool("age-keygen")?.run().await?;
    let secret = json!({"metadata": {"name": "sealing"}, "stringData": {"age.key": key}});
    for node in &world.nodes {
        node.create("secrets", &world.namespace, &secret).await?;
    }
    orders.ready().await?;
    orders.reaches(east, "BackedUp=True").await?;
    let billing = orders.named_client(west, "billing").await?;
    let shop = orders.named_client(east, "shop").await?;
    let (writer, brokers) = (shop.keep_writing(), orders.containers().await?);
    billing.put("/billing/due", "17").await?;
    billing.put("/billing/paid", "4").await?;
    billing.put_leased("/billing/lock", "held").await?;
    let (_, revision) = billing.dump("/billing/").await?;

    let mut mistake = billing.etcdctl();
    mistake.args(["del", "--prefix", "/billing/"]).run().await?;
    billing.put("/billing/paid", "wrong").await?;
    billing.put("/billing/new", "stays").await?;
    archived(&orders, west, revision).await?;

    let restore = format!("restore orders --prefix /billing/ --revision {revision}");
    let preview = "create 2 keys, change 1 and delete 0";
    says(&orders, west, &restore, 1, preview).await?;
    assert_eq!(billing.get("/billing/due").await?, "");
    let restore = format!("{restore} --yes");
    let said = says(&orders, west, &restore, 0, "Created 2 keys, changed 1").await?;
    for (key, value) in [
        ("due", "17"),
        ("paid", "4"),
        ("lock", "held"),
        ("new", "stays"),
    ] {
        assert_eq!(billing.get(&format!("/billing/{key}")).await?, value);
    }
    says(&orders, west, &restore, 0, "Nothing to do").await?;
    says(
        &orders,
        west,
        "restore orders --undo --yes",
        1,
        "of some keys alone",
    )
    .await?;

    let reversal = said.rsplit('`').nth(1).context(said.clone())?;
    let reversal = format!("{} --yes", reversal.trim_start_matches("stretchplane "));
    says(&orders, west, &reversal, 0, "changed 1 and deleted 2").await?;
    assert_eq!(billing.get("/billing/paid").await?, "wrong");
    assert_eq!(billing.get("/billing/new").await?, "stays");

    shop.has_all(&writer.stop().await?).await?;
    assert_eq!(orders.containers().await?, brokers);
    let plain = s3.names("orders", ".zst").await?;
    ensure!(plain.is_empty(), "{plain:?}");
    Ok(())
}
