//! The agent, beside a real etcd and a real object store.

mod damage;
mod encryption;
mod faults;
mod histories;
mod points;
mod postgres;
mod prefix;
mod stores;
mod volumes;

use std::net::Ipv4Addr;
use std::path::Path;

use anyhow::{Context, ensure};
use serde_json::{Value, json};

use crate::lab::light::{Agent, Etcd, Gateway};
use crate::lab::{Lab, PATIENCE, Result, Run, S3, Test, eventually, tools};

pub fn tests() -> Vec<Test> {
    [
        damage::tests(),
        encryption::tests(),
        faults::tests(),
        histories::tests(),
        points::tests(),
        postgres::tests(),
        prefix::tests(),
        stores::tests(),
        volumes::tests(),
    ]
    .into_iter()
    .flatten()
    .collect()
}

/// An etcd, a store, and an agent that has not been started.
struct Scene {
    lab: Lab,
    s3: S3,
    etcd: Etcd,
    agent: Agent,
}

impl Scene {
    async fn new(lab: &Lab) -> Result<Self> {
        Self::with(lab, &tools::find("etcd")?, &[]).await
    }

    async fn with(lab: &Lab, program: &Path, flags: &[&str]) -> Result<Self> {
        let data = lab.dir().join("data");
        let (s3, etcd) = tokio::try_join!(
            lab.s3(Ipv4Addr::LOCALHOST.into()),
            lab.etcd(program, &data, flags)
        )?;
        let agent = etcd.agent(&s3, s3.at("orders")).await?;
        Ok(Self {
            lab: lab.clone(),
            s3,
            etcd,
            agent,
        })
    }

    /// Has the agent reach the store through a gateway from now on.
    async fn gateway(&mut self) -> Result<Gateway> {
        let gateway = self.s3.gateway().await?;
        self.agent.order["backup"]["endpoint"] = json!(gateway.url());
        Ok(gateway)
    }

    /// The newest object with that ending.
    async fn newest(&self, ending: &str) -> Result<String> {
        let names = self.s3.names("orders", ending).await?;
        names
            .last()
            .cloned()
            .with_context(|| format!("the store has no {ending}"))
    }

    /// What `etcdctl snapshot save` writes.
    async fn saved_by_hand(&self) -> Result<Vec<u8>> {
        let file = self.lab.dir().join("by-hand.db");
        self.etcd
            .etcdctl()
            .args(["snapshot", "save"])
            .arg(&file)
            .run()
            .await?;
        Ok(std::fs::read(file)?)
    }

    /// `backup list --url`, awaiting more arguments.
    fn list(&self) -> std::process::Command {
        let mut list = self.lab.stretchplane();
        list.envs(S3::KEYS)
            .args(["backup", "list", &format!("--url={}/orders", self.s3.url)]);
        list.arg(format!("--endpoint=http://{}", self.s3.address));
        list
    }

    /// Waits until the store offers the engine's present revision, and returns what it holds.
    async fn archived(&self) -> Result<Value> {
        let revision = self.etcd.revision().await?;
        eventually("the store to catch up", PATIENCE * 2, async || {
            let catalogue: Value = serde_json::from_str(&self.list().arg("-o=json").run().await?)?;
            let history = catalogue["timelines"][0].clone();
            let last = history["windows"].as_array().and_then(|it| it.last());
            ensure!(
                last.is_some_and(|it| it["lastRevision"].as_i64() >= Some(revision)),
                "it has {history}"
            );
            Ok(history)
        })
        .await
    }

    async fn latest_is_the_present(&self) -> Result {
        let restored = self.agent.restore(json!("Latest")).await?;
        ensure!(
            restored.dump().await?.0 == self.etcd.dump().await?.0,
            "the restored keys differ"
        );
        Ok(())
    }

    /// Fails unless a seed with these fields is refused in these words.
    async fn refuses(&self, fields: Value, words: &str) -> Result {
        let outcome = self.agent.seed(fields).await;
        let is_refused = outcome
            .as_ref()
            .is_err_and(|why| why.to_string().contains(words));
        ensure!(is_refused, "{outcome:?} does not say {words:?}");
        Ok(())
    }
}

/// Bytes that do not compress.
fn noise(length: usize) -> Vec<u8> {
    rand::random_iter().take(length).collect()
}
