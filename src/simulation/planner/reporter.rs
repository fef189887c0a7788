//! A member's reports, which are as late and as mixed as the real reporter's can be.

use std::collections::BTreeMap;
use std::sync::Arc;

use rand::Rng;

use super::member::{Member, Pool};
use super::world::World;
use crate::api::{NodePoolStatus, Problem, Reason};
use crate::names::Revision;
use crate::plan::{BrokerView, CopyReport, Holdings, Identity, PodReport, Report};

#[derive(Default)]
pub struct Reporter {
    /// The revision that had been acted on when the brokers were last asked.
    acted_on: Option<Revision>,
    /// By pod UID.
    answers: BTreeMap<String, (BrokerView, Option<Vec<Identity>>)>,
    pub asked_at: u64,
    pub outbox: Option<Arc<Report>>,
}

impl World {
    /// Sometimes what the cluster shows now goes out with the brokers' earlier answers.
    pub fn look(&mut self, index: usize) {
        let member = &mut self.members[index];
        if member.reporter.outbox.is_none() || self.rng.random_bool(0.8) {
            let has_acted = member.pools.values().all(|pool| pool.is_observed);
            let acted_on = (member.written).filter(|_| has_acted && member.known.is_some());
            let reporter = &mut member.reporter;
            reporter.acted_on = acted_on.or(reporter.acted_on);
            reporter.asked_at = self.now;
            reporter.answers = (member.pods.iter())
                .filter_map(|(name, pod)| Some((pod.uid.clone(), self.engine.probe(index, name)?)))
                .collect();
        }
        let report = self.read(&self.members[index]);
        let outbox = &mut self.members[index].reporter.outbox;
        if outbox.as_deref() != Some(&report) {
            *outbox = Some(Arc::new(report));
        }
    }

    fn read(&self, member: &Member) -> Report {
        let mut report = Report {
            acted_on: member.reporter.acted_on,
            copy: member.copy.as_ref().map(|copy| CopyReport {
                digest: copy.digest.clone(),
                is_mirror: copy.is_mirror,
                deleted: copy.terminating,
                spec: (!copy.is_mirror && !copy.spec.is_too_large()).then(|| copy.spec.clone()),
                withheld: None,
                refusal: None,
            }),
            ..Report::default()
        };
        let Some(record) = member.record() else {
            return report;
        };

        let status = |pool: &Pool| NodePoolStatus {
            step: pool.step.clone(),
            problem: (pool.awaited.as_ref()).map(|it| Problem::new(Reason::VolumeMissing, it)),
            ..NodePoolStatus::default()
        };
        report.pools = (member.pools.iter())
            .map(|(name, pool)| (name.clone(), status(pool)))
            .collect();
        for (name, pod) in &member.pods {
            let running = self.engine.processes.contains_key(name);
            let knows_engine = record.engine.is_some();
            let answer =
                (member.reporter.answers.get(&pod.uid)).filter(|_| running && knows_engine);
            if report.membership.is_none() {
                report.membership = answer.and_then(|(_, membership)| membership.clone());
            }
            let pod = PodReport {
                uid: pod.uid.clone(),
                template: Some(pod.template.clone()),
                running,
                ready: self.engine.is_ready(name),
                terminating: pod.terminating,
                exit: pod.exit.filter(|_| knows_engine),
                view: answer.map(|(view, _)| view.clone()),
                ..PodReport::default()
            };
            report.pods.insert(name.clone(), pod);
        }
        let heritage = member.shared.as_ref().filter(|_| record.engine.is_none());
        report.holdings = Holdings {
            objects: member.has_services || !member.pods.is_empty(),
            volumes: !member.claims.is_empty(),
            restored_from: None,
            shared_secret: member.shared.is_some(),
            heritage: heritage.map(|(revision, engine)| (*revision, Box::new(engine.clone()))),
        };
        report
    }
}
