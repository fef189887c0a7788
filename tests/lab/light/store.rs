//! The one etcd behind every API server of this process, each of which has its own prefix.
//!
//! They share a revision counter, so this tier cannot show a `resourceVersion` being taken to the
//! wrong cluster. The full tier can.

use std::net::SocketAddr;

use anyhow::Context;
use k8s_openapi::ByteString;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use crate::lab::{Lab, Process, Result, free_address, http, process, tools};

/// etcd's limit on the operations in one transaction.
const BATCH: usize = 128;

pub struct Store {
    pub address: SocketAddr,
    process: Process,
}

impl Store {
    pub async fn shared(lab: &Lab) -> Result<&'static Self> {
        static STORE: OnceCell<Store> = OnceCell::const_new();
        STORE.get_or_try_init(|| Self::start(lab.0.durable)).await
    }

    async fn start(durable: bool) -> Result<Self> {
        let dir = process::scratch()?;
        let (address, peer) = (free_address()?, free_address()?);
        let mut etcd = tools::command(tools::find("etcd")?, &dir);
        etcd.current_dir(&dir).args([
            "--logger=zap",
            &format!("--listen-client-urls=http://{address}"),
            &format!("--advertise-client-urls=http://{address}"),
            &format!("--listen-peer-urls=http://{peer}"),
            &format!("--initial-advertise-peer-urls=http://{peer}"),
            &format!("--initial-cluster=default=http://{peer}"),
            &format!("--unsafe-no-fsync={}", !durable),
            // It waits out one election before it serves.
            "--heartbeat-interval=20",
            "--election-timeout=100",
        ]);
        if durable {
            // A benchmark writes gigabytes of history.
            etcd.args([
                "--auto-compaction-retention=2m",
                "--quota-backend-bytes=8000000000",
            ]);
        }
        // Lets bookmarks advance on quiet resources. As a variable, an etcd without it ignores it.
        etcd.env("ETCD_EXPERIMENTAL_WATCH_PROGRESS_NOTIFY_INTERVAL", "5s");
        let store = Self {
            address,
            process: Process::spawn(&mut etcd, dir.join("etcd.log"))?,
        };
        let serving = async || store.revision().await;
        store.process.until("etcd to serve", serving).await?;
        Ok(store)
    }

    pub async fn revision(&self) -> Result<u64> {
        let answer = self.call("range", json!({"key": encode("/")})).await?;
        let revision = answer["header"]["revision"].as_str();
        Ok(revision.context("etcd sent no revision")?.parse()?)
    }

    /// Deletes the keys under `prefix/` that were created after `revision`, but for those that
    /// `keep` names. No finalizer can hold this up, and the API server's watches see it.
    pub async fn forget(&self, prefix: &str, revision: u64, keep: impl Fn(&str) -> bool) -> Result {
        let range = json!({
            "key": encode(&format!("{prefix}/")),
            // '0' is the byte after '/'.
            "range_end": encode(&format!("{prefix}0")),
            "min_create_revision": revision + 1,
            "keys_only": true,
        });
        let found = self.call("range", range).await?;
        let mut deletions = Vec::new();
        for entry in found["kvs"].as_array().into_iter().flatten() {
            let ByteString(key) = serde_json::from_value(entry["key"].clone())?;
            if !keep(&String::from_utf8_lossy(&key)) {
                deletions.push(json!({"request_delete_range": {"key": entry["key"]}}));
            }
        }
        for batch in deletions.chunks(BATCH) {
            self.call("txn", json!({"success": batch})).await?;
        }
        Ok(())
    }

    async fn call(&self, method: &str, request: Value) -> Result<Value> {
        http::post(self.address, &format!("/v3/kv/{method}"), &request).await
    }
}

fn encode(key: &str) -> ByteString {
    ByteString(key.into())
}
