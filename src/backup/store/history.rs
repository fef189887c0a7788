//! What a store holds of one timeline, and which points it can bring back.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use super::bucket::{Bucket, Listed};
use super::encryption::Keyring;
use super::error::{Damage, Fault, StoreError};
use super::layout::{Folder, Snapshot, Span, Stored, Verification};
use super::watched::{Unwatched, Watched};
use crate::api::Numbering;

const REQUESTS_AT_ONCE: usize = 8;

type Result<T> = std::result::Result<T, StoreError>;

/// Each list has the oldest first. It is also what `backup list -o json` prints, so its fields stay.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct History {
    pub lineage: String,
    pub id: String,
    pub snapshots: Vec<Snapshot>,
    pub windows: Vec<Window>,
    /// The times within those windows that cannot be restored, though each revision can.
    #[serde(default)]
    pub unwatched: Vec<Unwatched>,
    #[serde(rename = "trials")]
    pub verifications: Vec<Verification>,
    /// What is there and cannot be used.
    pub damage: Vec<String>,
    /// By its folder. A week has 300,000 segments, so only what they add up to is kept.
    #[serde(skip)]
    pub(super) hours: BTreeMap<String, Hour>,
    /// The files of the snapshots that cannot be used.
    #[serde(skip)]
    pub(super) leftovers: Vec<String>,
}

/// Every revision between its ends can be restored, and every moment that is not unwatched.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Window {
    pub first_revision: i64,
    pub last_revision: i64,
    pub from: Timestamp,
    pub until: Timestamp,
}

#[derive(Clone, Debug)]
pub(super) struct Hour {
    pub runs: Vec<Span>,
    watched: Vec<Watched>,
    /// The last revision that each key encrypts.
    keys: BTreeMap<String, i64>,
}

impl History {
    pub async fn read(bucket: &Bucket, lineage: &str, id: &str) -> Result<Self> {
        let mut history = Self {
            lineage: lineage.to_owned(),
            id: id.to_owned(),
            ..Self::default()
        };
        history.refresh(bucket, 0).await?;
        Ok(history)
    }

    /// Reads what is new, with a few requests however long the history is.
    ///
    /// Of the hours that were read before, it lists the last again, and one of those since the
    /// newest snapshot, which `turn` picks. So what it shows of any other hour may be out of date.
    pub async fn refresh(&mut self, bucket: &Bucket, turn: usize) -> Result<()> {
        let folder = self.folder();
        // Manifests first: the changes that one needs are then sure to be listed.
        let files = bucket.files(&folder.snapshots()).await?;
        let mut damage = Vec::new();
        let known = BTreeMap::from_iter(self.snapshots.iter().map(|it| (&*it.name, it)));
        let manifests = read_json(bucket, &folder.snapshots(), &files, known, &mut damage).await?;
        let verifications = bucket.files(&folder.verifications()).await?;
        let known = BTreeMap::from_iter(self.verifications.iter().map(|it| (&*it.name, it)));
        self.verifications = read_json(
            bucket,
            &folder.verifications(),
            &verifications,
            known,
            &mut damage,
        )
        .await?;
        self.verifications
            .sort_by_key(|verification| verification.time);
        self.refresh_hours(bucket, turn).await?;

        self.damage = damage;
        self.keep_whole(bucket, manifests, &files);
        self.find_windows();
        self.damage.splice(..0, self.last_gap());
        Ok(())
    }

    /// Says which changes are missing, if later ones are there that no snapshot leads to.
    pub fn last_gap(&self) -> Option<String> {
        let (reached, runs) = (self.windows.last()?.last_revision, self.runs());
        let next = runs.iter().find(|run| run.after > reached)?;
        let numbering = self.numbering();
        Some(format!(
            "the changes from {} to {} are missing, so those up to {} cannot be restored",
            numbering.one(reached + i64::from(numbering.is_revision())),
            numbering.bare(next.after),
            numbering.bare(runs.last()?.last)
        ))
    }

    pub fn numbering(&self) -> Numbering {
        self.snapshots
            .first()
            .map(Snapshot::numbering)
            .unwrap_or_default()
    }

    /// Says whether the store has got to that revision in time.
    pub async fn until_it_reaches(
        &mut self,
        bucket: &Bucket,
        revision: i64,
        within: Duration,
    ) -> Result<bool> {
        let deadline = Instant::now() + within;
        while !self.reaches(revision) && Instant::now() < deadline {
            sleep(Duration::from_millis(250)).await;
            self.refresh(bucket, 0).await?;
        }
        Ok(self.reaches(revision))
    }

    pub async fn add_verification(
        &self,
        bucket: &Bucket,
        verification: &Verification,
    ) -> anyhow::Result<()> {
        let name = self.folder().verification(&verification.name);
        Ok(bucket
            .write(&name, serde_json::to_vec_pretty(verification)?)
            .await?)
    }

    async fn refresh_hours(&mut self, bucket: &Bucket, turn: usize) -> Result<()> {
        let folder = self.folder();
        let names = bucket.folders(&folder.changes()).await?;
        self.hours.retain(|name, _| names.contains(name));
        let newest = self.snapshots.last().map_or(0, |it| it.base_revision);
        let is_needed = |hour: &Hour| hour.runs.last().is_some_and(|run| run.last > newest);
        let needed = Vec::from_iter(self.hours.iter().filter(|(_, hour)| is_needed(hour)));
        let again = [
            self.hours.keys().next_back().cloned(),
            turn.checked_rem(needed.len())
                .map(|at| needed[at].0.clone()),
        ];
        let is_due = |name: &String| {
            !self.hours.contains_key(name) || again.iter().flatten().any(|it| it == name)
        };
        let due = Vec::from_iter(names.into_iter().filter(is_due));
        let hours = stream::iter(due).map(|name| {
            let (bucket, folder) = (bucket.clone(), folder.clone());
            async move {
                Ok((
                    name.clone(),
                    Hour::of(&segments_in(&bucket, &folder, &name).await?),
                ))
            }
        });
        let hours: Vec<_> = hours.buffered(REQUESTS_AT_ONCE).try_collect().await?;
        self.hours.extend(hours);
        Ok(())
    }

    pub fn folder(&self) -> Folder {
        Folder::new(&self.lineage, &self.id)
    }

    /// Whether the newest snapshot and the changes after it lead at least to that revision.
    pub fn reaches(&self, revision: i64) -> bool {
        self.windows.last().map_or(0, |it| it.last_revision) >= revision
    }

    /// When it was last written to, be that restorable or not.
    pub fn end(&self) -> Option<Timestamp> {
        let of_changes = self
            .hours
            .values()
            .flat_map(|hour| &hour.runs)
            .map(|run| run.until);
        self.windows
            .iter()
            .map(|it| it.until)
            .chain(of_changes)
            .max()
    }

    /// Whether it still has all that an agent has written since its last gap. Until the snapshot after that gap has
    /// ended, which may take hours, those changes are in no window.
    pub fn has_all(&self, since: i64, stored: i64) -> bool {
        match self.snapshots.last() {
            Some(newest) if newest.revision >= since => self.reaches(stored),
            _ => {
                since >= stored
                    || self
                        .runs()
                        .iter()
                        .any(|run| run.after <= since && stored <= run.last)
            }
        }
    }

    /// The stretches of changes that have no gap.
    fn runs(&self) -> Vec<Span> {
        Span::join(self.hours.values().flat_map(|hour| &hour.runs).copied())
    }

    /// The segments that `is_wanted`. It must also hold for any span that has such a segment in it.
    pub(super) async fn segments(
        &self,
        bucket: &Bucket,
        is_wanted: impl Fn(&Span) -> bool,
    ) -> Result<Vec<Stored>> {
        let mut found = Vec::new();
        for (name, hour) in &self.hours {
            if hour.runs.iter().any(&is_wanted) {
                let segments = segments_in(bucket, &self.folder(), name).await?;
                found.extend(segments.into_iter().filter(|it| is_wanted(&it.span)));
            }
        }
        found.sort_by_key(|it| it.span);
        Ok(found)
    }

    /// The keys that its objects are encrypted to, each with the last revision that needs it.
    pub fn keys(&self) -> BTreeMap<&str, i64> {
        let of_changes = self.hours.values().flat_map(|hour| &hour.keys);
        let of_snapshots =
            (self.snapshots.iter()).filter_map(|it| Some((it.key.as_ref()?, &it.base_revision)));
        let mut keys = BTreeMap::new();
        for (key, &revision) in of_changes.chain(of_snapshots) {
            let last = keys.entry(key.as_str()).or_insert(revision);
            *last = revision.max(*last);
        }
        keys
    }

    /// Stops offering what `keyring` cannot open, and returns why, if there is any such.
    ///
    /// This is only for showing. A restore that passed over those would take an old state for the latest.
    pub fn hide_locked(&mut self, keyring: &Keyring) -> Option<String> {
        let missing = self.keys().into_iter().filter(|(key, _)| !keyring.has(key));
        let (key, last) = missing.max_by_key(|(_, last)| *last)?;
        let why = format!(
            "the backups up to {} need {}",
            self.numbering().one(last),
            keyring.lacks(Some(key))
        );
        (self.snapshots)
            .retain(|it| it.base_revision >= last && it.key.iter().all(|key| keyring.has(key)));
        self.find_windows();
        self.damage.push(why.clone());
        Some(why)
    }

    /// Keeps the snapshots that have all their parts.
    fn keep_whole(&mut self, bucket: &Bucket, manifests: Vec<Snapshot>, files: &[Listed]) {
        let runs = self.runs();
        self.snapshots.clear();
        for snapshot in manifests {
            let url = bucket.url_of(&snapshot.database());
            let database = files
                .iter()
                .find(|it| url.ends_with(&format!("/{}", it.file)));
            let is_exact = snapshot.base_revision == snapshot.revision;
            self.damage.push(match database.map(|it| it.bytes) {
                None => format!("{url} is missing"),
                Some(bytes) if bytes != snapshot.stored_bytes => format!(
                    "{url} is truncated or was changed: it has {bytes} bytes, and had {}",
                    snapshot.stored_bytes
                ),
                Some(_) if !is_exact && run_of(&runs, &snapshot).is_none() => {
                    format!(
                        "the changes that complete the snapshot {} are missing",
                        snapshot.name
                    )
                }
                Some(_) => {
                    self.snapshots.push(snapshot);
                    continue;
                }
            });
        }
        self.snapshots
            .sort_by_key(|it| (it.revision, it.time, it.auth_revision));
        let is_left_over = |file: &&String| {
            let name = Folder::snapshot_in(file).or(file.strip_suffix(".json"));
            name.is_some_and(|name| self.snapshots.iter().all(|it| it.name != name))
        };
        self.leftovers = files
            .iter()
            .map(|it| &it.file)
            .filter(is_left_over)
            .cloned()
            .collect();
    }

    /// A window opens at a snapshot, and reaches to the first gap in the changes after it.
    fn find_windows(&mut self) {
        let runs = self.runs();
        let of_changes = self.hours.values().flat_map(|hour| &hour.watched).copied();
        let watched =
            Watched::join(of_changes.chain(self.snapshots.iter().map(Watched::of_snapshot)));
        self.windows.clear();
        for snapshot in &self.snapshots {
            let run = run_of(&runs, snapshot);
            let end = run.map_or(snapshot.time, |run| run.until.max(snapshot.time));
            let last_watched = watched.iter().rfind(|it| it.from <= end);
            let window = Window {
                first_revision: snapshot.revision,
                last_revision: run.map_or(snapshot.revision, |run| run.last),
                from: snapshot.time,
                until: last_watched.map_or(end, |it| it.until.min(end)),
            };
            match self.windows.last_mut() {
                Some(last) if last.last_revision >= window.first_revision => {
                    last.last_revision = last.last_revision.max(window.last_revision);
                    last.until = last.until.max(window.until);
                }
                _ => self.windows.push(window),
            }
        }
        let is_inside = |gap: &Unwatched| {
            (self.windows.iter()).any(|it| it.from <= gap.from && gap.until <= it.until)
        };
        self.unwatched = Watched::gaps(&watched).filter(is_inside).collect();
    }
}

impl Hour {
    fn of(segments: &[Stored]) -> Self {
        let mut keys = BTreeMap::new();
        for Stored { key, span, .. } in segments.iter().filter(|it| it.span.after < it.span.last) {
            if let Some(key) = key {
                let last = keys.entry(key.clone()).or_insert(span.last);
                *last = span.last.max(*last);
            }
        }
        Self {
            runs: Span::join(segments.iter().map(|it| it.span)),
            watched: Watched::join(segments.iter().filter_map(Watched::of_segment)),
            keys,
        }
    }
}

fn run_of<'a>(runs: &'a [Span], snapshot: &Snapshot) -> Option<&'a Span> {
    (runs.iter()).find(|run| run.after <= snapshot.base_revision && snapshot.revision <= run.last)
}

/// The JSON files among `files`. One that is `known` by its name is not read again.
async fn read_json<T: DeserializeOwned + Clone>(
    bucket: &Bucket,
    folder: &str,
    files: &[Listed],
    known: BTreeMap<&str, &T>,
    damage: &mut Vec<String>,
) -> Result<Vec<T>> {
    let (mut all, mut unread) = (Vec::new(), Vec::new());
    for name in files.iter().filter_map(|it| it.file.strip_suffix(".json")) {
        match known.get(name) {
            Some(&value) => all.push(value.clone()),
            None => unread.push(format!("{folder}/{name}.json")),
        }
    }
    let reads = stream::iter(unread).map(|name| {
        let bucket = bucket.clone();
        async move { (bucket.read(&name).await, bucket.url_of(&name)) }
    });
    let mut reads = reads.buffered(REQUESTS_AT_ONCE);
    while let Some((json, url)) = reads.next().await {
        match json.map(|json| serde_json::from_slice(&json)) {
            Ok(Ok(value)) => all.push(value),
            Ok(Err(error)) => damage.push(Damage::new(&url, error).to_string()),
            // Retention has taken it since it was listed.
            Err(error) if error.fault == Fault::Missing => {}
            Err(error) => return Err(error),
        }
    }
    Ok(all)
}

pub(super) async fn segments_in(
    bucket: &Bucket,
    folder: &Folder,
    hour: &str,
) -> Result<Vec<Stored>> {
    let hour = folder.hour(hour);
    let files = bucket.files(&hour).await?.into_iter();
    Ok(files
        .filter_map(|it| Stored::parse(&hour, &it.file, it.bytes))
        .collect())
}
