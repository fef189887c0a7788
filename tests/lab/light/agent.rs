//! An etcd on loopback, and our agent beside it as a plain process.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use futures::future::try_join_all;
use k8s_openapi::ByteString;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::lab::{
    Lab, Metrics, PATIENCE, Process, Result, S3, eventually, free_address, http, tools,
};

/// One etcd on loopback, without TLS.
#[derive(Clone)]
pub struct Etcd {
    /// Serves clients, in JSON too.
    pub address: SocketAddr,
    /// For killing it.
    pub process: Arc<Process>,
    program: PathBuf,
    arguments: Vec<String>,
    lab: Lab,
}

impl Lab {
    /// Starts `program` on the data directory `data`, which it makes if that is missing.
    pub async fn etcd(&self, program: &Path, data: &Path, flags: &[&str]) -> Result<Etcd> {
        let etcd = self.start_etcd(program, data, free_address()?, flags)?;
        etcd.until_it_serves().await?;
        Ok(etcd)
    }

    /// Three that form one cluster.
    pub async fn three_etcds(&self, program: &Path) -> Result<Vec<Etcd>> {
        let peers = [free_address()?, free_address()?, free_address()?];
        let all = peers
            .map(|peer| format!("{}=http://{peer}", peer.port()))
            .join(",");
        let start = |peer: SocketAddr| {
            let flags = [
                &format!("--name={}", peer.port()),
                &format!("--initial-advertise-peer-urls=http://{peer}"),
                &format!("--initial-cluster={all}"),
                "--pre-vote",
            ];
            self.start_etcd(
                program,
                &self.dir().join(peer.port().to_string()),
                peer,
                &flags,
            )
        };
        let brokers = Result::<Vec<_>>::from_iter(peers.map(start))?;
        try_join_all(brokers.iter().map(Etcd::until_it_serves)).await?;
        Ok(brokers)
    }

    fn start_etcd(
        &self,
        program: &Path,
        data: &Path,
        peer: SocketAddr,
        flags: &[&str],
    ) -> Result<Etcd> {
        let address = free_address()?;
        let ours = [
            &format!("--data-dir={}", data.display()),
            "--logger=zap",
            &format!("--listen-client-urls=http://{address}"),
            &format!("--advertise-client-urls=http://{address}"),
            &format!("--listen-peer-urls=http://{peer}"),
            "--heartbeat-interval=50",
            "--election-timeout=500",
        ];
        let arguments = Vec::from_iter(ours.iter().chain(flags).map(|&it| it.to_owned()));
        let mut etcd = tools::command(program, self.dir());
        Ok(Etcd {
            address,
            process: self.spawn(&format!("etcd-{}", address.port()), etcd.args(&arguments))?,
            program: program.into(),
            arguments,
            lab: self.clone(),
        })
    }
}

impl Etcd {
    async fn until_it_serves(&self) -> Result {
        self.process
            .until("etcd to serve", async || self.revision().await)
            .await
            .map(drop)
    }

    /// By a linearizable read.
    pub async fn revision(&self) -> Result<i64> {
        revision(&self.call("kv/range", json!({"key": "AA=="})).await?)
    }

    /// Starts it again on its data, after its process has ended.
    pub async fn restart(&mut self) -> Result {
        let mut etcd = tools::command(&self.program, self.lab.dir());
        self.process = self.lab.spawn(
            &format!("etcd-{}", self.address.port()),
            etcd.args(&self.arguments),
        )?;
        self.until_it_serves().await
    }

    /// The seconds for which it has granted a lease, if that runs.
    pub async fn lease_length(&self, id: i64) -> Result<Option<i64>> {
        let lease = self.call("lease/timetolive", json!({"ID": id})).await?;
        Ok(lease["grantedTTL"].as_str().map(str::parse).transpose()?)
    }

    /// One of its metrics, by a selector.
    pub async fn metric(&self, selector: &str) -> Result<f64> {
        http::get(self.address, "/metrics")
            .await?
            .parse::<Metrics>()?
            .value(selector)
    }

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
        self.dump_at(0).await
    }

    /// The same, with the keys as they were at a revision.
    pub async fn dump_at(&self, at: i64) -> Result<(Value, i64)> {
        let mut all = self
            .call(
                "kv/range",
                json!({"key": "AA==", "range_end": "AA==", "revision": at}),
            )
            .await?;
        Ok((all["kvs"].take(), revision(&all)?))
    }

    /// `etcdctl`, awaiting its arguments.
    pub fn etcdctl(&self) -> Command {
        let mut etcdctl = tools::command(self.program.with_file_name("etcdctl"), self.lab.dir());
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
        for (file, text) in s3.secret()?.into_iter().chain([("token", "word".into())]) {
            self.lab.write(&format!("{folder}/{file}"), text)?;
        }
        let agent = Agent {
            order: json!({"backup": backup, "timeline": {"id": id, "lineage": id, "generation": 0}}),
            folder: self.lab.dir().join(folder),
            programs: self.program.with_file_name(""),
            binary: tools::stretchplane(),
            address,
            lab: self.lab.clone(),
        };
        agent.tell_of(std::slice::from_ref(self))?;
        Ok(agent)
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
    /// Ours, unless a test puts the release's here.
    pub binary: PathBuf,
    address: SocketAddr,
    lab: Lab,
}

impl Agent {
    /// The brokers that it may ask, the nearest first.
    pub fn tell_of(&self, brokers: &[Etcd]) -> Result {
        let urls = brokers.iter().map(|it| format!("http://{}", it.address));
        let addresses = Value::from_iter(
            urls.map(|url| json!({"metrics": format!("{url}/metrics"), "url": url})),
        );
        Ok(std::fs::write(
            self.folder.join("brokers"),
            addresses.to_string(),
        )?)
    }

    fn command(&self, job: &str, order: &Value, work: &Path) -> Command {
        let mut agent = tools::command(&self.binary, self.lab.dir());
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
        if self.binary == tools::stretchplane() {
            agent
                .args(["--engine=etcd", "--encryption"])
                .arg(&self.folder);
        }
        agent
    }

    /// Starts its archiver.
    pub fn start(&self) -> Result<Arc<Process>> {
        let (mut agent, port) = (
            self.command("archive", &self.order, &self.folder),
            self.address.port(),
        );
        agent.args(["--address=127.0.0.1", &format!("--port={port}")]);
        self.lab.spawn(&format!("archive-{port}"), &mut agent)
    }

    /// Runs an agent that does one thing. An error is a [`Failure`].
    async fn run(&self, job: &str, order: &Value, work: &Path, flags: &[String]) -> Result<Ended> {
        let name = format!("{job}-{:08x}", rand::random::<u32>());
        let (mut agent, result) = (
            self.command(job, order, work),
            self.folder.join(format!(".{name}")),
        );
        let process = self
            .lab
            .spawn(&name, agent.args(flags).arg("--result").arg(&result))?;
        let (status, peak_memory) = process.exited_with_peak().await;
        let words = std::fs::read_to_string(result).with_context(|| process.log())?;
        ensure!(
            status.success(),
            Failure {
                code: status.code(),
                words
            }
        );
        Ok(Ended {
            result: serde_json::from_str(&words)?,
            log: process.log(),
            peak_memory,
        })
    }

    /// Makes one verification.
    pub async fn try_once(&self) -> Result<Ended> {
        self.run("verify", &self.order, &self.folder, &[]).await
    }

    /// The same, and has its archiver look for the result.
    pub async fn verify(&self) -> Result<Ended> {
        let ended = self.try_once().await?;
        self.ask(json!("Refresh")).await?;
        Ok(ended)
    }

    /// Does one task of a job, with `work` for its disk.
    pub async fn job(&self, task: Value, work: &Path) -> Result<Value> {
        Ok(self
            .run("job", &json!({"id": "1.9", "task": task}), work, &[])
            .await?
            .result)
    }

    /// The point that its archiver finds for a goal.
    pub async fn find(&self, goal: Value) -> Result<Value> {
        let question =
            json!({"Point": {"ticket": rand::random::<u64>().to_string(), "goal": goal}});
        loop {
            let mut answer = self.ask(question.clone()).await?;
            ensure!(answer["Failed"].is_null(), "{}", answer["Failed"]);
            if answer["Done"].is_object() {
                return Ok(answer["Done"]["point"].take());
            }
        }
    }

    /// Has its archiver take a snapshot, as `backup now` does. Each `number` must be above the last.
    pub async fn snapshot(&self, number: usize) -> Result {
        let asked = json!(format!("1.{number}"));
        let began = Instant::now();
        loop {
            let answer = self.ask(json!({"Status": {"asked": asked}})).await?;
            if answer["answered"] == asked {
                return Ok(());
            }
            ensure!(
                began.elapsed() < PATIENCE * 3,
                "no snapshot was taken: {answer}"
            );
            sleep(Duration::from_millis(25)).await;
        }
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

    /// Makes a data directory on a new volume, by an order with these fields.
    pub async fn seed(&self, fields: Value) -> Result<Seed> {
        let volume = self
            .folder
            .join(format!(".volume-{:08x}", rand::random::<u32>()));
        std::fs::create_dir(&volume)?;
        self.seed_on(&volume, fields).await
    }

    /// The same on that volume. The field `quota` stands for the engine's.
    pub async fn seed_on(&self, volume: &Path, fields: Value) -> Result<Seed> {
        let mut order = json!({
            "broker": "default", "incarnation": "1.7", "token": "restored", "checkOnly": false,
            "floor": 0, "smallestVolume": 1_u64 << 40,
        });
        let mut flags = vec!["--peer-url=http://localhost:2380".to_owned()];
        for (field, value) in fields.as_object().into_iter().flatten() {
            match &**field {
                "quota" => flags.push(format!("--quota={value}")),
                _ => order[field] = value.clone(),
            }
        }
        let before = volume.read_dir()?.count();
        let ended = self.run("seed", &order, volume, &flags).await;
        let is_untouched = volume.read_dir()?.count() == before;
        assert!(
            ended.is_ok() || is_untouched,
            "a seed that fails must leave its volume as it was"
        );
        Ok(Seed {
            directory: volume.join("1-7"),
            ended: ended?,
        })
    }

    /// Starts an etcd on what a seeder has made.
    pub async fn open(&self, seed: &Seed) -> Result<Etcd> {
        let flags = [
            "--heartbeat-interval=10",
            "--election-timeout=100",
            "--quota-backend-bytes=9000000000",
        ];
        self.lab
            .etcd(&self.programs.join("etcd"), &seed.directory, &flags)
            .await
    }

    /// Seeds from its own backups, and starts an etcd on the result.
    pub async fn restore(&self, goal: Value) -> Result<Etcd> {
        self.open(&self.seed(self.source_for(goal)).await?).await
    }

    /// The fields for [`Agent::seed`] that ask for a goal such as `"Latest"` or `{"Revision": 3}`.
    pub fn source_for(&self, goal: Value) -> Value {
        let store = [
            "url",
            "endpoint",
            "secretName",
            "encryptionSecretName",
            "proxy",
        ];
        let store = store.map(|field| (field, self.order["backup"][field].clone()));
        json!({"stock": {"Backup": {"store": Value::from_iter(store), "goal": goal}}})
    }
}

/// What [`Agent::seed`] has made.
#[derive(Debug)]
pub struct Seed {
    /// An etcd can start on it.
    pub directory: PathBuf,
    /// How its seeder ended.
    pub ended: Ended,
}

/// An agent that has done its one thing.
#[derive(Debug)]
pub struct Ended {
    /// What the operator would be told.
    pub result: Value,
    /// The agent's.
    pub log: String,
    /// In MiB, without its children.
    pub peak_memory: u64,
}

/// All that the operator would be told of an agent that has failed.
#[derive(Debug, thiserror::Error)]
#[error("{words} (exit code {})", code.unwrap_or(-1))]
struct Failure {
    code: Option<i32>,
    words: String,
}
