//! Makes a script from a seed: edits and faults of every kind.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use serde_json::json;

use super::engine::{CRASHING, HANGING};
use super::operate::{ENGINES, MENDED};
use super::script::{Change, Event, Member, Script};
use super::world::{MEMBERS, Turn};
use crate::api::{DeletionPolicy, EngineKind};

const STORM: u64 = 150;
const SHAPES: [&[u32]; 7] = [
    &[1, 1, 1],
    &[1, 1, 1],
    &[2, 2, 1],
    &[2, 1, 1],
    &[1, 1, 1, 1, 1],
    &[1, 1, 0],
    &[1, 0, 0],
];

type Mishap = fn(&mut Storm, Member);

/// With how often each comes. The first is in every storm.
const MISHAPS: [(u32, Mishap); 23] = [
    (8, Storm::scale),
    (6, |storm, _| storm.roll(&[""])),
    (3, |storm, _| storm.roll(&[CRASHING, HANGING])),
    (3, Storm::configure),
    (1, |storm, _| {
        storm.is_paused ^= true;
        storm.edit(Change::Paused(storm.is_paused));
    }),
    (1, |storm, _| {
        let policy = storm.pick(&[DeletionPolicy::Retain, DeletionPolicy::Delete]);
        storm.edit(Change::DeletionPolicy(policy));
    }),
    (3, |storm, member| storm.now(Event::Apply(member))),
    (1, |storm, member| storm.now(Event::Delete(member))),
    (1, |storm, _| storm.now(Event::DeleteAll)),
    (3, |storm, member| {
        storm.strike(member, &[Event::Restart, Event::Replace])
    }),
    (4, |storm, member| storm.strike(member, &[Event::Evict])),
    (3, |storm, member| storm.strike(member, &[Event::Wipe])),
    (8, |storm, member| {
        let outage = storm.pick(&[Event::CutOff, Event::Isolate, Event::Halt]);
        storm.for_a_while(outage(member), Event::Reconnect(member));
    }),
    (6, |storm, member| {
        let (turn, seconds) = (storm.pick(&Turn::ALL), storm.a_while());
        storm.now(Event::Lag {
            member,
            turn,
            seconds,
        });
    }),
    (2, |storm, member| {
        storm.for_a_while(Event::Mute(member), Event::Unmute(member))
    }),
    (3, |storm, _| storm.now(Event::KillLeader)),
    (1, |storm, _| storm.now(Event::LoseRaftState)),
    (1, |storm, member| storm.now(Event::Rebuild(member))),
    (1, |storm, member| storm.now(Event::RemoveMember(member))),
    (1, |storm, member| {
        storm.for_a_while(
            Event::DeleteNamespace(member),
            Event::CreateNamespace(member),
        );
    }),
    (1, |storm, member| storm.now(Event::LoseCopy(member))),
    (1, |storm, member| storm.now(Event::RestoreMirror(member))),
    (2, |storm, member| {
        let change = storm.pick(&[Event::Downgrade, Event::Upgrade]);
        storm.now(change(member));
    }),
];

/// These come only with `spec.backup`.
const WITH_BACKUPS: [(u32, Mishap); 8] = [
    (4, |storm, _| storm.now(Event::Undo)),
    (6, |storm, member| {
        storm.strike(member, &[Event::Prune, Event::FillVolume])
    }),
    (8, |storm, _| storm.now(Event::Restore)),
    (8, |storm, _| storm.now(Event::Recover)),
    (2, |storm, _| storm.now(Event::BackUp)),
    (3, |storm, _| {
        storm.for_a_while(Event::BreakStore, Event::MendStore)
    }),
    (3, |storm, _| {
        storm.now(Event::Restore);
        let second = storm.second + storm.rng.random_range(1..20);
        storm.events.push((second, Event::CallOffRestore));
    }),
    (3, |storm, member| {
        for other in Member::ALL[..storm.pools.len()]
            .iter()
            .filter(|it| **it != member)
        {
            storm.strike(*other, &[Event::Wipe]);
        }
        let second = storm.second + storm.a_while();
        storm.events.push((second, Event::Recover));
    }),
];

/// These come in the storms that are about maintenance.
const WITH_MAINTENANCE: [(u32, Mishap); 14] = [
    (2, |storm, member| {
        storm.now(Event::CutOff(member));
        let recovered = storm.second + storm.a_while();
        let healed = recovered + storm.a_while();
        storm.events.extend([
            (recovered, Event::RecoverGroup(member)),
            (healed, Event::Rejoin),
        ]);
    }),
    (6, |storm, member| storm.now(Event::Drain(member))),
    (2, |storm, _| {
        storm.now(Event::RotateClient("client".to_owned()))
    }),
    (2, |storm, _| {
        let is_wanted = storm.rng.random();
        storm.edit(Change::SharedClient(is_wanted));
    }),
    (14, |storm, _| {
        let mebibytes = storm.pick(&[300, 900, 2100]);
        storm.now(Event::Write(mebibytes));
    }),
    (6, |storm, _| storm.now(Event::DeleteKeys)),
    (8, |storm, _| {
        storm.for_a_while(Event::DeleteKeys, Event::Compact)
    }),
    (4, |storm, member| {
        storm.strike(member, &[Event::TakeSnapshot])
    }),
    (6, |storm, _| {
        let names = storm.pick(&[&["a"][..], &["b", "a"], &[]]);
        storm.edit(Change::Clients(
            names.iter().map(|it| it.to_string()).collect(),
        ));
    }),
    (3, |storm, _| storm.now(Event::RotateClient("a".to_owned()))),
    (2, |storm, _| storm.now(Event::DeleteUsers)),
    (4, |storm, _| {
        storm.for_a_while(Event::RotateAuthorities, Event::DropOldAuthorities);
    }),
    (4, |storm, member| {
        let mut members = vec![member, storm.pick(&Member::ALL[..3])];
        members.dedup();
        storm.edit(Change::PreferredLeaders(members));
    }),
    (4, |storm, _| storm.now(Event::ForceElection)),
];

pub fn script(seed: u64) -> Script {
    storm(seed, false, false)
}

pub fn script_with_backups(seed: u64) -> Script {
    storm(seed, true, false)
}

pub fn script_with_maintenance(seed: u64) -> Script {
    storm(seed, seed.is_multiple_of(4), true)
}

fn storm(seed: u64, backup: bool, maintenance: bool) -> Script {
    let mut rng = StdRng::seed_from_u64(seed);
    let (engine, pools) = (
        *ENGINES.choose(&mut rng).unwrap(),
        *SHAPES.choose(&mut rng).unwrap(),
    );
    let authors = if rng.random() { 1 } else { pools.len() };
    let settled = rng.random_bool(0.8);
    // Leaving some kinds out lets the others go deeper.
    let mut mishaps = vec![MISHAPS[0]];
    mishaps.extend(MISHAPS[1..].iter().filter(|_| rng.random_bool(0.6)));
    let rate = rng.random_range(0.04..0.25);
    mishaps.extend(WITH_BACKUPS.iter().filter(|_| backup));
    mishaps.extend(WITH_MAINTENANCE.iter().filter(|_| maintenance));
    let engine = if backup || maintenance {
        EngineKind::Etcd
    } else {
        engine
    };
    let source = backup && rng.random_bool(0.3);

    let mut storm = Storm {
        rng,
        engine,
        first_patch: if maintenance { MENDED - 1 } else { 0 },
        second: 0,
        pools: pools.to_vec(),
        earlier_pools: pools.to_vec(),
        is_paused: false,
        events: Vec::new(),
    };
    for second in 0..STORM {
        storm.second = second;
        if storm.rng.random_bool(rate) {
            let member = storm.pick(&Member::ALL[..pools.len()]);
            let (_, mishap) = mishaps.choose_weighted(&mut storm.rng, |it| it.0).unwrap();
            mishap(&mut storm, member);
        }
    }
    let mut events = storm.events;
    events.sort_by_key(|(second, _)| *second);
    let end = events.last().map_or(0, |(second, _)| second + 1);
    events.push((end.max(STORM), Event::Calm));
    Script {
        engine,
        pools: pools.to_vec(),
        authors,
        settled,
        backup,
        source,
        maintenance,
        quick: storm.rng.random(),
        schedule: seed,
        events,
    }
}

struct Storm {
    rng: StdRng,
    engine: EngineKind,
    /// Of the three images that it rolls between.
    first_patch: u32,
    second: u64,
    pools: Vec<u32>,
    /// Each pool's size before its last change, since those brokers may still be there.
    earlier_pools: Vec<u32>,
    is_paused: bool,
    events: Vec<(u64, Event)>,
}

impl Storm {
    fn scale(&mut self, member: Member) {
        let (index, size) = (member as usize, self.rng.random_range(0..=3));
        self.earlier_pools[index] = std::mem::replace(&mut self.pools[index], size);
        if self.pools.iter().all(|size| *size == 0) {
            self.pools[index] = 1;
        }
        self.edit(Change::Pools(self.pools.clone()));
    }

    fn roll(&mut self, flaws: &[&str]) {
        let image = super::models::of(self.engine)
            .image(self.first_patch + self.rng.random_range(0..3))
            + self.pick(flaws);
        self.edit(Change::Image(image));
    }

    fn configure(&mut self, _: Member) {
        let key = self.pick(&super::models::of(self.engine).settings());
        let setting = (key.to_owned(), json!(self.rng.random_range(0..2)));
        self.edit(Change::Config([setting].into()));
    }

    /// It reaches the authors at once, or one by one.
    fn edit(&mut self, change: Change) {
        let longest_delay = self.pick(&[0, 0, 3, 40]);
        if longest_delay == 0 {
            return self.now(Event::Edit(change));
        }
        self.now(Event::Draft(change));
        for member in &Member::ALL[..self.pools.len()] {
            let second = self.second + self.rng.random_range(0..=longest_delay);
            self.events.push((second, Event::Update(*member)));
        }
    }

    fn strike(&mut self, member: Member, blows: &[fn(String) -> Event]) {
        let index = member as usize;
        let brokers = self.pools[index].max(self.earlier_pools[index]).max(1);
        let broker = format!(
            "db-{}-{}",
            MEMBERS[index],
            self.rng.random_range(0..brokers)
        );
        let blow = self.pick(blows);
        self.now(blow(broker));
    }

    fn for_a_while(&mut self, fault: Event, end: Event) {
        self.now(fault);
        let second = self.second + self.a_while();
        self.events.push((second, end));
    }

    fn now(&mut self, event: Event) {
        self.events.push((self.second, event));
    }

    fn a_while(&mut self) -> u64 {
        self.rng.random_range(2..60)
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        *choices.choose(&mut self.rng).unwrap()
    }
}
