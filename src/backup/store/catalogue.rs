//! All that a store holds.

use std::cmp::Reverse;

use anyhow::ensure;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::bucket::Bucket;
use super::encryption::Keyring;
use super::history::{History, Window};
use super::layout::{ENCRYPTED_VERSION, VERSION, Verification};
use crate::api::{BackupStatus, Lineage, Numbering, Point};

/// It is also what `backup list -o json` prints, so its fields stay.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Catalogue {
    pub url: String,
    /// By lineage, and in each the oldest first.
    pub timelines: Vec<History>,
    /// Counts the older entries that [`Self::abridge`] has left out.
    pub omitted: usize,
    /// In a list of one lineage: the others of the same StretchCluster's name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub others: Vec<Lineage>,
}

impl Catalogue {
    /// Of one lineage, or of all.
    pub async fn read(bucket: &Bucket, lineage: Option<&str>) -> anyhow::Result<Self> {
        let lineages = match lineage {
            Some(lineage) => vec![lineage.to_owned()],
            None => all_lineages(bucket).await?,
        };
        let mut timelines = Vec::new();
        for lineage in lineages {
            for id in bucket.folders(&format!("{VERSION}/{lineage}")).await? {
                timelines.push(History::read(bucket, &lineage, &id).await?);
            }
        }
        timelines.sort_by_cached_key(|it| {
            let first = it.snapshots.first();
            (
                it.lineage.clone(),
                first.map(|it| (it.timeline.generation, it.time)),
            )
        });
        let url = bucket.url().to_owned();
        Ok(Self {
            url,
            timelines,
            omitted: 0,
            others: Vec::new(),
        })
    }

    /// Those that a StretchCluster of that name has written, the newest first.
    pub fn lineages_of(&self, name: &str) -> Vec<Lineage> {
        let is_named = |history: &History| {
            history
                .snapshots
                .iter()
                .any(|it| it.stretch_cluster == name)
        };
        let all = self.timelines.chunk_by(|a, b| a.lineage == b.lineage);
        let mut lineages = Vec::from_iter(all.filter(|its| its.iter().any(is_named)).filter_map(
            |its| {
                let id = its.first()?.lineage.clone();
                Some(Lineage {
                    until: self.end_of(&id)?,
                    id,
                })
            },
        ));
        lineages.sort_by_key(|lineage| Reverse(lineage.until));
        lineages
    }

    /// `None` if it has no snapshot.
    pub fn numbering(&self) -> Option<Numbering> {
        Some(
            self.timelines
                .iter()
                .flat_map(|it| &it.snapshots)
                .next()?
                .numbering(),
        )
    }

    pub fn end_of(&self, lineage: &str) -> Option<Timestamp> {
        let its = self.timelines.iter().filter(|it| it.lineage == lineage);
        its.filter_map(History::end).max()
    }

    /// When a later timeline than that one ends, if it has changes and no snapshot, as just after a restore.
    pub fn end_of_unrestorable_successor(&self, id: &str) -> Option<Timestamp> {
        let last = self.timeline(id)?.windows.last()?.until;
        let unrestorable = self.timelines.iter().filter(|it| it.windows.is_empty());
        unrestorable
            .filter_map(History::end)
            .max()
            .filter(|end| *end > last)
    }

    /// Makes it small enough to pass through an API server.
    pub fn abridge(&mut self) {
        fn keep_newest<T>(list: &mut Vec<T>, count: usize) -> usize {
            list.drain(..list.len().saturating_sub(count)).count()
        }
        self.others.truncate(10);
        self.omitted += keep_newest(&mut self.timelines, 10);
        for history in &mut self.timelines {
            self.omitted += keep_newest(&mut history.snapshots, 50)
                + keep_newest(&mut history.windows, 50)
                + keep_newest(&mut history.unwatched, 50)
                + keep_newest(&mut history.verifications, 10)
                + keep_newest(&mut history.damage, 10);
        }
    }

    /// See [`History::hide_locked`].
    pub fn hide_locked(&mut self, keyring: &Keyring) -> Option<String> {
        let reasons = self.timelines.iter_mut().map(|it| it.hide_locked(keyring));
        reasons.fold(None, |earlier, later| later.or(earlier))
    }

    pub fn timeline(&self, id: &str) -> Option<&History> {
        self.timelines.iter().find(|history| history.id == id)
    }

    /// The last that can be restored of that timeline.
    pub fn last_point_of(&self, id: &str) -> Option<Point> {
        let history = self.timeline(id)?;
        Some(
            history
                .snapshots
                .last()?
                .point(history.windows.last()?.last_revision),
        )
    }

    pub fn windows(&self) -> impl Iterator<Item = &Window> {
        self.timelines.iter().flat_map(|history| &history.windows)
    }

    pub fn verifications(&self) -> impl Iterator<Item = &Verification> {
        self.timelines
            .iter()
            .flat_map(|history| &history.verifications)
    }

    pub fn last_passed(&self) -> Option<&Verification> {
        let passed = self
            .verifications()
            .filter(|verification| verification.failure.is_none());
        passed.max_by_key(|verification| verification.time)
    }

    pub fn status(&self) -> BackupStatus {
        let snapshots = self.timelines.iter().flat_map(|history| &history.snapshots);
        let passed = self
            .last_passed()
            .map(|verification| verification.time.as_second());
        BackupStatus {
            last_snapshot_time: snapshots.map(|snapshot| snapshot.time).max(),
            last_verified_time: passed.and_then(|time| Timestamp::from_second(time).ok()),
            recoverable_from: self.windows().map(|window| window.from).min(),
        }
    }
}

async fn all_lineages(bucket: &Bucket) -> anyhow::Result<Vec<String>> {
    let is_layout = |name: &&String| {
        name.strip_prefix('v')
            .is_some_and(|it| it.parse::<u32>().is_ok())
    };
    let folders = bucket.folders("").await?;
    // Passing over it would give an old state for the latest.
    let newer = folders
        .iter()
        .filter(is_layout)
        .find(|name| ![VERSION, ENCRYPTED_VERSION].contains(&name.as_str()));
    ensure!(
        newer.is_none(),
        "{} has backups in the layout {}, which a newer version wrote; use that version",
        bucket.url(),
        newer.map_or("", String::as_str),
    );
    Ok(bucket.folders(VERSION).await?)
}
