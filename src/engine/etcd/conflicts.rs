//! Pairs of settings that are each valid, and that together stop etcd or mean what nobody would want.

use serde_json::Value;

use super::config::{RETENTION, with_defaults};
use crate::api::Settings;

const MODE: &str = "auto-compaction-mode";
/// Whoever writes a bare number this large is counting revisions. It is 41 days.
const UNLIKELY_HOURS: u64 = 1000;

pub fn conflicts(settings: &Settings) -> Vec<String> {
    let config = with_defaults(settings);
    let text = |key: &str| config[key].as_str().unwrap_or_default();
    let (retention, by_revision) = (text(RETENTION), text(MODE) == "revision");
    let size = |key: &str| config[key].as_i64().filter(|bytes| *bytes > 0);
    let (checkpoint, persist) = (
        "experimental-enable-lease-checkpoint",
        "experimental-enable-lease-checkpoint-persist",
    );
    let pairs = [
        (
            by_revision && retention.parse::<u64>().is_err(),
            [MODE, RETENTION],
            "etcd would keep one revision for each nanosecond of that time, and so never compact; give a number of revisions, or take the mode out",
        ),
        (
            !by_revision
                && retention
                    .parse::<u64>()
                    .is_ok_and(|hours| hours >= UNLIKELY_HOURS),
            [MODE, RETENTION],
            "unless the mode is revision, that number counts hours; set that mode, or write it with a unit, as in 1000h",
        ),
        (
            text("tls-min-version") == "TLS1.3" && text("tls-max-version") == "TLS1.2",
            ["tls-min-version", "tls-max-version"],
            "no version lies between them",
        ),
        (
            text("tls-min-version") == "TLS1.3"
                && config["cipher-suites"]
                    .as_array()
                    .is_some_and(|it| !it.is_empty()),
            ["tls-min-version", "cipher-suites"],
            "TLS 1.3 has no choice of suites, and etcd would not start",
        ),
        (
            size("max-request-bytes")
                .zip(size("quota-backend-bytes"))
                .is_some_and(|(request, quota)| request >= quota),
            ["max-request-bytes", "quota-backend-bytes"],
            "one request could fill the database",
        ),
        (
            config[persist] == true && config[checkpoint] != true,
            [persist, checkpoint],
            "the first needs the second, or etcd would not start",
        ),
    ];
    let pairs = pairs
        .into_iter()
        .filter(|(holds, ..)| *holds)
        .map(|(_, keys, why)| conflict(keys, why));
    pairs.chain(spellings(settings)).collect()
}

/// One setting under two names, with two values.
fn spellings(settings: &Settings) -> impl Iterator<Item = String> {
    let stem = |key: &str| key.to_ascii_lowercase().replace("experimental-", "");
    settings
        .iter()
        .enumerate()
        .filter_map(move |(at, (key, value))| {
            let differs =
                |(other, its): &(&String, &Value)| stem(other) == stem(key) && *its != value;
            let (other, _) = settings.iter().take(at).find(differs)?;
            Some(conflict([other, key], "they are one setting; keep one"))
        })
}

fn conflict([first, second]: [&str; 2], why: &str) -> String {
    format!("in spec.config, {first} and {second} do not go together: {why}")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_conflict_names_both_settings() {
        let of = |config: &Value| conflicts(&serde_json::from_value(config.clone()).unwrap());
        for config in [
            json!({MODE: "revision", RETENTION: "1h"}),
            json!({MODE: "Revision", RETENTION: "7d"}),
            json!({MODE: "periodic", RETENTION: 10000}),
            json!({"tls-min-version": "TLS1.3", "tls-max-version": "TLS1.2"}),
            json!({"tls-min-version": "tls1.3", "cipher-suites": "TLS_AES_128_GCM_SHA256"}),
            json!({"max-request-bytes": "1Gi", "quota-backend-bytes": "512Mi"}),
            json!({"experimental-enable-lease-checkpoint-persist": true, "experimental-enable-lease-checkpoint": false}),
            json!({"Snapshot-Count": 5, "snapshot-count": 6}),
            json!({"experimental-max-learners": 1, "max-learners": 2}),
        ] {
            let [conflict] = of(&config).try_into().expect("one conflict");
            assert!(
                config
                    .as_object()
                    .unwrap()
                    .keys()
                    .all(|key| conflict.contains(key)),
                "{conflict}"
            );
        }
        for config in [
            json!({}),
            json!({MODE: "revision"}),
            json!({MODE: "revision", RETENTION: 10000}),
            json!({RETENTION: "1000h"}),
            json!({RETENTION: 72}),
            json!({"tls-min-version": "TLS1.3"}),
            json!({"max-request-bytes": "10Mi", "quota-backend-bytes": -1}),
        ] {
            assert_eq!(of(&config), [""; 0], "{config}");
        }
    }
}
