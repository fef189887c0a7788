//! etcd's part of each step. Each looks at the membership first, so it is safe to do twice.

use async_trait::async_trait;

use crate::api::{Accounts, Action, NodePoolSpec};
use crate::engine::poll::{self, Answer, Connect, Poll};
use crate::engine::{Admin, Error, Fencing, Halt, verify};
use crate::names::BrokerId;

/// What a step asks of one broker.
#[async_trait]
pub trait Calls: Admin {
    async fn voters(&self) -> Result<Vec<BrokerId>, Error>;
    async fn add_learner(&self, broker: &str) -> Result<BrokerId, Error>;
    async fn promote(&self, id: &BrokerId) -> Result<(), Error>;
    async fn remove(&self, id: &BrokerId) -> Result<(), Error>;
    async fn hand_over_to(&self, successor: &BrokerId) -> Result<(), Error>;
    async fn authorize(&self, accounts: &Accounts) -> Result<(), Error>;
    async fn compact(&self, revision: i64) -> Result<(), Error>;
    /// Puts so many entries in the log.
    async fn propose_nothing(&self, entries: u64) -> Result<(), Error>;
    async fn has_snapshot_under_way(&self) -> Result<bool, Error>;
    async fn defragment(&self) -> Result<(), Error>;
    async fn disarm(&self) -> Result<(), Error>;
}

pub async fn perform<C: Calls>(
    action: &Action,
    connect: Connect<'_, C>,
    pool: &NodePoolSpec,
    fence: &dyn Fencing,
) -> Result<Option<BrokerId>, Halt> {
    let begin = || Steps::begin(connect, &pool.peers, fence);
    let any_voter = async || {
        let voter = poll::any_voter(&pool.peers, connect).await?;
        verify(fence).await.map(|()| voter)
    };
    match action {
        Action::Add { broker } => return begin().await?.add(broker).await.map(Some),
        Action::Restart {
            broker,
            broken: true,
            ..
        } => {
            // With no quorum to be found, mending it is the way back to one.
            if let Ok(steps) = begin().await {
                let voters = steps.caller()?.voters().await?;
                steps.poll.does_without(&voters, broker)?;
            }
        }
        Action::Restart { broker, .. } => begin().await?.release(broker, &pool.transferees).await?,
        Action::Promote { id, .. } => begin().await?.promote(id).await?,
        Action::Remove { id, .. } => begin().await?.remove(id).await?,
        Action::Authorize { accounts } => any_voter().await?.authorize(accounts).await?,
        Action::Compact { revision } => any_voter().await?.compact(*revision).await?,
        Action::Checkpoint { entries } => {
            begin().await?.caller()?.propose_nothing(*entries).await?
        }
        Action::Disarm {} => any_voter().await?.disarm().await?,
        Action::Defragment { id, .. } => begin().await?.defragment(id).await?,
        Action::Lead { id, .. } => begin().await?.hand_over_to(id).await?,
        // Nothing is drained, a removal is over at once, and settings are read at the start.
        Action::Resume { .. } | Action::Reinstate { .. } | Action::Configure { .. } => {}
    }
    Ok(None)
}

struct Steps<'a, C> {
    poll: Poll<C>,
    fence: &'a dyn Fencing,
}

impl<'a, C: Calls> Steps<'a, C> {
    async fn begin(
        connect: Connect<'_, C>,
        peers: &[String],
        fence: &'a dyn Fencing,
    ) -> Result<Self, Halt> {
        let poll = Poll::take(peers, connect).await?;
        Ok(Self { poll, fence })
    }

    async fn release(&self, broker: &str, transferees: &[String]) -> Result<(), Halt> {
        let mut membership = self.poll.membership.iter();
        let Some(identity) = membership.find(|one| one.broker.as_deref() == Some(broker)) else {
            return Ok(());
        };
        let voters = self.caller()?.voters().await?;
        self.poll.spares_for_restart(&voters, &identity.id)?;
        match self.pass_to_a_transferee(transferees).await? {
            true => Ok(()),
            false => self.depose(&identity.id).await,
        }
    }

    /// Gives whether leadership has moved. No restart waits for that, as it only saves time.
    async fn pass_to_a_transferee(&self, transferees: &[String]) -> Result<bool, Halt> {
        let is_transferee = |voter: &&Answer<C>| transferees.contains(&voter.broker);
        let leader = self
            .poll
            .leader()
            .ok()
            .filter(|leader| !is_transferee(leader));
        let Some((leader, transferee)) = leader.zip(self.poll.healthy_voters().find(is_transferee))
        else {
            return Ok(false);
        };
        verify(self.fence).await?;
        let passed = leader.admin.hand_over_to(&transferee.view.id).await;
        let failed =
            |error: &_| tracing::debug!("{} did not take the lead: {error}", transferee.broker);
        Ok(passed.inspect_err(failed).is_ok())
    }

    async fn add(&self, broker: &str) -> Result<BrokerId, Halt> {
        let mut membership = self.poll.membership.iter();
        match membership.find(|one| one.broker.as_deref() == Some(broker)) {
            Some(earlier) if earlier.started => Err(Halt::Waiting(format!(
                "the member {}, which has run before, still has the address of {broker}",
                earlier.id
            ))),
            Some(expected) => Ok(expected.id.clone()),
            None => {
                verify(self.fence).await?;
                Ok(self.caller()?.add_learner(broker).await?)
            }
        }
    }

    async fn promote(&self, id: &BrokerId) -> Result<(), Halt> {
        let caller = self.caller()?;
        if caller.voters().await?.contains(id) {
            return Ok(());
        }
        // etcd looks only at how far the learner got, not at whether it still runs.
        if !self.poll.answer(id).is_some_and(|up| up.view.healthy) {
            let name = self.poll.name(id);
            return Err(Halt::Waiting(format!(
                "{name} does not answer this member as a healthy learner"
            )));
        }
        verify(self.fence).await?;
        Ok(caller.promote(id).await?)
    }

    async fn remove(&self, id: &BrokerId) -> Result<(), Halt> {
        if self.poll.identity(id).is_none() {
            return Ok(());
        }
        let voters = self.caller()?.voters().await?;
        self.poll.spares_for_good(&voters, id)?;
        self.depose(id).await?;
        // A broker that removes itself stops before it has answered.
        let caller = self.successor(id).ok_or_else(no_voter)?;
        verify(self.fence).await?;
        Ok(caller.admin.remove(id).await?)
    }

    async fn defragment(&self, id: &BrokerId) -> Result<(), Halt> {
        let broker = self.healthy_voter(id)?;
        let voters = self.caller()?.voters().await?;
        self.poll.spares_for_restart(&voters, id)?;
        // It would answer nothing until that stream had ended, and a slow reader can take hours.
        let check_no_snapshot = async || match broker.admin.has_snapshot_under_way().await? {
            true => Err(Halt::Waiting(
                "it is sending or receiving a snapshot".to_owned(),
            )),
            false => Ok(()),
        };
        check_no_snapshot().await?;
        self.depose(id).await?;
        verify(self.fence).await?;
        check_no_snapshot().await?;
        match broker.admin.defragment().await {
            // It goes on without us, and no other broker is stopped until this one answers again.
            Ok(()) | Err(Error::Silent) => Ok(()),
            Err(Error::Declined(why)) => Err(Halt::Refused(why)),
            Err(error) => Err(error.into()),
        }
    }

    async fn hand_over_to(&self, id: &BrokerId) -> Result<(), Halt> {
        let (successor, leader) = (self.healthy_voter(id)?, self.poll.leader()?);
        if leader.view.id != successor.view.id {
            verify(self.fence).await?;
            leader.admin.hand_over_to(id).await?;
        }
        Ok(())
    }

    fn healthy_voter(&self, id: &BrokerId) -> Result<&Answer<C>, Halt> {
        let found = (self.poll.healthy_voters()).find(|voter| voter.view.id == *id);
        found.ok_or_else(|| {
            let name = self.poll.name(id);
            Halt::Waiting(format!(
                "{name} does not answer this member as a healthy voter"
            ))
        })
    }

    /// Moves leadership off a broker, if it leads and another could.
    async fn depose(&self, id: &BrokerId) -> Result<(), Halt> {
        let leader = (self.poll.answer(id)).filter(|it| it.view.leader.as_ref() == Some(id));
        if let Some((leader, successor)) = leader.zip(self.successor(id)) {
            verify(self.fence).await?;
            leader.admin.hand_over_to(&successor.view.id).await?;
        }
        Ok(())
    }

    fn successor(&self, id: &BrokerId) -> Option<&Answer<C>> {
        (self.poll.healthy_voters()).find(|voter| voter.view.id != *id)
    }

    /// Any voter would do, but a follower has to pass some calls on.
    fn caller(&self) -> Result<&C, Halt> {
        let voter = (self.poll.leader().ok()).or_else(|| self.poll.healthy_voters().next());
        Ok(&voter.ok_or_else(no_voter)?.admin)
    }
}

fn no_voter() -> Halt {
    Halt::Waiting("no healthy voter answers this member".to_owned())
}
