//! The words that tests are written in: things to do to a world, and things to ask of it.

use std::time::Duration;

use rand::Rng;

use super::ms;
use super::world::{Replica, ReplicaId, World};
use crate::consensus::internals::{CallId, Input, Request};
use crate::consensus::{NodeStatus, RequestError, Role};
use crate::names::{MemberName, Revision};

/// Election timeouts that anything may take once nothing is wrong.
const PATIENCE: u32 = 40;

impl World {
    /// A group in which every member votes.
    pub fn formed(seed: u64, size: usize) -> Self {
        let mut world = Self::new(seed, size);
        world.start_all();
        world.settle();
        world
    }

    pub fn start_all(&mut self) {
        for member in self.everybody() {
            if self.members[member].active.is_none() {
                self.start(member);
            }
        }
    }

    pub fn run_for(&mut self, duration: Duration) {
        let limit = self.now + duration;
        while self.advance(limit) {}
    }

    /// Whether `condition` came to hold in time. It is looked at every 10 ms.
    pub fn reaches(&mut self, condition: impl Fn(&Self) -> bool) -> bool {
        let limit = self.now + self.election_timeout * PATIENCE;
        while !condition(self) && self.now < limit {
            self.run_for(ms(10));
        }
        condition(self)
    }

    /// Runs until `condition` holds, and returns how long that took.
    #[track_caller]
    pub fn until(&mut self, what: &str, condition: impl Fn(&Self) -> bool) -> Duration {
        let began = self.now;
        assert!(
            self.reaches(condition),
            "never: {what}\n{}",
            self.describe()
        );
        self.now - began
    }

    /// Runs until every member votes in one group, and then has all of them apply a command.
    #[track_caller]
    pub fn settle(&mut self) {
        self.until("every member votes in one group", Self::is_whole);
        self.commit(1);
        self.until("every member has applied everything", |world| {
            let group = world.status(0).group;
            let latest = group.map(|group| world.safety.groups[&group].latest());
            (world.everybody()).all(|member| Some(world.replica(member).window.mark) == latest)
        });
    }

    pub fn is_whole(&self) -> bool {
        let Some(leader) = self.leader() else {
            return false;
        };
        let leaders = self.status(leader);
        self.replicas.len() == self.members.len()
            && leaders.voters.len() == self.members.len()
            && leaders.learners.is_empty()
            && self.replicas.iter().all(|Replica { status, member, .. }| {
                status.caught_up
                    && self.members[*member].disk.state.is_some()
                    && (status.group, status.term) == (leaders.group, leaders.term)
                    && (&status.voters, &status.learners) == (&leaders.voters, &leaders.learners)
            })
    }

    /// The running member that leads the latest term, once it has committed in it.
    pub fn leader(&self) -> Option<usize> {
        let leaders = self.replicas.iter().filter(|replica| {
            replica.status.role == Role::Leader
                && replica.status.caught_up
                && replica.backlog.is_none()
                && self.members[replica.member].active == Some(replica.id)
        });
        let latest = leaders.max_by_key(|replica| (replica.status.epoch, replica.status.term));
        latest.map(|replica| replica.member)
    }

    /// Waits for a leader other than `old`, and returns how long that took.
    #[track_caller]
    pub fn until_replaced(&mut self, old: usize) -> Duration {
        self.until("another member leads", |world| {
            world.leader().is_some_and(|leader| leader != old)
        })
    }

    pub fn propose(&mut self, replica: ReplicaId) -> CallId {
        self.calls += 1;
        if let Some(position) = self.position(replica) {
            let Replica { status, window, .. } = &self.replicas[position];
            let command = window.command(self.rng.random());
            self.give(replica, Input::Propose(self.calls, status.term, command));
        }
        self.calls
    }

    /// Commits commands one after another, and returns the revision of the last.
    #[track_caller]
    pub fn commit(&mut self, mut commands: u32) -> Revision {
        for _ in 0..commands + 10 {
            self.until("a member leads", |world| world.leader().is_some());
            let replica = self.replica(self.leader().unwrap()).id;
            let call = self.propose(replica);
            self.until("a proposal is answered", |world| {
                world.proposed.contains_key(&call) || world.position(replica).is_none()
            });
            match self.proposed.get(&call) {
                Some(Ok(revision)) if commands == 1 => return *revision,
                Some(Ok(_)) => commands -= 1,
                _ => self.run_for(self.election_timeout),
            }
        }
        panic!("commands are not committed\n{}", self.describe());
    }

    pub fn ask(&mut self, member: usize, request: Request) -> CallId {
        self.calls += 1;
        if let Some(replica) = self.members[member].active {
            self.give(replica, Input::Request(self.calls, request));
        }
        self.calls
    }

    #[track_caller]
    pub fn request(&mut self, member: usize, request: Request) -> Result<(), RequestError> {
        let call = self.ask(member, request);
        self.until("a request is answered", |world| {
            world.answered.contains_key(&call)
        });
        self.answered[&call].clone()
    }

    pub fn kill(&mut self, member: usize) {
        if let Some(replica) = self.members[member].active {
            self.end(replica);
        }
    }

    pub fn restart(&mut self, member: usize) {
        self.kill(member);
        self.start(member);
    }

    /// Takes a member's whole cluster away, its state included.
    pub fn destroy(&mut self, member: usize) {
        self.kill(member);
        self.members[member].disk.restore(&Default::default());
    }

    pub fn freeze(&mut self, replica: ReplicaId) {
        if let Some(position) = self.position(replica) {
            self.replicas[position].backlog.get_or_insert_default();
        }
    }

    pub fn thaw(&mut self, replica: ReplicaId) {
        let position = self.position(replica);
        let backlog = position.and_then(|position| self.replicas[position].backlog.take());
        for input in backlog.into_iter().flatten() {
            self.give(replica, input);
        }
    }

    /// Silently drops what `from` sends to `to`.
    pub fn cut(&mut self, from: usize, to: usize) {
        self.members[from].cut_from |= 1 << to;
    }

    pub fn sever(&mut self, one: usize, other: usize) {
        self.cut(one, other);
        self.cut(other, one);
    }

    pub fn isolate(&mut self, member: usize) {
        for other in self.everybody() {
            self.sever(member, other);
        }
    }

    pub fn mend_links(&mut self) {
        for member in &mut self.members {
            member.cut_from = 0;
        }
    }

    pub fn everybody(&self) -> std::ops::Range<usize> {
        0..self.members.len()
    }

    /// The leader, and then the others.
    #[track_caller]
    pub fn roles<const SIZE: usize>(&self) -> [usize; SIZE] {
        let leader = self.leader().expect("a member leads");
        std::array::from_fn(|offset| (leader + offset) % self.members.len())
    }

    pub fn name(&self, member: usize) -> MemberName {
        self.members[member].name.clone()
    }

    #[track_caller]
    pub fn replica(&self, member: usize) -> &Replica {
        let active = self.members[member].active;
        &self.replicas[active.and_then(|id| self.position(id)).expect("it runs")]
    }

    #[track_caller]
    pub fn status(&self, member: usize) -> &NodeStatus {
        &self.replica(member).status
    }

    /// The raft id in a member's head.
    pub fn stored_id(&self, member: usize) -> Option<u64> {
        self.members[member]
            .disk
            .state
            .as_ref()
            .map(|state| state.id)
    }

    fn describe(&self) -> String {
        let replicas = self.replicas.iter().map(|replica| {
            let (name, view) = (self.name(replica.member), replica.core.inspect());
            let id = self.stored_id(replica.member);
            format!(
                "{name}#{} {id:x?}: {:?} {:?}\n",
                replica.id, view.log_end, view.status
            )
        });
        replicas.collect()
    }
}
