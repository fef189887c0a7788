//! One attempt at a pool's step. It does no IO of its own, so the simulation runs it too.

use async_trait::async_trait;

use crate::api::{Action, Outcome, Problem, StepOrder, StepStatus};
use crate::engine::Halt;
use crate::names::{BrokerId, Revision};

/// A pool's pods and its engine, as a step meets them. A pod is named by its UID.
#[async_trait]
pub trait Workplace: Send + Sync {
    /// The id of the step that the group wants now. `None` while this member is out of touch.
    fn ordered(&self) -> Option<Revision>;

    /// What keeps the pool's objects from being as its NodePool says.
    fn problem(&self) -> Option<&Problem>;

    /// Finds a problem if the next pod of that broker would be refused.
    async fn try_pod(&mut self, broker: &str);

    /// Waits a moment, and says whether a new pod would be made from the pool's template.
    async fn has_template_ready(&self) -> bool;

    /// `None` if the pod is gone or going.
    fn is_running(&self, pod: &str) -> Option<bool>;

    /// Whether the pod has been healthy since this was last asked.
    fn spend_reprieve(&self, pod: &str) -> bool;

    async fn is_healthy(&self, pod: &str) -> anyhow::Result<bool>;

    async fn delete(&self, pod: &str) -> anyhow::Result<Outcome>;

    async fn ask_engine(&self, action: &Action) -> Result<Option<BrokerId>, Halt>;
}

const DONE: Outcome = Outcome::Done { id: None };

/// A step that is done is never tried again.
pub async fn advance(
    place: &mut impl Workplace,
    order: &StepOrder,
    earlier: Option<StepStatus>,
) -> anyhow::Result<StepStatus> {
    if let Some(done) = earlier.filter(|step| step.id == order.id && step.is_done()) {
        return Ok(done);
    }
    let outcome = attempt(place, order).await?;
    if let Outcome::Done { .. } = outcome {
        tracing::info!(step = %order.id, "nothing is left to do for: {}", order.summary);
    }
    let id = order.id;
    Ok(StepStatus { id, outcome })
}

async fn attempt(place: &mut impl Workplace, order: &StepOrder) -> anyhow::Result<Outcome> {
    let action = &order.action;
    // The group may have gone on since. A late step could then bring back a setting that was removed, or a key
    // that was shut out, or change the membership just as another member restarts a broker.
    if !action.mends() && place.ordered() != Some(order.id) {
        let why = "this member has yet to hear whether that is still wanted".to_owned();
        return Ok(Outcome::Waiting { why });
    }
    // A broker that works is not stopped for a pod that would be refused.
    if let Action::Restart {
        broker,
        broken: false,
        ..
    } = action
    {
        place.try_pod(broker).await;
    }
    match (action, place.problem()) {
        // These count on a pod being made, or on its files being as the NodePool says.
        (Action::Restart { .. } | Action::Add { .. } | Action::Promote { .. }, Some(problem)) => {
            let why = problem.message.clone();
            Ok(Outcome::Waiting { why })
        }
        (Action::Restart { pod, broken, .. }, None) => restart(place, action, pod, *broken).await,
        _ => ask_engine(place, action).await,
    }
}

async fn restart(
    place: &impl Workplace,
    action: &Action,
    pod: &str,
    broken: bool,
) -> anyhow::Result<Outcome> {
    let Some(is_running) = place.is_running(pod) else {
        return Ok(DONE);
    };
    let objection = async {
        let consent = match broken && !is_running {
            true => DONE,
            false => ask_engine(place, action).await?,
        };
        // The leader may have another broker down. The step ends here for good, or one probe that
        // failed later would cost a broker that works.
        if broken && (place.is_healthy(pod).await? || is_running && place.spend_reprieve(pod)) {
            tracing::info!("the pod {pod} has become healthy, so it stays");
            return anyhow::Ok(Some(DONE));
        }
        Ok(Some(consent).filter(|consent| *consent != DONE))
    };
    let (has_template_ready, objection) = tokio::join!(place.has_template_ready(), objection);
    match objection? {
        Some(outcome) => Ok(outcome),
        None if has_template_ready => place.delete(pod).await,
        None => Ok(Outcome::Waiting {
            why: "Kubernetes has not yet taken up the latest StatefulSet of its pool".to_owned(),
        }),
    }
}

async fn ask_engine(place: &impl Workplace, action: &Action) -> anyhow::Result<Outcome> {
    match place.ask_engine(action).await {
        Ok(id) => Ok(Outcome::Done { id }),
        Err(Halt::Waiting(why)) => Ok(Outcome::Waiting { why }),
        Err(Halt::Refused(why)) => Ok(Outcome::Refused { why }),
        Err(Halt::NotAsked(error)) => Err(error),
    }
}
