//! What a store holds, and which points it can bring back.

use anyhow::{Context, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Bucket;
use super::layout::{Folder, Snapshot, Span, Trial, VERSION};
use crate::api::BackupStatus;

pub(super) const REQUESTS_AT_ONCE: usize = 8;

/// It is also what `backup list -o json` prints, so its fields stay.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Catalogue {
    pub url: String,
    /// By lineage, and in each the oldest first.
    pub timelines: Vec<History>,
    /// Counts the older entries that [`Self::abridge`] has left out.
    pub omitted: usize,
}

/// What a store holds of one timeline. Each list has the oldest first.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct History {
    pub lineage: String,
    pub id: String,
    pub snapshots: Vec<Snapshot>,
    pub windows: Vec<Window>,
    pub trials: Vec<Trial>,
    /// What is there and cannot be used.
    pub damage: Vec<String>,
    /// Each hour's folder, with what its segments cover. A week has 300,000 of those.
    #[serde(skip)]
    pub(super) hours: Vec<(String, Vec<Span>)>,
    /// The databases that have no manifest.
    #[serde(skip)]
    pub(super) unfinished: Vec<String>,
}

/// Every revision and every moment between its ends can be restored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Window {
    pub first_revision: i64,
    pub last_revision: i64,
    pub from: Timestamp,
    pub until: Timestamp,
}

/// A segment's name, and what it covers.
pub(super) type Stored = (String, Span);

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
        })
    }

    /// Makes it small enough to pass through an API server.
    pub fn abridge(&mut self) {
        fn keep_newest<T>(list: &mut Vec<T>, count: usize) -> usize {
            list.drain(..list.len().saturating_sub(count)).count()
        }
        self.omitted += keep_newest(&mut self.timelines, 10);
        for history in &mut self.timelines {
            self.omitted += keep_newest(&mut history.snapshots, 50)
                + keep_newest(&mut history.windows, 50)
                + keep_newest(&mut history.trials, 10)
                + keep_newest(&mut history.damage, 10);
        }
    }

    pub fn timeline(&self, id: &str) -> Option<&History> {
        self.timelines.iter().find(|history| history.id == id)
    }

    pub fn windows(&self) -> impl Iterator<Item = &Window> {
        self.timelines.iter().flat_map(|history| &history.windows)
    }

    pub fn trials(&self) -> impl Iterator<Item = &Trial> {
        self.timelines.iter().flat_map(|history| &history.trials)
    }

    pub fn last_passed(&self) -> Option<&Trial> {
        let passed = self.trials().filter(|trial| trial.failure.is_none());
        passed.max_by_key(|trial| trial.time)
    }

    pub fn status(&self) -> BackupStatus {
        let snapshots = self.timelines.iter().flat_map(|history| &history.snapshots);
        let passed = self.last_passed().map(|trial| trial.time.as_second());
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
        .find(|name| *name != VERSION);
    ensure!(
        newer.is_none(),
        "{} has backups in the layout {}, which a newer version wrote; use that version",
        bucket.url(),
        newer.map_or("", String::as_str),
    );
    bucket.folders(VERSION).await
}

impl History {
    pub async fn read(bucket: &Bucket, lineage: &str, id: &str) -> anyhow::Result<Self> {
        let mut history = Self {
            lineage: lineage.to_owned(),
            id: id.to_owned(),
            ..Self::default()
        };
        // Manifests first: the changes that one needs are then sure to be listed.
        history.read_snapshots(bucket).await?;
        let folder = history.folder();
        let trials = bucket.files(&folder.trials()).await?;
        let trials = trials.iter().filter_map(|it| it.file.strip_suffix(".json"));
        let trials = Vec::from_iter(trials.map(|name| folder.trial(name)));
        history.trials = history.read_json(bucket, trials).await?;
        history.trials.sort_by_key(|trial| trial.time);

        let hours = stream::iter(bucket.folders(&folder.changes()).await?).map(|hour| {
            let (bucket, folder) = (bucket.clone(), folder.clone());
            async move {
                let segments = segments_in(&bucket, &folder, &hour).await?;
                anyhow::Ok((hour, Span::join(segments.into_iter().map(|(_, span)| span))))
            }
        });
        history.hours = hours.buffered(REQUESTS_AT_ONCE).try_collect().await?;
        history.find_windows();
        Ok(history)
    }

    pub fn folder(&self) -> Folder {
        Folder::new(&self.lineage, &self.id)
    }

    /// The stretches of changes that have no gap.
    pub fn runs(&self) -> Vec<Span> {
        Span::join(self.hours.iter().flat_map(|(_, runs)| runs).copied())
    }

    /// The segments that `is_wanted`. It must also hold for any span that has such a segment in it.
    pub(super) async fn segments(
        &self,
        bucket: &Bucket,
        is_wanted: impl Fn(&Span) -> bool,
    ) -> anyhow::Result<Vec<Stored>> {
        let mut found = Vec::new();
        for (hour, runs) in &self.hours {
            if runs.iter().any(&is_wanted) {
                let segments = segments_in(bucket, &self.folder(), hour).await?;
                found.extend(segments.into_iter().filter(|(_, span)| is_wanted(span)));
            }
        }
        found.sort_by_key(|(_, span)| *span);
        Ok(found)
    }

    async fn read_snapshots(&mut self, bucket: &Bucket) -> anyhow::Result<()> {
        let (folder, files) = (
            self.folder(),
            bucket.files(&self.folder().snapshots()).await?,
        );
        let named = |ending| {
            files
                .iter()
                .filter_map(move |it| Some((it.file.strip_suffix(ending)?, it.bytes)))
        };
        let has_manifest = |name: &&str| named(".json").any(|(other, _)| other == *name);
        let databases = named(".db.zst").map(|(name, _)| name);
        self.unfinished =
            Vec::from_iter(databases.filter(|it| !has_manifest(it)).map(str::to_owned));

        let manifests = Vec::from_iter(named(".json").map(|(name, _)| folder.manifest(name)));
        for snapshot in self.read_json::<Snapshot>(bucket, manifests).await? {
            let url = bucket.url_of(&folder.database(&snapshot.name));
            match named(".db.zst").find(|(name, _)| *name == snapshot.name) {
                Some((_, bytes)) if bytes == snapshot.stored_bytes => self.snapshots.push(snapshot),
                Some((_, bytes)) => self.damage.push(format!(
                    "{url} is truncated or was changed: it has {bytes} bytes, and had {}",
                    snapshot.stored_bytes
                )),
                None => self.damage.push(format!("{url} is missing")),
            }
        }
        self.snapshots
            .sort_by_key(|it| (it.revision, it.time, it.auth_revision));
        Ok(())
    }

    async fn read_json<T: DeserializeOwned>(
        &mut self,
        bucket: &Bucket,
        names: Vec<String>,
    ) -> anyhow::Result<Vec<T>> {
        let reads = stream::iter(names).map(|name| {
            let bucket = bucket.clone();
            async move { anyhow::Ok((bucket.read(&name).await?, bucket.url_of(&name))) }
        });
        let (mut reads, mut all) = (reads.buffered(REQUESTS_AT_ONCE), Vec::new());
        while let Some((json, url)) = reads.try_next().await? {
            match serde_json::from_slice(&json).with_context(|| format!("{url} is damaged")) {
                Ok(value) => all.push(value),
                Err(error) => self.damage.push(format!("{error:#}")),
            }
        }
        Ok(all)
    }

    /// A window opens at a snapshot, and reaches to the first gap in the changes after it.
    fn find_windows(&mut self) {
        let runs = self.runs();
        let (windows, damage) = (&mut self.windows, &mut self.damage);
        self.snapshots.retain(|snapshot| {
            let Snapshot {
                base_revision,
                revision,
                time,
                ..
            } = *snapshot;
            let run = runs
                .iter()
                .find(|run| run.after <= base_revision && revision <= run.last);
            if run.is_none() && base_revision != revision {
                damage.push(format!(
                    "the changes that complete the snapshot {} are missing",
                    snapshot.name
                ));
                return false;
            }
            let window = Window {
                first_revision: revision,
                last_revision: run.map_or(revision, |run| run.last),
                from: time,
                until: run.map_or(time, |run| run.until.max(time)),
            };
            match windows.last_mut() {
                Some(last) if last.last_revision >= revision => {
                    last.last_revision = last.last_revision.max(window.last_revision);
                    last.until = last.until.max(window.until);
                }
                _ => windows.push(window),
            }
            true
        });
    }
}

pub(super) async fn segments_in(
    bucket: &Bucket,
    folder: &Folder,
    hour: &str,
) -> anyhow::Result<Vec<Stored>> {
    let hour = folder.hour(hour);
    let files = bucket.files(&hour).await?.into_iter();
    let stored =
        files.filter_map(|it| Some((format!("{hour}/{}", it.file), Span::of_segment(&it.file)?)));
    Ok(stored.collect())
}
