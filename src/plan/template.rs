//! What a spec asks of a pool's pods.

use super::view::Traits;
use crate::api::{BrokerTemplate, Pool, Settings, Spec};

pub fn template_of(spec: &Spec, pool: &Pool, traits: Traits) -> BrokerTemplate {
    BrokerTemplate {
        image: spec.image.clone(),
        config: start_settings(spec, traits),
        resources: spec.resources_of(pool),
        pod_template: spec.pod_template_of(pool),
    }
}

/// The settings that a broker reads when it starts.
pub fn start_settings(spec: &Spec, traits: Traits) -> Settings {
    match traits.live_settings {
        true => Settings::new(),
        false => spec.config.clone(),
    }
}
