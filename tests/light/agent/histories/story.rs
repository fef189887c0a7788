//! What clients and faults do to an engine, and the record that the test keeps of it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use jiff::Timestamp;
use k8s_openapi::ByteString;
use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, IteratorRandom};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::super::Scene;
use crate::lab::light::{Etcd, Gateway, Mood};
use crate::lab::monitoring::items;
use crate::lab::{Lab, PATIENCE, Process, Result, eventually, tools};

/// Such a lease ends by itself within a story.
const BRIEF: i64 = 2;
const KEYS: u8 = 12;

pub struct Story {
    pub scene: Scene,
    pub rng: StdRng,
    pub states: BTreeMap<i64, State>,
    /// The seconds for which each lease was granted.
    pub leases: BTreeMap<i64, i64>,
    /// Those that may have ended before any agent could ask.
    pub fleeting: BTreeSet<i64>,
    pub users: BTreeSet<String>,
    /// One after each step.
    pub moments: Vec<Timestamp>,
    /// The first is the one that the agent asks first. The last is never killed, and is the client's.
    brokers: Vec<Etcd>,
    gateway: Gateway,
    archiver: Arc<Process>,
    /// Each lease that runs, with the first revision at which it had a key.
    running: BTreeMap<i64, Option<i64>>,
    /// When the engine was last asked for its revision.
    looked: Timestamp,
    snapshots: usize,
}

/// The engine at one revision.
pub struct State {
    pub keys: Value,
    /// It was made between these two.
    pub earliest: Timestamp,
    pub latest: Timestamp,
}

impl Story {
    pub async fn begin(lab: &Lab, rng: StdRng) -> Result<Self> {
        let program = tools::find("etcd")?;
        let (s3, brokers) = tokio::try_join!(
            lab.s3(Ipv4Addr::LOCALHOST.into()),
            lab.three_etcds(&program)
        )?;
        let mut scene = Scene {
            agent: brokers[0].agent(&s3, s3.at("orders")).await?,
            etcd: brokers[2].clone(),
            lab: lab.clone(),
            s3,
        };
        scene.agent.tell_of(&brokers)?;
        let mut story = Self {
            gateway: scene.gateway().await?,
            archiver: scene.agent.start()?,
            scene,
            rng,
            states: BTreeMap::new(),
            leases: BTreeMap::new(),
            fleeting: BTreeSet::new(),
            users: BTreeSet::new(),
            moments: Vec::new(),
            brokers,
            running: BTreeMap::new(),
            looked: Timestamp::UNIX_EPOCH,
            snapshots: 0,
        };
        story.record().await?;
        Ok(story)
    }

    pub async fn step(&mut self) -> Result {
        match self.rng.random_range(0..100) {
            0..45 => self.write().await,
            45..53 => self.grant().await,
            53..58 => self.revoke().await?,
            58..62 => self.compact().await,
            62..66 => self.toggle_alarm().await,
            66..69 => self.add_user().await,
            69..74 => self.ask_for_a_snapshot().await,
            74..80 => self.kill_or_restart_a_broker().await?,
            80..87 => self.disturb_the_agent().await?,
            87..92 => self.gateway.set(
                *[Mood::Fine, Mood::Fine, Mood::Busy, Mood::ReadOnly]
                    .choose(&mut self.rng)
                    .unwrap_or(&Mood::Fine),
            ),
            _ => sleep(Duration::from_millis(1500)).await,
        }
        self.record().await?;
        sleep(Duration::from_millis(self.rng.random_range(0..100))).await;
        self.moments.push(Timestamp::now());
        Ok(())
    }

    pub async fn end_faults(&mut self) -> Result {
        self.gateway.set(Mood::Fine);
        self.archiver.thaw();
        if self.archiver.status().is_some() {
            self.archiver = self.scene.agent.start()?;
        }
        // A lease that ended later would make a revision that nobody has recorded.
        eventually("the brief leases to end", PATIENCE, async || {
            for (id, _) in self.leases.iter().filter(|(_, ttl)| **ttl == BRIEF) {
                ensure!(self.scene.etcd.lease_length(*id).await?.is_none());
            }
            Ok(())
        })
        .await?;
        self.record().await
    }

    /// A call may fail, as under an alarm or in an election. Only what the engine then holds counts.
    async fn call(&self, method: &str, request: Value) -> bool {
        self.scene.etcd.call(method, request).await.is_ok()
    }

    async fn record(&mut self) -> Result {
        let etcd = &self.scene.etcd;
        let (asked, present) = eventually("a quorum", PATIENCE, async || {
            Ok((Timestamp::now(), etcd.revision().await?))
        })
        .await?;
        let (earliest, latest) = (std::mem::replace(&mut self.looked, asked), Timestamp::now());
        for revision in self.states.keys().next_back().map_or(1, |last| last + 1)..=present {
            let (keys, _) =
                eventually("a read", PATIENCE, async || etcd.dump_at(revision).await).await?;
            for id in leases_in(&keys) {
                self.running
                    .entry(id)
                    .and_modify(|first| *first = first.or(Some(revision)));
            }
            self.states.insert(
                revision,
                State {
                    keys,
                    earliest,
                    latest,
                },
            );
        }
        Ok(())
    }

    fn key(&mut self) -> ByteString {
        ByteString(vec![b'k', self.rng.random_range(0..KEYS) * 23])
    }

    async fn write(&mut self) {
        let count = *[1, 1, 1, 2, 5].choose(&mut self.rng).unwrap_or(&1);
        let operations = Value::from_iter((0..count).map(|_| self.operation()));
        self.call("kv/txn", json!({"success": operations})).await;
    }

    fn operation(&mut self) -> Value {
        let key = self.key();
        let length = match self.rng.random_range(0..20) {
            0 | 1 => return json!({"request_delete_range": {"key": key}}),
            2 => return json!({"request_delete_range": {"key": key, "range_end": self.key()}}),
            3 => return json!({"request_delete_range": {"key": key, "range_end": "AA=="}}),
            4 => self.rng.random_range(4000..150_000),
            _ => self.rng.random_range(0..40),
        };
        let value = ByteString((&mut self.rng).random_iter().take(length).collect());
        let lease = self
            .running
            .keys()
            .copied()
            .chain([0])
            .choose(&mut self.rng);
        json!({"request_put": {"key": key, "value": value, "lease": lease}})
    }

    async fn grant(&mut self) {
        let id = self.rng.random_range(1..i64::MAX);
        let ttl = if self.rng.random_ratio(1, 5) {
            BRIEF
        } else {
            self.rng.random_range(600..9000)
        };
        self.leases.insert(id, ttl);
        self.fleeting.extend((ttl == BRIEF).then_some(id));
        if self
            .call("lease/grant", json!({"ID": id, "TTL": ttl}))
            .await
        {
            self.running.insert(id, None);
        }
    }

    async fn revoke(&mut self) -> Result {
        let Some((id, first)) = self.running.pop_first() else {
            return Ok(());
        };
        let segments = self.scene.s3.names("orders", ".pb.zst").await?;
        let has_it = |name: &String| {
            let mut numbers = name
                .rsplit('/')
                .next()?
                .split('-')
                .map(|it| it.parse::<i64>().ok());
            Some((numbers.next()?? + 1..=numbers.next()??).contains(&first?))
        };
        if !segments.iter().any(|name| has_it(name) == Some(true)) {
            self.fleeting.insert(id);
        }
        self.call("lease/revoke", json!({"ID": id})).await;
        Ok(())
    }

    /// etcd itself loses a key, and crashes, if it is compacted at the very revision that deleted
    /// that key and put it again.
    async fn compact(&self) {
        let mut newest = self.states.iter().rev();
        let (Some((revision, now)), Some((_, before))) = (newest.next(), newest.next()) else {
            return;
        };
        let is_made_again = |entry: &Value| {
            let mut earlier = items(&before.keys).filter(|it| it["key"] == entry["key"]);
            earlier.any(|it| it["create_revision"] != entry["create_revision"])
        };
        if !items(&now.keys).any(is_made_again) {
            let request = json!({"revision": revision, "physical": true});
            self.call("kv/compaction", request).await;
        }
    }

    /// Mostly it is ended, or little else would happen.
    async fn toggle_alarm(&mut self) {
        let alarm = |action| json!({"action": action, "memberID": 1, "alarm": "NOSPACE"});
        self.call("maintenance/alarm", alarm("ACTIVATE")).await;
        self.ask_for_a_snapshot().await;
        sleep(Duration::from_millis(300)).await;
        if self.rng.random_ratio(5, 6) {
            self.call("maintenance/alarm", alarm("DEACTIVATE")).await;
        }
    }

    async fn add_user(&mut self) {
        let name = format!("user-{}", self.rng.random::<u32>());
        if self
            .call(
                "auth/user/add",
                json!({"name": name, "options": {"no_password": true}}),
            )
            .await
        {
            self.users.insert(name);
        }
    }

    /// An agent that is frozen or dead takes none.
    async fn ask_for_a_snapshot(&mut self) {
        self.snapshots += 1;
        let question = json!({"Status": {"asked": format!("1.{}", self.snapshots)}});
        let _ =
            tokio::time::timeout(Duration::from_millis(200), self.scene.agent.ask(question)).await;
    }

    async fn kill_or_restart_a_broker(&mut self) -> Result {
        let victim = usize::from(self.rng.random_ratio(1, 3));
        match self
            .brokers
            .iter_mut()
            .find(|it| it.process.status().is_some())
        {
            Some(dead) => dead.restart().await?,
            None => self.brokers[victim].process.kill(),
        }
        Ok(())
    }

    async fn disturb_the_agent(&mut self) -> Result {
        match (self.archiver.status(), self.rng.random_range(0..4)) {
            (Some(_), _) => self.archiver = self.scene.agent.start()?,
            (None, 0) => self.archiver.freeze(),
            (None, 1) => self.archiver.thaw(),
            (None, 2) => self.archiver.kill(),
            (None, _) => {
                self.archiver.kill();
                self.archiver = self.scene.agent.start()?;
            }
        }
        Ok(())
    }
}

pub fn leases_in(keys: &Value) -> BTreeSet<i64> {
    items(keys)
        .filter_map(|entry| entry["lease"].as_str()?.parse().ok())
        .collect()
}
