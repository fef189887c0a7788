//! Brings one point of a store back into a data directory, from whichever objects are whole.

use anyhow::bail;
use bytes::Bytes;

use super::download;
use super::programs::{Founder, Programs};
use super::rebuild::{Rebuild, Rebuilt};
use crate::api::{Accounts, Point};
use crate::backup::agent::volume::Workspace;
use crate::backup::store::{Bucket, Changes, Damage, History, Snapshot, Verification};
use crate::engine::Version;
use crate::text::shortened;

/// Each costs a download.
const MOST_DAMAGE: usize = 8;

pub struct Chain<'a> {
    pub bucket: &'a Bucket,
    pub history: &'a History,
    pub programs: &'a Programs,
    pub workspace: &'a Workspace,
    pub founder: &'a Founder<'a>,
    /// As in [`Rebuild`].
    pub first_revision: i64,
    pub prefixes: Vec<Bytes>,
    pub accounts: Option<&'a Accounts>,
    /// The store is this engine's own, so its archiver is to hear of any damage.
    pub is_own: bool,
}

impl Chain<'_> {
    /// Returns notes for a person too.
    ///
    /// If an object is damaged, another agent's copy of those changes will do, and so will an older
    /// snapshot with all the changes since.
    pub async fn restore(&self, point: &Point) -> anyhow::Result<(Rebuilt, Vec<String>)> {
        let mut damaged = Vec::<Damage>::new();
        while let Some(snapshot) = self.best_snapshot(point, &damaged) {
            let error = match self.restore_from(snapshot, point.revision, &damaged).await {
                Ok(rebuilt) => {
                    let notes = self.detour(point, snapshot, &damaged).into_iter();
                    let notes = notes.chain(rebuilt.note_on_leases()).collect();
                    return Ok((rebuilt, notes));
                }
                Err(error) => error,
            };
            let damage = error.downcast::<Damage>()?;
            if self.is_own && damaged.is_empty() {
                self.record(&damage, snapshot.point(point.revision)).await;
            }
            let is_hopeless =
                damaged.len() == MOST_DAMAGE || damaged.iter().any(|it| it.url == damage.url);
            damaged.push(damage);
            if is_hopeless {
                break;
            }
        }
        let first = damaged.first().map(ToString::to_string);
        let why = first.or(self.history.damage.last().cloned());
        let why = why.unwrap_or(format!("the snapshot {} is gone", point.snapshot));
        let before = damaged.first().and_then(Damage::last_revision_before);
        let remedy = before.map(|revision| format!("; revision {revision} is the last before it"));
        bail!(
            "{why}, and no other backup leads to revision {}{}",
            point.revision,
            remedy.unwrap_or_default()
        )
    }

    /// As a verification that has failed, which calls for a new snapshot.
    async fn record(&self, damage: &Damage, point: Point) {
        let verification = Verification::new(point, Some(damage.to_string()));
        if let Err(error) = self
            .history
            .add_verification(&self.bucket.impatient(), &verification)
            .await
        {
            tracing::warn!("cannot record that {damage}: {error:#}");
        }
    }

    /// The one that the point names, or else the newest before it whose changes reach the point.
    fn best_snapshot(&self, point: &Point, damaged: &[Damage]) -> Option<&Snapshot> {
        let mut windows = self.history.windows.iter();
        let window =
            windows.find(|it| (it.first_revision..=it.last_revision).contains(&point.revision))?;
        let usable = self.history.snapshots.iter().filter(|snapshot| {
            let url = self.bucket.url_of(&snapshot.database());
            (window.first_revision..=point.revision).contains(&snapshot.revision)
                && damaged.iter().all(|it| it.url != url)
        });
        usable.max_by_key(|it| (it.name == point.snapshot, it.revision, it.time))
    }

    async fn restore_from(
        &self,
        snapshot: &Snapshot,
        revision: i64,
        damaged: &[Damage],
    ) -> anyhow::Result<Rebuilt> {
        self.programs
            .check_can_open(Version::parse(&snapshot.engine_version))?;
        // So that a gap is found before the download.
        Changes::find(
            self.bucket,
            self.history,
            (snapshot.revision, revision),
            damaged,
        )
        .await?;
        let snapshot = download::snapshot(self.bucket, snapshot, self.workspace).await?;
        let stretch = (snapshot.revision, revision);
        let rebuild = Rebuild {
            changes: Some(Changes::find(self.bucket, self.history, stretch, damaged).await?),
            snapshot,
            revision,
            first_revision: self.first_revision,
            prefixes: self.prefixes.clone(),
            accounts: self.accounts.cloned(),
        };
        rebuild
            .run(self.programs, self.founder, self.workspace)
            .await
    }

    fn detour(&self, point: &Point, taken: &Snapshot, damaged: &[Damage]) -> Option<String> {
        let is_older = taken.name != point.snapshot;
        let of_catalogue = self.history.damage.last().filter(|_| is_older);
        let why = shortened(
            damaged
                .first()
                .map(ToString::to_string)
                .or(of_catalogue.cloned())?,
            400,
        );
        Some(match is_older {
            true => format!(
                "{why}; so the data is from the older snapshot {}, with its users and roles, and the changes since",
                taken.name
            ),
            false => format!("{why}; so another copy of those changes was used"),
        })
    }
}
