//! Asks every broker itself, just before a step, whether the engine can spare one of them.
//!
//! An engine's own account of who is alive lags: etcd vouches for a voter that froze a second ago.

use std::time::Duration;

use futures::StreamExt;
use futures::future::join_all;
use futures::stream::FuturesUnordered;

use super::{Admin, Halt};
use crate::engine::majority::Quorum;
use crate::names::BrokerId;
use crate::plan::{BrokerView, Identity};

/// Long enough for a handshake and a quorum read between continents.
const PATIENCE: Duration = Duration::from_secs(3);

/// Gives the admin API of the broker with that name.
pub type Connect<'a, A> = &'a (dyn Fn(&str) -> A + Sync);

pub struct Poll<A> {
    /// As a healthy voter has it.
    pub membership: Vec<Identity>,
    /// The brokers that answered as the identity which the membership has at their address.
    answers: Vec<Answer<A>>,
}

pub struct Answer<A> {
    pub broker: String,
    pub admin: A,
    pub view: BrokerView,
}

/// The first that answers. A call that stops no broker need not wait for those of a lost member.
pub async fn any_voter<A: Admin>(peers: &[String], connect: Connect<'_, A>) -> Result<A, Halt> {
    let ask = |admin: A| async { Some((admin.probe(PATIENCE).await.ok()?, admin)) };
    let mut asked = FuturesUnordered::from_iter(peers.iter().map(|broker| ask(connect(broker))));
    while let Some(answer) = asked.next().await {
        // A foreign broker at one of our addresses has none of the others in its membership.
        let is_ours = |membership: &Vec<Identity>| {
            let ours = membership
                .iter()
                .filter(|it| it.broker.as_ref().is_some_and(|it| peers.contains(it)));
            Quorum::of(peers.len()).holds_with(ours.count())
        };
        if let Some((_, admin)) =
            answer.filter(|(it, _)| it.membership.as_ref().is_some_and(is_ours))
        {
            return Ok(admin);
        }
    }
    Err(no_quorum())
}

fn no_quorum() -> Halt {
    Halt::Waiting("no broker that this member can reach has a quorum".to_owned())
}

impl<A: Admin> Poll<A> {
    pub async fn take(peers: &[String], connect: Connect<'_, A>) -> Result<Self, Halt> {
        let asked = peers.iter().map(|broker| async move {
            let admin = connect(broker);
            let probe = admin.probe(PATIENCE).await;
            let probe = probe.inspect_err(|error| tracing::debug!(broker, "{error}"));
            Some((broker.clone(), admin, probe.ok()?))
        });
        let (mut membership, mut answers) = (None, Vec::new());
        for (broker, admin, probe) in join_all(asked).await.into_iter().flatten() {
            membership = membership.or(probe.membership);
            answers.push(Answer {
                broker,
                admin,
                view: probe.view,
            });
        }
        Self::new(membership, answers)
    }
}

impl<A> Poll<A> {
    fn new(membership: Option<Vec<Identity>>, mut answers: Vec<Answer<A>>) -> Result<Self, Halt> {
        let membership = membership.ok_or_else(no_quorum)?;
        let mut healthy = answers.iter().filter(|answer| answer.view.healthy);
        if let Some(first) = healthy.next()
            && let Some(other) =
                healthy.find(|other| other.view.cluster_id != first.view.cluster_id)
        {
            return Err(Halt::Waiting(format!(
                "{} and {} belong to different clusters",
                first.broker, other.broker
            )));
        }
        answers.retain(|answer| {
            (membership.iter()).any(|identity| {
                identity.id == answer.view.id && identity.broker.as_ref() == Some(&answer.broker)
            })
        });
        Ok(Self {
            membership,
            answers,
        })
    }

    pub fn identity(&self, id: &BrokerId) -> Option<&Identity> {
        self.membership.iter().find(|identity| identity.id == *id)
    }

    /// For messages.
    pub fn name(&self, id: &BrokerId) -> String {
        let broker = self.identity(id).and_then(|found| found.broker.clone());
        broker.unwrap_or_else(|| format!("the broker with id {id}"))
    }

    pub fn answer(&self, id: &BrokerId) -> Option<&Answer<A>> {
        self.answers.iter().find(|answer| answer.view.id == *id)
    }

    pub fn answer_of(&self, broker: &str) -> Option<&Answer<A>> {
        self.answers.iter().find(|answer| answer.broker == broker)
    }

    pub fn healthy_voters(&self) -> impl Iterator<Item = &Answer<A>> {
        let all = self.answers.iter();
        all.filter(|answer| answer.view.healthy && !answer.view.is_learner)
    }

    /// The broker that says of itself that it leads.
    pub fn leader(&self) -> Result<&Answer<A>, Halt> {
        let mut voters = self.healthy_voters();
        let leader = voters.find(|answer| answer.view.leads());
        leader.ok_or_else(|| Halt::Waiting("the engine's leader does not answer".to_owned()))
    }

    /// An engine of one or two voters has no quorum without any of them. It may still be rolled,
    /// provided that the other is there to go on with.
    pub fn spares_for_restart(&self, voters: &[BrokerId], id: &BrokerId) -> Result<(), Halt> {
        self.spares(voters, id, |others| {
            Quorum::of(voters.len()).allows_a_restart(others)
        })
    }

    /// For a broker that runs and seems broken. If the others that answer are too few to make the
    /// quorum which they have, it is voting after all.
    pub fn does_without(&self, voters: &[BrokerId], broker: &str) -> Result<(), Halt> {
        (self.membership.iter())
            .filter(|identity| identity.broker.as_deref() == Some(broker))
            .try_for_each(|identity| self.spares_for_restart(voters, &identity.id))
    }

    pub fn spares_for_good(&self, voters: &[BrokerId], id: &BrokerId) -> Result<(), Halt> {
        if voters == std::slice::from_ref(id) {
            return Err(Halt::Refused(format!(
                "{} is the only voter, and holds the only copy of the data; add a broker first",
                self.name(id)
            )));
        }
        // Losing an identity that is down anyway can only make a quorum easier to find.
        if !self.healthy_voters().any(|answer| answer.view.id == *id) {
            return Ok(());
        }
        let rest = Quorum::of(voters.len()).with_fewer(1);
        self.spares(voters, id, |others| rest.holds_with(others))
    }

    fn spares(
        &self,
        voters: &[BrokerId],
        id: &BrokerId,
        are_enough: impl Fn(usize) -> bool,
    ) -> Result<(), Halt> {
        let is_healthy = |id: &&BrokerId| self.healthy_voters().any(|up| up.view.id == **id);
        let others = voters.iter().filter(|voter| *voter != id);
        let (up, down): (Vec<_>, Vec<_>) = others.partition(is_healthy);
        if !voters.contains(id) || are_enough(up.len()) {
            return Ok(());
        }
        let mut down: Vec<_> = down.into_iter().map(|id| self.name(id)).collect();
        down.sort();
        Err(Halt::Waiting(format!(
            "the quorum needs {} while this member finds no healthy {}",
            self.name(id),
            down.join(" or ")
        )))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn id(index: usize) -> BrokerId {
        BrokerId(index.to_string())
    }

    /// One voter for each letter: `u`p, `d`own, `i`ll, answering as a `s`tranger, or up in an
    /// `o`ther cluster.
    fn poll(states: &str) -> Result<(Poll<()>, Vec<BrokerId>), Halt> {
        let membership = (0..states.len()).map(|index| Identity {
            id: id(index),
            broker: Some(format!("b{index}")),
            started: true,
            drained: false,
            leaving: false,
        });
        let answering = states.char_indices().filter(|(_, state)| *state != 'd');
        let answers = answering.map(|(index, state)| Answer {
            broker: format!("b{index}"),
            admin: (),
            view: BrokerView {
                id: id(if state == 's' { 99 } else { index }),
                cluster_id: if state == 'o' { "other" } else { "ours" }.to_owned(),
                version: String::new(),
                leader: Some(id(0)),
                is_learner: false,
                healthy: state != 'i',
                settled: true,
                needs_restart: false,
                under_replicated: false,
                alarms: Vec::new(),
                cannot_dial: false,
                cannot_read: false,
                has_unsafe_defaults: false,
                replica: None,
                fragile_partition: None,
                database: None,
            },
        });
        let poll = Poll::new(Some(membership.collect()), answers.collect())?;
        Ok((poll, (0..states.len()).map(id).collect()))
    }

    #[test]
    fn spares_a_voter_only_if_a_quorum_remains() {
        for (states, restart, remove) in [
            ("u", true, false),
            ("uu", true, true),
            ("ui", false, false),
            ("uuu", true, true),
            ("uud", false, false),
            ("uui", false, false),
            ("uus", false, false),
            ("uuo", false, false),
            ("duu", true, true),
            ("uuud", false, true),
            ("uuuud", true, true),
            ("uuudd", false, false),
            ("duuud", true, true),
        ] {
            let spared = poll(states).map_or((false, false), |(poll, voters)| {
                (
                    poll.spares_for_restart(&voters, &id(0)).is_ok(),
                    poll.spares_for_good(&voters, &id(0)).is_ok(),
                )
            });
            assert_eq!(spared, (restart, remove), "the first of {states}");
        }
    }
}
