//! How a PostgreSQL starts, and what befalls it. A seed only makes one of these.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::simulation::dice::Dice;

pub const MEMBERS: [&str; 4] = ["east", "west", "north", "south"];
/// In ticks.
const STORM: u64 = 300;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Script {
    /// The brokers of each member.
    pub pools: Vec<u32>,
    pub minimum: u32,
    /// Decides all that takes a random time.
    pub schedule: u64,
    /// The rule that the script shows to be needed.
    #[serde(default)]
    pub rule: Option<u8>,
    pub events: Vec<(u64, Event)>,
}

/// Whom an event strikes. A broker is named by its part at that moment, so that one fault can follow up another.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Whom {
    Primary,
    /// So many places after it, among all brokers.
    Other(usize),
}

/// A number is for how many ticks it lasts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Event {
    KillServer(Whom),
    KillContainer(Whom, u64),
    DeletePod(Whom),
    Wipe(Whom),
    /// A snapshot of its volume is taken now, and put back if the record ever finds the volume lost.
    Snapshot(Whom),
    /// Its member's operator is cut off from the others.
    CutOperator(Whom, u64),
    /// That operator does not run, so it repeats no order.
    StopOperator(Whom, u64),
    Isolate(Whom, u64),
    Halt(Whom, u64),
    /// It reaches no other broker.
    CutBroker(Whom, u64),
    /// It streams slowly.
    Slow(Whom, u64),
    /// Its manager does nothing, and its server goes on.
    Stall(Whom, u64),
    /// Strikes the next broker that is told to promote, so many ticks after that.
    OnPromotion(u64, Box<Event>),
    KillLeader,
    LoseRaftState,
    Switchover(Whom),
    Replace(Whom),
    Recover,
    /// To so many hundredths of the present history's archive.
    Restore(usize),
    CallOffRestore,
    Roll,
    Scale(usize, u32),
    Minimum(u32),
}

impl Script {
    pub fn of(seed: u64) -> Self {
        const SHAPES: [&[u32]; 8] = [
            &[1, 1, 1],
            &[1, 1, 1],
            &[1, 1, 1],
            &[2, 2, 1],
            &[1, 1, 0],
            &[2, 2, 0],
            &[1, 1, 1, 1],
            &[2, 0, 0],
        ];
        let dice = &mut Dice::of(&[seed]);
        let pools = dice.pick(&SHAPES).unwrap().to_vec();
        let hosts = pools.iter().filter(|it| **it > 0).count() as u32;
        let minimum = (*dice.pick(&[1, 2, 2, 2, 3]).unwrap()).min(hosts.max(2));
        // Leaving some kinds out lets the others go deeper.
        let kinds = Vec::from_iter((0..KINDS).filter(|kind| *kind == 0 || dice.chance(55)));
        let rate = 2 + dice.roll() % 9;
        let mut events = Vec::new();
        for tick in 0..STORM {
            if dice.chance(rate) {
                let kind = *dice.pick(&kinds).unwrap();
                events.push((tick, event(kind, pools.len(), dice)));
            }
        }
        Self {
            pools,
            minimum,
            schedule: seed,
            rule: None,
            events,
        }
    }
}

const KINDS: u64 = 25;
const FAULTS: u64 = 11;

fn event(kind: u64, members: usize, dice: &mut Dice) -> Event {
    let whom = if dice.chance(50) {
        Whom::Primary
    } else {
        Whom::Other(1 + dice.roll() as usize % 4)
    };
    let ticks = 1 + dice.roll() % *dice.pick(&[8, 40, 120]).unwrap();
    match kind {
        0 => Event::KillServer(whom),
        1 => Event::KillContainer(whom, ticks),
        2 => Event::DeletePod(whom),
        3 if dice.chance(50) => Event::StopOperator(whom, ticks),
        3 => Event::CutOperator(whom, ticks),
        4 => Event::Isolate(whom, ticks),
        5 => Event::Halt(whom, ticks),
        6 | 7 => Event::CutBroker(whom, ticks),
        8 => Event::Slow(whom, ticks),
        9 => Event::Stall(whom, ticks),
        10 => Event::Wipe(whom),
        11..=13 => Event::OnPromotion(
            dice.roll() % 8,
            event(dice.roll() % FAULTS, members, dice).into(),
        ),
        14 => Event::Snapshot(whom),
        15 => Event::KillLeader,
        16 => Event::LoseRaftState,
        17 | 18 => Event::Switchover(Whom::Other(1 + dice.roll() as usize % 4)),
        19 => Event::Replace(whom),
        20 if dice.chance(30) => Event::Recover,
        20 | 21 => Event::Roll,
        22 => Event::Scale(dice.roll() as usize % members, dice.roll() as u32 % 3),
        24 if dice.chance(25) => Event::CallOffRestore,
        24 => Event::Restore(dice.roll() as usize % 101),
        _ => Event::Minimum(1 + dice.roll() as u32 % 2),
    }
}

/// As YAML, with one event a line.
impl fmt::Display for Script {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "pools: {:?}\nminimum: {}\nschedule: {}",
            self.pools, self.minimum, self.schedule
        )?;
        self.rule
            .iter()
            .try_for_each(|rule| writeln!(f, "rule: {rule}"))?;
        writeln!(f, "events:")?;
        self.events.iter().try_for_each(|event| {
            writeln!(
                f,
                "  - {}",
                serde_json::json!(event)
                    .to_string()
                    .replace('"', "")
                    .replace(':', ": ")
                    .replace(',', ", ")
            )
        })
    }
}
