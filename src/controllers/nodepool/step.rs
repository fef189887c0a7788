//! One attempt at a pool's step.

use std::time::Duration;

use async_trait::async_trait;

use super::pod::Pod;
use super::repair::Repair;
use crate::api::{Action, Outcome, StepOrder};
use crate::cluster::Fence;
use crate::engine::{self, Halt, Mandate, Reach};

/// How long a broker that the leader saw broken has to show that it is healthy after all.
const SECOND_CHANCE: Duration = Duration::from_secs(2);

/// `is_vouched` if this replica has held the NodePool against a record.
pub async fn attempt(
    repair: &mut Repair<'_>,
    order: &StepOrder,
    is_vouched: bool,
) -> anyhow::Result<Outcome> {
    // A broker that works is not stopped for a pod that would be refused.
    if let Action::Restart {
        broker,
        broken: false,
        ..
    } = &order.action
    {
        repair.try_pod(broker).await;
    }
    let repair = &*repair;
    let outcome = match (&order.action, &repair.problem) {
        // While this member was down, another may have applied newer settings.
        (Action::Configure { .. }, _) if !is_vouched => Outcome::Waiting {
            why: "this member has yet to hear whether these settings are still wanted".to_owned(),
        },
        // These count on a pod being made, or on its files being as the NodePool says.
        (Action::Restart { .. } | Action::Add { .. } | Action::Promote { .. }, Some(problem)) => {
            Outcome::Waiting {
                why: problem.message.clone(),
            }
        }
        (Action::Restart { pod, broken, .. }, None) => {
            let mut pods = repair.pods.iter();
            match pods.find(|it| *it.object.uid == **pod && !it.object.terminating) {
                Some(pod) => restart(repair, &order.action, pod, *broken).await?,
                None => Outcome::Done { id: None },
            }
        }
        (action, _) => ask_engine(repair, action, repair.pods.iter()).await?,
    };
    if let Outcome::Done { .. } = outcome {
        tracing::info!(step = %order.id, "nothing is left to do for: {}", order.summary);
    }
    Ok(outcome)
}

async fn restart(
    repair: &Repair<'_>,
    action: &Action,
    pod: &Pod,
    broken: bool,
) -> anyhow::Result<Outcome> {
    let (is_taken_up, objection) = tokio::join!(
        repair.set_gets_taken_up(),
        objection(repair, action, pod, broken)
    );
    if let Some(outcome) = objection? {
        return Ok(outcome);
    }
    if !is_taken_up {
        let name = repair.pool.name();
        let why = format!("Kubernetes has not yet taken up the latest StatefulSet {name}");
        return Ok(Outcome::Waiting { why });
    }
    match repair.fence.delete(&pod.object, repair.revision).await {
        Ok(()) => Ok(Outcome::Done { id: None }),
        Err(error) => match error.problem() {
            Some(problem) => Ok(Outcome::Refused {
                why: problem.message,
            }),
            None => Err(error.into()),
        },
    }
}

/// What the step comes to instead, if the pod may not go now.
async fn objection(
    repair: &Repair<'_>,
    action: &Action,
    pod: &Pod,
    broken: bool,
) -> anyhow::Result<Option<Outcome>> {
    let outcome = match broken && !pod.is_running() {
        true => Outcome::Done { id: None },
        // The others are asked by name, which shows that the new pod will be able to find them.
        false => ask_engine(repair, action, [pod].into_iter()).await?,
    };
    // The leader may have another broker down. The step ends here for good, or one probe that
    // failed later would cost a broker that works.
    if broken && is_healthy(repair, pod).await? {
        tracing::info!("{} has become healthy, so it stays", pod.object.name);
        return Ok(Some(Outcome::Done { id: None }));
    }
    Ok(Some(outcome).filter(|outcome| !matches!(outcome, Outcome::Done { .. })))
}

async fn is_healthy(repair: &Repair<'_>, pod: &Pod) -> anyhow::Result<bool> {
    let answer = pod.probe(repair.pool, SECOND_CHANCE).await?;
    Ok(matches!(answer, Some(Ok(probe)) if probe.view.healthy))
}

/// Brokers are called by name, but for those whose pod is given.
async fn ask_engine(
    repair: &Repair<'_>,
    action: &Action,
    pods: impl Iterator<Item = &Pod>,
) -> anyhow::Result<Outcome> {
    let pool = repair.pool;
    let mut reach = Reach::new(pool.site.clone(), pool.secrets)?;
    for pod in pods {
        if let Some(address) = pod.address() {
            reach = reach.with_address(&pod.object.name, address);
        }
    }
    let engine = engine::of(pool.site.shape.engine);
    let performed = engine.perform(action, &reach, pool.spec, repair.fence);
    match performed.await {
        Ok(id) => Ok(Outcome::Done { id }),
        Err(Halt::Waiting(why)) => Ok(Outcome::Waiting { why }),
        Err(Halt::Refused(why)) => Ok(Outcome::Refused { why }),
        Err(Halt::NoMandate(error)) => Err(error),
    }
}

#[async_trait]
impl Mandate for Fence {
    async fn verify(&self) -> anyhow::Result<()> {
        Ok(Fence::verify(self).await?)
    }
}
