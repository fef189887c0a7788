//! Cuts a failing script down to the events that it needs in order to fail.

use super::script::{Event, Script};

/// Leaving an event out can shift a race by a second, which another schedule may make up for.
const OTHER_SCHEDULES: u64 = 4;

pub fn shrink(mut script: Script, fails: impl Fn(&Script) -> bool) -> Script {
    let still_failing = |shorter: Script| {
        let schedules = std::iter::once(shorter.schedule).chain(0..OTHER_SCHEDULES);
        let mut tries = schedules.map(|schedule| Script {
            schedule,
            ..shorter.clone()
        });
        tries.find(&fails)
    };
    loop {
        let before = script.clone();
        for cut in CUTS {
            for index in (0..script.events.len()).rev() {
                let mut shorter = script.clone();
                cut(&mut shorter, index);
                if shorter != script {
                    script = still_failing(shorter).unwrap_or(script);
                }
            }
        }
        if script == before {
            return script;
        }
    }
}

/// Each simplifies a script at the event with that index, if it can.
const CUTS: [fn(&mut Script, usize); 4] = [
    |script, index| {
        if script.events[index].1 != Event::Calm {
            script.events.remove(index);
        }
    },
    |script, index| {
        if let (_, event @ Event::Draft(_)) = &mut script.events[index]
            && let Event::Draft(change) = event.clone()
        {
            *event = Event::Edit(change);
        }
    },
    |script, index| {
        if index == 0 {
            script.authors = 1;
        }
    },
    |script, index| {
        let previous = index.checked_sub(1).map_or(0, |it| script.events[it].0);
        let pause = script.events[index].0 - previous;
        if pause >= 10 {
            (script.events[index..].iter_mut()).for_each(|(second, _)| *second -= pause / 2);
        }
    },
];

#[test]
fn only_the_events_that_a_failure_needs_are_left() {
    let mut script = super::random::script(1);
    let needed = Event::Wipe("db-east-9".into());
    script.events.insert(0, (0, needed.clone()));
    let shrunk = shrink(script, |it| it.events.iter().any(|(_, it)| *it == needed));
    let events = Vec::from_iter(shrunk.events.into_iter().map(|(_, event)| event));
    assert_eq!(events, [needed, Event::Calm]);
}
