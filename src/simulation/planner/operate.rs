//! What users and accidents do to a world, and how a test waits for it and reads it.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::member::{Copy, Link, Member};
use super::world::{MEMBERS, World};
use crate::api::{
    ClusterCommand, ConditionType, DeletionPolicy, EngineKind, RawSpec, Reason, Rotate, Verdict,
};
use crate::consensus::Format;
use crate::format;
use crate::plan::commands::broker::{self as request, Refusal, RequestKind};
use crate::plan::journal::{Asker, Basis};
use crate::plan::record::Phase;
use crate::plan::{Record, commands};

/// Those with a quorum of their own. One with a primary has a simulation of its own.
pub const ENGINES: [EngineKind; 2] = [EngineKind::Etcd, EngineKind::Redpanda];
pub const PROGRESS_DEADLINE: u64 = 120;
const PATIENCE: u64 = 900;

impl World {
    /// Three members, or one for each pool if that is more. Nothing has been applied yet.
    pub fn new(kind: EngineKind, pools: &[u32]) -> Self {
        let mut world = Self::empty(0, kind, pools.len().max(3));
        // The test harness shows the history only if the test fails.
        world.verbose = true;
        world.with_pools(pools)
    }

    /// Authored in the first member alone, and `Ready`.
    pub fn running(kind: EngineKind, pools: &[u32]) -> Self {
        let mut world = Self::new(kind, pools);
        world.apply(0);
        world.settle();
        world
    }

    /// Authored in every member, and `Ready`.
    pub fn running_everywhere(kind: EngineKind, pools: &[u32]) -> Self {
        let mut world = Self::new(kind, pools);
        (0..world.members.len()).for_each(|member| world.apply(member));
        world.settle();
        world
    }

    pub fn with_pools(mut self, pools: &[u32]) -> Self {
        self.manifest = json!({
            "engine": self.engine.kind,
            "image": self.image(0),
            "progressDeadlineSeconds": PROGRESS_DEADLINE,
            "pools": pools_of(pools),
        });
        self
    }

    pub fn image(&self, patch: u32) -> String {
        self.engine.model().image(patch)
    }

    /// Applies the manifest in one member, taking over any mirror.
    pub fn apply(&mut self, member: usize) {
        self.apply_spec(member, &RawSpec::new(self.manifest.clone()));
    }

    pub fn apply_spec(&mut self, member: usize, spec: &RawSpec) {
        self.create_namespace(member);
        let is_news = |copy: &Copy| !copy.terminating && (copy.is_mirror || copy.spec != *spec);
        if self.members[member].copy.as_ref().is_none_or(is_news) {
            self.log(format_args!(
                "apply in {}: {}",
                MEMBERS[member], self.manifest
            ));
            self.members[member].write_copy(spec, false);
        }
    }

    /// Changes a field of the manifest, and applies that wherever a copy is authored.
    pub fn set(&mut self, field: &str, value: impl Into<Value>) {
        self.manifest[field] = value.into();
        for member in 0..self.members.len() {
            if self.members[member].authored().is_some() {
                self.apply(member);
            }
        }
    }

    pub fn scale(&mut self, pools: &[u32]) {
        self.set("pools", pools_of(pools));
    }

    pub fn delete(&mut self, member: usize) {
        self.log(format_args!("delete in {}", MEMBERS[member]));
        match &mut self.members[member].copy {
            Some(copy) if copy.has_finalizer => copy.terminating = true,
            copy => *copy = None,
        }
    }

    /// All that is in it goes, the volumes too, and no finalizer of ours holds any of it.
    pub fn delete_namespace(&mut self, index: usize) {
        self.note_fault(format_args!(
            "the namespace is deleted in {}",
            MEMBERS[index]
        ));
        self.tear_down(index, DeletionPolicy::Delete);
        let member = &mut self.members[index];
        (member.has_namespace, member.copy) = (false, None);
    }

    pub fn create_namespace(&mut self, index: usize) {
        let member = &mut self.members[index];
        if !std::mem::replace(&mut member.has_namespace, true) {
            member.written = None;
        }
    }

    /// Starts another version of the operator in one member.
    pub fn run_version(&mut self, member: usize, format: Format) {
        self.ledger.has_run_the_release |= format < Format::NEWEST;
        self.restart_operator(member);
        let member = &mut self.members[member];
        member.format = format;
        member.learn(member.known.clone());
        self.kill_leader();
    }

    pub fn request(&mut self, broker: &str, kind: RequestKind) -> Result<(), Refusal> {
        let record = request::note(&self.record(), broker, kind, self.asker(), self.moment())?;
        if self.awaits_its_first_pass() {
            return Ok(());
        }
        let record = format::lower_if_enough(record, self.format());
        self.log(format_args!("a request to {kind:?} {broker}"));
        if kind == RequestKind::Replace {
            self.ledger.to_replace.insert(broker.to_owned());
        }
        self.commit(Some(&record));
        Ok(())
    }

    /// After `member recover` the leader takes no command before that, as in `Relay::amend`.
    pub fn awaits_its_first_pass(&self) -> bool {
        self.moment().read.epoch < self.revision.epoch && self.format() == Format::NEWEST
    }

    pub fn asker(&self) -> Asker {
        Asker {
            member: self.members[0].name.clone(),
            name: Some("on-call".to_owned()),
            basis: Basis::Verified,
        }
    }

    /// The newest that every member reads.
    pub fn format(&self) -> Format {
        let group = self.members.iter().filter(|member| member.in_group);
        group.map(|member| member.format).min().unwrap()
    }

    /// Does as status advises for each volume that nobody is going to restore.
    pub fn give_up_missing_volumes(&mut self) {
        let pools = self.members.iter().flat_map(|it| it.pools.values());
        let awaited = pools.filter_map(|pool| Some(pool.problem.clone()?.message));
        for name in Vec::from_iter(awaited) {
            let fleet = self.record().engine().cloned().map(|engine| engine.fleet);
            let broker = fleet.as_ref().and_then(|fleet| fleet.brokers.get(&name));
            if self.leader.is_some() && broker.is_some_and(|it| !it.is_to_be_replaced()) {
                // The only voter cannot be replaced.
                let _ = self.request(&name, RequestKind::Replace);
            }
        }
    }

    /// Does as the runbook says for a voter that waits to join, since it was wiped while its pod had a permit.
    pub fn restart_an_empty_voter(&mut self) -> bool {
        let record = self.record();
        let brokers = record.fleet().into_iter().flat_map(|it| &it.brokers);
        let mut voters = brokers.filter(|(_, it)| it.phase == Phase::Voter);
        let waits =
            |name| (self.engine.processes.get(name)).is_some_and(|it| it.identity.is_none());
        let found = voters.find(|(name, _)| waits(*name));
        found.map(|(name, _)| self.evict(name)).is_some()
    }

    /// Does as status advises for backups that a founding would pass over.
    pub fn ignore_lineages(&mut self) {
        let stalled = self.stalled();
        if stalled.is_some_and(|it| it.reason == Reason::BackupsFound) {
            let found = self
                .store
                .lineages(&Default::default())
                .into_iter()
                .map(|it| it.id);
            let ids = BTreeSet::from_iter(found);
            self.manifest["source"]["ignoreLineages"] = json!(ids);
        }
    }

    /// Does as status advises when two groups have changed the engine.
    pub fn choose_this_group(&mut self) {
        if self
            .stalled()
            .is_some_and(|it| it.message.contains("both this group and the old one"))
        {
            let record = self.record();
            self.ledger.has_chosen_a_group = true;
            for member in self.members.iter_mut().filter(|it| it.is_ahead(&record)) {
                let theirs = member
                    .shared
                    .take()
                    .map(|(_, it)| it.secrets)
                    .filter(|it| !it.are_absent());
                self.ledger.owes_a_rotation |=
                    theirs.zip(record.engine()).is_some_and(|(theirs, ours)| {
                        theirs
                            .clients_authorities()
                            .any(|ca| ours.secrets.clients_authorities().all(|it| it != ca))
                    });
            }
        }
    }

    /// Does as status advises for a member that has gone back while a person's command needs the newest format.
    pub fn upgrade_for_what_was_asked(&mut self) {
        let stalled = self.stalled();
        let is_asked_for = |message: &str| {
            [
                "Directory",
                "sharedKey",
                "SharedKey",
                "shared client",
                "-shared",
            ]
            .iter()
            .any(|it| message.contains(it))
        };
        if stalled
            .is_some_and(|it| it.reason == Reason::OperatorTooOld && is_asked_for(&it.message))
        {
            for member in 0..self.members.len() {
                if self.members[member].format < Format::NEWEST {
                    self.run_version(member, Format::NEWEST);
                }
            }
        }
    }

    pub fn set_link(&mut self, member: usize, link: Link) {
        self.note_fault(format_args!("{} is {link:?}", MEMBERS[member]));
        self.members[member].link = link;
        self.engine.isolated.remove(&member);
        if link == Link::Isolated {
            self.engine.isolated.insert(member);
        }
        if link == Link::Down {
            (self.engine.processes).retain(|_, process| process.launch.member != member);
            self.restart_operator(member);
        }
    }

    pub fn restart_operator(&mut self, index: usize) {
        self.log(format_args!("the operator in {} stops", MEMBERS[index]));
        let member = &mut self.members[index];
        (member.caught_up, member.written) = (false, None);
        member.reporter = Default::default();
        self.leader.take_if(|leader| leader.member == index);
    }

    pub fn kill_leader(&mut self) {
        if let Some(leader) = &self.leader {
            self.restart_operator(leader.member);
        }
    }

    pub fn set_mute(&mut self, member: usize, is_mute: bool) {
        self.note_fault(format_args!("{} is mute: {is_mute}", MEMBERS[member]));
        match is_mute {
            true => self.engine.mute.insert(member),
            false => self.engine.mute.remove(&member),
        };
    }

    /// As a node drain or `kubectl delete pod` does.
    pub fn evict(&mut self, broker: &str) {
        self.note_fault(format_args!("{broker} is evicted"));
        (0..self.members.len()).for_each(|member| self.delete_pod(member, broker));
    }

    pub fn wipe(&mut self, broker: &str) {
        self.note_fault(format_args!("{broker} is wiped"));
        self.engine.stop(broker);
        self.engine.volumes.remove(broker);
    }

    /// The member is made anew, with nothing in it but the operator.
    pub fn rebuild(&mut self, member: usize) {
        self.set_link(member, Link::Down);
        let mut empty = Member::new(self.members[member].name.clone());
        empty.copies_made = self.members[member].copies_made;
        for claim in std::mem::replace(&mut self.members[member], empty).claims {
            self.wipe(&claim);
        }
        self.note_fault(format_args!("{} is rebuilt", MEMBERS[member]));
    }

    /// The member is lost for good, and someone runs `member remove`.
    pub fn remove_member(&mut self, member: usize) {
        self.rebuild(member);
        self.set_link(member, Link::Down);
        self.members[member].in_group = false;
    }

    pub fn drop_old_authorities(&mut self) -> Result<(), commands::Refusal> {
        let record = self.record();
        let rotation = record.engine().and_then(|it| it.secrets.rotation.as_ref());
        let id = rotation.map(|it| it.id).unwrap_or_default();
        self.submit(&ClusterCommand::Rotate(Rotate::DropOld(id)))
    }

    pub fn note_fault(&mut self, what: std::fmt::Arguments<'_>) {
        self.log(what);
        self.ledger.last_fault = self.now;
    }

    pub fn run(&mut self, seconds: u64) {
        (0..seconds).for_each(|_| self.tick());
    }

    #[track_caller]
    pub fn until(&mut self, what: &str, holds: impl Fn(&Self) -> bool) {
        let deadline = self.now + PATIENCE;
        while !holds(self) {
            assert!(self.now < deadline, "never {what}:\n{}", self.describe());
            self.tick();
        }
    }

    /// Waits until the record gives a condition that reason, and returns the message.
    #[track_caller]
    pub fn until_reason(&mut self, condition: ConditionType, reason: Reason) -> String {
        self.until(&format!("{condition} for {reason}"), |world| {
            world
                .record()
                .summary
                .verdicts
                .get(&condition)
                .map(|it| it.reason)
                == Some(reason)
        });
        self.verdict(condition).message
    }

    /// Waits until every copy is `Ready`, and returns what was done to brokers since the last time.
    #[track_caller]
    pub fn settle(&mut self) -> Vec<String> {
        self.until("Ready", |world| {
            let voters = world
                .wanted_brokers()
                .map(|it| world.engine.is_healthy(&it));
            world.is_ready() && Vec::from_iter(voters).iter().all(|up| *up)
        });
        self.check_rolled_out();
        std::mem::take(&mut self.ledger.deeds)
    }

    /// Once the last news has spread, neither the record nor a status is written again.
    #[track_caller]
    pub fn assert_at_rest(&mut self) {
        self.run(15);
        let writes = self.writes;
        self.run(2 * PROGRESS_DEADLINE);
        assert_eq!(self.writes, writes, "{}", self.describe());
    }

    pub fn is_ready(&self) -> bool {
        let mut group = self.members.iter().filter(|member| member.in_group);
        group.all(|it| (it.copy.as_ref()).is_some_and(|copy| copy.says(ConditionType::Ready)))
            && self.record().summary.holds(ConditionType::Ready)
    }

    /// Whether the planner is biding its time before it tries again to free a full database.
    pub fn reclaim_rests(&self) -> bool {
        let stored = self.records.get(&self.key);
        let reclaim =
            (stored.as_ref()).and_then(|it| it.record().unwrap().maintenance.reclaim.as_ref());
        reclaim.is_some_and(|it| it.rests_until > Some(self.moment().time))
    }

    pub fn has_record(&self) -> bool {
        self.records.get(&self.key).is_some()
    }

    /// Empty if there is none.
    pub fn record(&self) -> Record {
        let stored = self.records.get(&self.key);
        stored.map_or_else(Record::default, |it| it.record().unwrap().clone())
    }

    /// Asked at every tick, so it copies no record.
    fn stalled(&self) -> Option<Verdict> {
        let stored = self.records.get(&self.key)?;
        stored
            .record()
            .unwrap()
            .summary
            .verdicts
            .get(&ConditionType::Stalled)
            .cloned()
    }

    pub fn verdict(&self, condition: ConditionType) -> Verdict {
        self.record().summary.verdicts[&condition].clone()
    }

    pub fn copy(&self, member: usize) -> &Copy {
        self.members[member].copy.as_ref().expect("a copy")
    }

    pub fn describe_record(&self) -> String {
        let record = self.record();
        let fleet = record.engine().map(|engine| &engine.fleet);
        let brokers = fleet.iter().flat_map(|fleet| &fleet.brokers);
        let brokers = Vec::from_iter(brokers.map(|(name, it)| {
            let id = it.id.as_ref().map_or("?", |id| &id.0);
            let absence = it.absence.as_ref().map(|it| format!(" {it:?}"));
            format!("{name}#{id} {:?}{}", it.phase, absence.unwrap_or_default())
        }));
        let behind = Vec::from_iter(fleet.iter().flat_map(|fleet| {
            let pools = (fleet.pools.iter()).filter(|(_, pool)| pool.template != pool.target);
            pools.map(|(name, pool)| format!("{name} {}", fleet.templates[&pool.template].image))
        }));
        let ready = record.summary.verdicts.get(&ConditionType::Ready);
        let ready = ready.map(|it| format!("{}: {}", it.reason, it.message));
        format!(
            "barrier {} [{}] behind {behind:?} retired {:?} step {:?} | {}",
            record.journal.barrier(),
            brokers.join(", "),
            Vec::from_iter(
                fleet
                    .iter()
                    .flat_map(|it| it.retired.keys().map(|id| &id.0))
            ),
            record.step.as_ref().map(|step| step.action()),
            ready.unwrap_or_default(),
        )
    }

    pub fn describe(&self) -> String {
        let mut lines = vec![self.describe_record()];
        let clusters = self.engine.clusters.iter();
        lines.extend(clusters.map(|it| format!("leader {:?} of {:?}", it.leader, it.nodes)));
        for member in &self.members {
            let copy = member.copy.as_ref();
            let copy = copy.map(|it| (it.is_mirror, it.terminating, it.says(ConditionType::Ready)));
            lines.push(format!(
                "{}: (mirror, deleted, ready) {copy:?}",
                member.name
            ));
            lines.extend(member.pods.iter().map(|(name, pod)| {
                let (image, identity) = (&pod.image, self.engine.identity(name));
                format!("  {name} {} {image} {:?} {identity:?}", pod.uid, pod.exit)
            }));
        }
        lines.join("\n")
    }
}

/// One pool in each member, named after it. A count of 0 is no pool.
pub fn pools_of(replicas: &[u32]) -> Value {
    let pools = MEMBERS
        .iter()
        .zip(replicas)
        .filter(|(_, count)| **count > 0);
    (pools.map(|(name, count)| json!({"name": name, "member": name, "replicas": count}))).collect()
}

/// For `spec.backup`, or for either field of `spec.source`.
pub fn store() -> Value {
    json!({"url": "s3://backups/db", "region": "eu-west-1", "secretName": "backups"})
}

/// Each may read and write under its own name.
pub fn clients(names: &[impl AsRef<str>]) -> Value {
    let client = |name: &str| json!({"name": name, "grants": [{"prefix": format!("/{name}/"), "access": "ReadWrite"}]});
    names.iter().map(|name| client(name.as_ref())).collect()
}

/// The first patch of etcd's model that is safe to defragment.
pub const MENDED: u32 = 5;
