//! A lone etcd, and our agent beside it as a plain process.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use k8s_openapi::ByteString;
use serde_json::{Value, json};

use crate::lab::{Lab, PATIENCE, Process, Result, Run, S3, eventually, free_address, http, tools};

/// One etcd on loopback, without TLS.
#[derive(Clone)]
pub struct Etcd {
    /// Serves clients, in JSON too.
    pub address: SocketAddr,
    /// For killing it.
    pub process: Arc<Process>,
    /// The folder with its programs.
    programs: PathBuf,
    lab: Lab,
}

impl Lab {
    /// Starts `program` on the data directory `data`, which it makes if that is missing.
    pub async fn etcd(&self, program: &Path, data: &Path, flags: &[&str]) -> Result<Etcd> {
        let (address, peer) = (free_address()?, free_address()?);
        let mut etcd = tools::command(program, self.dir());
        etcd.arg("--data-dir").arg(data).args(flags).args([
            "--logger=zap",
            &format!("--listen-client-urls=http://{address}"),
            &format!("--advertise-client-urls=http://{address}"),
            &format!("--listen-peer-urls=http://{peer}"),
            "--heartbeat-interval=50",
            "--election-timeout=500",
        ]);
        let etcd = Etcd {
            address,
            process: self.spawn(&format!("etcd-{}", address.port()), &mut etcd)?,
            programs: program.parent().context("a program has a folder")?.into(),
            lab: self.clone(),
        };
        etcd.process
            .until("etcd to serve", async || etcd.dump().await)
            .await?;
        Ok(etcd)
    }
}

impl Etcd {
    /// Any call of its JSON gateway, such as `kv/put`.
    pub async fn call(&self, method: &str, request: Value) -> Result<Value> {
        http::post(self.address, &format!("/v3/{method}"), &request).await
    }

    /// Returns the new revision. A lease of 0 is none.
    pub async fn put(&self, key: &str, value: impl Into<Vec<u8>>, lease: i64) -> Result<i64> {
        let request = json!({"key": ByteString(key.into()), "value": ByteString(value.into()), "lease": lease});
        revision(&self.call("kv/put", request).await?)
    }

    /// Every key, with its value, revisions, version and lease; and the engine's revision.
    pub async fn dump(&self) -> Result<(Value, i64)> {
        let mut all = self
            .call("kv/range", json!({"key": "AA==", "range_end": "AA=="}))
            .await?;
        Ok((all["kvs"].take(), revision(&all)?))
    }

    /// `etcdctl`, awaiting its arguments.
    pub fn etcdctl(&self) -> Command {
        let mut etcdctl = tools::command(self.programs.join("etcdctl"), self.lab.dir());
        etcdctl.arg(format!("--endpoints=http://{}", self.address));
        etcdctl
    }

    /// An agent for this etcd, with its programs, that keeps backups as `backup` says.
    pub async fn agent(&self, s3: &S3, backup: Value) -> Result<Agent> {
        let status = self.call("maintenance/status", json!({})).await?;
        let id: u64 = status["header"]["cluster_id"]
            .as_str()
            .context("it has no id")?
            .parse()?;
        let id = format!("{id:x}");
        let address = free_address()?;
        let folder = format!("agent-{}", address.port());
        let url = format!("http://{}", self.address);
        let brokers = json!([{"url": url, "metrics": format!("{url}/metrics")}]).to_string();
        for (file, text) in s3
            .secret()?
            .into_iter()
            .chain([("brokers", brokers), ("token", "word".into())])
        {
            self.lab.write(&format!("{folder}/{file}"), text)?;
        }
        Ok(Agent {
            order: json!({"backup": backup, "timeline": {"id": id, "lineage": id, "generation": 0}}),
            folder: self.lab.dir().join(folder),
            programs: self.programs.clone(),
            address,
            lab: self.lab.clone(),
        })
    }
}

fn revision(answer: &Value) -> Result<i64> {
    Ok(answer["header"]["revision"]
        .as_str()
        .context("etcd sent no revision")?
        .parse()?)
}

/// What an agent's pod would hold.
#[derive(Clone)]
pub struct Agent {
    /// What its archiver is told.
    pub order: Value,
    /// Holds its credentials and the store's keys, one file each.
    pub folder: PathBuf,
    /// The folder with etcd's programs, which stands for the engine's image.
    pub programs: PathBuf,
    address: SocketAddr,
    lab: Lab,
}

impl Agent {
    fn command(&self, job: &str, order: &Value, work: &Path) -> Command {
        let mut agent = self.lab.stretchplane();
        agent.env("PATH", &self.programs);
        agent.args([
            "agent",
            job,
            "--stretch-cluster=data/orders",
            &format!("--order={order}"),
        ]);
        for (flag, path) in [
            ("--credentials", &*self.folder),
            ("--keys", &self.folder),
            ("--work", work),
        ] {
            agent.arg(flag).arg(path);
        }
        agent
    }

    /// Starts the job `archive` or `verify`.
    pub fn start(&self, job: &str) -> Result<Arc<Process>> {
        let (mut agent, port) = (
            self.command(job, &self.order, &self.folder),
            self.address.port(),
        );
        agent.args(["--address=127.0.0.1", &format!("--port={port}")]);
        self.lab.spawn(&format!("{job}-{port}"), &mut agent)
    }

    /// Asks its archiver, as the operator does.
    pub async fn ask(&self, question: Value) -> Result<Value> {
        let client = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .build()?;
        let request = client
            .post(format!("http://{}/", self.address))
            .bearer_auth("word");
        let answer = request
            .body(question.to_string())
            .send()
            .await?
            .error_for_status()?;
        Ok(serde_json::from_slice(&answer.bytes().await?)?)
    }

    /// Waits until the reason and the message for `BackedUp` hold `words`, and returns the whole answer.
    pub async fn says(&self, words: &str) -> Result<Value> {
        eventually(
            &format!("the agent to say {words}"),
            PATIENCE * 2,
            async || {
                let answer = self.ask(json!({"Status": {"asked": null}})).await?;
                ensure!(answer.to_string().contains(words), "it says {answer}");
                Ok(answer)
            },
        )
        .await
    }

    /// Makes a data directory on a new volume, by an order with these fields. An error holds only
    /// what a person would be told.
    pub async fn seed(&self, fields: Value) -> Result<Seed> {
        let mut order = json!({
            "broker": "default", "incarnation": "1.7", "token": "restored", "checkOnly": false,
            "floor": 0, "smallestVolume": 1_u64 << 40,
        });
        for (field, value) in fields.as_object().into_iter().flatten() {
            order[field] = value.clone();
        }
        let volume = self
            .folder
            .join(format!("volume-{:08x}", rand::random::<u32>()));
        let result = volume.with_extension("result");
        std::fs::create_dir(&volume)?;
        let mut agent = self.command("seed", &order, &volume);
        let output = agent
            .args(["--peer-url=http://localhost:2380", "--result"])
            .arg(&result)
            .attempt()
            .await?;
        let words = std::fs::read_to_string(result).with_context(|| format!("{output:?}"))?;
        if output.code != Some(0) {
            let left = volume.read_dir()?.count();
            assert_eq!(left, 0, "a seed that fails must leave its volume as it was");
            return Err(anyhow!(words));
        }
        Ok(Seed {
            directory: volume.join("1-7"),
            result: serde_json::from_str(&words)?,
            log: output.stderr,
        })
    }

    /// Seeds from its own backups, and starts an etcd on the result.
    pub async fn restore(&self, goal: Value) -> Result<Etcd> {
        let seed = self.seed(self.stock_for(goal)).await?;
        self.lab
            .etcd(&self.programs.join("etcd"), &seed.directory, &[])
            .await
    }

    /// The fields for [`Agent::seed`] that ask for a goal such as `"Latest"` or `{"Revision": 3}`.
    pub fn stock_for(&self, goal: Value) -> Value {
        let store = ["url", "endpoint", "secretName"]
            .map(|field| (field, self.order["backup"][field].clone()));
        json!({"stock": {"Backup": {"store": Value::from_iter(store), "goal": goal}}})
    }
}

/// What [`Agent::seed`] has made.
#[derive(Debug)]
pub struct Seed {
    /// An etcd can start on it.
    pub directory: PathBuf,
    /// What the operator would be told.
    pub result: Value,
    /// The agent's.
    pub log: String,
}
