//! Answers the OperatorRequests, or the OperatorQueries, in our namespace.
//!
//! A request is claimed before it is carried out, so it is carried out at most once, and one that
//! was left behind is never carried out late. With no request, nothing is written.

use std::time::Duration;

use anyhow::{Context, ensure};
use futures::StreamExt;
use jiff::{SignedDuration, Timestamp};
use kube::api::{DeleteParams, ListParams, Patch, PatchParams};
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, ResourceExt};
use serde_json::json;
use tokio::time::{MissedTickBehavior, interval, sleep};
use tracing::{debug, info, warn};

use super::commands::{Answer, Commands};
use crate::api::{Command, Form, OperatorRequestStatus, RequestPhase};
use crate::cluster::Ownership;
use crate::cluster::client::{describe, is_conflict, is_not_found};

/// Whoever sent an older one has given up. It allows for our clock and the API server's differing.
const STALE_AFTER: SignedDuration = SignedDuration::from_mins(2);
const DELETE_AFTER: SignedDuration = SignedDuration::from_mins(10);
/// The watch only makes us look sooner, so one that is dropped in silence loses nothing.
const LOOK_INTERVAL: Duration = Duration::from_secs(10);
const RETRY_INTERVAL: Duration = Duration::from_millis(500);
const ANSWER_ATTEMPTS: u32 = 10;
/// A viewer can send any number, so only so many are in memory at once.
const PAGE: u32 = 10;

pub async fn serve<F: Form>(commands: Commands, ownership: Ownership) -> anyhow::Result<()> {
    let api = Api::<F>::default_namespaced(commands.client.clone());
    let changes = watcher(
        api.clone(),
        watcher::Config::default().timeout(25).page_size(PAGE),
    );
    let changes = changes.touched_objects().default_backoff().map(drop);
    let mut changes = changes.ready_chunks(64).boxed();
    let server = RequestServer {
        api,
        commands,
        ownership,
    };
    let mut clock = interval(LOOK_INTERVAL);
    clock.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut failing = false;
    loop {
        tokio::select! {
            _ = clock.tick() => {}
            changed = changes.next() => drop(changed.context("the watch ended")?),
        }
        let outcome = server.answer_all().await;
        if let Err(error) = &outcome {
            clock.reset_after(RETRY_INTERVAL * 4);
            if !failing {
                warn!(cause = %describe(&**error), "cannot answer {}", F::plural(&()));
            }
        }
        failing = outcome.is_err();
    }
}

struct RequestServer<F> {
    api: Api<F>,
    commands: Commands,
    ownership: Ownership,
}

impl<F: Form> RequestServer<F> {
    /// The oldest of those that need something done. Doing it makes the watch have us look again.
    async fn due(&self) -> kube::Result<Vec<F>> {
        let is_due = |request: &F| {
            age(request) > DELETE_AFTER
                || request
                    .answer()
                    .is_none_or(|it| it.phase == RequestPhase::Running)
        };
        let (mut due, mut params) = (Vec::new(), ListParams::default().limit(PAGE));
        loop {
            let page = self.api.list(&params).await?;
            due.extend(page.items.into_iter().filter(is_due));
            due.sort_by_key(ResourceExt::creation_timestamp);
            due.truncate(PAGE as usize);
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                return Ok(due);
            }
        }
    }

    async fn answer_all(&self) -> anyhow::Result<()> {
        for request in self.due().await? {
            match self.answer(&request).await {
                // Its sender has withdrawn or changed it.
                Err(error) if is_gone(&error) => debug!(request = request.name_any(), "withdrawn"),
                other => other?,
            }
        }
        Ok(())
    }

    async fn answer(&self, request: &F) -> anyhow::Result<()> {
        let name = request.name_any();
        let outcome = match request.answer().map(|status| status.phase) {
            _ if age(request) > DELETE_AFTER => {
                self.api.delete(&name, &DeleteParams::default()).await?;
                return Ok(());
            }
            Some(RequestPhase::Succeeded | RequestPhase::Failed) => return Ok(()),
            Some(RequestPhase::Running) => {
                self.ownership.verify().await?;
                Err(anyhow::anyhow!(
                    "the operator was interrupted, so the command may or may not have been \
                     carried out; it is safe to run again"
                ))
            }
            None => {
                self.claim(request).await?;
                self.carry_out(request).await
            }
        };
        let (phase, Answer { message, result }) = match outcome {
            Ok(answer) => (RequestPhase::Succeeded, answer),
            Err(error) => {
                let message = format!("{error:#}");
                (
                    RequestPhase::Failed,
                    Answer {
                        message,
                        result: None,
                    },
                )
            }
        };
        if F::MAY_CHANGE && result.is_none() {
            let spec = request.request();
            info!(
                request = name,
                command = spec.command,
                caller = spec.caller,
                ?phase,
                "{message}"
            );
        }
        let status = OperatorRequestStatus {
            phase,
            message,
            result,
        };
        let patch = json!({"metadata": {"uid": request.uid()}, "status": status});
        for _ in 1..ANSWER_ATTEMPTS {
            match self.patch(&name, &patch).await {
                Err(error) if !is_gone(&error) => sleep(RETRY_INTERVAL).await,
                done => return done,
            }
        }
        self.patch(&name, &patch).await
    }

    async fn claim(&self, request: &F) -> anyhow::Result<()> {
        self.ownership.verify().await?;
        let status = OperatorRequestStatus {
            phase: RequestPhase::Running,
            message: format!("Taken by the replica {}.", self.commands.describer.replica),
            result: None,
        };
        let unchanged = json!({"resourceVersion": request.resource_version()});
        let patch = json!({"metadata": unchanged, "status": status});
        self.patch(&request.name_any(), &patch).await
    }

    async fn carry_out(&self, request: &F) -> anyhow::Result<Answer> {
        ensure!(
            age(request) < STALE_AFTER,
            "nothing was done, because the request is over {STALE_AFTER:#} old; send it again, \
             and if it was new, check the clocks of the operator's node and the API server"
        );
        let spec = request.request();
        let command = Command::try_from(&spec).context(concat!(
            "the operator, at version ",
            env!("CARGO_PKG_VERSION"),
            ", does not understand the request; use the command of the same version"
        ))?;
        ensure!(
            F::MAY_CHANGE || command.only_looks(),
            "nothing was done, because {} is not for viewers; it takes an OperatorRequest",
            spec.command
        );
        self.commands.carry_out(command, spec.caller).await
    }

    async fn patch(&self, name: &str, patch: &serde_json::Value) -> anyhow::Result<()> {
        let params = PatchParams::default();
        self.api
            .patch_status(name, &params, &Patch::Merge(patch))
            .await?;
        Ok(())
    }
}

fn age(request: &impl Form) -> SignedDuration {
    let created = request.creation_timestamp();
    created.map_or(SignedDuration::ZERO, |created| {
        Timestamp::now().duration_since(created.0)
    })
}

fn is_gone(error: &anyhow::Error) -> bool {
    (error.downcast_ref()).is_some_and(|error| is_not_found(error) || is_conflict(error))
}
