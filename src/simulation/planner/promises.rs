//! What must hold at every turn, judged by what is so in the model and not by what was reported.

use std::collections::{BTreeMap, BTreeSet};

use super::engine::{CRASHING, majority};
use super::member::Member;
use super::restore_promises::Restores;
use super::world::World;
use crate::api::{Action, ConditionType, DeletionPolicy, Digest, NodePoolSpec, Source, Spec};
use crate::names::{BrokerId, MemberName};
use crate::plan::record::Broker;
use crate::plan::{Engine, Fleet, Origin, Record, Situation, without_non_readers};

/// What the checks remember.
#[derive(Default)]
pub struct Ledger {
    /// What the operators have done to brokers, such as `restart db-east-0`.
    pub deeds: Vec<String>,
    /// Reports from before this second may rightly be wrong.
    pub last_fault: u64,
    /// The brokers that a person has asked to have replaced.
    pub to_replace: BTreeSet<String>,
    /// Of the spec in force, in seconds.
    pub progress_deadline: u64,
    pub spec: Option<Spec>,
    /// Voters that we stopped while they were healthy, and that have not been since.
    pub taken_down: BTreeSet<(usize, BrokerId)>,
    /// Identities that a spec or a person has at some time done without.
    unwanted: BTreeSet<(usize, BrokerId)>,
    /// Each identity's broker, and whether it is a learner.
    nodes: BTreeMap<(usize, BrokerId), (String, bool)>,
    births: Vec<u32>,
    /// The cluster that clients were let into, until its deletion begins.
    pub open: Option<usize>,
    /// The templates that pools had when nothing of theirs was at stake: before clients were let in, or
    /// once they were out of the spec and their member out of the group.
    harmless_templates: BTreeSet<(String, Digest)>,
    /// The members that this group has heard of as holding something of an engine.
    pub witnesses: BTreeSet<MemberName>,
    pub restores: Restores,
    /// The brokers that drains have taken, and that may not be back yet.
    pub evicted: BTreeSet<String>,
    /// Some member has. What is new since then is promised only to a group that has left it behind.
    pub has_run_the_release: bool,
    pub has_recovered_the_group: bool,
    /// Between two that had both changed the engine.
    pub has_chosen_a_group: bool,
    /// The group that was not chosen had run `rotate --ca`, which status says to repeat.
    pub owes_a_rotation: bool,
}

impl World {
    /// One broker at a time, and never one that the quorum needs.
    pub fn check_restart(&mut self, member: usize, broker: &str) {
        self.note_deed(format!("restart {broker}"));
        // A pod whose admin API has never answered cannot be told from one that hangs.
        let last_seen = self.record().last_seen.remove(broker);
        let seems_to_hang =
            self.engine.mute.contains(&member) && !last_seen.is_some_and(|it| it.has_worked);
        if let Some(voter) = self.healthy_voter(broker).filter(|_| !seems_to_hang) {
            let has_snapshot = self
                .engine
                .model()
                .is_safe_to_restart(&self.engine.clusters[voter.0]);
            assert!(
                has_snapshot || self.ledger.has_run_the_release,
                "{broker} would replay a change of the membership"
            );

            self.check_can_stop(broker, &voter);
            self.ledger.taken_down.insert(voter);
        }
    }

    pub fn healthy_voter(&self, broker: &str) -> Option<(usize, BrokerId)> {
        let (cluster, id) = self.engine.identity(broker)?;
        let votes = !self.engine.clusters[cluster].nodes[id].learner;
        let counts = votes
            && self.ledger.open == Some(cluster)
            && !self.ledger.restores.superseded.contains(&cluster);
        (counts && self.engine.is_healthy(broker)).then(|| (cluster, id.clone()))
    }

    pub fn check_can_stop(&self, broker: &str, (cluster, id): &(usize, BrokerId)) {
        let down = &self.ledger.taken_down;
        assert!(
            down.is_empty(),
            "{broker} goes down while we have {down:?} down"
        );
        let voters = Vec::from_iter(self.engine.clusters[*cluster].voters().map(|(id, _)| id));
        let left = (voters.iter()).filter(|it| **it != id && self.engine.is_up(*cluster, it));
        let needed = majority(voters.len()).min(voters.len() - 1);
        assert!(left.count() >= needed, "the quorum needs {broker}");
    }

    /// A broker leaves the engine before its pod goes.
    pub fn check_scale_down(&self, broker: &str, set: Option<&NodePoolSpec>) {
        let is_for_a_restore = set.is_some_and(|set| self.ledger.restores.explain(set, broker));
        // Whoever chooses a group gives up the brokers that only the other had added.
        let voter = self
            .healthy_voter(broker)
            .filter(|_| !is_for_a_restore && !self.has_given_up_the_old_group());
        assert!(voter.is_none(), "the pod of {broker} goes while it votes");
    }

    /// A person has chosen the recovered group, or a member has run the last release, which merges no groups.
    fn has_given_up_the_old_group(&self) -> bool {
        self.ledger.has_chosen_a_group
            || (self.ledger.has_run_the_release && self.ledger.has_recovered_the_group)
    }

    pub fn check_engine(&mut self) {
        self.check_births();
        self.check_membership();
        self.check_spread();
        self.check_trust();
        self.check_keys_stay_out();
        let (engine, superseded) = (&self.engine, &self.ledger.restores.superseded);
        self.ledger.taken_down.retain(|(cluster, id)| {
            !superseded.contains(cluster)
                && engine.clusters[*cluster].nodes.contains_key(id)
                && engine.holds_data(*cluster, id)
                && !engine.is_up(*cluster, id)
        });
    }

    /// An engine is bootstrapped once.
    fn check_births(&mut self) {
        let births = Vec::from_iter(self.engine.clusters.iter().map(|cluster| cluster.births));
        for (index, count) in births.iter().enumerate() {
            let is_born = *count > self.ledger.births.get(index).copied().unwrap_or(0);
            let has_source = !self.manifest["source"]["backup"].is_null();
            assert!(
                !(is_born && has_source),
                "an empty engine is founded in spite of its source"
            );
            if is_born && !self.ledger.has_run_the_release {
                let ignored = self
                    .ledger
                    .spec
                    .iter()
                    .flat_map(|it| &it.source)
                    .flat_map(Source::ignored_lineages);
                assert_eq!(
                    self.store.lineages(&ignored.collect()),
                    [],
                    "an empty engine is founded over backups"
                );
            }
            let is_in_its_place = is_born && self.ledger.open.is_some();
            assert!(
                !is_in_its_place,
                "an empty engine has taken the place of one in use"
            );
        }
        self.ledger.births = births;
    }

    /// No identity is removed while it is wanted and has its data.
    fn check_membership(&mut self) {
        let mut before = std::mem::take(&mut self.ledger.nodes);
        let mut deeds = Vec::new();
        let stored = self.records.get(&self.key);
        let fleet = stored.as_ref().and_then(|it| it.record().unwrap().fleet());
        let is_retired = |id| fleet.is_some_and(|fleet| fleet.retired.contains_key(id));
        for (index, cluster) in self.engine.clusters.iter().enumerate() {
            for (id, node) in &cluster.nodes {
                let (key, name) = ((index, id.clone()), &node.broker);
                match before.remove(&key) {
                    None if node.was_added => {
                        // A wiped broker that joins again is the late end of that fault. No earlier report shows its
                        // second vote, so only the member's own check can hold a restart back.
                        let has_joined_before = (cluster.nodes.iter()).any(|(other, it)| {
                            other != id && it.broker == *name && !is_retired(other)
                        });
                        if has_joined_before {
                            self.ledger.last_fault = self.ledger.last_fault.max(self.now);
                        }
                        deeds.push(format!("add {name}"));
                    }
                    Some((_, true)) if !node.learner => deeds.push(format!("promote {name}")),
                    _ => {}
                }
                let is_wanted = self.wanted_brokers().any(|wanted| wanted == *name);
                let is_replaced = self.ledger.to_replace.contains(name);
                // It lets others join first, and may find room just as it is being removed.
                let has_no_room = !node.started && self.store.full_volumes.contains(name);
                if !is_wanted
                    || is_replaced
                    || has_no_room
                    || !self.engine.holds_data(index, id) && node.started
                {
                    self.ledger.unwanted.insert(key.clone());
                }
                self.ledger.nodes.insert(key, (name.clone(), node.learner));
            }
        }
        for (key, (name, is_learner)) in before {
            let is_needless = !self.ledger.unwanted.contains(&key)
                && !is_learner
                && !self.has_given_up_the_old_group()
                && self.engine.holds_data(key.0, &key.1);
            assert!(!is_needless, "{name} is removed, though wanted and whole");
            deeds.push(format!("remove {name}"));
        }
        deeds.into_iter().for_each(|deed| self.note_deed(deed));
    }

    /// An image that does not start reaches the data of one pool at most, node drains included.
    fn check_spread(&self) {
        let stored = self.records.get(&self.key);
        let fleet = stored.as_ref().and_then(|it| it.record().unwrap().fleet());
        let is_given_up = |id| match fleet {
            Some(fleet) => has_left_its_directory(fleet, id),
            // A group that has lost its raft state will adopt what the members have kept.
            None => (self.members.iter().flat_map(|member| &member.shared))
                .any(|(_, engine)| has_left_its_directory(&engine.fleet, id)),
        };
        let mut broken_pools = BTreeMap::new();
        for (name, pod) in self.members.iter().flat_map(|member| &member.pods) {
            let is_harmless = || {
                (self.ledger.harmless_templates).contains(&(pod.pool.clone(), pod.template.clone()))
            };
            let is_in_service = || {
                self.ledger.open.is_some_and(|open| {
                    let mut voters = self.engine.clusters[open].voters();
                    voters.any(|(id, it)| {
                        it.broker == *name && self.engine.holds_data(open, id) && !is_given_up(id)
                    })
                })
            };
            if pod.image.ends_with(CRASHING)
                && !pod.terminating
                && is_in_service()
                && !is_harmless()
            {
                let first = broken_pools.entry(&pod.template).or_insert(&pod.pool);
                assert_eq!(**first, pod.pool, "a bad image has spread");
            }
        }
    }

    pub fn wanted_brokers(&self) -> impl Iterator<Item = String> {
        let pools = self.ledger.spec.iter().flat_map(|spec| &spec.pools);
        pools.flat_map(|pool| (0..pool.replicas).map(|at| self.key.broker_name(&pool.name, at)))
    }

    pub fn check_plan(
        &mut self,
        last: Option<&Record>,
        next: Option<&Record>,
        now: &Situation<'_>,
    ) {
        let Some(next) = next else {
            return self.ledger.witnesses.clear();
        };
        if let Some(spec) = next.raw_spec()
            && last.is_none_or(|last| last.raw_spec() != next.raw_spec())
        {
            let spec = spec.parse().unwrap();
            self.ledger.progress_deadline = spec.progress_deadline().as_secs();
            self.ledger.spec = Some(spec);
        }
        self.note_witnesses(last, next, now);
        let is_new = |engine: &&Engine| {
            self.engine
                .clusters
                .iter()
                .all(|it| it.token != engine.secrets.token)
        };
        if last.and_then(Record::engine).is_none() && next.engine().filter(is_new).is_some() {
            // It has CAs of its own.
            self.engine.keys = Default::default();
        }

        self.engine.keys.note_unaudited(next);
        self.check_restore(last, next);
        self.note_opening(next);
        let pools = next.fleet().into_iter().flat_map(|fleet| &fleet.pools);
        let given_up =
            pools.filter(|(_, it)| it.wanted == 0 && !now.members.contains_key(&it.member));
        (self.ledger.harmless_templates)
            .extend(given_up.map(|(name, it)| (name.clone(), it.template.clone())));
        if let Some(last) = last.filter(|last| last.teardown().is_none()) {
            self.check_teardown(last, next, now);
        }
        let is_recovering = |it: &Record| it.fleet().is_some_and(|it| it.group_recovery.is_some());
        // An engine that is adopted in the middle of a recovery brings that with it, for the next pass.
        let is_adopted = last.is_none_or(|last| last.fleet().is_none());
        let basis = if !is_adopted && (is_recovering(next) || last.is_some_and(is_recovering)) {
            Some(next)
        } else {
            last
        };
        // The pass that ends a recovery, by a deletion or for an older member, judged by a record between the two.
        let is_cut_short = last.is_some_and(is_recovering)
            && (next.teardown().is_some() || !now.has_newest_format());
        if !is_cut_short {
            check_unseen(next, &without_non_readers(basis, now));
        }

        let board = &self.leader.as_ref().unwrap().board;
        let is_misled = board.iter().any(|(member, heard)| {
            heard.asked_at <= self.ledger.last_fault && now.is_seen(&self.members[*member].name)
        });
        if is_misled {
            return;
        }
        // The member's own check would hide a planner that orders what cannot be borne.
        if let Some(step) = next.step.as_ref().filter(|step| step.order.id == now.read)
            && let Action::Restart {
                broker,
                broken: false,
                ..
            }
            | Action::Defragment { broker, .. } = step.action()
            && let Some(voter) = self.healthy_voter(broker)
        {
            self.check_can_stop(broker, &voter);
        }
        if next.summary.holds(ConditionType::Ready) {
            self.check_rolled_out();
        }
    }

    /// The promise to found an engine once needs a witness. A new group cannot know of an engine
    /// whose only traces are in members that have no pool, and that it has never heard of. Nor can
    /// it know that clients were let in, if no member that is left had learnt that.
    fn note_witnesses(&mut self, last: Option<&Record>, next: &Record, now: &Situation<'_>) {
        // A recovered group whose log ends during the founding is no better off, and asks only members with pools.
        let is_recovered =
            (next.fleet()).is_some_and(|it| it.group_recovery.is_some() && it.ancestry.is_none());
        if last.is_some_and(|last| last.engine().is_some()) {
            let members = self.members.iter().map(|member| member.name.clone());
            self.ledger.witnesses.extend(members);
            if !is_recovered {
                return;
            }
        }
        let holders = now.reports().filter(|(_, it)| it.holdings.shared_secret);
        let pools = (now.earlier_engine().into_iter()).flat_map(|it| it.fleet.pools.values());
        let named = pools.map(|pool| &pool.member);
        let ledger = &mut self.ledger;
        (ledger.witnesses).extend(holders.map(|(member, _)| member).chain(named).cloned());

        let Some(fleet) = next.fleet().filter(|fleet| !fleet.is_open()) else {
            return;
        };
        let could_tell = |member: &Member| {
            let has_pool = fleet.pools.values().any(|pool| pool.member == member.name);
            let knows = (member.shared.as_ref()).is_some_and(|(_, it)| it.fleet.is_open());
            knows && (has_pool || (!is_recovered && ledger.witnesses.contains(&member.name)))
        };
        if !self.members.iter().any(could_tell) {
            ledger.open = None;
        }
    }

    fn note_opening(&mut self, record: &Record) {
        let Some(engine) = record.engine() else {
            return;
        };
        let ledger = &mut self.ledger;
        if record.teardown().is_some() {
            ledger.open = None;
            ledger.taken_down.clear();
        } else if let Some(id) = engine.fleet.cluster_id().filter(|_| engine.fleet.is_open()) {
            ledger.open = id.trim_start_matches("cluster-").parse().ok();
        } else {
            let pools = engine.fleet.pools.iter();
            let taken = pools.map(|(name, pool)| (name.clone(), pool.template.clone()));
            ledger.harmless_templates.extend(taken);
        }
    }

    /// Nothing is torn down while an author that we knew of keeps a copy, and no volume goes
    /// unless the deleted copies ask for that.
    fn check_teardown(&self, last: &Record, next: &Record, now: &Situation<'_>) {
        let Some(teardown) = next.teardown() else {
            return;
        };
        for member in self.members.iter().filter(|member| member.in_group) {
            let Some(copy) = &member.copy else { continue };
            let is_known = last.copies.get(&member.name).is_some_and(|noted| {
                noted.digest == copy.digest && noted.origin == Origin::Authored
            });
            // In a member that was rebuilt, a new copy may equal the one reported to be gone.
            let is_new = now.report(&member.name).is_some_and(|report| {
                (report.copy.as_ref()).is_none_or(|copy| copy.deleted || copy.is_mirror)
            });
            let is_kept = is_known && !is_new && member.authored().is_some() && copy.has_finalizer;
            assert!(!is_kept, "torn down while {} keeps its copy", member.name);
            let retains = || copy.spec.parse().unwrap().deletion_policy() == DeletionPolicy::Retain;
            let is_overruled = teardown.policy == DeletionPolicy::Delete
                && (copy.terminating && !last.releases(&member.name))
                && last.copies.get(&member.name).is_some_and(|noted| {
                    noted.digest == copy.digest && noted.origin != Origin::Mirror
                })
                && retains();
            assert!(
                !is_overruled,
                "volumes go against the wish of {}",
                member.name
            );
        }
    }

    /// `Ready` means that the engine is just as the spec in force asks.
    pub fn check_rolled_out(&self) {
        let spec = self.ledger.spec.as_ref().unwrap();
        let cluster = &self.engine.clusters[self.ledger.open.expect("Ready, and not founded")];
        let mut wanted = Vec::from_iter(self.wanted_brokers());
        let mut voters = Vec::from_iter(cluster.voters().map(|(_, node)| node.broker.clone()));
        wanted.sort();
        voters.sort();
        assert_eq!(voters, wanted, "Ready, with the wrong voters");
        assert!(!cluster.contents.is_full, "Ready, and full");
        for (id, node) in cluster.voters() {
            let name = &node.broker;
            assert!(self.engine.is_healthy(name), "Ready, and {name} is down");
            assert!(
                !node.drained && node.leaving.is_none(),
                "Ready, with {id} as {node:?}"
            );
            let image = &self.engine.processes[name].launch.image;
            assert_eq!(*image, spec.image, "Ready, and {name} is not rolled");
            self.check_watches_have_ended(name);
        }
        if crate::engine::of(spec.engine).has(crate::api::Feature::LiveSettings)
            && !self.engine.has_unsafe_defaults
        {
            assert_eq!(cluster.settings, spec.config, "Ready, with other settings");
        }
    }

    /// A copy is `Ready` only for its own spec.
    pub fn check_status(&self, member: usize, record: &Record) {
        let copy = self.members[member].copy.as_ref().unwrap();
        let is_in_force = record.raw_spec() == Some(&copy.spec);
        assert!(
            is_in_force || !copy.says(ConditionType::Ready),
            "Ready for another spec"
        );
    }

    pub fn note_deed(&mut self, deed: String) {
        self.log(format_args!("{deed}"));
        self.ledger.deeds.push(deed);
    }
}

/// Nothing is claimed of a member that cannot be seen, and no step is left waiting for one.
fn check_unseen(record: &Record, now: &Situation<'_>) {
    let status = &record.summary.status;
    let is_seen = |member: &str| now.is_seen(&member.parse().unwrap());
    for member in status.members.iter().flatten() {
        assert_eq!(member.reachable, is_seen(&member.name));
        assert!(member.reachable || member.ready_brokers == 0, "{member:?}");
    }
    for broker in status.brokers.iter().flatten() {
        let claims = (broker.is_healthy, broker.is_leader, &broker.version);
        let is_ready = record.summary.holds(ConditionType::Ready);
        let is_silent = claims == (None, None, &None) && !is_ready;
        assert!(
            is_seen(&broker.member) || is_silent,
            "unseen, and yet {broker:?}"
        );
    }
    if let Some((step, engine)) = record.step.as_ref().zip(record.engine()) {
        let member = &engine.fleet.pools[&step.pool].member;
        assert!(
            now.is_seen(member),
            "a step waits for {member}, which is unseen"
        );
    }
}

/// No pod will run such an identity again, whatever its image.
pub fn has_left_its_directory(fleet: &Fleet, id: &BrokerId) -> bool {
    let has_another = |it: &Broker| it.id.as_ref() == Some(id) && it.replacing && !it.is_joining();
    fleet.retired.contains_key(id) || fleet.brokers.values().any(has_another)
}
