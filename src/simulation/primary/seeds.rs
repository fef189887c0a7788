//! Plays random scripts, and those in `scripts/`.

use std::fs;
use std::panic::{self, catch_unwind};

use super::play::play;
use super::script::{Event, Script, Whom};
use crate::simulation::seeds;

/// Rule 6 is missing. No standby is listed before it has answered an order of that timeline, so no script can break it.
const RULES: [u8; 11] = [1, 2, 3, 4, 5, 7, 8, 9, 10, 11, 12];

/// With `STRETCHPLANE_BREAK_RULE=N`, only a lost commit fails a seed, and its script can be saved for that rule.
#[test]
fn random_faults_lose_no_commit_and_it_commits_again() {
    let rule = std::env::var("STRETCHPLANE_BREAK_RULE")
        .ok()
        .and_then(|it| it.parse().ok());
    let primaries = seeds::run("primary", 100, |seed, is_replay| {
        let script = Script {
            rule,
            ..Script::of(seed)
        };
        match rule {
            _ if is_replay => play(&shortest(script), rule, true),
            Some(_) => {
                assert!(!fails(&script));
                0
            }
            None => play(&script, None, false),
        }
    });
    println!("{} primaries were chosen", primaries.iter().sum::<u32>());
}

/// With a rule broken, only a broken promise about commits counts.
fn fails(script: &Script) -> bool {
    let is_of_a_commit = |words: &String| words.starts_with("P1") || words.starts_with("P2");
    catch_unwind(|| play(script, script.rule, false))
        .is_err_and(|it| script.rule.is_none() || it.downcast_ref().is_some_and(is_of_a_commit))
}

/// Prints the script, after cutting it down to the events that it needs in order to fail.
fn shortest(mut script: Script) -> Script {
    let hook = panic::take_hook();
    panic::set_hook(Box::new(|_| {}));
    let mut length = if fails(&script) {
        usize::MAX
    } else {
        script.events.len()
    };
    while std::mem::replace(&mut length, script.events.len()) != length {
        for index in (0..length).rev() {
            let mut shorter = script.clone();
            shorter.events.remove(index);
            script = Some(shorter).filter(fails).unwrap_or(script);
        }
    }
    panic::set_hook(hook);
    println!("{script}");
    script
}

#[test]
fn every_script_passes_and_loses_a_commit_without_its_rule() {
    let mut caught = Vec::new();
    for file in fs::read_dir(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/src/simulation/primary/scripts"
    ))
    .unwrap()
    {
        let path = file.unwrap().path();
        let script: Script = serde_saphyr::from_str(&fs::read_to_string(&path).unwrap()).unwrap();
        println!("{}", path.display());
        play(&script, None, false);
        caught.extend(script.rule.filter(|_| fails(&script)));
    }
    caught.sort_unstable();
    assert_eq!(caught, RULES);
}

#[test]
fn a_slow_promotion_causes_no_second_failover() {
    let primaries = |delay, ticks| {
        let stall = Event::OnPromotion(delay, Event::Stall(Whom::Primary, ticks).into());
        let events = vec![(0, stall), (1, Event::KillServer(Whom::Primary))];
        play(
            &Script {
                pools: vec![1, 1, 1],
                minimum: 2,
                schedule: 1,
                rule: None,
                events,
            },
            None,
            false,
        )
    };
    for delay in 0..4 {
        assert_eq!(primaries(delay, 28), primaries(delay, 0));
    }
}
