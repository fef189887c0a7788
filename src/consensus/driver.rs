//! Gives the core its clock, storage and network.
//!
//! The loop itself never waits for any of them: storage calls and snapshot encoding run as tasks
//! that it owns, and come back as inputs.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};

use super::core::{Core, Input, Start};
use super::env::{CallId, Output};
use super::handle::Call;
use super::status::list;
use super::storage::{Completion, StorageCall};
use super::{
    Config, Error, GroupId, Handle, Inbox, Metrics, NodeStatus, Notice, Outgoing, OwnerToken,
    ProposeError, RequestError, StateMachine, Storage, StorageError, Term, Transport,
};
use crate::names::{Epoch, Revision};

/// After this, a storage call is given up and made again.
const STORAGE_TIMEOUT: Duration = Duration::from_secs(5);
const QUEUE_LENGTH: usize = 64;

pub struct Driver {
    config: Config,
    owner: OwnerToken,
    failure: Arc<OnceLock<Error>>,
    calls: mpsc::Receiver<Call>,
    inputs: mpsc::Receiver<Input>,
    publisher: Publisher,
}

impl Driver {
    pub fn new(config: Config, metrics: Metrics) -> (Self, Handle, Inbox) {
        let owner = OwnerToken::random(&mut rand::rng());
        let (call_sender, calls) = mpsc::channel(QUEUE_LENGTH);
        let (input_sender, inputs) = mpsc::channel(QUEUE_LENGTH);
        let status = watch::Sender::default();
        let handle = Handle {
            calls: call_sender,
            status: status.subscribe(),
            owner,
            failure: Arc::default(),
        };
        let inbox = Inbox {
            inputs: input_sender,
            status: status.subscribe(),
            metrics: metrics.clone(),
        };
        let publisher = Publisher {
            status,
            metrics,
            last_leader: None,
        };
        let driver = Self {
            config,
            owner,
            failure: handle.failure.clone(),
            calls,
            inputs,
            publisher,
        };
        (driver, handle, inbox)
    }

    /// Takes over the member's state and takes part in its group, until [`Handle::stop`] or an
    /// error. Absent storage and absent peers are waited for.
    ///
    /// `epoch_floor` is the highest epoch on this member's objects; a new group starts above it.
    pub async fn run(
        mut self,
        machine: impl StateMachine,
        storage: impl Storage,
        transport: impl Transport,
        epoch_floor: Epoch,
    ) -> Result<(), Error> {
        let origin = Instant::now();
        let start = Start {
            now: Duration::ZERO,
            seed: rand::random(),
            owner: self.owner,
            epoch_floor,
        };
        let mut core = Core::new(self.config, Box::new(machine), start);
        let storage = Arc::new(storage);
        let metrics = self.publisher.metrics.clone();
        let mut tasks = JoinSet::new();
        let mut callers = Callers::default();
        let mut input = Input::Wake;
        loop {
            let outputs = core.step(origin.elapsed(), input);
            for output in outputs.map_err(|error| self.failure.get_or_init(|| error).clone())? {
                match output {
                    Output::Send(to, message) => {
                        let (kind, bytes) = (message.kind(), message.encode());
                        transport.send(&to, Outgoing { kind, bytes });
                    }
                    Output::Store(operation) => {
                        tasks.spawn(perform(storage.clone(), operation, metrics.clone()));
                    }
                    Output::Encode(capture) => {
                        tasks.spawn_blocking(|| Input::Encoded(capture.encode()));
                    }
                    Output::Proposed(call, outcome) => reply(&mut callers.proposals, call, outcome),
                    Output::Answered(call, outcome) => reply(&mut callers.requests, call, outcome),
                    Output::Status(status) => self.publisher.publish(*status),
                    Output::Refused(peer, refusal) => {
                        metrics.peer(&peer).map(|peer| peer.refused(refusal));
                    }
                    Output::SnapshotEnded { to, delivered } => {
                        if let Some(peer) = metrics.peer(&to) {
                            peer.snapshot_ended(delivered);
                        }
                    }
                    Output::Stopped => return Ok(()),
                }
            }
            metrics.set_progress(core.commit_index(), |peer| core.lag(peer));
            // Any input also runs the timers that are due, so a busy queue delays no tick.
            input = tokio::select! {
                Some(done) = tasks.join_next() => match done {
                    Ok(input) => input,
                    Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
                    // Only a runtime that is shutting down cancels our tasks.
                    Err(_) => return Ok(()),
                },
                Some(input) = self.inputs.recv() => input,
                Some(call) = self.calls.recv() => callers.take(call, &core),
                () = sleep_until(origin + core.deadline()) => Input::Wake,
            };
        }
    }
}

async fn perform(storage: Arc<impl Storage>, operation: StorageCall, metrics: Metrics) -> Input {
    let began = Instant::now();
    let outcome = match timeout(STORAGE_TIMEOUT, call(&*storage, &operation)).await {
        Ok(Ok(outcome)) => outcome,
        Ok(Err(error)) => Completion::Failed(format!("{:#}", anyhow::Error::from_boxed(error))),
        Err(_) => Completion::Failed(format!("no answer within {STORAGE_TIMEOUT:?}")),
    };
    if let StorageCall::SwapHead(..) | StorageCall::CreateChunk(..) = operation {
        metrics.storage_written(began.elapsed());
    }
    if let Completion::Failed(error) = &outcome {
        tracing::debug!(%error, "a storage call failed, and will be repeated");
    }
    Input::answering(&operation, outcome)
}

async fn call(storage: &impl Storage, operation: &StorageCall) -> Result<Completion, StorageError> {
    Ok(match operation {
        StorageCall::ReadHead => Completion::Head(storage.read_head().await?),
        StorageCall::SwapHead(expected, bytes) => {
            Completion::Swapped(storage.swap_head(expected.as_ref(), bytes.clone()).await?)
        }
        StorageCall::CreateChunk(name, bytes) => {
            storage.create_chunk(name, bytes.clone()).await?;
            Completion::Created
        }
        StorageCall::ReadChunk(name) => Completion::Chunk(storage.read_chunk(name).await?),
        StorageCall::ListChunks => Completion::Listed(storage.list_chunks().await?),
        StorageCall::DeleteChunk(name) => {
            storage.delete_chunk(name).await?;
            Completion::Deleted
        }
    })
}

/// Those who wait for an outcome.
#[derive(Default)]
struct Callers {
    last: CallId,
    proposals: HashMap<CallId, oneshot::Sender<Result<Revision, ProposeError>>>,
    requests: HashMap<CallId, oneshot::Sender<Result<(), RequestError>>>,
}

impl Callers {
    fn take(&mut self, call: Call, core: &Core) -> Input {
        self.last += 1;
        match call {
            Call::Propose(term, command, caller) => {
                self.proposals.insert(self.last, caller);
                Input::Propose(self.last, term, command)
            }
            Call::Request(request, caller) => {
                self.requests.insert(self.last, caller);
                Input::Request(self.last, request)
            }
            Call::Inspect(caller) => {
                let _ = caller.send(core.inspect());
                Input::Wake
            }
            Call::CheckStorage => Input::CheckStorage,
            Call::Stop => Input::Stop,
        }
    }
}

fn reply<T>(callers: &mut HashMap<CallId, oneshot::Sender<T>>, call: CallId, outcome: T) {
    if let Some(caller) = callers.remove(&call) {
        // A caller may have stopped waiting.
        let _ = caller.send(outcome);
    }
}

/// Shows the status to watchers, metrics and the log. However the driver ends, it leaves them
/// saying that this replica takes no part.
struct Publisher {
    status: watch::Sender<NodeStatus>,
    metrics: Metrics,
    last_leader: Option<(Option<GroupId>, Term)>,
}

impl Publisher {
    fn publish(&mut self, status: NodeStatus) {
        Self::log_changes(&self.status.borrow(), &status);
        let reign = (status.group, status.term);
        if let Some(leader) = &status.leader
            && self.last_leader.replace(reign) != Some(reign)
        {
            tracing::info!(%leader, term = status.term.0, "the group has a new leader");
            self.metrics.leader_changed();
        }
        self.metrics.set_status(&status);
        self.status.send_if_modified(|published| {
            let changed = *published != status;
            *published = status;
            changed
        });
    }

    fn log_changes(before: &NodeStatus, after: &NodeStatus) {
        for notice in &after.notices {
            match notice {
                _ if before.notices.contains(notice) => {}
                Notice::AwaitingMembers(_) | Notice::AwaitingAdmission(_) => {
                    tracing::info!("{notice}");
                }
                _ => tracing::warn!("{notice}"),
            }
        }
        if let (Some(leader), None) = (&before.leader, &after.leader) {
            tracing::info!(was = %leader, "this member knows no leader");
        }
        if (&before.voters, &before.learners) != (&after.voters, &after.learners) {
            let (voters, learners) = (list(&after.voters), list(&after.learners));
            tracing::info!(voters, learners, "the membership has changed");
        }
    }
}

impl Drop for Publisher {
    fn drop(&mut self) {
        let standby = NodeStatus::default();
        self.metrics.set_status(&standby);
        self.status.send_replace(standby);
    }
}
