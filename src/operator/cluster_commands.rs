//! Gets a person's plea for a whole engine into its record.

use anyhow::Context;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::named;
use super::relay::{Petition, Question, Receipt, Relay};
use crate::engine;
use crate::names::{MemberName, Revision};
use crate::plan::Records;
use crate::plan::commands::{self, Circumstances};
use crate::plan::journal::{Asker, Moment};

#[derive(Clone)]
pub struct ClusterCommands {
    pub relay: Relay,
    pub records: Records,
}

#[derive(Serialize, Deserialize)]
pub struct Noted {
    pub id: Revision,
}

impl ClusterCommands {
    /// Returns the id under which it was noted.
    pub async fn submit(&self, petition: Petition) -> anyhow::Result<Revision> {
        let here = || self.note(&self.relay.member, &petition);
        self.relay
            .ask_leader(Question::Plead(petition.clone()), here)
            .await
    }

    /// The leader's part.
    pub async fn note(&self, from: &MemberName, petition: &Petition) -> Receipt<Revision> {
        Receipt::of(self.try_to_note(from, petition).await.transpose())
    }

    async fn try_to_note(
        &self,
        from: &MemberName,
        petition: &Petition,
    ) -> anyhow::Result<Option<Revision>> {
        let Some(status) = self.relay.status_as_leader(from)? else {
            return Ok(None);
        };
        let (key, stored) = (
            &petition.cluster,
            named::get(&self.records, &petition.cluster)?,
        );
        let (read, record) = (stored.revision, named::readable(&stored)?);
        let shape = (record.spec().context("no spec of it has been accepted")?).shape();
        let circumstances = Circumstances {
            rules: engine::rules,
            format: status.format(),
            fresh: crate::credentials::fresh_secrets(shape)?.authorities,
            asker: Asker {
                member: from.clone(),
                ..petition.asker.clone()
            },
            moment: Moment {
                read,
                time: Timestamp::now(),
            },
        };
        let next = commands::note(record, &petition.command, &circumstances);
        let next = next.with_context(|| format!("nothing was done to {key}"))?;
        let is_noted = petition.dry_run
            || next == *record
            || self
                .relay
                .amend(&self.records, &status, (key, read), &next)
                .await?;
        Ok(is_noted.then_some(read))
    }
}
