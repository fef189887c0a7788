//! Brings one point of a store back, from whichever objects are whole.

use anyhow::bail;

use super::bucket::Bucket;
use super::error::Damage;
use super::history::History;
use super::layout::{Snapshot, Verification};
use crate::api::Point;
use crate::text::shortened;

/// Each costs a download.
const MOST_DAMAGE: usize = 8;

pub struct Chain<'a> {
    pub bucket: &'a Bucket,
    pub history: &'a History,
    /// The store is this engine's own, so its archiver is to hear of any damage.
    pub is_own: bool,
}

impl Chain<'_> {
    /// `attempt` restores from that snapshot, without the objects that are damaged. Returns a note for a person too.
    ///
    /// If an object is damaged, another agent's copy of those changes will do, and so will an older
    /// snapshot with all the changes since.
    pub async fn restore<T>(
        &self,
        point: &Point,
        attempt: impl AsyncFn(&Snapshot, &[Damage]) -> anyhow::Result<T>,
    ) -> anyhow::Result<(T, Option<String>)> {
        let mut damaged = Vec::<Damage>::new();
        while let Some(snapshot) = self.best_snapshot(point, &damaged) {
            let damage = match attempt(snapshot, &damaged).await {
                Ok(restored) => return Ok((restored, self.detour(point, snapshot, &damaged))),
                Err(error) => error.downcast::<Damage>()?,
            };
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
        let remedy =
            before.map(|it| format!("; {} is the last before it", point.numbering.one(it)));
        bail!(
            "{why}, and no other backup leads to {point}{}",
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
                "{why}; so the data is from the older snapshot {}{} and the changes since",
                taken.name,
                taken
                    .auth_revision
                    .map_or("", |_| ", with its users and roles,")
            ),
            false => format!("{why}; so another copy of those changes was used"),
        })
    }
}
