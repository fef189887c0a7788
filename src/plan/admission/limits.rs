//! Refuses a StretchCluster that is too large, by itself or for its group.

use std::collections::BTreeMap;

use super::load::Load;
use crate::api::{BrokerTemplate, Digest, Feature, Problem, RawSpec, Reason, Spec};
use crate::plan::record::{Fleet, Record};
use crate::plan::rollout::template::template_of;
use crate::plan::rules::Rules;

/// For a spec with its templates, old and new. The rest of a record is left to its brokers.
const MAX_BYTES_IN_A_ROLLOUT: usize = Record::MAX_BYTES - (64 << 10);

/// Refuses to go from `before` to `after` in a `group` that has no room for the difference.
///
/// The last eighth of the room is kept for changes. So in a group that takes no new StretchCluster,
/// one that it has can still get a longer image or one more broker.
pub fn check_room(group: Load, before: Load, after: Load) -> Result<(), Problem> {
    let passes = |measure: fn(Load) -> usize| {
        let limit = measure(Load::MAX) + before.clusters * measure(Load::MAX) / 8;
        let growth = measure(after).saturating_sub(measure(before));
        growth > 0 && measure(group) + growth > limit
    };
    let limit = if passes(|load| load.clusters) {
        format!("{} StretchClusters", Load::MAX.clusters)
    } else if passes(|load| load.brokers) {
        format!("{} brokers", Load::MAX.brokers)
    } else if passes(|load| load.bytes) {
        let mebibytes = Load::MAX.bytes >> 20;
        format!("{mebibytes} MiB of specs, where a spec with three brokers counts eleven times,")
    } else {
        return Ok(());
    };
    let message = format!(
        "a group manages {limit} at most, and this one is full; delete or shrink another, and \
         this one is accepted within a minute"
    );
    Err(Problem::new(Reason::RecordTooLarge, message))
}

/// The image does not count towards a spec's own limit, so what was accepted can be upgraded.
pub fn check_size(
    raw: &RawSpec,
    spec: &Spec,
    fleet: Option<&Fleet>,
    rules: &dyn Rules,
) -> Result<(), Problem> {
    let wanted = (spec.pools.iter()).map(|pool| template_of(spec, pool, rules));
    let wanted = BTreeMap::from_iter(wanted.map(|template| (Digest::of(&template), template)));
    // Live settings are held once as they were applied, and once in the step that applies them.
    let settings = rules
        .has(Feature::LiveSettings)
        .then_some([&spec.config; 2]);
    let own = raw.size() + size_of(&(&wanted, settings));
    if own - (1 + wanted.len()) * spec.image.len() > RawSpec::MAX_BYTES {
        return Err(too_large(raw.largest_field()));
    }

    let in_use = fleet.into_iter().flat_map(|fleet| &fleet.templates);
    let older = in_use.filter(|(digest, _)| !wanted.contains_key(digest));
    let older: usize = older.map(|(_, it)| size_of::<BrokerTemplate>(it)).sum();
    if own + older > MAX_BYTES_IN_A_ROLLOUT {
        let message = "with the templates of the changes before it, it passes 176 KiB; go back to \
                       a spec that was Ready, and make this change once it is Ready again";
        return Err(Problem::new(Reason::RecordTooLarge, message));
    }
    Ok(())
}

pub fn too_large(largest_field: Option<String>) -> Problem {
    let remedy = largest_field.map_or("it".to_owned(), |field| {
        format!("spec.{field}, which is its largest field")
    });
    Problem::new(
        Reason::RecordTooLarge,
        format!("with its pods' templates, it passes 64 KiB; shorten {remedy}"),
    )
}

fn size_of<T: serde::Serialize>(value: &T) -> usize {
    serde_json::to_vec(value).map_or(0, |json| json.len())
}
