//! Plays random scripts, and those in `scripts/`, each of which once broke a promise.

use std::panic::{self, catch_unwind};
use std::{fs, thread};

use super::play::play;
use super::random;
use super::script::Script;
use super::shrink::shrink;
use crate::simulation::seeds;

#[test]
fn random_faults_break_no_promise_and_all_comes_to_rest() {
    soak("planner", random::script);
}

#[test]
fn restores_among_random_faults_break_no_promise_and_there_is_always_a_way_back() {
    soak("restores", random::script_with_backups);
}

#[test]
fn maintenance_among_random_faults_breaks_no_promise_and_gets_done() {
    soak("maintenance", random::script_with_maintenance);
}

fn soak(name: &str, script_of: fn(u64) -> Script) {
    let endings = seeds::run(name, 150, |seed, is_replay| {
        let script = script_of(seed);
        match is_replay {
            true => play(&shortest(script), true).is_ready(),
            false => play(&script, false).is_ready(),
        }
    });
    let ready = endings.iter().filter(|it| **it).count();
    println!("{ready} ended Ready, and {} Stalled", endings.len() - ready);
}

/// Prints the script, after shrinking it if it fails.
fn shortest(mut script: Script) -> Script {
    let hook = panic::take_hook();
    panic::set_hook(Box::new(|_| {}));
    if fails(&script) {
        script = shrink(script, fails);
    }
    panic::set_hook(hook);
    println!("{script}");
    script
}

fn fails(script: &Script) -> bool {
    catch_unwind(|| play(script, false).now).is_err()
}

/// Each is played under the schedule with which it failed, and under one more.
#[test]
fn scripts_that_found_faults_pass() {
    let folder = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/src/simulation/planner/scripts"
    );
    let files = Vec::from_iter(fs::read_dir(folder).unwrap().map(|it| it.unwrap().path()));
    assert!(!files.is_empty());
    let play_all = |offset: u64| {
        let mut failed = Vec::new();
        for file in &files {
            let text = fs::read_to_string(file).unwrap();
            let mut script: Script = serde_saphyr::from_str(&text).unwrap();
            script.schedule += offset;
            if fails(&script) {
                println!("{}, with the schedule {}", file.display(), script.schedule);
                drop(catch_unwind(|| play(&script, true).now));
                failed.push(file.file_name().unwrap());
            }
        }
        assert!(failed.is_empty(), "{failed:?}");
    };
    thread::scope(|scope| {
        scope.spawn(|| play_all(1));
        play_all(0);
    });
}

#[test]
fn a_script_reads_back_as_it_is_printed_and_replays_exactly() {
    let makers = [
        random::script,
        random::script_with_backups,
        random::script_with_maintenance,
    ];
    for script in (0..50).flat_map(|seed| makers.map(|make| make(seed))) {
        let read: Script = serde_saphyr::from_str(&script.to_string()).unwrap();
        assert_eq!(read, script);
    }
    let [first, second] = [(); 2].map(|()| {
        let world = play(&random::script(1), false);
        (world.now, world.writes, world.record())
    });
    assert_eq!(first, second);
}
