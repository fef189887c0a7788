//! The local cluster and the real engine, as the place where a step is done.

use std::time::Duration;

use async_trait::async_trait;

use super::pod::Pod;
use super::repair::Repair;
use super::step::Workplace;
use crate::api::{Action, Outcome, Problem};
use crate::cluster::Fence;
use crate::controllers::reporter::Reprieves;
use crate::controllers::user_secrets::UserSecrets;
use crate::engine::{self, Fencing, Halt, Reach};
use crate::names::{BrokerId, Revision};

/// How long a broker that the leader saw broken has to show that it is healthy after all.
const SECOND_CHANCE: Duration = Duration::from_secs(2);

/// A pool whose objects have just been repaired.
pub struct Repaired<'a> {
    pub repair: Repair<'a>,
    pub ordered: Option<Revision>,
    pub reprieves: &'a Reprieves,
    pub user_secrets: UserSecrets,
}

impl Repaired<'_> {
    fn pod(&self, uid: &str) -> Option<&Pod> {
        (self.repair.pods.iter()).find(|pod| *pod.object.uid == *uid && !pod.object.terminating)
    }
}

#[async_trait]
impl Workplace for Repaired<'_> {
    fn ordered(&self) -> Option<Revision> {
        self.ordered
    }

    fn problem(&self) -> Option<&Problem> {
        self.repair.problem.as_ref()
    }

    async fn try_pod(&mut self, broker: &str) {
        self.repair.try_pod(broker).await;
    }

    async fn has_template_ready(&self) -> bool {
        self.repair.set_gets_taken_up().await
    }

    fn is_running(&self, pod: &str) -> Option<bool> {
        self.pod(pod).map(Pod::is_running)
    }

    fn spend_reprieve(&self, pod: &str) -> bool {
        self.reprieves.spend(&self.repair.pool.site.cluster, pod)
    }

    async fn is_healthy(&self, pod: &str) -> anyhow::Result<bool> {
        let Some(pod) = self.pod(pod) else {
            return Ok(false);
        };
        let answer = pod.probe(self.repair.pool, SECOND_CHANCE).await?;
        Ok(matches!(answer, Some(Ok(probe)) if probe.view.healthy))
    }

    async fn delete(&self, pod: &str) -> anyhow::Result<Outcome> {
        let Repair {
            fence, revision, ..
        } = self.repair;
        if let Some(pod) = self.pod(pod)
            && let Err(error) = fence.delete(&pod.object, revision).await
        {
            let why = error.problem().ok_or(error)?.message;
            return Ok(Outcome::Refused { why });
        }
        Ok(Outcome::Done { id: None })
    }

    async fn ask_engine(&self, action: &Action) -> Result<Option<BrokerId>, Halt> {
        let Repair { pool, fence, .. } = self.repair;
        let reach = Reach::new(pool.site.clone(), pool.secrets);
        let mut reach = reach.map_err(|error| Halt::NotAsked(error.into()))?;
        for pod in &self.repair.pods {
            // Before a restart the others are called by name, which shows that the new pod will be
            // able to find them.
            let is_called_by_name =
                matches!(action, Action::Restart { pod: uid, .. } if **uid != *pod.object.uid);
            if let Some(address) = pod.address().filter(|_| !is_called_by_name) {
                reach = reach.with_address(&pod.object.name, address);
            }
        }
        let engine = engine::of(pool.site.shape.engine);
        let mut action = action.clone();
        if let Action::Configure { set, .. } = &mut action {
            *set = self
                .user_secrets
                .resolve(set)
                .await
                .map_err(Halt::NotAsked)?
                .map_err(Halt::Refused)?;
        }
        engine.perform(&action, &reach, pool.spec, fence).await
    }
}

#[async_trait]
impl Fencing for Fence {
    async fn verify(&self) -> anyhow::Result<()> {
        Ok(Fence::verify(self).await?)
    }
}
