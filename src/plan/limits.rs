//! How large one StretchCluster may be, and all of a group together.
//!
//! Every replica holds them all in memory. `make bench ONLY=scale` fills a group to these limits.

use std::collections::BTreeMap;
use std::iter::Sum;
use std::ops::Add;

use super::{Fleet, Record, Traits, roster};
use crate::api::{BrokerTemplate, Digest, Problem, RawSpec, Reason, Spec};
use crate::consensus::MAX_SNAPSHOT_BYTES;

/// For a spec with its templates, old and new. The rest of a record is left to its brokers.
const MAX_BYTES_IN_A_ROLLOUT: usize = Record::MAX_BYTES - (64 << 10);

/// What StretchClusters cost the group.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Load {
    pub clusters: usize,
    pub brokers: usize,
    /// Each spec's size, once for each copy of it that a replica holds.
    pub bytes: usize,
}

impl Load {
    /// Plans run side by side, so a few more may get in together.
    pub const MAX: Self = Self {
        clusters: 2000,
        brokers: 10_000,
        bytes: 48 << 20,
    };

    pub fn of(raw: &RawSpec, spec: &Spec) -> Self {
        /// In the log, the record, the report, the cached objects and so on.
        const COPIES: usize = 8;
        /// What even an empty object takes once it has been parsed.
        const OBJECT_BYTES: usize = 64;
        let brokers = spec.replicas() as usize;
        let size = raw.size() + raw.objects() * OBJECT_BYTES;
        Self {
            clusters: 1,
            brokers,
            bytes: size * (COPIES + brokers.max(spec.pools.len())),
        }
    }
}

// A record holds its spec and a few templates, which is less than the spec's load three times over.
const _: () = assert!(3 * (Load::MAX.bytes + Load::MAX.bytes / 8) < MAX_SNAPSHOT_BYTES as usize);

impl Add for Load {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            clusters: self.clusters + other.clusters,
            brokers: self.brokers + other.brokers,
            bytes: self.bytes + other.bytes,
        }
    }
}

impl Sum for Load {
    fn sum<I: Iterator<Item = Self>>(loads: I) -> Self {
        loads.fold(Self::default(), Add::add)
    }
}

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
        format!("{mebibytes} MiB of specs, each counted for its brokers and eight times more,")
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
    traits: Traits,
) -> Result<(), Problem> {
    let wanted = (spec.pools.iter()).map(|pool| roster::template_of(spec, pool, traits));
    let wanted = BTreeMap::from_iter(wanted.map(|template| (Digest::of(&template), template)));
    // Live settings are held once as they were applied, and once in the step that applies them.
    let settings = traits.live_settings.then_some([&spec.config; 2]);
    let own = raw.size() + size_of(&(&wanted, settings));
    if own - (1 + wanted.len()) * spec.image.len() > RawSpec::MAX_BYTES {
        return Err(too_large());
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

pub fn too_large() -> Problem {
    Problem::new(
        Reason::RecordTooLarge,
        "with its pods' templates, it passes 64 KiB; shorten config and podTemplate",
    )
}

fn size_of<T: serde::Serialize>(value: &T) -> usize {
    serde_json::to_vec(value).map_or(0, |json| json.len())
}
