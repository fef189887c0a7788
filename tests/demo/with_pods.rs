//! The story in the full tier.

use std::net::SocketAddr;

use anyhow::ensure;
use serde_json::json;

use crate::doorway::Doorway;
use crate::lab::full::{EtcdClient, MEMBERS, Node, Site, World, http_address};
use crate::lab::monitoring::rule_file;
use crate::lab::{Lab, Prometheus, Result, Run, free_address};
use crate::narrator::{Narrator, compare};

/// With a doorway, the lab is kept.
pub async fn tell(lab: Lab, site: &Site, doorway: Option<Doorway>, is_postgres: bool) -> Result {
    let mut say = Narrator::new();
    let cgroups = site.cgroup_version();
    let engine = if is_postgres { "PostgreSQL" } else { "etcd" };
    println!(
        "One {engine} across three real Kubernetes clusters, all on this machine (cgroup v{cgroups}).\n"
    );
    let world = lab.bare_world("data").await?;
    say.done("Booted the clusters east, west and north");

    world.bootstrap().await?;
    world.ensure_installed().await?;
    let leader = &world.settled().await?.name;
    say.done(format!(
        "Installed the chart in each; the operators elected {leader}"
    ));

    match is_postgres {
        true => crate::postgres::tell(&lab, &world, &mut say, doorway.is_some()).await?,
        false => tell_of_etcd(&world, say, doorway.is_some()).await?,
    }
    match doorway {
        Some(doorway) => keep(&lab, site, &world, doorway).await,
        None => Ok(()),
    }
}

async fn tell_of_etcd(world: &World, mut say: Narrator, is_kept: bool) -> Result {
    let doomed = world.settled().await?;
    let survivors = world.others(doomed);
    let (lost, witness) = (&doomed.name, survivors[0]);
    let mut orders = world.etcd("orders");
    orders.spec["backup"] = world.store().await?.at("orders");
    say.done("Started an S3 server for backups");
    orders.apply(doomed).await?;
    orders.ready().await?;
    say.done(format!(
        "Applied one StretchCluster in {lost}; it is Ready in all three"
    ));
    say.show(&table(witness).await?);

    orders
        .client(doomed)
        .await?
        .only(lost)?
        .put("order-1", "shipped")
        .await?;
    say.done(format!("Wrote order-1=shipped through {lost}, over TLS"));
    let before = witness.metrics().await?;

    doomed.kill().await?;
    say.done(format!(
        "Killed {lost}: its API server, its operators and its broker"
    ));
    let leader = world.leader_among(&survivors).await?;
    say.done(format!("The other two elected {}", leader.name));
    for node in &survivors {
        let value = orders
            .client(node)
            .await?
            .only(&node.name)?
            .get("order-1")
            .await?;
        ensure!(value == "shipped", "{} read {value:?}", node.name);
        say.done(format!("Read order-1={value} through {}", node.name));
    }
    orders
        .reaches(witness, "Available=True Degraded=True/ClusterUnreachable")
        .await?;
    say.done(format!("The status in {} says what happened", witness.name));
    let screen = witness.stretchplane().arg("status").attempt().await?.stdout;
    ensure!(screen.starts_with("DEGRADED"), "status says:\n{screen}");
    say.show(&format!(
        "$ stretchplane status --context {}\n{screen}",
        witness.name
    ));
    let after = witness.metrics().await?;

    doomed.boot().await?;
    orders.ready().await?;
    world.settled().await?;
    say.done(format!("Booted {lost} again; Ready is back in all three"));

    let client = orders.client(witness).await?;
    undo_a_delete(&mut say, &client, witness).await?;
    orders.ready().await?;

    let old = orders.containers().await?;
    let writer = client.keep_writing();
    orders.spec["image"] = json!(world.images.next_etcd);
    orders.apply(doomed).await?;
    orders.ready().await?;
    let writes = writer.stop().await?;
    let new = orders.containers().await?;
    ensure!(
        old.iter().all(|(pod, id)| new[pod] != *id),
        "some broker was not rolled"
    );
    client.has_all(&writes).await?;
    say.done("Changed the image; every broker was restarted, under a client that writes");
    say.show(&format!(
        "{} writes acknowledged, none lost; at most {:.1} s between two",
        writes.acknowledged.len(),
        writes.longest_gap.as_secs_f64()
    ));

    compare(&witness.name, &before, &after);
    if is_kept {
        // The S3 server ends with this process.
        orders.spec["backup"].take();
        orders.apply(doomed).await?;
    }
    Ok(())
}

async fn undo_a_delete(say: &mut Narrator, client: &EtcdClient, node: &Node) -> Result {
    client.put_leased("order-2", "packing").await?;
    let (before, revision) = client.dump("order-").await?;
    client
        .etcdctl()
        .args(["del", "--prefix", "order-"])
        .run()
        .await?;
    ensure!(client.dump("order-").await?.0.is_null());
    say.done("Wrote order-2 under a lease, and then deleted every order by mistake");
    client.put("order-3", "placed").await?;
    say.done("Wrote order-3, as the application goes on");

    let line = format!("restore orders --prefix order- --revision {revision} --yes");
    let screen = node.stretchplane().args(line.split(' ')).run().await?;
    say.done("Brought the deleted orders back, into the live engine");
    say.show(&format!("$ stretchplane {line}\n{screen}"));
    let (after, _) = client.dump("order-").await?;
    for (index, field) in [(0, "value"), (1, "value"), (1, "lease")] {
        ensure!(
            after[index][field] == before[index][field],
            "{after} lacks {before}"
        );
    }
    ensure!(client.get("order-3").await? == "placed");
    let lease = after[1]["lease"].as_i64().unwrap_or_default();
    say.done(format!(
        "Read order-1, order-2 with its lease {lease:x}, and order-3"
    ));
    Ok(())
}

async fn table(node: &Node) -> Result<String> {
    let table = node
        .kubectl(&["get", "stretch", "--namespace", "data"])
        .await?;
    Ok(format!(
        "$ kubectl --context {} get stretch -n data\n{table}",
        node.name
    ))
}

async fn keep(lab: &Lab, site: &Site, world: &World, doorway: Doorway) -> Result {
    let prometheus = doorway.lead_to(site, start_prometheus(lab, site, world).await?)?;
    std::fs::create_dir_all(site.dir().join("bin"))?;
    std::fs::copy(
        crate::lab::tools::stretchplane(),
        site.dir().join("bin/stretchplane"),
    )?;
    site.keep()?;
    let script = site.script_path();
    let script = script.display();
    println!(
        "
It is all still running. Prometheus, with the chart's rules, is at http://{prometheus}/alerts

  {script} enter kubectl --context west get stretch -A
  {script} enter stretchplane status --context west
  {script} halt east   # and: boot east
  {script} destroy     # ends it, and leaves nothing behind"
    );
    Ok(())
}

async fn start_prometheus(lab: &Lab, site: &Site, world: &World) -> Result<SocketAddr> {
    let mut targets = Vec::new();
    for node in &world.nodes {
        for pod in node.operator_pods().await? {
            targets.push((&*node.name, http_address(&pod)?));
        }
    }
    let prometheus = Prometheus {
        address: free_address()?,
    };
    let rules = rule_file(lab, &MEMBERS).await?;
    let arguments = prometheus.configure(&site.dir().join("prometheus"), &targets, &rules)?;
    let mut detach = site.script();
    detach
        .args(["detach", "prometheus", "prometheus"])
        .args(arguments);
    detach.run().await?;
    prometheus.has_scraped(targets.len()).await?;
    Ok(prometheus.address)
}
