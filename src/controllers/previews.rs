//! The controllers' part in `plan -f`: to report a spec that is not stored, and to foresee it.

use std::sync::Arc;

use anyhow::{Context, anyhow};
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

use super::copy::CopyObject;
use super::reporter::vet;
use super::stretchcluster::Leader;
use crate::cluster::dry_run::DryRunner;
use crate::cluster::{Kind, Object};
use crate::names::ClusterKey;
use crate::plan::{CopyReport, Preview, Proposal, Record};

/// As this member would report an authored copy with that spec.
pub async fn propose(
    dry_runner: &DryRunner,
    key: &ClusterKey,
    spec: Value,
    record: Option<&Record>,
) -> anyhow::Result<CopyReport> {
    let object = Object::new(Kind::StretchCluster, json!({"metadata": {}, "spec": spec}));
    let mut copy = CopyObject::of(&object)
        .report()
        .context("the copy is being deleted")?;
    if let Some(spec) = &copy.spec {
        copy.refusal = vet(dry_runner, key, spec, record).await;
    }
    Ok(copy)
}

/// `None` unless this member leads.
type Forecast = Option<anyhow::Result<Preview>>;

/// Asks this member's `stretchcluster` controller, which alone has the members' reports.
#[derive(Clone)]
pub struct Forecaster(mpsc::Sender<(Proposal, oneshot::Sender<Forecast>)>);

/// That controller's end.
pub struct Proposals(mpsc::Receiver<(Proposal, oneshot::Sender<Forecast>)>);

impl Forecaster {
    pub fn new() -> (Self, Proposals) {
        let (sender, receiver) = mpsc::channel(1);
        (Self(sender), Proposals(receiver))
    }

    pub async fn foresee(&self, proposal: Proposal) -> Forecast {
        let (reply, forecast) = oneshot::channel();
        self.0.send((proposal, reply)).await.ok()?;
        forecast.await.ok()?
    }
}

impl Proposals {
    /// One at a time and on a thread apart, so that no viewer can hold real work up.
    pub(super) async fn serve(mut self, leader: &Arc<Leader>) -> anyhow::Error {
        while let Some((proposal, reply)) = self.0.recv().await {
            let leader = leader.clone();
            let forecast = tokio::task::spawn_blocking(move || leader.preview(&proposal)).await;
            // The asker may have given up waiting.
            drop(reply.send(forecast.unwrap_or_else(|panic| Some(Err(panic.into())))));
        }
        anyhow!("nothing can ask for a preview any more")
    }
}
