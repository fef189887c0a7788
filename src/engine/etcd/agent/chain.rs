//! Brings one point of a store back into a data directory.

use anyhow::ensure;
use bytes::Bytes;

use super::download;
use super::programs::{Founder, Programs};
use super::rebuild::{Rebuild, Rebuilt};
use crate::api::{Accounts, Point};
use crate::backup::agent::volume::Workspace;
use crate::backup::store::{self, Bucket, Changes, Damage, History, Snapshot};
use crate::engine::Version;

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
    pub async fn restore(&self, point: &Point) -> anyhow::Result<(Rebuilt, Vec<String>)> {
        let Self {
            bucket,
            history,
            is_own,
            ..
        } = *self;
        let attempt = async |snapshot: &Snapshot, damaged: &[Damage]| {
            self.restore_from(snapshot, point.revision, damaged).await
        };
        let (rebuilt, detour) = store::Chain {
            bucket,
            history,
            is_own,
        }
        .restore(point, attempt)
        .await?;
        let notes = detour.into_iter().chain(rebuilt.note_on_leases()).collect();
        Ok((rebuilt, notes))
    }

    async fn restore_from(
        &self,
        snapshot: &Snapshot,
        revision: i64,
        damaged: &[Damage],
    ) -> anyhow::Result<Rebuilt> {
        ensure!(
            snapshot.numbering().is_revision(),
            "the backups in {} are not of an etcd",
            self.bucket.url()
        );
        self.programs
            .check_can_open(Version::parse(snapshot.engine_version()))?;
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
}
