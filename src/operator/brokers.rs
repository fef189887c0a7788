//! Gets a person's request for one broker into its record, where it takes its turn as a step.

use anyhow::bail;
use jiff::Timestamp;

use super::relay::{BrokerRequest, Question, Receipt, Relay, Whereabouts};
use crate::format;
use crate::names::MemberName;
use crate::plan::Records;
use crate::plan::commands::broker::{self as request, RequestKind};
use crate::plan::journal::{Asker, Moment};

#[derive(Clone)]
pub struct Brokers {
    pub relay: Relay,
    pub records: Records,
}

impl Brokers {
    pub async fn request(&self, request: BrokerRequest) -> anyhow::Result<Whereabouts> {
        let here = || self.note(&self.relay.member, &request);
        self.relay
            .ask_leader(Question::Note(request.clone()), here)
            .await
    }

    /// The leader's part.
    pub async fn note(&self, from: &MemberName, request: &BrokerRequest) -> Receipt<Whereabouts> {
        Receipt::of(self.try_to_note(from, request).await.transpose())
    }

    async fn try_to_note(
        &self,
        from: &MemberName,
        request: &BrokerRequest,
    ) -> anyhow::Result<Option<Whereabouts>> {
        let Some(status) = self.relay.status_as_leader(from)? else {
            return Ok(None);
        };
        let pod = &request.broker.pod;
        let state = self.records.state();
        let homes = state.records.iter().filter_map(|(key, stored)| {
            let record = stored.record().ok()?;
            let fleet = record.fleet()?;
            let pool = fleet.pools.get(&fleet.brokers.get(pod)?.pool)?;
            let namespace = request.broker.namespace.as_deref();
            let is_meant = namespace.is_none_or(|namespace| *namespace == *key.namespace);
            is_meant.then_some((key, stored.revision, record, &pool.member))
        });
        let homes: Vec<_> = homes.collect();
        let (key, read, record, member) = match homes[..] {
            [only] => only,
            [] => bail!(
                "no StretchCluster has a broker {}; `stretchplane status` lists them all",
                request.broker
            ),
            _ => {
                let names = homes
                    .iter()
                    .map(|(key, ..)| format!("{}/{pod}", key.namespace));
                let names = Vec::from_iter(names).join(" or ");
                bail!("several brokers have that name; say {names}")
            }
        };

        let kind = if request.replace {
            RequestKind::Replace
        } else {
            RequestKind::Restart
        };
        let asker = Asker {
            member: from.clone(),
            ..request.asker.clone()
        };
        let moment = Moment {
            read,
            time: Timestamp::now(),
        };
        let next = format::lower_if_enough(
            request::note(record, pod, kind, asker, moment)?,
            status.format(),
        );
        let is_needless = request.dry_run || next == *record;
        if !is_needless
            && !self
                .relay
                .amend(&self.records, &status, (key, read), &next)
                .await?
        {
            return Ok(None);
        }
        let spec = record.spec();
        Ok(Some(Whereabouts {
            stretch_cluster: key.clone(),
            member: member.clone(),
            paused: spec.is_some_and(|spec| spec.is_paused()),
        }))
    }
}
