use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;

use regex::Regex;

use super::*;

#[test]
fn converts_what_etcds_flags_take() {
    for (key, written, in_the_file) in [
        (
            "grpc-keepalive-timeout",
            json!("5s"),
            json!(5_000_000_000_i64),
        ),
        (
            "grpc-keepalive-timeout",
            json!("1.5s"),
            json!(1_500_000_000),
        ),
        ("grpc-keepalive-timeout", json!(0), json!(0)),
        ("Quota-Backend-Bytes", json!("8Gi"), json!(8_i64 << 30)),
        (
            "quota-backend-bytes",
            json!("8589934592"),
            json!(8_i64 << 30),
        ),
        ("quota-backend-bytes", json!(8e9), json!(8_000_000_000_i64)),
        ("heartbeat-interval", json!("150ms"), json!(150)),
        ("pre-vote", json!("True"), json!(true)),
        ("auto-compaction-retention", json!("7d"), json!("604800s")),
        ("auto-compaction-retention", json!("1h30m"), json!("1h30m")),
        ("auto-compaction-retention", json!(2), json!("2")),
        ("log-level", json!("WARN"), json!("warn")),
        ("cipher-suites", json!("A, B"), json!(["A", "B"])),
    ] {
        assert_eq!(judge(None, key, &written), Setting::Plain);
        assert_eq!(in_file(key, &written), in_the_file, "{key}: {written}");
    }
}

#[test]
fn names_what_would_stop_etcd_or_do_nothing() {
    let interval = "watch-progress-notify-interval";
    for (version, key, value, words) in [
        (
            "3.5.16",
            "quota-backend-byte",
            json!(1),
            "nearest is quota-backend-bytes.",
        ),
        (
            "3.5.16",
            interval,
            json!("5s"),
            "nearest is experimental-watch-progress",
        ),
        (
            "3.5.16",
            "debug",
            json!(true),
            "not a setting of etcd 3.5.16",
        ),
        ("3.6.14", interval, json!(5), "with its unit"),
        ("3.6.14", "snapshot-count", json!(1.5), "whole number"),
        ("3.6.14", "max-wals", json!(-1), "whole number"),
        ("3.6.14", "quota-backend-bytes", json!("8GB"), "such as 8Gi"),
        ("3.6.14", "pre-vote", json!("yes"), "true or false"),
        ("3.6.14", "log-level", json!("verbose"), "\"debug\""),
        ("3.6.14", "auto-compaction-retention", json!("soon"), "7d"),
    ] {
        let verdict = judge(Version::parse(version), key, &value);
        let (Setting::Unknown(message) | Setting::Wrong(message)) = &verdict else {
            panic!("{key}: {value} is {verdict:?}");
        };
        assert!(message.contains(words), "{message}");
    }
}

#[test]
fn the_table_is_what_the_real_binaries_read() {
    let tools = Path::new(env!("CARGO_MANIFEST_DIR")).join("target/tools");
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders = std::env::split_paths(&path).chain([tools.join("bin")]);
    let usual = folders.map(|it| it.join("etcd")).find(|it| it.exists());
    let flag = Regex::new(r"(?m)^ +--([-a-z0-9]+)").unwrap();
    for program in [usual.unwrap_or_default(), tools.join("etcd-3.4/bin/etcd")] {
        let etcd = Binary(program);
        let said = etcd.says("--version");
        let version = Version::parse(said.trim_start_matches("etcd Version: ")).unwrap();

        let help = etcd.says("--help");
        let flags = flag.captures_iter(&help);
        let flags = flags.map(|found| found.extract::<1>().1[0]);
        let keys = BTreeSet::from_iter(flags.chain(known_to(None).map(|(key, _)| key)));
        for key in keys.into_iter().filter(|key| !is_ours(key)) {
            let listed = known_to(Some(version)).find(|(known, _)| *known == key);
            match (etcd.type_of(key), listed) {
                (Some(real), Some((_, ours))) => {
                    assert!(fits(ours, &real), "{key} is {real} in {version}");
                }
                (Some(real), None) => panic!("{version} has {key}, a {real}; add it"),
                // The table does not say with which of the early patches a key came.
                (None, Some(_)) => assert!(version.patch < 16, "{version} has no {key}"),
                (None, None) => {}
            }
        }
    }
}

fn fits(ours: Type, go: &str) -> bool {
    match ours {
        Type::Flag | Type::Off => go == "bool",
        Type::Count | Type::Bytes | Type::Milliseconds => go.contains("int"),
        Type::Nanoseconds => go == "time.Duration",
        Type::Retention | Type::Text | Type::List => go == "string",
        Type::OneOf(_) => go == "string" || go.ends_with("Enum"),
    }
}

struct Binary(PathBuf);

impl Binary {
    fn says(&self, argument: &str) -> String {
        let output = Command::new(&self.0).env_clear().arg(argument).output();
        let output = output.expect("an etcd is missing; run `make tools`");
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned()
    }

    /// No key takes a list of lists, and Go's complaint names the type that it does take.
    fn type_of(&self, key: &str) -> Option<String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        let config = json!({key: [[1]], "initial-cluster-state": "never starts"});
        std::fs::write(&file, config.to_string()).unwrap();
        let said = self.says(&format!("--config-file={}", file.path().display()));
        let (_, rest) = said.split_once("of type ")?;
        let name = rest
            .split(|c: char| !c.is_alphanumeric() && c != '.')
            .next();
        Some(name?.trim_end_matches('.').to_owned())
    }
}

#[test]
fn a_key_or_a_value_counts_from_the_patch_that_has_it() {
    for ([major, minor, patch], key, value, is_taken) in [
        ([3, 7, 0], "max-snapshots", json!(5), true),
        ([3, 6, 0], "experimental-max-learners", json!(2), false),
        (
            [3, 5, 32],
            "v2-deprecation",
            json!("write-only-skip-check"),
            false,
        ),
        (
            [3, 5, 33],
            "v2-deprecation",
            json!("write-only-skip-check"),
            true,
        ),
        (
            [3, 6, 12],
            "v2-deprecation",
            json!("write-only-skip-check"),
            false,
        ),
        (
            [3, 6, 13],
            "v2-deprecation",
            json!("write-only-skip-check"),
            true,
        ),
    ] {
        let version = Version::new(major, minor, patch);
        assert_eq!(
            judge(Some(version), key, &value) == Setting::Plain,
            is_taken,
            "{key} on {version}"
        );
    }
}
