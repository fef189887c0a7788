//! A member's reports, which are as late and as mixed as the real reporter's can be.

use std::net::Ipv4Addr;
use std::sync::Arc;

use super::member::Pool;
use super::world::World;
use crate::api::NodePoolStatus;
use crate::controllers::internals::Reprieves;
use crate::controllers::internals::probes::{self, Answers};
use crate::names::Revision;
use crate::plan::{Allowance, CopyReport, CopyVersion, Holdings, PodReport, Report};

#[derive(Default)]
pub struct Reporter {
    /// The revision that had been acted on when the brokers were last asked.
    acted_on: Option<Revision>,
    answers: Answers,
    pub reprieves: Reprieves,
    pub asked_at: u64,
    pub outbox: Option<Arc<Report>>,
}

impl World {
    /// Sometimes what the cluster shows now goes out with the brokers' earlier answers.
    pub fn look(&mut self, index: usize) {
        let mut report = self.read(index);
        if self.members[index].reporter.outbox.is_none() || self.dice.chance(80) {
            let answers = self.ask_brokers(index, &report);
            let member = &mut self.members[index];
            let has_acted = member.pools.values().all(|pool| pool.is_observed);
            let acted_on = (member.written).filter(|_| has_acted && member.record().is_some());
            let reporter = &mut member.reporter;
            (reporter.reprieves).grant(&self.key, &probes::targets(&report), &answers);
            reporter.acted_on = acted_on.or(reporter.acted_on);
            (reporter.asked_at, reporter.answers) = (self.now, answers);
        }
        let reporter = &mut self.members[index].reporter;
        report.acted_on = reporter.acted_on;
        probes::fill_in(&mut report, &reporter.answers);
        if reporter.outbox.as_deref() != Some(&report) {
            reporter.outbox = Some(Arc::new(report));
        }
    }

    fn ask_brokers(&self, index: usize, report: &Report) -> Answers {
        let mut answers = Answers::default();
        let record = self.members[index].record();
        let Some((record, engine)) = record.and_then(|it| Some((it, it.engine()?))) else {
            return answers;
        };
        for target in probes::targets(report) {
            let Some(probe) = self.engine.probe(index, &target.0) else {
                continue;
            };
            if probe.view.leader.as_ref() == Some(&probe.view.id) {
                answers.strayed = self.engine.strayed(&target.0, &engine.fleet.settings.0);
                let held = self.engine.identity(&target.0);
                let held = held.and_then(|(of, _)| self.engine.clusters[of].accounts.as_ref());
                let given = record
                    .given_accounts()
                    .filter(|(_, given)| held != Some(given));
                answers.strayed_accounts = given.map(|(at, _)| at);
            }
            if probe.view.healthy && probe.view.database.is_some_and(|it| it.is_full) {
                answers.expired = probe.revision;
            }
            answers.probes.insert(target, Box::new(probe));
        }
        answers
    }

    fn read(&self, index: usize) -> Report {
        let member = &self.members[index];
        let mut report = Report {
            copy: member.copy.as_ref().map(|copy| CopyReport {
                digest: copy.digest.clone(),
                is_mirror: copy.is_mirror,
                deleted: copy.terminating,
                spec: (!copy.is_mirror && !copy.spec.is_too_large()).then(|| copy.spec.clone()),
                withheld: None,
                refusal: None,
                manager: None,
                labels: Default::default(),
                largest_field: None,
                version: Some(CopyVersion {
                    created: Default::default(),
                    uid: copy.uid.clone(),
                    generation: copy.generation,
                }),
            }),
            ..Report::default()
        };
        let Some(record) = member.record() else {
            return report;
        };

        let status = |pool: &Pool| NodePoolStatus {
            step: pool.step.clone(),
            problem: pool.problem.clone(),
            ..NodePoolStatus::default()
        };
        report.pools = (member.pools.iter())
            .map(|(name, pool)| (name.clone(), status(pool)))
            .collect();
        for (name, pod) in &member.pods {
            let pod = PodReport {
                uid: pod.uid.clone(),
                template: Some(pod.template.clone()),
                address: Some(Ipv4Addr::LOCALHOST.into()),
                running: self.engine.processes.contains_key(name),
                ready: self.engine.is_ready(name),
                terminating: pod.terminating,
                is_node_leaving: member.cordoned.contains(&pod.uid),
                exit: pod.exit.filter(|_| record.engine().is_some()),
                ..PodReport::default()
            };
            report.pods.insert(name.clone(), pod);
        }
        report.archiving.clone_from(&member.agents.archiving);
        report.jobs.clone_from(&member.agents.jobs);
        report.seeding.clone_from(&member.agents.seeding);
        report.store_secrets = ["backups", "old"]
            .map(|name| (name.to_owned(), true))
            .into();
        report.authority.clone_from(&member.offer);
        report.is_budget_closed = matches!(record.allowance, Some(Allowance::Closing { .. }))
            && self.is_budget_closed(index);
        let earlier = member
            .shared
            .as_ref()
            .filter(|_| record.engine().is_none() || member.is_ahead(record));
        report.holdings = Holdings {
            objects: member.has_services || !member.pods.is_empty(),
            volumes: !member.claims.is_empty(),
            restored_from: None,
            earlier_spec: earlier.and(member.shared_spec.clone()),
            shared_secret: member.shared.is_some(),
            earlier_engine: earlier.map(|(revision, engine)| (*revision, Box::new(engine.clone()))),
        };
        report
    }
}
