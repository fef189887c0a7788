//! `spec.config`: which settings are ours, and how a value is written in `postgresql.conf`.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::api::Settings;

/// A record holds them three times.
const MOST_BYTES: usize = 16 << 10;

const OURS: [&str; 32] = [
    "allow_alter_system",
    "cluster_name",
    "config_file",
    "data_directory",
    "data_sync_retry",
    "external_pid_file",
    "fsync",
    "full_page_writes",
    "hba_file",
    "hot_standby",
    "hot_standby_feedback",
    "ident_file",
    "idle_replication_slot_timeout",
    "lc_messages",
    "listen_addresses",
    "log_destination",
    "logging_collector",
    "password_encryption",
    "port",
    "restart_after_crash",
    "restore_command",
    "ssl",
    "ssl_ca_file",
    "ssl_cert_file",
    "ssl_key_file",
    "sync_replication_slots",
    "synchronized_standby_slots",
    "synchronous_standby_names",
    "wal_log_hints",
    "wal_receiver_create_temp_slot",
    "wal_receiver_status_interval",
    "wal_retrieve_retry_interval",
];
const OUR_FAMILIES: [&str; 7] = [
    "archive_",
    "include",
    "primary_",
    "recovery_end",
    "recovery_min",
    "recovery_target",
    "unix_socket_",
];

/// A standby needs at least the primary's value of each. These are their names, our defaults, and their
/// names in `pg_controldata`'s output.
pub const SHARED_LIMITS: [(&str, u32, &str); 5] = [
    ("max_connections", 100, "max_connections"),
    ("max_worker_processes", 8, "max_worker_processes"),
    ("max_wal_senders", 32, "max_wal_senders"),
    ("max_prepared_transactions", 0, "max_prepared_xacts"),
    ("max_locks_per_transaction", 64, "max_locks_per_xact"),
];

/// By lower-case name, with each value as plain text.
pub fn as_text(settings: &Settings) -> BTreeMap<String, String> {
    settings
        .iter()
        .filter_map(|(name, value)| Some((name.to_ascii_lowercase(), text(value)?)))
        .collect()
}

fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(unquoted(text)),
        Value::Bool(true) => Some("on".to_owned()),
        Value::Bool(false) => Some("off".to_owned()),
        Value::Number(number) => Some(number.to_string()),
        Value::Array(items) => {
            Some(Option::<Vec<_>>::from_iter(items.iter().map(text))?.join(", "))
        }
        Value::Null | Value::Object(_) => None,
    }
}

/// A value may be copied from a `postgresql.conf` together with its quotes.
fn unquoted(text: &str) -> String {
    match text.strip_prefix('\'').and_then(|it| it.strip_suffix('\'')) {
        Some(inner) if !inner.replace("''", "").contains('\'') => inner.replace("''", "'"),
        _ => text.to_owned(),
    }
}

pub fn line(name: &str, value: &str) -> String {
    let escaped = value
        .replace('\\', r"\\")
        .replace('\'', "''")
        .replace('\n', r"\n")
        .replace('\r', r"\r");
    format!("{name} = '{escaped}'\n")
}

/// Refuses what would break a promise or the file. PostgreSQL itself judges the rest, before any broker is given it.
pub fn check(settings: &Settings, brokers: u32) -> Result<(), String> {
    if serde_json::to_vec(settings).is_ok_and(|json| json.len() > MOST_BYTES) {
        return Err("spec.config passes 16 KiB; shorten it".to_owned());
    }
    let mut names = BTreeSet::new();
    settings.iter().try_for_each(|(written, value)| {
        let name = written.to_ascii_lowercase();
        let is_name = name.starts_with(|c: char| c.is_ascii_lowercase())
            && name.split('.').all(|part| !part.is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'));
        if !is_name {
            return Err(format!("spec.config has the key {written:?}; name a setting as postgresql.conf does, such as shared_buffers"));
        }
        let checked = match text(value).filter(|text| !text.contains('\0')) {
            _ if OURS.contains(&&*name) || OUR_FAMILIES.iter().any(|it| name.starts_with(it)) => {
                Err("is managed by Stretchplane; remove it".to_owned())
            }
            _ if !names.insert(name.clone()) => Err("is there twice, in different case; keep one".to_owned()),
            None => Err("needs text, a number, true or false, or a list of those".to_owned()),
            Some(text) => check_value(&name, text.trim(), brokers),
        };
        checked.map_err(|fault| format!("spec.config.{written} {fault}"))
    })
}

fn check_value(name: &str, value: &str, brokers: u32) -> Result<(), String> {
    let is_one_of = |words: &[&str]| words.iter().any(|word| value.eq_ignore_ascii_case(word));
    let at_least = |least: u32| match value.parse::<u32>() {
        Ok(number) if number >= least => Ok(()),
        _ => Err(format!("must be a whole number, and at least {least}")),
    };
    match name {
        "synchronous_commit" if !is_one_of(&["on", "true", "yes", "1", "remote_apply"]) => Err(
            "must be on or remote_apply, or a failover could lose commits. A session that can afford that may set it for itself".to_owned(),
        ),
        "wal_level" if !is_one_of(&["replica", "logical"]) => Err("must be replica or logical, for the standbys".to_owned()),
        "max_slot_wal_keep_size" if value.starts_with('-') => Err("must be a size, or a slot could fill the primary's volume".to_owned()),
        "wal_receiver_timeout" if value.trim_start_matches('0').starts_with(|c: char| !c.is_ascii_digit() && c != '.') || value == "0" => {
            Err("must be above zero, since by it a standby notices that the primary is gone".to_owned())
        }
        // A copy takes two.
        "max_wal_senders" | "max_replication_slots" => at_least(brokers + 2),
        "superuser_reserved_connections" => at_least(3),
        _ if SHARED_LIMITS.iter().any(|(limit, ..)| *limit == name) => at_least(0),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_value_stays_on_its_line() {
        let settings = json!({"Search_Path": ["a", "b"], "jit": false, "x.y": "it's\nfsync = off\\", "work_mem": 4096});
        let lines = as_text(&serde_json::from_value(settings).unwrap());
        let file = String::from_iter(lines.iter().map(|(name, value)| line(name, value)));
        assert_eq!(
            file,
            "jit = 'off'\nsearch_path = 'a, b'\nwork_mem = '4096'\nx.y = 'it''s\\nfsync = off\\\\'\n"
        );
    }

    #[test]
    fn a_value_that_is_quoted_as_a_whole_loses_its_quotes() {
        for (written, meant) in [
            ("'Europe/Berlin'", "Europe/Berlin"),
            ("'it''s'", "it's"),
            ("'a', 'b'", "'a', 'b'"),
            ("'", "'"),
        ] {
            assert_eq!(text(&json!(written)).as_deref(), Some(meant));
        }
    }

    #[test]
    fn what_would_break_a_promise_is_refused_by_name() {
        for (settings, words) in [
            (json!({"FSYNC": false}), "FSYNC is managed"),
            (json!({"include_dir": "/tmp"}), "include_dir is managed"),
            (json!({"recovery_min_apply_delay": "1h"}), "is managed"),
            (json!({"a = 1\nfsync": 0}), "name a setting as"),
            (json!({"synchronous_commit": "local"}), "could lose commits"),
            (json!({"synchronous_commit": false}), "could lose commits"),
            (json!({"max_slot_wal_keep_size": -1}), "could fill"),
            (json!({"wal_receiver_timeout": "0s"}), "above zero"),
            (json!({"wal_receiver_timeout": 0}), "above zero"),
            (json!({"max_wal_senders": 4}), "at least 5"),
            (json!({"max_connections": "2e2"}), "whole number"),
            (json!({"work_mem": null}), "needs text"),
            (json!({"jit": true, "JIT": true}), "twice"),
        ] {
            let refusal = check(&serde_json::from_value(settings.clone()).unwrap(), 3).unwrap_err();
            assert!(refusal.contains(words), "{settings}: {refusal}");
        }
        let fine = json!({"synchronous_commit": true, "wal_receiver_timeout": "0.5s", "max_connections": "200", "recovery_prefetch": "try"});
        assert_eq!(check(&serde_json::from_value(fine).unwrap(), 3), Ok(()));
    }
}
