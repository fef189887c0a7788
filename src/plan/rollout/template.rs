//! What a spec asks of a pool's pods.

use crate::api::{BrokerTemplate, Feature, Pool, Settings, Spec};
use crate::plan::rules::Rules;

pub fn template_of(spec: &Spec, pool: &Pool, rules: &dyn Rules) -> BrokerTemplate {
    BrokerTemplate {
        image: spec.image.clone(),
        config: start_settings(spec, rules),
        resources: spec.resources_of(pool),
        pod_template: spec.pod_template_of(pool),
        source_secret: spec.source_secret().map(str::to_owned),
    }
}

/// The settings that a broker reads when it starts.
pub fn start_settings(spec: &Spec, rules: &dyn Rules) -> Settings {
    match rules.has(Feature::LiveSettings) {
        true => Settings::new(),
        false => spec.config.clone(),
    }
}
