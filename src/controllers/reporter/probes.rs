//! Asks each local broker how it is, over a connection that is kept between looks.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::{Instant, sleep};

use crate::api::Settings;
use crate::engine::{self, Admin, Probe};
use crate::names::ClusterKey;
use crate::plan::{self, Report};

/// A broker must answer this quickly to become healthy, and keeps that until it takes twice as
/// long. So no latency exists at which its health flaps.
const TIME_TO_PROVE: Duration = Duration::from_secs(2);
const TIME_TO_LAPSE: Duration = Duration::from_secs(4);
const RETRY: Duration = Duration::from_millis(250);

/// A running pod: its broker's name, its UID and its address.
pub type Target = (String, String, IpAddr);

#[derive(Default)]
pub struct Answers {
    pub probes: BTreeMap<Target, Probe>,
    denials: BTreeMap<Target, &'static str>,
    /// As in a report.
    pub strayed: Vec<String>,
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
pub struct Probes(BTreeMap<Target, Box<dyn Admin>>);

impl Probes {
    pub fn aim(&mut self, key: &ClusterKey, engine: Option<&plan::Engine>, targets: &[Target]) {
        self.0.retain(|target, _| targets.contains(target));
        let Some(engine) = engine else { return };
        for target @ (broker, _, address) in targets {
            if !self.0.contains_key(target) {
                match engine::connect(key, engine.fleet.shape, &engine.secrets, broker, *address) {
                    Ok(admin) => drop(self.0.insert(target.clone(), admin)),
                    Err(error) => {
                        tracing::warn!(%key, "cannot make credentials to ask {broker}: {error}")
                    }
                }
            }
        }
    }

    /// `given` is what the engine was last given while it ran.
    pub async fn ask(&self, was_healthy: impl Fn(&Target) -> bool, given: &Settings) -> Answers {
        let mut asking = Vec::new();
        for (target, admin) in &self.0 {
            asking.push(ask(&**admin, was_healthy(target)));
        }
        let mut answers = Answers::default();
        for ((target, admin), answer) in self.0.iter().zip(join_all(asking).await) {
            match answer {
                Ok(probe) => {
                    let leads = probe.view.leader.as_ref() == Some(&probe.view.id);
                    if leads && probe.view.healthy && !given.is_empty() {
                        answers.strayed = admin.strayed(given).await.unwrap_or_default();
                    }
                    answers.probes.insert(target.clone(), probe);
                }
                Err(engine::Error::Denied(why)) => {
                    answers.denials.insert(target.clone(), why);
                }
                Err(error) => tracing::debug!("no answer from {}: {error}", target.0),
            }
        }
        answers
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
        if answer.as_ref().is_ok_and(|answer| answer.view.healthy)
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
    use crate::plan::BrokerView;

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
            };
            Ok(Probe {
                view,
                membership: None,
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
