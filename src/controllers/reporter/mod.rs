//! The reporter: looks at each StretchCluster in this member, and tells the leader what it sees.
//!
//! A report says that a revision was acted on only if all of it was seen after that.

mod agent_pod;
mod agents;
mod answering;
mod beat;
mod external_addresses;
mod inventory;
mod offers;
mod outbox;
mod past;
mod pod;
pub mod probes;
mod reprieves;
mod sender;
mod verifications;
mod vetting;

use std::collections::{BTreeSet, HashMap};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::anyhow;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use self::agents::{Agents, Sources};
pub use self::answering::Answering;
use self::offers::Offers;
pub use self::offers::foresee_authority;
pub use self::outbox::Outbox;
use self::probes::{Answers, Probes};
pub use self::reprieves::Reprieves;
pub use self::sender::Sender;
pub use self::verifications::{Verifications, Wish};
use self::vetting::Vetting;
pub use self::vetting::vet;
use crate::api::{ConditionType, Problem};
use crate::cluster::Cache;
use crate::cluster::dry_run::DryRunner;
use crate::controllers::shared;
use crate::names::{ClusterKey, MemberName, Revision};
use crate::plan::{Record, Records, Report, Stored};

const PROBE_AT_REST: Duration = Duration::from_secs(2);
/// At rest, this many quick probes come between two looks. A quick probe finds a broker that has failed, or a
/// new leader. An alarm, a database's size or a member that was added by hand waits for the look.
const QUICK_PROBES: u32 = 4;
/// While a change waits on one of our brokers, every interval adds to the length of the rollout.
const PROBE_IN_A_CHANGE: Duration = Duration::from_millis(100);
const EAGER_FOR: Duration = Duration::from_secs(30);
/// How long a new replica holds its first report back for the projection's findings.
const FIRST_PROJECTION: Duration = Duration::from_secs(5);

/// What the last pass of the projection came to.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Projected {
    /// The latest revision that was written out in full.
    pub written: Option<Revision>,
    pub problem: Option<(Revision, Problem)>,
}

#[derive(Clone)]
pub struct Reporter(Arc<Shared>);

struct Shared {
    member: MemberName,
    cache: Cache,
    records: Records,
    outbox: Arc<Outbox>,
    dry_runner: DryRunner,
    reprieves: Reprieves,
    answering: Answering,
    verifications: Verifications,
    observers: Mutex<Observers>,
    added: Notify,
}

impl Shared {
    fn sources<'a>(&'a self, key: &'a ClusterKey) -> Sources<'a> {
        Sources {
            member: &self.member,
            key,
            cache: &self.cache,
            client: &self.dry_runner.0,
        }
    }
}

#[derive(Default)]
struct Observers {
    /// Any send wakes the key's observer.
    inboxes: HashMap<ClusterKey, watch::Sender<Option<Projected>>>,
    unstarted: Vec<(ClusterKey, watch::Receiver<Option<Projected>>)>,
    unreported: BTreeSet<ClusterKey>,
}

impl Reporter {
    pub fn new(
        member: MemberName,
        cache: Cache,
        records: Records,
        outbox: Arc<Outbox>,
        dry_runner: DryRunner,
    ) -> Self {
        Self(Arc::new(Shared {
            member,
            cache,
            records,
            outbox,
            dry_runner,
            reprieves: Reprieves::default(),
            answering: Answering::default(),
            verifications: Verifications::default(),
            observers: Mutex::default(),
            added: Notify::new(),
        }))
    }

    pub fn reprieves(&self) -> Reprieves {
        self.0.reprieves.clone()
    }

    pub fn answering(&self) -> Answering {
        self.0.answering.clone()
    }

    pub fn verifications(&self) -> Verifications {
        self.0.verifications.clone()
    }

    pub fn wake(&self, key: &ClusterKey) {
        self.tell(key, |_| true);
    }

    pub fn note_projection(&self, key: &ClusterKey, edit: impl FnOnce(&mut Projected)) {
        self.tell(key, |projected| {
            let before = projected.clone();
            edit(projected.get_or_insert_default());
            *projected != before
        });
    }

    fn tell(&self, key: &ClusterKey, edit: impl FnOnce(&mut Option<Projected>) -> bool) {
        let Observers {
            inboxes,
            unstarted,
            unreported,
        } = &mut *self.0.observers.lock();
        let inbox = inboxes.entry(key.clone()).or_insert_with(|| {
            let (inbox, news) = watch::channel(None);
            unstarted.push((key.clone(), news));
            unreported.insert(key.clone());
            self.0.added.notify_one();
            inbox
        });
        inbox.send_if_modified(edit);
    }

    pub fn has_looked_at_everything(&self) -> bool {
        let (state, observers) = (self.0.records.state(), self.0.observers.lock());
        observers.unreported.is_empty()
            && state
                .records
                .keys()
                .all(|key| observers.inboxes.contains_key(key))
    }

    /// Runs an observer for each StretchCluster, and ends only if one of them panics.
    pub async fn run(&self) -> anyhow::Error {
        let mut tasks = JoinSet::new();
        loop {
            for (key, news) in std::mem::take(&mut self.0.observers.lock().unstarted) {
                tasks.spawn(
                    Observer {
                        shared: self.0.clone(),
                        key,
                        news,
                        vetting: Vetting::default(),
                        agents: Agents::default(),
                        offers: Offers::default(),
                    }
                    .run(),
                );
            }
            tokio::select! {
                () = self.0.added.notified() => {}
                Some(Err(error)) = tasks.join_next() => return anyhow!("the reporter failed: {error}"),
            }
        }
    }
}

struct Observer {
    shared: Arc<Shared>,
    key: ClusterKey,
    news: watch::Receiver<Option<Projected>>,
    vetting: Vetting,
    agents: Agents,
    offers: Offers,
}

/// What the brokers answered, and the revision that had been acted on before they were asked.
#[derive(Default)]
struct Round {
    acted_on: Option<Revision>,
    answers: Answers,
}

impl Observer {
    async fn run(mut self) {
        self.shared.cache.until_current().await;
        if self.stored().is_some() {
            // Without them, a restart would clear a condition for a moment.
            let _ = timeout(FIRST_PROJECTION, self.news.wait_for(Option::is_some)).await;
            self.read();
            self.agents.until_first_news().await;
        }

        let mut probes = Probes::default();
        let mut last: Option<Round> = None;
        let mut last_news = Instant::now();
        loop {
            // Boxed, or each StretchCluster's task would keep room for it while it rests.
            let look = Box::pin(self.look(&mut probes, last.as_ref()));
            let Some((report, round)) = look.await else {
                continue;
            };
            let targets = probes::targets(&report);
            (self.shared.reprieves).grant(&self.key, &targets, &round.answers);
            match report.external_addresses {
                Some(_) => self.shared.answering.note(&self.key, &round.answers),
                None => self.shared.answering.forget(&self.key),
            }
            // No watch tells that a pod has been terminating, or unable to start, for too long.
            let may_be_stuck = report
                .pods
                .values()
                .any(|it| it.terminating || it.trouble.is_some());
            let needs_polling = !targets.is_empty() || may_be_stuck || self.offers.are_needed();
            let is_one_awaited =
                (targets.iter()).any(|it| !probes::has_arrived(&round.answers, it));
            if self.publish(report, &round) {
                last_news = Instant::now();
            }
            if last.replace(round).is_none() {
                self.shared.observers.lock().unreported.remove(&self.key);
            }
            if self.retire() {
                return;
            }

            let is_changing = self.stored().is_some_and(|stored| {
                stored.record().is_ok_and(|record| {
                    record.step.is_some() || record.summary.holds(ConditionType::Progressing)
                })
            });
            let next_look = async {
                if is_changing && is_one_awaited && last_news.elapsed() < EAGER_FOR {
                    sleep(PROBE_IN_A_CHANGE).await;
                } else if is_changing || may_be_stuck {
                    sleep(PROBE_AT_REST).await;
                } else {
                    rest(&probes).await;
                }
            };
            tokio::select! {
                _ = self.news.changed() => {}
                () = next_look, if needs_polling => {}
                () = probes.until_changed() => {}
            }
        }
    }

    /// One look, or `None` if the pods or the spec changed under it. A broker can be slow to answer, so
    /// meanwhile what the cluster shows is published with the answers of the round before.
    async fn look(&mut self, probes: &mut Probes, last: Option<&Round>) -> Option<(Report, Round)> {
        let (mut report, acted_on) = self.read();
        let acted_on = acted_on.or(last.and_then(|last| last.acted_on));
        let targets = probes::targets(&report);
        let stored = self.stored();
        let record = stored.as_ref().and_then(|stored| stored.record().ok());
        if let Some(copy) = &mut report.copy {
            let dry_runner = &self.shared.dry_runner;
            copy.refusal = self
                .vetting
                .refusal(dry_runner, &self.key, copy, record)
                .await;
        }
        // Boxed, since it is large and most looks have no need of it.
        Box::pin(self.offers.refresh(
            &report,
            &self.shared.records,
            self.shared.sources(&self.key),
        ))
        .await;
        probes.aim(
            &self.key,
            record.and_then(|record| record.engine()),
            &targets,
        );

        let serial = self.serial_of_orders();
        if let Some(fleet) = record
            .and_then(Record::fleet)
            .filter(|it| it.replication.as_ref().map(|it| it.serial) == serial)
        {
            probes.instruct(fleet);
        }
        // A new replica takes the word of the one before it, or its start could show as a fault.
        let was_healthy = |target: &probes::Target| match last {
            Some(last) => {
                (last.answers.probes.get(target)).is_some_and(|answer| answer.view.healthy)
            }
            None => record.is_some_and(|record| record.summary.answering.contains(&target.0)),
        };
        let mut asking = pin!(probes.ask(was_healthy, record));
        loop {
            if let Some(last) = last.filter(|_| !targets.is_empty()) {
                self.publish(report.clone(), last);
            }
            tokio::select! {
                biased;
                answers = &mut asking => return Some((report, Round { acted_on, answers })),
                _ = self.news.changed() => {}
            }
            let vetted = std::mem::replace(&mut report, self.read().0).copy;
            if let Some(copy) = &mut report.copy {
                copy.refusal = vetted.filter(|it| it.digest == copy.digest)?.refusal;
            }
            if probes::targets(&report) != targets || self.serial_of_orders() != serial {
                return None;
            }
        }
    }

    fn read(&mut self) -> (Report, Option<Revision>) {
        let projected = self.news.borrow_and_update().clone().unwrap_or_default();
        let stored = self.stored();
        let record = stored.as_ref().and_then(|stored| stored.record().ok());
        let (mut report, has_acted) = inventory::read(&self.shared.cache, &self.key, record);
        let sources = self.shared.sources(&self.key);
        let revision = stored.as_ref().map(|stored| stored.revision);
        self.agents
            .fill_in(&mut report, revision.zip(record), sources, || {
                let (reporter, key) = (Reporter(self.shared.clone()), self.key.clone());
                move || reporter.wake(&key)
            });
        self.shared
            .verifications
            .note(&self.key, self.agents.wish());
        report.problem = projected.problem;
        report.unread |= stored.is_some() && record.is_none();
        (
            report,
            projected.written.filter(|_| has_acted && record.is_some()),
        )
    }

    fn publish(&self, mut report: Report, round: &Round) -> bool {
        report.acted_on = round.acted_on;
        probes::fill_in(&mut report, &round.answers);
        self.offers.fill_in(&mut report);
        self.shared.outbox.put(&self.key, Some(report))
    }

    /// Ends the observer if there is neither a record nor a copy. A wake that comes later starts another.
    fn retire(&self) -> bool {
        let mut observers = self.shared.observers.lock();
        let is_over = self.stored().is_none() && self.shared.cache.copy(&self.key).is_none();
        if is_over {
            observers.inboxes.remove(&self.key);
            self.shared.outbox.put(&self.key, None);
            self.shared.reprieves.forget(&self.key);
            self.shared.answering.forget(&self.key);
            self.shared.verifications.note(&self.key, None);
        }
        is_over
    }

    /// That of the brokers' orders, once this member's shared Secret has them.
    fn serial_of_orders(&self) -> Option<Revision> {
        let serial = self.stored()?.record().ok()?.replication()?.serial;
        let written = shared::find(&self.shared.cache, &self.key)?.revision?;
        (written > serial).then_some(serial)
    }

    fn stored(&self) -> Option<Arc<Stored>> {
        self.shared.records.get(&self.key)
    }
}

/// Returns when the next look is due, which is at once if a quick probe finds a change.
async fn rest(probes: &Probes) {
    beat::pause(PROBE_AT_REST).await;
    for _ in 0..QUICK_PROBES {
        if !probes.quick_probe().await {
            return;
        }
        beat::pause(PROBE_AT_REST).await;
    }
}
