//! The manager: process 1 of a broker's container. It stores a numbered order, carries it out, and reports.
//!
//! It chooses no primary and knows nothing of Kubernetes. With no operator it goes on with the order that it has.
//! `decide` says what is to be done next, and the other files do it.

pub mod accounts;
mod broker;
mod conf;
mod copy;
pub mod decide;
mod dry_run;
mod feed;
mod first_segment;
pub mod home;
mod import;
mod listeners;
mod maintenance;
mod metrics;
mod outside;
mod preflight;
mod primary;
mod standby;
mod status;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use self::broker::Broker;
pub use self::copy::new_copy;
use self::decide::{Data, Server, Task};
use self::home::Home;
use self::import::Importing;
use self::listeners::ApiState;
use self::maintenance::Maintenance;
use self::outside::Unusable;
use self::primary::Leading;
use self::standby::Following;
use self::status::Status;
use super::order::{Duty, Order};
use super::protocol::BrokerFile;
use crate::backoff::backoff;
use crate::backup::agent::volume::NoRoom;
use crate::engine::Version;
use crate::plan::ReplicaState;

pub const NO_DATA: &str = "its directory is empty, and it has no permit";
/// This is how much later a standby notices that its receiver has ended.
const LOOK_AGAIN: Duration = Duration::from_millis(100);
/// A primary that has crashed waits for this. Started at once, it would let clients in just before it is fenced.
const TIME_FOR_A_FAILOVER: Duration = Duration::from_secs(2);
/// Each asks a server that is not ours, and may make an empty database.
const BETWEEN_PREFLIGHTS: Duration = Duration::from_secs(5);
/// One failure may be an accident.
const FAILURES_IN_VAIN: u32 = 3;

pub async fn run(file: PathBuf, stop: CancellationToken) -> anyhow::Result<()> {
    let json = std::fs::read(&file).with_context(|| format!("cannot read {}", file.display()))?;
    let file: Arc<BrokerFile> = Arc::new(serde_json::from_slice(&json)?);
    let home = Home::of(&file);
    ensure!(!home.is_empty() || file.permit.is_some(), NO_DATA);
    let _lock = home.lock()?;

    let version = Version::printed_by(&["postgres", "--version"].map(str::to_owned)).await?;
    let (orders, held) = watch::channel(home.order()?);
    // An operator must not take this process's first report for the last one's.
    let (status, published) = watch::channel(Status {
        changes: u64::from(rand::random::<u32>()) << 32,
        ..Status::default()
    });
    let mut manager = Manager {
        broker: Broker::new(file.clone(), version.major, status)?,
        following: Following::new(),
        importing: Importing::default(),
        leading: Leading::default(),
        maintenance: Maintenance::default(),
        restarted_for: None,
        failures: 0,
        last_task: Task::Wait,
    };
    let api = ApiState {
        file,
        version,
        orders,
        status: published,
        taking_an_order: ().into(),
        doing_a_step: ().into(),
        trying_settings: ().into(),
    };
    let _listeners = listeners::serve(api.into()).await?;

    let ended = stop.run_until_cancelled(manager.obey(held)).await;
    manager.broker.note_working(false);
    manager.broker.stop(true).await;
    ended.unwrap_or(Ok(()))
}

struct Manager {
    broker: Broker,
    following: Following,
    importing: Importing,
    leading: Leading,
    maintenance: Maintenance,
    /// The timeline whose primary it could not follow, and for which it has had a restart already.
    restarted_for: Option<u32>,
    failures: u32,
    last_task: Task,
}

impl Manager {
    async fn obey(&mut self, mut orders: watch::Receiver<Option<Order>>) -> anyhow::Result<()> {
        let mut child_ended = signal(SignalKind::child())?;
        loop {
            if let Some(Err(error)) =
                (self.broker.server != Server::Stopped).then(|| self.broker.check_running())
            {
                self.fail(&error);
            }
            let order = orders.borrow_and_update().clone();
            let task = decide::next(order.as_ref(), &self.broker.data, self.broker.server);
            self.announce(order.as_ref(), task);
            let Some(order) = order else {
                orders.changed().await?;
                continue;
            };

            let mut later = orders.clone();
            let done = tokio::select! {
                done = self.perform(task, &order) => done,
                _ = later.wait_for(|it| it.as_ref().is_some_and(|it| !it.continues(&order))) => continue,
            };
            let pause = match done {
                Ok(())
                    if matches!(
                        task,
                        Task::Wait | Task::Follow | Task::FollowOutside | Task::Lead
                    ) =>
                {
                    LOOK_AGAIN
                }
                Ok(()) => continue,
                Err(error) if error.is::<Unusable>() => {
                    self.fail(&error);
                    BETWEEN_PREFLIGHTS
                }
                Err(error) => {
                    // If the server has ended, that is the cause.
                    let ended = (self.broker.server != Server::Stopped)
                        .then(|| self.broker.check_running().err())
                        .flatten();
                    self.fail(&ended.unwrap_or(error));
                    backoff(LOOK_AGAIN / 4, Duration::from_secs(2), self.failures - 1)
                }
            };
            let is_at_work = self.failures == 0;
            tokio::select! {
                () = sleep(pause) => {}
                changed = orders.changed() => changed?,
                _ = child_ended.recv(), if is_at_work => {}
                () = self.leading.until_proof(), if is_at_work && task == Task::Lead => {}
            }
        }
    }

    async fn perform(&mut self, task: Task, order: &Order) -> anyhow::Result<()> {
        let broker = &mut self.broker;
        if matches!(task, Task::Attach | Task::Rewind { .. }) && broker.cut_torn_tail(order).await?
        {
            return Ok(());
        }
        match task {
            Task::Wait if broker.server == Server::Stopped => {}
            Task::Wait => {
                broker.maintain(order, &mut self.maintenance).await?;
                self.failures = 0;
            }
            Task::Initialize => broker.initialize(order).await?,
            Task::Copy => broker.copy(order).await?,
            Task::Import => broker.import(order).await?,
            Task::StartStandby | Task::StartPrimary => {
                if self.failures > 0 && task == Task::StartPrimary && !order.peers.is_empty() {
                    sleep(TIME_FOR_A_FAILOVER).await;
                }
                (self.leading, self.importing, self.maintenance) = Default::default();
                broker.conf.settings.clone_from(&order.settings);
                (broker.conf.upstream, broker.conf.outside, broker.conf.set) = (None, None, None);
                broker.report(|it| (it.needs_restart, it.replica.settings) = (false, None));
                broker.status.send_modify(|it| it.logins = None);
                let server = if task == Task::StartPrimary {
                    Server::Primary {
                        timeline: order.timeline,
                    }
                } else {
                    Server::Standby
                };
                broker.start(server).await?;
            }
            Task::Stop { is_planned } => drop(broker.stop(is_planned).await),
            Task::Detach { is_planned } => broker.detach(is_planned).await?,
            Task::Attach => {
                self.following = Following::new();
                broker.fetch_first_segment(order).await;
                broker.attach(order)?;
            }
            Task::Rewind { from } => {
                broker.rewind(order, from).await?;
                self.following = Following::new();
            }
            Task::Promote { from } => {
                self.leading = Leading::default();
                broker.maintain(order, &mut self.maintenance).await?;
                broker.promote(order, from).await?;
            }
            Task::Follow => {
                if broker.follow(order, &mut self.following).await? {
                    return self.get_unstuck(order.timeline).await;
                }
                if broker.status.borrow().report.is_healthy {
                    self.restarted_for = None;
                }
                broker.maintain(order, &mut self.maintenance).await?;
                self.failures = 0;
            }
            Task::FollowOutside => {
                let asked = if let Duty::Import { promotion, .. } = order.duty {
                    promotion
                } else {
                    None
                };
                if broker
                    .follow_outside(order, asked, &mut self.importing)
                    .await?
                {
                    return self.get_unstuck(order.timeline).await;
                }
                if broker.status.borrow().report.is_healthy {
                    self.restarted_for = None;
                }
                broker.maintain(order, &mut self.maintenance).await?;
                self.failures = 0;
            }
            Task::Lead => {
                broker.until_up().await?;
                broker.maintain(order, &mut self.maintenance).await?;
                broker.lead(order, &mut self.leading).await?;
                self.failures = 0;
            }
        }
        Ok(())
    }

    /// A restart mends a standby that aims for a timeline which was given up. One that needs WAL which the
    /// primary no longer has takes a new copy.
    async fn get_unstuck(&mut self, timeline: u32) -> anyhow::Result<()> {
        tracing::warn!(
            "the primary answers, and sends nothing: {}",
            self.broker.complaint()
        );
        if let Data::Whole(whole) = &mut self.broker.data {
            whole.stranded = self
                .restarted_for
                .replace(timeline)
                .filter(|earlier| *earlier == timeline);
        }
        self.broker.stop(true).await;
        Ok(())
    }

    /// The order, the data and the state are published as one, so that a state is never taken for the answer to another order.
    fn announce(&mut self, order: Option<&Order>, task: Task) {
        if std::mem::replace(&mut self.last_task, task) != task {
            tracing::info!(timeline = order.map(|it| it.timeline), "{task:?}");
        }
        let Self {
            broker, failures, ..
        } = self;
        if !matches!(task, Task::Follow | Task::Lead) {
            broker.note_reach(None);
        }
        let is_lingering =
            task == Task::Stop { is_planned: true } || task == Task::Detach { is_planned: true };
        broker.report(|report| {
            let replica = &mut report.replica;
            (replica.timeline, replica.serial) =
                order.map(|it| (it.timeline, it.serial)).unwrap_or_default();
            (replica.incarnation, report.system) = match &broker.data {
                Data::Whole(whole) => (Some(whole.incarnation.clone()), whole.system.clone()),
                Data::None | Data::Torn => Default::default(),
            };
            replica.source.take_if(|_| task != Task::FollowOutside);
            match (decide::state_at(task, broker.server), &mut replica.state) {
                // Rule 10: that was for the set of the last order.
                (None, ReplicaState::Primary(streams)) => {
                    let set = order.and_then(|it| {
                        if let Duty::Lead { set, .. } = &it.duty {
                            Some(set)
                        } else {
                            None
                        }
                    });
                    streams
                        .confirmed
                        .take_if(|_| set != broker.conf.set.as_ref().map(|(set, _)| set));
                }
                (None, _) => {}
                (Some(ReplicaState::Working), _) if *failures > 0 && replica.fault.is_some() => {}
                (Some(state), _) => {
                    report.is_healthy &= is_lingering;
                    replica.state = state;
                    if *failures == 0 {
                        (replica.trouble, replica.fault) =
                            (Some(words_for(task, &broker.data).to_owned()), None);
                    }
                }
            }
        });
    }

    fn fail(&mut self, error: &anyhow::Error) {
        tracing::warn!("{error:#}");
        self.failures += 1;
        let words = format!("{error:#}");
        let is_full = NoRoom::is_cause_of(error)
            || words.contains("No space left")
            || (self.broker.server == Server::Stopped && self.broker.is_short_of_room());
        let fault = match is_full {
            true => Some(format!("its volume is full ({words}); raise spec.storage.size, or run `stretchplane prune`")),
            false if error.is::<Unusable>() => Some(words.clone()),
            false => (self.failures >= FAILURES_IN_VAIN && words.contains("does not start")).then(|| {
                format!("{words}; mend spec.config or spec.image, or if its data is damaged run `stretchplane broker replace`")
            }),
        };
        // A query that fails once says nothing of a server that runs.
        if self.broker.server == Server::Stopped
            || fault.is_some()
            || self.failures >= FAILURES_IN_VAIN
        {
            self.broker.report(|it| {
                it.is_healthy = false;
                it.replica.state = if fault.is_some() {
                    ReplicaState::Unable
                } else {
                    ReplicaState::Working
                };
                (it.replica.trouble, it.replica.fault) = (Some(format!("fails ({words})")), fault);
            });
        }
    }
}

fn words_for(task: Task, data: &Data) -> &'static str {
    match task {
        Task::Wait if !matches!(data, Data::Whole(_)) => "has no data yet",
        Task::Wait | Task::Detach { .. } => "is fenced",
        Task::Initialize => "is making the database",
        Task::Copy => "is copying the primary's data",
        Task::Import => "is checking the server",
        Task::StartStandby
        | Task::StartPrimary
        | Task::Follow
        | Task::FollowOutside
        | Task::Lead => "is starting",
        Task::Stop { .. } => "is stopping",
        Task::Attach => "is connecting to the primary",
        Task::Rewind { .. } => "is being rewound",
        Task::Promote { .. } => "is being promoted",
    }
}
