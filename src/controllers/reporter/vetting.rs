//! Has the local API server look at the pods of a new spec, before the leader hears of that spec.
//!
//! A CRD knows the types of a pod's fields, and not their rules. It takes a request that is above
//! its limit, and only the pod would be refused.

use std::collections::BTreeSet;

use crate::api::{Digest, RawSpec};
use crate::cluster::dry_run::DryRunner;
use crate::names::ClusterKey;
use crate::plan::{self, CopyReport, Record};
use crate::{engine, render};

/// The last spec that was looked at, and why it was refused.
#[derive(Default)]
pub struct Vetting(Option<(Digest, Option<String>)>);

impl Vetting {
    pub async fn refusal(
        &mut self,
        dry_runner: &DryRunner,
        key: &ClusterKey,
        copy: &CopyReport,
        record: Option<&Record>,
    ) -> Option<String> {
        let raw = copy.spec.as_ref()?;
        if record.is_some_and(|record| record.raw_spec() == Some(raw)) {
            return None;
        }
        if (self.0.as_ref()).is_none_or(|(digest, _)| *digest != copy.digest) {
            // Boxed, since it is large and most looks have no need of it.
            let refusal = Box::pin(vet(dry_runner, key, raw, record)).await;
            self.0 = Some((copy.digest.clone(), refusal));
        }
        self.0.as_ref()?.1.clone()
    }
}

/// Why the pods of a spec would be invalid.
pub async fn vet(
    dry_runner: &DryRunner,
    key: &ClusterKey,
    raw: &RawSpec,
    record: Option<&Record>,
) -> Option<String> {
    const LONGEST: usize = 800;
    let spec = raw.parse().ok()?;
    let rules = engine::of(spec.engine);
    let in_force = record
        .and_then(Record::fleet)
        .into_iter()
        .flat_map(|it| it.templates.keys());
    let mut known = BTreeSet::from_iter(in_force.cloned());
    for pool in &spec.pools {
        let template = plan::template_of(&spec, pool, rules);
        if known.insert(Digest::of(&template)) {
            let dry_run = render::dry_run::pod_template(key, &spec, pool, &template);
            if let Some(cause) = dry_runner.invalidity(&dry_run).await {
                let cause = &cause[..cause.floor_char_boundary(LONGEST)];
                return Some(format!(
                    "the pods of pool {} would be invalid: {cause}",
                    pool.name
                ));
            }
        }
    }
    None
}
