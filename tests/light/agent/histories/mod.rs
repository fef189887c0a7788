//! Random histories of three real brokers, while brokers and agents are killed and the store fails.
//!
//! Every revision that the store then offers is restored and compared with what the test recorded,
//! and so is the revision that it gives for each moment. A seed fixes the choices, but not their timing.

mod judge;
mod story;

use rand::SeedableRng;
use rand::rngs::StdRng;

use self::story::Story;
use crate::lab::{self, Lab, Result, Test};

const SEEDS_IN_CI: u64 = 3;
const STEPS: usize = 36;

pub fn tests() -> Vec<Test> {
    let first = lab::setting("STRETCHPLANE_FIRST_SEED")
        .unwrap()
        .unwrap_or(0);
    let seeds = first
        ..first
            + lab::setting("STRETCHPLANE_SEEDS")
                .unwrap()
                .unwrap_or(SEEDS_IN_CI);
    let test = |seed| {
        Test::new(&format!("{}::seed_{seed}", module_path!()), move |lab| {
            play(lab, seed)
        })
    };
    seeds.map(test).collect()
}

async fn play(lab: Lab, seed: u64) -> Result {
    let mut story = Story::begin(&lab, StdRng::seed_from_u64(seed)).await?;
    for _ in 0..STEPS {
        story.step().await?;
    }
    story.end_faults().await?;
    let most_points = lab::setting("STRETCHPLANE_POINTS")
        .unwrap()
        .map_or(usize::MAX, |it| it as usize);
    judge::judge(&mut story, most_points).await
}
