//! Asks the brokers themselves how they are, and holds the operator's deeds and claims against that.
//!
//! No fault here deletes a pod, so each that goes is the operator's doing.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use futures::future::{join_all, try_join_all};
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout};

use super::wire::{Connection, Files};
use super::{CLIENT, Chaos};
use crate::lab::full::Node;
use crate::lab::monitoring::items;
use crate::lab::{Result, is_in_state};

const PAUSE: Duration = Duration::from_millis(300);
/// A broker that has answered within this time counts as healthy.
const LATELY: Duration = Duration::from_secs(4);
/// A member asks the brokers just before it stops one, but that takes time, and a fault can come between.
const RACE: Duration = Duration::from_secs(8);
/// A member that is cut off takes ten seconds to say that it knows nothing, and so does the leader of it.
const TIME_TO_OWN_UP: Duration = Duration::from_secs(25);
/// The members' pods are not all listed at one moment.
const SKEW: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Sight {
    /// The pods that are not being deleted, by name.
    pub brokers: BTreeMap<String, Broker>,
    pub files: Files,
    revision_of_files: Vec<u64>,
    pub last_fault: Option<Instant>,
    /// The members whose status nobody can write just now.
    pub mute: Vec<String>,
    /// When each member's pods were last listed.
    listed: BTreeMap<String, Instant>,
    voters: Vec<String>,
    /// Voters that the operator stopped while they were healthy, and that have not been since.
    taken_down: BTreeSet<String>,
}

pub struct Broker {
    pub address: Option<IpAddr>,
    member: String,
    pod: Value,
    connection: Option<Connection>,
    /// When it was last asked for a read that needs a quorum, and gave it.
    answered: Option<Instant>,
}

impl Sight {
    /// Since the last fault.
    pub fn are_all_voters_healthy(&self) -> bool {
        let has_answered = |name| {
            self.brokers
                .get(name)
                .is_some_and(|it| it.answered > self.last_fault)
        };
        self.voters.len() >= 3
            && self
                .voters
                .iter()
                .all(|it| self.is_healthy(it) && has_answered(it))
    }

    fn is_healthy(&self, name: &str) -> bool {
        let answered = self.brokers.get(name).and_then(|it| it.answered);
        answered.is_some_and(|at| at.elapsed() < LATELY)
    }

    fn judge_stop(&mut self, name: &str) -> Result {
        let others = Vec::from_iter(
            self.voters
                .iter()
                .filter(|it| *it != name && self.is_healthy(it)),
        );
        let is_excused = self.last_fault.is_some_and(|at| at.elapsed() < RACE);
        ensure!(
            is_excused || others.len() > self.voters.len() / 2,
            "{name} was stopped, though of the voters {:?} only {others:?} were healthy",
            self.voters
        );
        self.taken_down.insert(name.to_owned());
        Ok(())
    }

    /// Why `Ready` would be false for that spec, whatever the brokers' health.
    fn mismatch(&self, spec: &Value) -> Option<String> {
        let brokers = |pool: &Value| {
            let name = pool["name"].as_str().unwrap_or_default().to_owned();
            (0..pool["replicas"].as_u64().unwrap_or(0)).map(move |at| format!("orders-{name}-{at}"))
        };
        let wanted = BTreeSet::from_iter(items(&spec["pools"]).flat_map(brokers));
        let round = &spec["podTemplate"]["annotations"]["round"];
        let is_behind = |name: &&String| {
            self.brokers
                .get(*name)
                .is_some_and(|it| it.pod["metadata"]["annotations"]["round"] != *round)
        };
        match wanted.iter().eq(BTreeSet::from_iter(&self.voters)) {
            true => wanted
                .iter()
                .find(is_behind)
                .map(|it| format!("{it} is not rolled")),
            false => Some(format!("the voters are {:?}", self.voters)),
        }
    }
}

pub struct Lookout<'a>(&'a Chaos<'a>);

impl<'a> Lookout<'a> {
    pub fn new(chaos: &'a Chaos<'a>) -> Self {
        Self(chaos)
    }

    /// Returns only if a promise is broken.
    pub async fn run(self) -> Result {
        let members = self.0.world.nodes.iter().map(|node| async {
            tokio::try_join!(
                self.follow_pods(node),
                self.ask_brokers(node),
                self.follow_claims(node)
            )
        });
        try_join_all(members).await.map(drop)
    }

    /// Keeps the addresses and the client's files current. A restore stops every broker by design.
    pub async fn without_judging(self) -> Result {
        self.0.sight.lock().voters.clear();
        let members = self.0.world.nodes.iter().map(|node| async {
            let reload = async {
                loop {
                    self.reload(node).await;
                    sleep(PAUSE * 3).await;
                }
            };
            tokio::select! {
                ended = self.follow_pods(node) => ended,
                never = reload => never,
            }
        });
        try_join_all(members).await.map(drop)
    }

    async fn follow_pods(&self, node: &Node) -> Result {
        loop {
            sleep(PAUSE).await;
            let Ok(Ok(mut pods)) = timeout(LATELY, self.0.orders.pods(node)).await else {
                continue;
            };
            pods.retain(|pod| {
                let metadata = &pod["metadata"];
                metadata["deletionTimestamp"].is_null()
                    && metadata["labels"]["stretchplane.dev/template"].is_string()
            });
            self.note_stops(node, &pods).await?;
            let sight = &mut *self.0.sight.lock();
            sight.listed.insert(node.name.to_string(), Instant::now());
            for pod in pods {
                let address = pod["status"]["podIP"]
                    .as_str()
                    .and_then(|it| it.parse().ok());
                let name = pod["metadata"]["name"]
                    .as_str()
                    .context("it has a name")?
                    .to_owned();
                let member = node.name.to_string();
                let new = Broker {
                    address,
                    member,
                    pod,
                    connection: None,
                    answered: None,
                };
                sight.brokers.entry(name).or_insert(new).address = address;
            }
        }
    }

    async fn note_stops(&self, node: &Node, pods: &[Value]) -> Result {
        let mut earlier = BTreeSet::new();
        {
            let sight = &mut *self.0.sight.lock();
            let is_gone = |_: &String, it: &mut Broker| {
                *it.member == *node.name
                    && pods
                        .iter()
                        .all(|pod| pod["metadata"]["uid"] != it.pod["metadata"]["uid"])
            };
            for (name, broker) in Vec::from_iter(sight.brokers.extract_if(.., is_gone)) {
                // One that a fault has struck since is no loss to the quorum.
                let was_healthy = broker
                    .answered
                    .is_some_and(|at| at.elapsed() < LATELY && Some(at) > sight.last_fault);
                if was_healthy && sight.voters.contains(&name) {
                    self.0.story.count("healthy voter stopped", &name);
                    earlier.extend(sight.taken_down.iter().filter(|it| **it != name).cloned());
                    sight.judge_stop(&name)?;
                } else {
                    self.0.story.count("other pod deleted", &name);
                }
            }
        }
        // The operator may have seen the last one return a moment before we do. It cannot have seen
        // one that has yet to run.
        if !earlier.is_empty() {
            sleep(PAUSE * 3).await;
            let sight = self.0.sight.lock();
            let is_excused = sight.last_fault.is_some_and(|at| at.elapsed() < RACE);
            let down = Vec::from_iter(earlier.intersection(&sight.taken_down));
            ensure!(
                is_excused || down.is_empty(),
                "a second broker was stopped while {down:?} was down"
            );
        }
        Ok(())
    }

    async fn ask_brokers(&self, node: &Node) -> Result {
        loop {
            sleep(PAUSE).await;
            let mut asked = Vec::new();
            {
                let Sight { brokers, files, .. } = &mut *self.0.sight.lock();
                for (name, broker) in brokers
                    .iter_mut()
                    .filter(|(_, it)| *it.member == *node.name)
                {
                    let connection = broker
                        .connection
                        .take()
                        .or_else(|| Connection::to(broker.address?, files).ok());
                    asked.extend(connection.map(|it| {
                        self.ask(name.clone(), broker.pod["metadata"]["uid"].clone(), it)
                    }));
                }
            }
            join_all(asked).await;
        }
    }

    async fn ask(&self, name: String, uid: Value, mut connection: Connection) -> Option<()> {
        let began = Instant::now();
        // A key that was shut out is refused only after the quorum has been asked.
        match connection.read("/none", "").await {
            Err(error) if !error.to_string().contains("permission denied") => return None,
            _ => {}
        }
        let voters = connection.voters().await.ok();
        let sight = &mut *self.0.sight.lock();
        let broker = sight
            .brokers
            .get_mut(&name)
            .filter(|it| it.pod["metadata"]["uid"] == uid)?;
        (broker.answered, broker.connection) = (Some(began), Some(connection));
        sight.taken_down.remove(&name);
        sight.voters = voters?;
        sight.taken_down.retain(|it| sight.voters.contains(it));
        Some(())
    }

    /// A member that is cut off has old files, so the newest revision wins.
    async fn reload(&self, node: &Node) -> Option<()> {
        let name = format!("orders-client-{CLIENT}");
        let mut secret = timeout(LATELY, node.get("secrets", &self.0.world.namespace, &name))
            .await
            .ok()?
            .ok()?;
        let revision = secret["metadata"]["annotations"]["stretchplane.dev/revision"].as_str()?;
        let revision = Vec::from_iter(revision.split('.').flat_map(str::parse::<u64>));
        let sight = &mut *self.0.sight.lock();
        if revision >= sight.revision_of_files {
            (sight.files, sight.revision_of_files) = (
                serde_json::from_value(secret["data"].take()).ok()?,
                revision,
            );
        }
        Some(())
    }

    async fn follow_claims(&self, node: &Node) -> Result {
        let (mut unhealthy_since, mut mismatched_since) = (Instant::now(), Instant::now());
        loop {
            self.reload(node).await;
            sleep(PAUSE * 3).await;
            let copy = timeout(LATELY, self.0.orders.copy(node))
                .await
                .ok()
                .and_then(Result::ok)
                .unwrap_or_default();
            let sight = self.0.sight.lock();
            let claims = copy["status"]["observedGeneration"] == copy["metadata"]["generation"]
                && is_in_state(&copy["status"], "Ready=True")
                && !sight.mute.iter().any(|it| **it == *node.name);
            let down = sight
                .voters
                .iter()
                .find(|it| !sight.is_healthy(it))
                .map(|it| format!("{it} is down"));
            // A mirror can have an older spec for a while, and so gets the longer time.
            let is_author = &*node.name == "east";
            let is_current = sight.listed.values().all(|at| at.elapsed() < LATELY)
                && sight.are_all_voters_healthy();
            for (since, falsehood, grace) in [
                (&mut unhealthy_since, down, TIME_TO_OWN_UP),
                (
                    &mut mismatched_since,
                    sight.mismatch(&copy["spec"]).filter(|_| is_current),
                    if is_author { SKEW } else { TIME_TO_OWN_UP },
                ),
            ] {
                match falsehood.filter(|_| claims) {
                    Some(why) if since.elapsed() > grace => {
                        bail!("{} has said Ready for {grace:?}, though {why}", node.name)
                    }
                    Some(_) => {}
                    None => *since = Instant::now(),
                }
            }
        }
    }
}
