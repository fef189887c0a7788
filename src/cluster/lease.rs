//! The Lease that picks a member's active replica.
//!
//! It only keeps replicas from fighting. Safety rests on the owner token in the raft head, so no
//! clocks need agree: a standby times the holder's silence by its own.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease as LeaseObject, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use kube::api::{ObjectMeta, PostParams};
use kube::{Api, Client};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tracing::{info, warn};

use super::client::{describe, is_conflict, is_not_found};

pub const NAME: &str = "stretchplane";
/// A standby takes over once the holder has been silent for this long.
const DURATION: Duration = Duration::from_secs(10);
const RENEW_INTERVAL: Duration = Duration::from_secs(2);
const RENEW_TIMEOUT: Duration = Duration::from_secs(4);
const RETRY_INTERVAL: Duration = Duration::from_millis(500);
/// One slow or refused renewal is no outage, and one that succeeds is no recovery.
const UNHEALTHY_AFTER: Duration = Duration::from_secs(5);
const HEALTHY_AFTER_RENEWALS: u32 = 3;

/// True while our own API server takes the Lease's renewals.
pub type ApiHealth = watch::Receiver<bool>;

pub struct Lease {
    api: Api<LeaseObject>,
    replica: String,
    /// Another replica's Lease as we last read it, and since when it has stood unchanged.
    observed: Option<(LeaseObject, Instant)>,
    held: Option<LeaseObject>,
}

pub enum Attempt {
    Acquired,
    HeldBy(String),
}

#[derive(Debug, thiserror::Error)]
#[error("the replica {0} has taken over this member's Lease")]
pub struct LeaseLost(String);

impl Lease {
    pub fn new(client: Client, replica: String) -> Self {
        Self {
            api: Api::default_namespaced(client),
            replica,
            observed: None,
            held: None,
        }
    }

    /// Takes the Lease if it is free, has run out, or bears our own name.
    pub async fn try_acquire(&mut self) -> kube::Result<Attempt> {
        // An error forgets what we observed: the holder cannot renew on an absent server either.
        let observed = self.observed.take();
        let mut lease = self.api.get_opt(NAME).await?.unwrap_or_else(blank);
        if let Some(holder) = holder(&lease).filter(|holder| *holder != self.replica) {
            let unchanged = observed.filter(|(before, _)| before.spec == lease.spec);
            let since = unchanged.map_or_else(Instant::now, |(_, since)| since);
            if since.elapsed() < DURATION {
                let attempt = Attempt::HeldBy(holder.to_owned());
                self.observed = Some((lease, since));
                return Ok(attempt);
            }
        }
        let now = Some(MicroTime(Timestamp::now()));
        let transitions = lease.spec.and_then(|spec| spec.lease_transitions);
        lease.spec = Some(LeaseSpec {
            holder_identity: Some(self.replica.clone()),
            lease_duration_seconds: Some(DURATION.as_secs() as i32),
            lease_transitions: Some(transitions.map_or(0, |count| count.saturating_add(1))),
            acquire_time: now.clone(),
            renew_time: now,
            ..LeaseSpec::default()
        });
        self.held = Some(self.write(&lease).await?);
        Ok(Attempt::Acquired)
    }

    /// Renews the Lease until another replica takes it, through any outage of the API server.
    pub async fn hold(&mut self, health: &watch::Sender<bool>, on_failure: impl Fn()) -> LeaseLost {
        let mut renewed = Instant::now();
        let mut streak = HEALTHY_AFTER_RENEWALS;
        loop {
            let settled = streak >= HEALTHY_AFTER_RENEWALS;
            sleep(if settled {
                RENEW_INTERVAL
            } else {
                RETRY_INTERVAL
            })
            .await;
            let cause = match timeout(RENEW_TIMEOUT, self.renew()).await {
                Ok(Ok(Ok(()))) => {
                    renewed = Instant::now();
                    streak = streak.saturating_add(1);
                    if streak == HEALTHY_AFTER_RENEWALS && !health.send_replace(true) {
                        info!("our API server takes writes again");
                    }
                    continue;
                }
                Ok(Ok(Err(lost))) => return lost,
                Ok(Err(error)) => describe(&error),
                Err(_) => format!("no answer within {RENEW_TIMEOUT:?}"),
            };
            streak = 0;
            on_failure();
            if renewed.elapsed() >= UNHEALTHY_AFTER && *health.borrow() {
                warn!(%cause, "cannot renew the Lease; waiting for our API server");
                health.send_replace(false);
            }
        }
    }

    /// Frees the Lease, so that a standby need not wait for it to run out.
    pub async fn release(&mut self) -> kube::Result<()> {
        let Some(held) = self.held.take() else {
            return Ok(());
        };
        let current = self.api.get_opt(NAME).await?;
        if let Some(mut lease) = current.filter(|lease| tenure(lease) == tenure(&held)) {
            lease.spec.get_or_insert_default().holder_identity = None;
            self.write(&lease).await?;
        }
        Ok(())
    }

    async fn renew(&mut self) -> kube::Result<Result<(), LeaseLost>> {
        let mut lease = self.held.clone().expect("only a held Lease is renewed");
        lease.spec.get_or_insert_default().renew_time = Some(MicroTime(Timestamp::now()));
        let written = match self.write(&lease).await {
            // A renewal that timed out has landed, or someone has edited or deleted the Lease.
            Err(error) if is_not_found(&error) || is_conflict(&error) => {
                let current = self.api.get_opt(NAME).await?.unwrap_or_else(blank);
                if let Some(other) = holder(&current)
                    && tenure(&current) != tenure(&lease)
                {
                    return Ok(Err(LeaseLost(other.to_owned())));
                }
                lease.metadata = current.metadata;
                self.write(&lease).await?
            }
            other => other?,
        };
        self.held = Some(written);
        Ok(Ok(()))
    }

    async fn write(&self, lease: &LeaseObject) -> kube::Result<LeaseObject> {
        let params = PostParams::default();
        match lease.metadata.resource_version {
            Some(_) => self.api.replace(NAME, &params, lease).await,
            None => self.api.create(&params, lease).await,
        }
    }
}

fn blank() -> LeaseObject {
    LeaseObject {
        metadata: ObjectMeta {
            name: Some(NAME.to_owned()),
            ..ObjectMeta::default()
        },
        spec: None,
    }
}

fn holder(lease: &LeaseObject) -> Option<&str> {
    let holder = lease.spec.as_ref()?.holder_identity.as_deref();
    holder.filter(|holder| !holder.is_empty())
}

/// Tells two processes of the same name apart.
fn tenure(lease: &LeaseObject) -> Option<(&str, &MicroTime)> {
    Some((holder(lease)?, lease.spec.as_ref()?.acquire_time.as_ref()?))
}
