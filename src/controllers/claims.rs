//! Which of the claims that bear a StretchCluster's label hold its brokers' data.

use std::sync::Arc;

use crate::api::labels;
use crate::cluster::{Cache, Kind, Object};
use crate::names::ClusterKey;
use crate::plan::Record;
use crate::render;

/// Those that our StatefulSets made, or would use. Any other is a user's own, such as a clone.
pub fn own_claims(cache: &Cache, key: &ClusterKey, record: &Record) -> Vec<Arc<Object>> {
    let mut claims = cache.of(key, Kind::PersistentVolumeClaim);
    let spec = std::cell::LazyCell::new(|| record.spec());
    claims.retain(|claim| {
        let is_of = |pool: &str| render::is_claim_of(key, pool, &claim.name);
        // The label tells of a pool that is gone, and the spec of a claim that was made by hand.
        (claim.value()["metadata"]["labels"][labels::POOL].as_str()).is_some_and(is_of)
            || (spec.iter().flat_map(|spec| &spec.pools)).any(|pool| is_of(&pool.name))
    });
    claims
}
