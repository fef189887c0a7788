//! The specs and version changes that etcd cannot run, refused before any broker is touched.

use serde_json::Value;

use super::{Etcd, NO_SPACE, conflicts, settings};
use crate::api::{Access, Feature, Grant, Settings, Spec};
use crate::engine::majority::Majority;
use crate::engine::version::Version;
use crate::names::ClusterKey;
use crate::plan::rules::{Availability, Maintenance, Membership, Rules, Setting};

/// The first with learners.
const OLDEST: Version = Version::new(3, 4, 0);
/// The earliest patches from which the next minor version can be reached.
const STEPPING_STONES: [Version; 2] = [Version::new(3, 5, 32), Version::new(3, 6, 11)];

impl Rules for Etcd {
    fn name(&self) -> &'static str {
        "etcd"
    }

    fn features(&self) -> &'static [Feature] {
        &[
            Feature::Backups,
            Feature::SnapshotFiles,
            Feature::KeyRestores,
            Feature::Pruning,
            Feature::Clients,
            Feature::ExternalService,
            Feature::PreferredLeaders,
            Feature::Defragmentation,
            Feature::OwnAuthority,
        ]
    }

    fn instead_of(&self, feature: Feature) -> &'static str {
        match feature {
            Feature::SecretSettings => {
                "etcd reads its settings from a file, so write the value in spec.config"
            }
            Feature::Following => "move in with spec.source.snapshot",
            _ => "etcd has a quorum of its own",
        }
    }

    fn membership(&self) -> Membership {
        Membership::Learners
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
                "spec.image is etcd {version}, which has no learners; use 3.4 or later"
            ));
        }
        spec.config.keys().try_for_each(|key| check_key(key))?;
        check_files(spec)?;
        check_grants(spec)?;
        check_timeouts(&spec.config)
    }

    fn judge_setting(&self, image: &str, key: &str, value: &Value) -> Setting {
        settings::judge(version_of(image), key, value)
    }

    /// Given a configuration file, etcd reads no flag from the environment.
    fn check_variable(&self, name: &str) -> Result<(), String> {
        let flag = name.strip_prefix("ETCD_").unwrap_or_default();
        let key = flag.to_ascii_lowercase().replace('_', "-");
        let remedy = if settings::is_ours(&key) {
            format!("Stretchplane manages {key}, so remove it")
        } else if settings::is_known(&key) {
            format!("set spec.config.{key} instead")
        } else {
            return Ok(());
        };
        Err(format!("etcd ignores {name} in podTemplate.env; {remedy}"))
    }

    fn explain_alarm(&self, alarm: &str) -> Option<&'static str> {
        match alarm {
            NO_SPACE => Some(
                "Raise quota-backend-bytes in spec.config. Or delete keys, whose space is freed once \
                 auto-compaction-retention has passed. The alarm is then ended for you",
            ),
            "CORRUPT" => Some(
                "a broker's data differs from the others'; run `stretchplane broker replace` on the \
                 one that `etcdctl alarm list` names, and then `etcdctl alarm disarm`",
            ),
            _ => None,
        }
    }

    fn conflicts(&self, settings: &Settings) -> Vec<String> {
        conflicts::conflicts(settings)
    }

    fn notes_on_change(&self, key: &ClusterKey, before: &Spec, after: &Spec) -> Vec<String> {
        if before.needs_authentication() || !after.needs_authentication() {
            return Vec::new();
        }
        let name = &key.name;
        vec![
            format!(
                "etcd's authentication is turned on, and stays on; {name}-client is then no admin, and so \
                 cannot take a snapshot or change the membership, nor on newer etcd compact or ask for status"
            ),
            format!(
                "whatever uses etcd's JSON gateway with {name}-client, as Patroni and APISIX do, is then \
                 locked out; give it a client with `password: true`"
            ),
        ]
    }

    fn version_command(&self) -> &'static [&'static str] {
        &["etcd", "--version"]
    }

    fn check_upgrade(&self, running: &str, next: &str) -> Result<(), String> {
        let (Some(from), Some(to)) = (Version::parse(running), Version::parse(next)) else {
            return Ok(());
        };
        let (major, minor) = from.series();
        if to.series() < from.series() {
            return Err(format!(
                "etcd {from} cannot be rolled back to {to}; \
                 use an image of {major}.{minor}, or restore a snapshot into a new StretchCluster"
            ));
        }
        let next = minor.saturating_add(1);
        if to.series() > (major, next) {
            return Err(format!(
                "etcd is upgraded one minor version at a time; go from {from} to {major}.{next} before {to}"
            ));
        }
        let needed = (STEPPING_STONES.into_iter())
            .find(|stone| stone.series() == from.series() && from < *stone);
        match needed {
            Some(stone) if to.series() > from.series() => Err(format!(
                "etcd {from} cannot be upgraded to {to} safely; go to {stone} or a later patch first"
            )),
            _ => Ok(()),
        }
    }

    fn version_of(&self, image: &str) -> Option<String> {
        version_of(image).map(|version| version.to_string())
    }
}

/// A tag such as `2026.1` numbers someone's own build, and says nothing of etcd.
fn version_of(image: &str) -> Option<Version> {
    Version::of_image(image).filter(|version| version.major == 3)
}

fn check_key(written: &str) -> Result<(), String> {
    let key = written.to_ascii_lowercase();
    // Go also matches some letters from outside ASCII with those in a key of ours.
    let is_name = key.starts_with(|c: char| c.is_ascii_lowercase())
        && (key.chars()).all(|c| c.is_ascii_alphanumeric() || c == '-');
    if !is_name {
        return Err(format!(
            "spec.config has the key {written:?}; name a setting as etcd's configuration file does, such as quota-backend-bytes"
        ));
    }
    if settings::is_ours(&key) {
        return Err(format!(
            "spec.config.{written} is managed by Stretchplane; remove it"
        ));
    }
    Ok(())
}

fn check_grants(spec: &Spec) -> Result<(), String> {
    let is_for_a_database =
        |grant: &Grant| !grant.database.is_empty() || grant.access == Access::Owner;
    match spec
        .clients
        .iter()
        .find(|client| client.grants.iter().any(is_for_a_database))
    {
        Some(client) => Err(format!(
            "in spec.clients, {} has a grant for a database; in etcd a grant has a prefix, and Read or ReadWrite",
            client.name
        )),
        None => Ok(()),
    }
}

/// Each broker has a file of its own in its pool's ConfigMap, which holds 1 MiB.
fn check_files(spec: &Spec) -> Result<(), String> {
    const MOST_BYTES: usize = 768 << 10;
    let each = serde_json::to_vec_pretty(&spec.config).map_or(0, |json| json.len());
    match (spec.pools.iter()).find(|pool| each * pool.replicas as usize > MOST_BYTES) {
        Some(pool) => Err(format!(
            "spec.config, once for each broker of pool {}, passes 768 KiB; shorten it, or split the pool",
            pool.name
        )),
        None => Ok(()),
    }
}

fn check_timeouts(config: &Settings) -> Result<(), String> {
    let milliseconds = |name: &str, default: i64| {
        let mut named = (config.iter()).filter(|(key, _)| key.eq_ignore_ascii_case(name));
        let value = (named.next_back()).map(|(key, value)| settings::in_file(key, value));
        value.and_then(|value| value.as_i64()).unwrap_or(default)
    };
    let heartbeat = milliseconds("heartbeat-interval", 100);
    let election = milliseconds("election-timeout", 1000);
    if heartbeat < 1 || !(heartbeat.saturating_mul(5)..=50_000).contains(&election) {
        return Err(format!(
            "etcd does not start with a heartbeat-interval of {heartbeat} ms and an election-timeout \
             of {election} ms; in spec.config, make the timeout at least five heartbeats and at most 50000"
        ));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use crate::engine::Retention;
    use crate::engine::etcd::config;
    use crate::engine::etcd::maintenance::space;
    use serde_json::json;

    use super::*;
    use crate::engine::testing::assert_verdict;

    #[test]
    fn refuses_a_setting_that_is_ours_or_would_stop_etcd() {
        let ours = Some("managed by Stretchplane");
        for (config, refusal) in [
            (json!({"quota-backend-bytes": 8e9, "pre-vote": false}), None),
            (
                json!({"tls-min-version": "TLS1.3", "log-level": "warn"}),
                None,
            ),
            (
                json!({"heartbeat-interval": 200, "election-timeout": 1000}),
                None,
            ),
            (json!({"name": "a"}), ours),
            (json!({"Data-Dir": "/a"}), ours),
            (json!({"initial-cluster-state": "new"}), ours),
            (json!({"listen-client-http-urls": "http://a"}), ours),
            (json!({"ListenPeerUrls": []}), ours),
            (json!({"PeerTLSInfo": {}}), ours),
            (json!({"ClientAutoTLS": true}), ours),
            (json!({"peer-transport-security": {}}), ours),
            (json!({"trusted-ca-file": "a"}), ours),
            (json!({"force-new-cluster": true}), ours),
            (json!({"force-new-cluſter": true}), Some("name a setting")),
            (json!({"--max-wals": 3}), Some("name a setting")),
            (json!({"heartbeat-interval": "1s"}), Some("five heartbeats")),
            (json!({"heartbeat-interval": 201}), Some("five heartbeats")),
            (json!({"election-timeout": 50_001}), Some("at most 50000")),
        ] {
            let spec = json!({"engine": "etcd", "image": "etcd", "pools": [], "config": config});
            let verdict = Etcd.check_spec(&serde_json::from_value(spec).unwrap());
            assert_verdict(verdict, refusal, &config.to_string());
        }
    }

    #[test]
    fn reads_the_quota_and_the_retention_as_etcd_does() {
        let hours = |count| Some(Retention::Time(std::time::Duration::from_hours(count)));
        let (quota, retention, mode) = (
            "quota-backend-bytes",
            "auto-compaction-retention",
            "auto-compaction-mode",
        );
        for (config, bytes, kept) in [
            (json!({}), Some(2 << 30), hours(1)),
            (json!({quota: 0, retention: 5}), Some(2 << 30), hours(5)),
            (
                json!({"Quota-Backend-Bytes": "8Gi", retention: "7d"}),
                Some(8 << 30),
                hours(168),
            ),
            (
                json!({quota: 8e9, retention: "1h60m"}),
                Some(8_000_000_000),
                hours(2),
            ),
            (json!({quota: -1, retention: 0}), None, None),
            (json!({quota: 1, retention: "0s"}), Some(1), None),
            (
                json!({quota: 1, mode: "revision"}),
                Some(1),
                Some(Retention::Revisions(10_000)),
            ),
            (
                json!({quota: 1, mode: "revision", retention: "1h"}),
                Some(1),
                None,
            ),
        ] {
            let settings = serde_json::from_value(config.clone()).unwrap();
            let read = (config::quota(&settings), config::retention(&settings));
            assert_eq!(read, (bytes, kept), "{config}");
        }
    }

    #[test]
    fn defragments_only_the_versions_that_it_cannot_corrupt() {
        for (version, refusal) in [
            ("3.4.37", Some("3.4.38")),
            ("3.4.38", None),
            ("3.5.22", Some("3.5.23")),
            ("3.5.23", None),
            ("3.6.4", Some("3.6.5")),
            ("3.6.5", None),
            ("3.7.0", None),
            ("", Some("unknown")),
        ] {
            assert_verdict(space::check_version(version), refusal, version);
        }
    }

    #[test]
    fn allows_only_the_version_changes_that_etcd_supports() {
        for (running, tag, refusal) in [
            ("3.4.16", "v3.4.16", None),
            ("3.5.30", "v3.5.2", None),
            ("3.4.16", "v3.5.30", None),
            ("3.5.32", "v3.6.11", None),
            ("3.6.11", "v3.7.0", None),
            ("3.4.16", "latest", None),
            ("3.4.16", "2026.1", None),
            ("3.4.16", "v3.6.11", Some("to 3.5 before")),
            ("3.5.31", "v3.6.11", Some("3.5.32")),
            ("3.6.10", "v3.7.0", Some("3.6.11")),
            ("3.6.11", "v3.5.30", Some("cannot be rolled back")),
        ] {
            let next = Etcd.version_of(&format!("etcd:{tag}")).unwrap_or_default();
            let verdict = Etcd.check_upgrade(running, &next);
            assert_verdict(verdict, refusal, &format!("{running} to {tag}"));
        }
    }
}
