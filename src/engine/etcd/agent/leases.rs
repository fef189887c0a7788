//! Finds out how long leases are. A change names its lease, and etcd tells the length only while that runs.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::etcd::Engine;

const QUESTIONS_AT_ONCE: usize = 64;
/// The engine's leader answers, and may be a moment behind the broker that told us of the change.
const BEFORE_ASKING_AGAIN: Duration = Duration::from_millis(200);

#[derive(Clone)]
pub struct Asker {
    engine: Arc<Engine>,
    turns: Arc<Semaphore>,
}

/// The questions about the leases of one segment. Each is asked when its lease is first seen.
#[derive(Default)]
pub struct Questions(HashMap<i64, AbortOnDropHandle<Option<i64>>>);

impl Asker {
    pub fn new(engine: Engine) -> Self {
        Self {
            engine: engine.into(),
            turns: Semaphore::new(QUESTIONS_AT_ONCE).into(),
        }
    }

    /// `None` if the lease has ended.
    async fn length_of(self, id: i64) -> Option<i64> {
        if let Some(ttl) = self.until_answered(id).await {
            return Some(ttl);
        }
        sleep(BEFORE_ASKING_AGAIN).await;
        self.until_answered(id).await
    }

    /// It never gives up. A change that was stored without its lease would come back wrong.
    async fn until_answered(&self, id: i64) -> Option<i64> {
        let _turn = self.turns.acquire().await;
        loop {
            match self.engine.ask(async |etcd| etcd.lease_ttl(id).await).await {
                Ok(ttl) => return ttl,
                Err(error) => {
                    tracing::warn!("cannot learn the length of the lease {id:x}: {error:#}")
                }
            }
            sleep(Duration::from_secs(5)).await;
        }
    }
}

impl Questions {
    pub fn ask(&mut self, asker: &Asker, id: i64) {
        if id != 0 {
            let ask =
                || AbortOnDropHandle::new(tokio::spawn(Box::pin(asker.clone().length_of(id))));
            self.0.entry(id).or_insert_with(ask);
        }
    }

    /// About what they hold in memory until they are answered.
    pub fn bytes(&self) -> usize {
        self.0.len() * 256
    }

    pub async fn answers(self) -> anyhow::Result<HashMap<i64, i64>> {
        let mut ttls = HashMap::new();
        for (id, answer) in self.0 {
            ttls.extend(answer.await?.map(|ttl| (id, ttl)));
        }
        Ok(ttls)
    }
}
