//! Holds what a store offers against the record of a story.

use anyhow::{Context, ensure};
use jiff::{SignedDuration, Timestamp};
use rand::seq::IteratorRandom;
use serde_json::{Value, json};

use super::story::{Story, leases_in};
use crate::lab::light::{Etcd, Seed};
use crate::lab::monitoring::items;
use crate::lab::{PATIENCE, Result, eventually};

/// The manual allows a second, and two round trips.
const TOLERANCE: SignedDuration = SignedDuration::from_millis(1200);

/// The last revision is always restored, and `most_points` says how many in all.
pub async fn judge(story: &mut Story, most_points: usize) -> Result {
    let scene = &story.scene;
    let users = scene.etcd.metric("etcd_debugging_auth_revision").await?;
    scene.agent.says("every change is archived").await?;
    let history = eventually("a snapshot with the last users", PATIENCE, async || {
        let history = scene.archived().await?;
        let newest = items(&history["snapshots"])
            .last()
            .context("there is none")?;
        ensure!(newest["authRevision"].as_f64() >= Some(users), "{newest}");
        Ok(history)
    })
    .await?;
    ensure!(history["damage"] == json!([]), "{history}");

    for moment in &story.moments {
        check_moment(story, &history, *moment)
            .await
            .with_context(|| format!("at {moment}, with {history}"))?;
    }
    let revision = |window: &Value, end: &str| window[end].as_i64().unwrap_or_default();
    let offered = items(&history["windows"])
        .flat_map(|it| revision(it, "firstRevision")..=revision(it, "lastRevision"));
    let mut offered = Vec::from_iter(offered);
    let last = offered.pop().context("it offers nothing")?;
    let count = offered.len().min(most_points.saturating_sub(1));
    for revision in offered.into_iter().choose_multiple(&mut story.rng, count) {
        let (restored, seed) = check_revision(story, revision).await?;
        restored.process.kill();
        std::fs::remove_dir_all(seed.directory)?;
    }
    let (restored, _) = check_revision(story, last).await?;
    let users = restored.call("auth/user/list", json!({})).await?["users"].take();
    ensure!(
        story
            .users
            .iter()
            .all(|user| items(&users).any(|it| it == user)),
        "it has the users {users}"
    );
    restored.put("after", "the restore", 0).await.map(drop)
}

async fn check_moment(story: &Story, history: &Value, moment: Timestamp) -> Result {
    let time =
        |value: &Value| serde_json::from_value::<Timestamp>(value.clone()).unwrap_or_default();
    let is_in =
        |stretch: &Value| (time(&stretch["from"])..=time(&stretch["until"])).contains(&moment);
    let is_offered =
        items(&history["windows"]).any(is_in) && !items(&history["unwatched"]).any(is_in);
    let point = match story.scene.agent.find(json!({"Time": moment})).await {
        Err(_) if !is_offered => return Ok(()),
        found => found?,
    };
    let found = point["revision"].as_i64().context("it has no revision")?;
    ensure!(
        story.states[&found].earliest <= moment,
        "revision {found} was made later"
    );
    let missed = story
        .states
        .get(&(found + 1))
        .filter(|next| next.latest < moment - TOLERANCE);
    ensure!(
        missed.is_none(),
        "the engine had long been past revision {found}"
    );
    Ok(())
}

async fn check_revision(story: &Story, revision: i64) -> Result<(Etcd, Seed)> {
    let agent = &story.scene.agent;
    let seed = agent
        .seed(agent.source_for(json!({"Revision": revision})))
        .await?;
    let (restored, result) = (agent.open(&seed).await?, &seed.ended.result);
    let (keys, _) = restored
        .dump_at(result["firstRevision"].as_i64().unwrap_or_default())
        .await?;
    let recorded = story
        .states
        .get(&revision)
        .context("the engine never had that revision")?;
    ensure!(
        keys == recorded.keys,
        "revision {revision} came back as {keys}, and not {}",
        recorded.keys
    );

    for id in leases_in(&keys) {
        let (length, granted) = (restored.lease_length(id).await?, story.leases[&id]);
        let has_ended_again = length.is_none() && granted < 10;
        let is_owned_up_to = story.fleeting.contains(&id)
            && result["notes"]
                .to_string()
                .contains("before an agent could ask");
        ensure!(
            length == Some(granted) || has_ended_again || is_owned_up_to,
            "at revision {revision}, the lease {id} of {granted} s came back with {length:?}"
        );
    }
    Ok((restored, seed))
}
