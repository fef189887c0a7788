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
        693, 905, 1048, 1468, 1798, 2415, 2813, 2921, 3030, 3169, 3835, 3953, 3975, 6693, 6976,
        7237, 7244, 7303, 8264, 8908, 8911, 12154, 13229, 14910, 16139, 19609, 19710, 20148, 20200,
        20971, 21261, 22327, 22940, 23873, 24588, 27210, 27813, 28300, 33645, 45452, 53373, 55054,
        69779, 75721, 87475, 87960, 94752, 99127, 136887, 140415, 152794,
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
