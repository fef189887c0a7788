//! Asks each local broker how it is, over a connection that is kept between looks.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::time::Duration;

use futures::StreamExt;
use futures::future::join_all;
use futures::stream::FuturesUnordered;
use tokio::time::{Instant, sleep};

use super::past::Past;
use crate::api::Digest;
use crate::engine::{self, Admin, Probe};
use crate::names::{ClusterKey, Revision};
use crate::plan::{self, BrokerView, Fleet, Holder, Record, Report};

/// A broker must answer this quickly to become healthy, and keeps that until it takes twice as
/// long. So no latency exists at which its health flaps.
const TIME_TO_PROVE: Duration = Duration::from_secs(2);
const TIME_TO_LAPSE: Duration = Duration::from_secs(4);
/// etcd puts even a look at its users through its log.
const BETWEEN_AUDITS: Duration = Duration::from_secs(30);
/// A slower broker is probed in full, so this is how much later a frozen one is noticed.
const QUICK_PROBE_TIMEOUT: Duration = Duration::from_millis(500);
const RETRY: Duration = Duration::from_millis(250);

/// A running pod: its broker's name, its UID and its address.
pub type Target = (String, String, IpAddr);

#[derive(Default)]
pub struct Answers {
    /// Boxed, since the map keeps room for eleven.
    pub probes: BTreeMap<Target, Box<Probe>>,
    denials: BTreeMap<Target, &'static str>,
    /// These are as in a report.
    pub strayed: Vec<String>,
    pub strayed_accounts: Option<Revision>,
    pub expired: Option<i64>,
}

pub fn targets(report: &Report) -> Vec<Target> {
    let running = report
        .pods
        .iter()
        .filter(|(_, pod)| pod.running && !pod.terminating);
    running
        .filter_map(|(name, pod)| Some((name.clone(), pod.uid.clone(), pod.address?)))
        .collect()
}

/// Whether a change has nothing more to wait for from this broker.
pub fn has_arrived(answers: &Answers, target: &Target) -> bool {
    let view = answers.probes.get(target).map(|answer| &answer.view);
    view.is_some_and(|view| view.healthy && view.settled && !view.is_learner)
}

/// Adds to a report what its running pods have answered.
pub fn fill_in(report: &mut Report, answers: &Answers) {
    report.strayed.clone_from(&answers.strayed);
    (report.strayed_accounts, report.expired) = (answers.strayed_accounts, answers.expired);
    for target in targets(report) {
        let Some(pod) = report.pods.get_mut(&target.0) else {
            continue;
        };
        pod.denial = answers.denials.get(&target).map(ToString::to_string);
        let Some(answer) = answers.probes.get(&target) else {
            continue;
        };
        pod.view = Some(answer.view.clone());
        if report.membership.is_none() {
            report.membership.clone_from(&answer.membership);
        }
    }
}

#[derive(Default)]
pub struct Probes {
    admins: HashMap<Target, Box<dyn Admin>>,
    /// What they sign in with.
    login: Option<Digest>,
    past: Past,
    audit: Option<Audit>,
}

/// The last look at the engine's accounts.
#[derive(Clone, Copy)]
struct Audit {
    /// The revision at which it had been given them.
    given_at: Revision,
    time: Instant,
    has_strayed: bool,
}

impl Probes {
    pub fn aim(&mut self, key: &ClusterKey, engine: Option<&plan::Engine>, targets: &[Target]) {
        let login = engine.map(|plan::Engine { secrets, .. }| {
            let authority = secrets
                .authority_for(Holder::Client)
                .map(|it| it.certificate);
            Digest::of(&(authority, &secrets.operator_passwords))
        });
        let is_same = std::mem::replace(&mut self.login, login) == self.login;
        (self.admins).retain(|target, _| is_same && targets.contains(target));
        let Some(engine) = engine else { return };
        for target @ (broker, _, address) in targets {
            if !self.admins.contains_key(target) {
                match engine::connect(
                    key,
                    engine.fleet.shape,
                    &engine.secrets,
                    broker,
                    Some(*address),
                ) {
                    Ok(admin) => drop(self.admins.insert(target.clone(), admin)),
                    Err(error) => {
                        tracing::warn!(%key, "cannot make credentials to ask {broker}: {error}")
                    }
                }
            }
        }
    }

    pub async fn ask(
        &mut self,
        was_healthy: impl Fn(&Target) -> bool,
        record: Option<&Record>,
    ) -> Answers {
        let mut asking = Vec::new();
        for (target, admin) in &self.admins {
            asking.push(ask(&**admin, was_healthy(target)));
        }
        let mut answers = Answers::default();
        for (target, answer) in self.admins.keys().zip(join_all(asking).await) {
            match answer {
                Ok(probe) => drop(answers.probes.insert(target.clone(), probe.into())),
                Err(engine::Error::Denied(why)) => {
                    answers.denials.insert(target.clone(), why);
                }
                Err(error) => tracing::debug!("no answer from {}: {error}", target.0),
            }
        }
        if let Some(record) = record {
            answers.expired = self.find_expired(&answers, record);
            self.look_for_strays(&mut answers, record).await;
        }
        answers
    }

    pub fn instruct(&mut self, fleet: &Fleet) {
        self.admins
            .values_mut()
            .for_each(|admin| admin.instruct(fleet));
    }

    /// Returns once some broker says that it has news.
    pub async fn until_changed(&self) {
        let mut changes =
            FuturesUnordered::from_iter(self.admins.values().map(|admin| admin.until_changed()));
        if changes.next().await.is_none() {
            std::future::pending().await
        }
    }

    /// Whether every broker is healthy, as it was when it was last asked, and has the same leader.
    pub async fn quick_probe(&self) -> bool {
        let quick_probes =
            (self.admins.values()).map(|admin| admin.is_unchanged(QUICK_PROBE_TIMEOUT));
        !self.admins.is_empty()
            && join_all(quick_probes)
                .await
                .into_iter()
                .all(|is_unchanged| is_unchanged)
    }

    fn find_expired(&mut self, answers: &Answers, record: &Record) -> Option<i64> {
        let ours = record.cluster_id()?;
        let mut probes = answers.probes.values();
        let probe = probes.find(|it| it.view.healthy && it.view.cluster_id == *ours)?;
        self.past.note(ours, probe.revision?);
        let spec = probe.view.database?.is_full.then(|| record.spec())??;
        self.past
            .expired(engine::of(spec.engine).retention(&spec.config)?)
    }

    /// Finds what someone else has changed. One member is enough, so it is that of the engine's leader.
    async fn look_for_strays(&mut self, answers: &mut Answers, record: &Record) -> Option<()> {
        let fleet = record.fleet()?;
        let leads = |view: &BrokerView| view.healthy && view.leads();
        let (leader, _) = answers.probes.iter().find(|(_, it)| leads(&it.view))?;
        let (admin, settings) = (self.admins.get(leader)?, &fleet.settings.0);
        if !settings.is_empty() {
            answers.strayed = admin.strayed(settings).await.unwrap_or_default();
        }

        let given_at = fleet.clients.as_ref()?.given.as_ref()?.at;
        let is_current = |it: &Audit| it.given_at == given_at && it.time.elapsed() < BETWEEN_AUDITS;
        if !self.audit.as_ref().is_some_and(is_current) {
            let (_, accounts) = record.given_accounts()?;
            self.audit = Some(Audit {
                given_at,
                has_strayed: matches!(admin.has_accounts(&accounts).await, Ok(false)),
                time: Instant::now(),
            });
        }
        answers.strayed_accounts = self.audit?.has_strayed.then_some(given_at);
        Some(())
    }
}

async fn ask(admin: &dyn Admin, was_healthy: bool) -> Result<Probe, engine::Error> {
    if !was_healthy {
        return admin.probe(TIME_TO_PROVE).await;
    }
    // An election in the engine fails calls for a moment, which is no news of this broker.
    let started = Instant::now();
    loop {
        let answer = admin
            .probe(TIME_TO_LAPSE.saturating_sub(started.elapsed()))
            .await;
        // A primary has no such elections, and a failover waits for this answer.
        if answer
            .as_ref()
            .is_ok_and(|answer| answer.view.healthy || answer.view.replica.is_some())
            || started.elapsed() >= TIME_TO_PROVE
        {
            return answer;
        }
        sleep(RETRY).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::names::BrokerId;

    struct Slow(Duration);

    #[async_trait::async_trait]
    impl Admin for Slow {
        async fn probe(&self, within: Duration) -> Result<Probe, engine::Error> {
            tokio::time::timeout(within, sleep(self.0))
                .await
                .map_err(|_| engine::Error::Silent)?;
            let view = BrokerView {
                id: BrokerId("1".into()),
                cluster_id: "c".into(),
                version: "1.0".into(),
                leader: None,
                is_learner: false,
                healthy: true,
                settled: true,
                needs_restart: false,
                under_replicated: false,
                alarms: Vec::new(),
                cannot_dial: false,
                cannot_read: false,
                has_unsafe_defaults: false,
                replica: None,
                fragile_partition: None,
                database: None,
            };
            Ok(Probe {
                view,
                membership: None,
                revision: None,
            })
        }
    }

    #[tokio::test(start_paused = true)]
    async fn latency_that_hovers_at_a_timeout_changes_health_once_at_most() {
        let jitter = Duration::from_millis(200);
        for (timeout, starts_healthy, ends_healthy) in [
            (TIME_TO_PROVE, true, true),
            (TIME_TO_PROVE, false, true),
            (TIME_TO_LAPSE, true, false),
            (TIME_TO_LAPSE, false, false),
        ] {
            let mut history = vec![starts_healthy];
            for latency in [timeout + jitter, timeout - jitter].repeat(5) {
                history.push(
                    ask(&Slow(latency), history[history.len() - 1])
                        .await
                        .is_ok(),
                );
            }
            history.dedup();
            let mut expected = vec![starts_healthy, ends_healthy];
            expected.dedup();
            assert_eq!(history, expected, "latency about {timeout:?}");
        }
    }
}
