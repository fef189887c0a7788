//! A survey in a few words, for the tables of cases beside the rules.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;

use super::observed::{
    BrokerState, BrokerView, Identity, Member, PodReport, Presence, Report, Situation, Survey,
};
use super::record::{
    Absence, Broker, Engine, Fleet, LastObservation, Life, Phase, PoolState, Record, Request,
    Secrets, Stage,
};
use super::steps::Permission;
use crate::api::{EngineKind, RawSpec};
use crate::consensus::Format;
use crate::names::{BrokerId, ClusterKey, MemberName, Revision};

/// Asks a `rule` about the first broker of a `scene`, which has one word for each of `a`, `b`, `c` and so on.
/// Each has a member and a pool of its own name, on the template `old`, and the spec asks for `new`.
///
/// `ok` is a healthy voter. The other words say how one differs from that, and are joined by `+`.
pub fn ask<T>(
    engine: EngineKind,
    scene: &str,
    rule: impl Fn(&Survey<'_>, &BrokerState<'_>) -> T,
) -> T {
    let raw = RawSpec::new(json!({"engine": engine, "image": "any", "pools": []}));
    let spec = raw.parse().unwrap();
    let mut fleet = Fleet::new(spec.shape());
    fleet.stage = Stage::Open {
        cluster_id: "ours".to_owned(),
    };
    let mut record = Record::default();
    let mut membership = Vec::new();
    let mut reports = Vec::new();
    for (name, words) in ["a", "b", "c", "d", "e"].into_iter().zip(scene.split(' ')) {
        let mut sketch = Sketch::healthy(name);
        words.split('+').for_each(|word| sketch.alter(word));
        if sketch.has_predecessor {
            fleet
                .retired
                .insert(BrokerId(format!("former-{name}")), name.to_owned());
        }
        membership.extend(sketch.broker.id.clone().map(|id| Identity {
            id,
            broker: Some(name.to_owned()),
            started: true,
            drained: false,
            leaving: false,
        }));
        let last_seen = LastObservation {
            has_worked: sketch.has_worked,
            template: sketch.pod.template.clone(),
            ..LastObservation::default()
        };
        record.last_seen.insert(name.to_owned(), last_seen);
        let report = Report {
            acted_on: sketch.acted_on,
            pods: [(name.to_owned(), sketch.pod)].into(),
            ..Report::default()
        };
        reports.extend(
            sketch
                .is_member
                .then(|| (sketch.pool.member.clone(), sketch.is_seen.then_some(report))),
        );
        fleet.brokers.insert(name.to_owned(), sketch.broker);
        fleet.pools.insert(name.to_owned(), sketch.pool);
    }
    let mut pods = (reports.iter().flat_map(|(_, report)| report)).flat_map(|it| it.pods.values());
    let membership = pods.any(|pod| pod.view.is_some()).then_some(membership);
    let member = |(name, report): (MemberName, Option<Report>)| {
        let report = report.map(|report| {
            Arc::new(Report {
                membership: membership.clone(),
                ..report
            })
        });
        let presence = report.map_or(Presence::Dark, Presence::Seen);
        (
            name,
            Member {
                votes: true,
                format: Format::NEWEST,
                presence,
                consents: Arc::default(),
            },
        )
    };
    record.life = Life::Running(
        raw,
        Box::new(Engine {
            secrets: Secrets::default(),
            fleet,
        }),
    );
    let now = Situation {
        key: &ClusterKey::new("data", "orders"),
        read: Revision::default(),
        epoch: Revision::default().epoch,
        time: jiff::Timestamp::UNIX_EPOCH,
        members: reports.into_iter().map(member).collect(),
        idle: Duration::ZERO,
        load: &Default::default,
        rules: crate::engine::rules,
        fresh_secrets: &|_| None,
    };
    let survey = Survey::of(&record, &spec, &now).unwrap();
    rule(&survey, &survey.brokers[0])
}

/// `yes`, or the blocker as status would print it.
pub fn answer(permission: Permission<'_>) -> String {
    permission.map_or_else(|blocker| blocker.to_string(), |()| "yes".to_owned())
}

struct Sketch {
    broker: Broker,
    pool: PoolState,
    pod: PodReport,
    acted_on: Option<Revision>,
    has_worked: bool,
    has_predecessor: bool,
    is_seen: bool,
    is_member: bool,
}

impl Sketch {
    fn healthy(name: &str) -> Self {
        let view = json!({
            "id": name, "cluster_id": "ours", "version": "1.0", "is_learner": false, "healthy": true,
            "settled": true, "needs_restart": false, "under_replicated": false, "alarms": [],
        });
        let view: BrokerView = serde_json::from_value(view).unwrap();
        let pool =
            json!({"member": name, "storage": {}, "template": "old", "target": "new", "wanted": 1});
        Self {
            broker: Broker {
                id: Some(view.id.clone()),
                ..Broker::new(name, 0, Revision::default(), Phase::Voter)
            },
            pool: serde_json::from_value(pool).unwrap(),
            pod: PodReport {
                template: Some("old".into()),
                running: true,
                ready: true,
                view: Some(view),
                ..PodReport::default()
            },
            acted_on: Some(Revision {
                index: 1,
                ..Revision::default()
            }),
            has_worked: true,
            has_predecessor: false,
            is_seen: true,
            is_member: true,
        }
    }

    fn alter(&mut self, word: &str) {
        match word {
            "ok" => {}
            "stale" => self.acted_on = None,
            "unseen" => self.is_seen = false,
            "gone" => self.is_member = false,
            // It runs, and its admin API answers nothing.
            "silent" => self.pod.view = None,
            // The same, from its start.
            "hung" => {
                self.alter("silent");
                self.has_worked = false;
            }
            "down" => {
                self.alter("hung");
                (self.pod.running, self.pod.ready) = (false, false);
            }
            "lost" => {
                self.alter("down");
                self.broker.phase = Phase::Lost;
            }
            "learner" => self.broker.phase = Phase::Learner,
            "leaving" => self.broker.phase = Phase::Leaving,
            // A learner that has yet to answer, and a founder that has yet to.
            "added" | "late" => {
                self.alter("hung");
                self.broker.phase = Phase::Joining {
                    stale_pod: None,
                    is_founder: word == "late",
                };
            }
            "joining" => {
                self.alter("added");
                self.broker.id = None;
            }
            "restarted" => {
                self.broker.absence = Some(Absence::Restarted {
                    pod: "former".to_owned(),
                })
            }
            "paused" => self.broker.absence = Some(Absence::Maintenance),
            "replace" => self.broker.request = Some(Request::Replace),
            "predecessor" => self.has_predecessor = true,
            // Its pool has taken the new template, and its pod has too.
            "canary" => self.pool.take_target(),
            "new" => self.pod.template = Some("new".into()),
            // Its pool has taken a template that the spec no longer asks for, and is the canary for that.
            "unwanted" => self.pool.template = "unwanted".into(),
            "tries-unwanted" => {
                self.alter("unwanted");
                self.pool.canary = Some("unwanted".into());
            }
            _ => panic!("no such word: {word}"),
        }
    }
}
