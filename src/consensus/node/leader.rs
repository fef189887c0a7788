//! What only a leader does: change the roster, one step at a time, and hand over.

use super::Node;
use crate::consensus::env::{Env, Time};
use crate::consensus::proto::{denial::Reason, group_request::Action};
use crate::consensus::roster::{Roster, Seat};
use crate::consensus::{Format, NodeId, convert};
use crate::names::MemberName;

/// A learner this close to the commit index will not hold up a quorum.
const PROMOTION_LAG: u64 = 16;
/// Election timeouts of silence after which a learner is taken to be a false start.
const ABANDONED_AFTER: u32 = 10;

impl Node {
    /// How many entries a member lacks, if we lead. A replacement speaks for its name.
    pub fn lag(&self, member: &MemberName) -> Option<u64> {
        let mut seats = self.roster.learners().chain(self.roster.voters());
        let seat = seats.find(|seat| seat.member == *member)?;
        self.is_leader()
            .then(|| self.log().end().saturating_sub(self.matched(seat.id)))
    }

    /// Seats a member that has no state as a learner, if the roster can be changed now.
    pub fn admit(&mut self, learner: Seat) {
        if self.may_change_roster()
            && self.roster.seat(learner.id).is_none()
            && self.roster.seats.len() < Roster::MAX_SEATS
            && !self.roster.removed.contains(&learner.member)
        {
            tracing::info!(member = %learner.member, id = %learner.id, "admitting a learner");
            self.change_roster(&self.roster.admitting(learner));
        }
    }

    /// Proposes the next change that the roster needs, if any. `format_of` tells what a member
    /// last said that it reads.
    pub fn tend_roster(&mut self, env: &Env, format_of: impl Fn(&Seat) -> Option<Format>) {
        if !self.may_change_roster() {
            return;
        }
        let next = (self.roster.learners()).find_map(|learner| self.next_for_learner(env, learner));
        let next = next.or_else(|| {
            self.roster.seats.iter().find_map(|seat| {
                let format = format_of(seat).filter(|format| *format != seat.format)?;
                Some(self.roster.replacing(Seat {
                    format,
                    ..seat.clone()
                }))
            })
        });
        if let Some(next) = next {
            self.change_roster(&next);
        }
    }

    /// A learner takes over from an earlier id of its name only once it has caught up, so that
    /// nothing but a live member with working storage can cost a voter its seat.
    fn next_for_learner(&self, env: &Env, learner: &Seat) -> Option<Roster> {
        let earlier = self.roster.voter(&learner.member);
        if earlier.is_some_and(|voter| self.answers(env, voter.id)) {
            let heard = self.answered.get(&learner.id).copied();
            let abandoned = !env.is_within(ABANDONED_AFTER, heard.or(self.leading_since)?);
            return abandoned.then(|| self.roster.retiring(learner.id));
        }
        let matched = self.matched(learner.id);
        let caught_up = self.answers(env, learner.id)
            && matched > 0
            && matched + PROMOTION_LAG >= self.commit_index();
        caught_up.then(|| match earlier {
            Some(voter) => self.roster.retiring(voter.id),
            None => self.roster.replacing(Seat {
                voter: true,
                ..learner.clone()
            }),
        })
    }

    /// Takes the next step towards what a person asked for, if there is one to take now.
    /// Whoever asked repeats the request until it sees the result.
    pub fn consider(
        &mut self,
        env: &Env,
        action: Action,
        member: &MemberName,
    ) -> Result<(), Reason> {
        let outcome = match action {
            Action::Transfer => self.transfer_to(env, member),
            Action::Remove => self.remove(env, member),
            Action::Readmit if self.roster.removed.contains(member) && self.may_change_roster() => {
                self.change_roster(&self.roster.readmitting(member));
                Ok(())
            }
            Action::Readmit | Action::Unspecified => Ok(()),
        };
        // A new leader does not know yet who answers.
        let is_new = self
            .leading_since
            .is_none_or(|since| env.is_within(1, since));
        match outcome {
            Err(Reason::Unreachable | Reason::QuorumAtRisk) if is_new => Ok(()),
            outcome => outcome,
        }
    }

    fn transfer_to(&mut self, env: &Env, member: &MemberName) -> Result<(), Reason> {
        match self.roster.voter(member) {
            Some(seat) if self.answers(env, seat.id) => {
                self.raw.transfer_leader(seat.id.get());
                Ok(())
            }
            Some(_) => Err(Reason::Unreachable),
            None if self.roster.has_member(member) => Err(Reason::NotAVoter),
            None => Err(Reason::NotAMember),
        }
    }

    fn remove(&mut self, env: &Env, member: &MemberName) -> Result<(), Reason> {
        if self.roster.removed.contains(member) {
            return Ok(());
        }
        if !self.roster.has_member(member) && !env.config.members.contains(member) {
            return Err(Reason::NotAMember);
        }
        let next = self.roster.removing(member);
        let voters = next.voters().count();
        let answering = next.voters().filter(|seat| self.answers(env, seat.id));
        if voters == 0 {
            return Err(Reason::LastVoter);
        }
        if answering.count() <= voters / 2 {
            return Err(Reason::QuorumAtRisk);
        }
        if next.seat(self.id).is_none() {
            self.hand_over(env);
        } else if self.may_change_roster() {
            tracing::info!(%member, "removing a member");
            self.change_roster(&next);
        }
        Ok(())
    }

    /// Gives up leading and campaigning for good. `true` if there is a handover to wait for.
    pub fn leave(&mut self, env: &Env) -> bool {
        self.leaving = true;
        self.is_leader() && self.hand_over(env)
    }

    /// Passes leadership to the voter best placed to take it. `false` if none answers.
    pub(super) fn hand_over(&mut self, env: &Env) -> bool {
        if self.raw.raft.lead_transferee.is_some() {
            return true;
        }
        let lately = |at: Time| env.now - at <= env.config.heartbeat * 3;
        let others = self.roster.voters().filter(|seat| seat.id != self.id);
        let transferee = others
            .filter(|seat| self.answers(env, seat.id))
            .max_by_key(|seat| {
                let answered = self.answered.get(&seat.id).copied();
                (answered.map(lately), self.matched(seat.id), answered)
            });
        if let Some(transferee) = transferee {
            tracing::info!(to = %transferee.member, "handing leadership over");
            self.raw.transfer_leader(transferee.id.get());
        }
        transferee.is_some()
    }

    fn answers(&self, env: &Env, id: NodeId) -> bool {
        id == self.id || (self.answered.get(&id)).is_some_and(|at| env.is_within(1, *at))
    }

    fn matched(&self, id: NodeId) -> u64 {
        let progress = self.raw.raft.prs().get(id.get());
        progress.map_or(0, |progress| progress.matched)
    }

    /// With an entry of its own term applied and no change pending, a leader's roster is the
    /// latest, and no earlier leader's change can still be committed beside ours.
    fn may_change_roster(&self) -> bool {
        self.is_leader() && self.is_caught_up() && !self.raw.raft.has_pending_conf()
    }

    fn change_roster(&mut self, next: &Roster) {
        // If raft declines, as in a handover, the need remains and is seen again.
        self.append(convert::roster_entry(next));
    }
}
