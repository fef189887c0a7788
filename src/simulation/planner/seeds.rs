//! Runs many random histories of a StretchCluster, or replays one.

use super::chaos::Chaos;
use crate::simulation::seeds;

#[test]
fn random_faults_break_no_promise_and_all_comes_to_rest() {
    let endings = seeds::run("planner", 150, |seed, verbose| {
        Chaos::run(seed, verbose).world.is_ready()
    });
    let ready = endings.iter().filter(|it| **it).count();
    println!("{ready} ended Ready, and {} Stalled", endings.len() - ready);
}

/// Each once broke a promise. They hold their history only while the model's dice stay as they are.
#[test]
fn seeds_that_found_faults_pass() {
    for seed in [
        693, 1798, 2415, 2813, 2921, 3030, 3169, 3835, 3953, 3975, 6693, 6976, 7237, 7303, 8908,
        12154, 13229, 16139, 19609, 19710,
    ] {
        println!("seed {seed}");
        Chaos::run(seed, false);
    }
}

#[test]
fn a_seed_replays_exactly() {
    let [first, second] = [(); 2].map(|()| {
        let world = Chaos::run(1, false).world;
        (world.now, world.writes, world.record())
    });
    assert_eq!(first, second);
}
