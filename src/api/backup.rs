//! `spec.backup` and `spec.source`. Doc comments on the fields are what `kubectl explain` prints.

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::moment::moment;
use super::numbering::{Numbering, lsn};
use super::quantity::Resources;
use super::schedule::Schedule;
use super::store::Store;

/// Snapshots, and every change between them, in an object store.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Backup {
    #[serde(flatten)]
    pub store: Store,
    /// When to take a snapshot, as in a CronJob. "0 */6 * * *" if absent. The first is taken at once.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 128))]
    schedule: Option<String>,
    /// The zone of both schedules, such as Europe/Berlin. UTC if absent.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    time_zone: Option<String>,
    /// Archive every change between snapshots. True if absent.
    #[serde(skip_serializing_if = "Option::is_none")]
    continuous: Option<bool>,
    /// How far back a restore can reach, such as 36h or 30d. 7d if absent.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 32))]
    retention: Option<String>,
    /// When to try a restore in a scratch folder. "0 3 * * *" if absent, and "" for never.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 128))]
    verify_schedule: Option<String>,
    /// The agents' CPU, memory and ephemeral storage. If absent, they have the brokers' limits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resources: Option<Resources>,
}

/// What a [`Backup`] asks for, with its defaults.
pub struct Policy {
    pub snapshots: Schedule,
    pub verifications: Option<Schedule>,
    pub continuous: bool,
    pub retention: Duration,
}

impl Backup {
    /// An error begins with the name of the field that is wrong.
    pub fn policy(&self) -> Result<Policy, String> {
        let zone = Schedule::zone(self.time_zone.as_deref().unwrap_or("UTC"));
        let zone = zone.map_err(|why| format!("timeZone {why}"))?;
        let schedule = |field: &str, text: &str| {
            Schedule::parse(text, zone.clone()).map_err(|why| format!("{field} {why}"))
        };
        let verifications = self.verify_schedule.as_deref().unwrap_or("0 3 * * *");
        let verifications = Some(verifications).filter(|text| !text.trim().is_empty());
        Ok(Policy {
            snapshots: schedule(
                "schedule",
                self.schedule.as_deref().unwrap_or("0 */6 * * *"),
            )?,
            verifications: (verifications.map(|text| schedule("verifySchedule", text)))
                .transpose()?,
            continuous: self.continuous.unwrap_or(true),
            retention: retention(self.retention.as_deref().unwrap_or("7d"))?,
        })
    }

    /// Whether a schedule is an interval, as in `@every 6h`.
    pub fn has_interval(&self) -> bool {
        let mut schedules = self.schedule.iter().chain(&self.verify_schedule);
        schedules.any(|text| Schedule::interval_in(text).is_some())
    }

    pub fn check(&self) -> Result<(), String> {
        let checked = self.store.check().and_then(|()| self.policy().map(drop));
        checked.map_err(|why| format!("spec.backup.{why}"))
    }
}

fn retention(text: &str) -> Result<Duration, String> {
    const LONGEST: Duration = Duration::from_hours(100 * 366 * 24);
    // Whoever writes 3m may well mean months, and would be left with three minutes of backups.
    if text
        .trim()
        .strip_suffix(['m', 'M'])
        .is_some_and(|count| count.parse::<u32>().is_ok())
    {
        return Err(format!(
            "retention {text:?} could be minutes or months; write it as in 90d or 30min"
        ));
    }
    let retention = humantime::parse_duration(text.trim()).ok();
    let retention = retention.filter(|it| !it.is_zero() && *it <= LONGEST);
    retention.ok_or_else(|| format!("retention {text:?} is no length of time, such as 36h or 7d"))
}

/// What a new engine starts with. It is read only when an empty one would be founded.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Source {
    /// What some StretchCluster has written under its spec.backup.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backup: Option<BackupSource>,
    /// One file from `etcdctl snapshot save`, k3s or kubeadm.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub snapshot: Option<SnapshotSource>,
    /// A running PostgreSQL, which is copied and then followed until `stretchplane promote`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server: Option<ServerSource>,
    /// Backups of this name, in the store of spec.backup, that a new engine may go without.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), inner(length(max = 32)))]
    ignore_lineages: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BackupSource {
    #[serde(flatten)]
    pub store: Store,
    /// etcd's revision to go back to. With none of revision, lsn and time, it is the latest.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    revision: Option<i64>,
    /// PostgreSQL's LSN to go back to, such as 16/B374D848.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 32))]
    lsn: Option<String>,
    /// The moment to go back to, in RFC 3339 with a zone, such as 2027-01-05T09:30:00+01:00.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64))]
    time: Option<String>,
    /// Whose backups to read, if several engines have written to the URL. `backup list` shows them.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 16))]
    pub lineage: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SnapshotSource {
    #[serde(flatten)]
    pub store: Store,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ServerSource {
    /// A Secret in each member with brokers. Its key `uri` signs in, and `ca.crt` may have the server's CA.
    #[schemars(length(min = 1, max = 253))]
    pub secret_name: String,
}

/// Which state to go back to.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub enum Goal {
    Latest,
    Revision(i64),
    Lsn(i64),
    Time(#[schemars(with = "String")] Timestamp),
}

impl Goal {
    pub fn number(&self) -> Option<(Numbering, i64)> {
        match *self {
            Self::Revision(revision) => Some((Numbering::Revision, revision)),
            Self::Lsn(offset) => Some((Numbering::Lsn, offset)),
            Self::Latest | Self::Time(_) => None,
        }
    }
}

impl fmt::Display for Goal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Latest => f.write_str("the latest state"),
            Self::Revision(revision) => write!(f, "revision {revision}"),
            Self::Lsn(offset) => f.write_str(&Numbering::Lsn.one(*offset)),
            Self::Time(time) => write!(f, "the state at {time}"),
        }
    }
}

impl BackupSource {
    /// An error begins with the name of the field that is wrong.
    pub fn goal(&self) -> Result<Goal, String> {
        match (self.revision, &self.lsn, &self.time) {
            (None, None, None) => Ok(Goal::Latest),
            (Some(revision), None, None) => Ok(Goal::Revision(revision)),
            (None, Some(text), None) => {
                lsn(text).map(Goal::Lsn).map_err(|why| format!("lsn {why}"))
            }
            (None, None, Some(time)) => moment(time)
                .map(Goal::Time)
                .map_err(|why| format!("time {why}")),
            _ => Err("time, revision and lsn exclude each other; keep one".to_owned()),
        }
    }
}

impl Source {
    pub fn ignored_lineages(&self) -> BTreeSet<String> {
        let ids = self.ignore_lineages.iter();
        ids.map(|id| id.trim().to_ascii_lowercase()).collect()
    }

    pub fn store(&self) -> Option<&Store> {
        let of_backup = self.backup.as_ref().map(|backup| &backup.store);
        of_backup.or(self.snapshot.as_ref().map(|snapshot| &snapshot.store))
    }

    pub fn check(&self) -> Result<(), String> {
        match (&self.backup, &self.snapshot, &self.server) {
            (Some(backup), None, None) => (backup.store.check())
                .and_then(|()| backup.goal().map(drop))
                .map_err(|why| format!("spec.source.backup.{why}")),
            (None, Some(SnapshotSource { store }), None) => {
                let named = store
                    .check()
                    .and_then(|()| match store.location()?.path.is_empty() {
                        true => Err(format!(
                            "url {} names a bucket, and no file in it",
                            store.url
                        )),
                        false => Ok(()),
                    });
                named.map_err(|why| format!("spec.source.snapshot.{why}"))
            }
            (None, None, Some(_)) => Ok(()),
            (None, None, None) if !self.ignore_lineages.is_empty() => Ok(()),
            _ => Err(
                "spec.source takes exactly one of backup, snapshot and server, or ignoreLineages alone"
                    .to_owned(),
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn with_store(mut fields: Value) -> Value {
        fields["secretName"] = fields.get("secretName").cloned().unwrap_or(json!("store"));
        fields["url"] = fields.get("url").cloned().unwrap_or(json!("s3://b/orders"));
        fields
    }

    #[track_caller]
    fn assert_says(verdict: Result<(), String>, words: Option<&str>, case: &Value) {
        match (verdict, words) {
            (Ok(()), None) => {}
            (Err(said), Some(words)) if said.contains(words) => {}
            (said, _) => panic!("{case} gave {said:?}, and not {words:?}"),
        }
    }

    #[test]
    fn a_wrong_backup_is_refused_by_its_field() {
        for (fields, refusal) in [
            (json!({}), None),
            (
                json!({"schedule": " @daily ", "timeZone": "europe/berlin"}),
                None,
            ),
            (
                json!({"schedule": "0/15 8-18 * * MON-FRI", "verifySchedule": ""}),
                None,
            ),
            (json!({"retention": "1 week", "continuous": false}), None),
            (json!({"retention": "30min"}), None),
            (
                json!({"schedule": "@every 1h30m", "verifySchedule": "@midnight"}),
                None,
            ),
            (
                json!({"schedule": "0 3 ? * sun", "verifySchedule": "@annually"}),
                None,
            ),
            (json!({"schedule": "@every 6"}), Some("no length of time")),
            (json!({"proxy": "http://proxy:3128"}), None),
            (json!({"proxy": "proxy:3128"}), Some("spec.backup.proxy")),
            (
                json!({"serviceAccountName": "etcd"}),
                Some("spec.backup.region"),
            ),
            (
                json!({"serviceAccountName": "etcd", "region": "eu-west-1"}),
                None,
            ),
            (
                json!({"url": "az://b", "serviceAccountName": "etcd", "secretName": ""}),
                Some("spec.backup.endpoint must name the storage account"),
            ),
            (
                json!({
                    "url": "az://b", "serviceAccountName": "etcd", "secretName": "",
                    "endpoint": "https://acme.blob.core.windows.net",
                }),
                None,
            ),
            (json!({"schedule": ""}), Some("spec.backup.schedule")),
            (json!({"schedule": "0 0 */6 * * *"}), Some("five fields")),
            (
                json!({"schedule": "61 * * * *"}),
                Some("spec.backup.schedule"),
            ),
            (json!({"schedule": "0 0 30 2 *"}), Some("never comes")),
            (json!({"schedule": "TZ=UTC 0 3 * * *"}), Some("timeZone")),
            (json!({"verifySchedule": "nightly"}), Some("verifySchedule")),
            (json!({"timeZone": "Berlin"}), Some("spec.backup.timeZone")),
            (json!({"retention": "7"}), Some("no length of time")),
            (json!({"retention": "0d"}), Some("no length of time")),
            (json!({"retention": "9999y"}), Some("no length of time")),
            (json!({"retention": "3m"}), Some("minutes or months")),
            (
                json!({"url": "https://b.s3.example.com"}),
                Some("spec.backup.url"),
            ),
        ] {
            let backup: Backup = serde_json::from_value(with_store(fields.clone())).unwrap();
            assert_says(backup.check(), refusal, &fields);
        }
    }

    #[test]
    fn a_wrong_source_is_refused_by_its_field() {
        let backup = |fields| json!({"backup": with_store(fields)});
        for (fields, refusal) in [
            (backup(json!({})), None),
            (backup(json!({"time": "2027-01-05T09:30:00Z"})), None),
            (
                backup(json!({"time": "10m ago"})),
                Some("source.backup.time"),
            ),
            (
                backup(json!({"time": "2027-01-05T09:30:00Z", "revision": 3})),
                Some("keep one"),
            ),
            (json!({"snapshot": with_store(json!({}))}), None),
            (
                json!({"snapshot": with_store(json!({"url": "s3://b/"}))}),
                Some("no file"),
            ),
            (backup(json!({"lsn": "0/3000060"})), None),
            (
                backup(json!({"lsn": "50331744"})),
                Some("source.backup.lsn"),
            ),
            (json!({"server": {"secretName": "old"}}), None),
            (
                json!({"server": {"secretName": "old"}, "backup": with_store(json!({}))}),
                Some("exactly one"),
            ),
            (json!({}), Some("exactly one")),
        ] {
            let source: Source = serde_json::from_value(fields.clone()).unwrap();
            assert_says(source.check(), refusal, &fields);
        }
    }
}
