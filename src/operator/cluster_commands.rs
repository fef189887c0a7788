//! Gets a person's command for a whole engine into its record.

use anyhow::Context;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::named;
use super::relay::{ClusterRequest, Question, Receipt, Relay};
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
    pub async fn submit(&self, request: ClusterRequest) -> anyhow::Result<Revision> {
        let here = || self.note(&self.relay.member, &request);
        self.relay
            .ask_leader(Question::Submit(request.clone()), here)
            .await
    }

    /// The leader's part.
    pub async fn note(&self, from: &MemberName, request: &ClusterRequest) -> Receipt<Revision> {
        Receipt::of(self.try_to_note(from, request).await.transpose())
    }

    async fn try_to_note(
        &self,
        from: &MemberName,
        request: &ClusterRequest,
    ) -> anyhow::Result<Option<Revision>> {
        let Some(status) = self.relay.status_as_leader(from)? else {
            return Ok(None);
        };
        let (key, stored) = (
            &request.cluster,
            named::get(&self.records, &request.cluster)?,
        );
        let (read, record) = (stored.revision, named::readable(&stored)?);
        let shape = (record.spec().context("no spec of it has been accepted")?).shape();
        let circumstances = Circumstances {
            rules: engine::rules,
            format: status.format(),
            fresh: crate::credentials::fresh_secrets(shape)?.authorities,
            asker: Asker {
                member: from.clone(),
                ..request.asker.clone()
            },
            moment: Moment {
                read,
                time: Timestamp::now(),
            },
        };
        let next = commands::note(record, &request.command, &circumstances);
        let next = next.with_context(|| format!("nothing was done to {key}"))?;
        let is_noted = request.dry_run
            || next == *record
            || self
                .relay
                .amend(&self.records, &status, (key, read), &next)
                .await?;
        Ok(is_noted.then_some(read))
    }
}
