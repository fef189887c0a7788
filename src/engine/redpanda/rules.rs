//! The specs and version changes that Redpanda cannot run. Whether a cluster property is valid is
//! for Redpanda itself to say.

use super::sizing::Size;
use super::{LOW_DISK, Redpanda, config};
use crate::api::{Feature, Spec};
use crate::engine::majority::Majority;
use crate::engine::version::Version;
use crate::plan::rules::{Availability, Maintenance, Membership, Rules};

const OLDEST: Version = Version::new(23, 2, 0);
const RELEASES_A_YEAR: u32 = 3;

impl Rules for Redpanda {
    fn name(&self) -> &'static str {
        "Redpanda"
    }

    fn features(&self) -> &'static [Feature] {
        &[
            Feature::LiveSettings,
            Feature::SecretSettings,
            Feature::Passwords,
        ]
    }

    fn instead_of(&self, feature: Feature) -> &'static str {
        match feature {
            Feature::Backups
            | Feature::SnapshotFiles
            | Feature::KeyRestores
            | Feature::Following => "Redpanda has its own Tiered Storage, set in spec.config",
            Feature::Clients => "make Redpanda's users and ACLs with rpk",
            Feature::ExternalService => "a Kafka client must reach each broker by its own name",
            Feature::OwnAuthority => "Redpanda is not known to trust a CA that is no root",
            _ => "Redpanda balances its leaders and frees its space by itself",
        }
    }

    fn membership(&self) -> Membership {
        Membership::Decommissions
    }

    fn availability(&self) -> &'static dyn Availability {
        &Majority
    }

    fn maintenance(&self) -> &'static dyn Maintenance {
        &Self
    }

    fn check_spec(&self, spec: &Spec) -> Result<(), String> {
        if let Some(version) = version_of(&spec.image).filter(|version| *version < OLDEST) {
            return Err(format!(
                "spec.image is Redpanda {version}; use {OLDEST} or later"
            ));
        }
        let ours = config::properties();
        for (key, value) in &spec.config {
            if ours.get(key).is_some() {
                return Err(format!(
                    "spec.config.{key} is managed by Stretchplane; remove it"
                ));
            }
            // Without these, the superuser is locked out, and the operator with it.
            let needed = match key.as_str() {
                "http_authentication" => "BASIC",
                "sasl_mechanisms" => "SCRAM",
                _ => continue,
            };
            if !(value.as_array()).is_some_and(|methods| methods.iter().any(|it| it == needed)) {
                return Err(format!(
                    "spec.config.{key} must be a list that has {needed}, by which the superuser signs in"
                ));
            }
        }
        for pool in &spec.pools {
            let size = Size::of(&spec.resources_of(pool));
            if let Some(needed) = size.memory_needed() {
                return Err(format!(
                    "the pool {} has too little memory for Redpanda on {} core(s); in resources, give it at least {needed}Mi, or less CPU",
                    pool.name, size.cores
                ));
            }
        }
        Ok(())
    }

    fn version_command(&self) -> &'static [&'static str] {
        &["redpanda", "--version"]
    }

    fn check_upgrade(&self, running: &str, next: &str) -> Result<(), String> {
        let (Some(from), Some(to)) = (Version::parse(running), Version::parse(next)) else {
            return Ok(());
        };
        let (year, release) = from.series();
        if to.series() < from.series() {
            return Err(format!(
                "Redpanda {from} cannot be rolled back to {to} once every broker has run it; use an image of {year}.{release}"
            ));
        }
        let next = match release < RELEASES_A_YEAR {
            true => (year, release + 1),
            false => (year.saturating_add(1), 1),
        };
        if to.series() > next {
            return Err(format!(
                "Redpanda is upgraded one feature release at a time; go from {from} to {}.{} before {to}",
                next.0, next.1
            ));
        }
        Ok(())
    }

    fn explain_alarm(&self, alarm: &str) -> Option<&'static str> {
        alarm.starts_with(LOW_DISK).then_some(
            "the brokers with those ids have less free space than storage_min_free_bytes. Raise \
             storage.size, shorten the topics' retention, or lower that property in spec.config",
        )
    }

    fn version_of(&self, image: &str) -> Option<String> {
        version_of(image).map(|version| version.to_string())
    }
}

/// Redpanda's versions begin with a year of two digits. Any other numbers someone's own build.
fn version_of(image: &str) -> Option<Version> {
    Version::of_image(image).filter(|version| (20..100).contains(&version.major))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::engine::testing::assert_verdict;

    #[test]
    fn refuses_a_spec_that_would_lock_us_out_or_not_start() {
        for (field, value, refusal) in [
            ("config", json!({"log_segment_size": 1 << 27}), None),
            (
                "config",
                json!({"sasl_mechanisms": ["SCRAM", "PLAIN"]}),
                None,
            ),
            ("config", json!({"superusers": ["me"]}), Some("managed by")),
            (
                "config",
                json!({"http_authentication": ["OIDC"]}),
                Some("BASIC"),
            ),
            ("resources", json!({"limits": {"memory": "1280Mi"}}), None),
            (
                "resources",
                json!({"limits": {"memory": "1279Mi"}}),
                Some("1280Mi"),
            ),
            ("resources", json!({"requests": {"cpu": 4}}), Some("5120Mi")),
            (
                "clients",
                json!([{"name": "a"}]),
                Some("spec.clients is for etcd"),
            ),
            ("sharedClient", json!(false), Some("spec.sharedClient is")),
            (
                "externalService",
                json!({}),
                Some("spec.externalService is"),
            ),
            (
                "preferredLeaders",
                json!(["a"]),
                Some("spec.preferredLeaders is"),
            ),
            ("maintenance", json!({}), Some("spec.maintenance is")),
            ("clients", json!([]), None),
            ("image", json!("redpanda:v22.3.1"), Some("23.2")),
        ] {
            let pool = json!({"name": "a", "member": "a", "replicas": 1});
            let mut spec = json!({"engine": "redpanda", "image": "redpanda", "pools": [pool]});
            spec[field] = value.clone();
            let spec: Spec = serde_json::from_value(spec).unwrap();
            let check = |(field, feature)| {
                crate::engine::check_feature(spec.engine, feature, &format!("spec.{field}"))
            };
            let verdict = spec
                .features()
                .try_for_each(check)
                .and(Redpanda.check_spec(&spec));
            assert_verdict(verdict, refusal, &value.to_string());
        }
    }

    #[test]
    fn allows_one_feature_release_at_a_time() {
        for (running, tag, refusal) in [
            ("25.1.9", "v25.1.2", None),
            ("25.1.9", "v25.2.1", None),
            ("24.3.1", "v25.1.1", None),
            ("", "v25.1.1", None),
            ("24.2.1", "v25.1.1", Some("to 24.3 before")),
            ("25.1.9", "v25.3.1", Some("to 25.2 before")),
            ("25.1.9", "v24.3.1", Some("cannot be rolled back")),
        ] {
            let next = Redpanda
                .version_of(&format!("redpanda:{tag}"))
                .unwrap_or_default();
            let verdict = Redpanda.check_upgrade(running, &next);
            assert_verdict(verdict, refusal, &format!("{running} to {tag}"));
        }
    }
}
