//! A person's request for one broker. It is noted in the record, and takes its turn as a step.

use crate::plan::record::journal::{Asker, Entry, Kind, Moment};
use crate::plan::record::{Change, Phase, Record, Request};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RequestKind {
    Restart,
    Replace,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("{0} is not a broker of this StretchCluster")]
    NoSuchBroker(String),
    #[error("the StretchCluster is being deleted")]
    Deleting,
    #[error("{0} has not had a pod yet, so there is nothing to restart")]
    NoPod(String),
    #[error("{0} is being added, replaced or removed already; wait for that to end")]
    InFlux(String),
    #[error("{0} holds the only copy of the data; add a broker before replacing it")]
    OnlyVoter(String),
}

pub fn note(
    record: &Record,
    name: &str,
    kind: RequestKind,
    asker: Asker,
    moment: Moment,
) -> Result<Record, Refusal> {
    if record.teardown().is_some() {
        return Err(Refusal::Deleting);
    }
    let unknown = || Refusal::NoSuchBroker(name.to_owned());
    let brokers = &record.fleet().ok_or_else(unknown)?.brokers;
    let voters = brokers.values().filter(|broker| broker.votes()).count();
    let mut broker = brokers.get(name).ok_or_else(unknown)?.clone();
    let is_in_flux = matches!(broker.phase, Phase::Waiting | Phase::Lost)
        || broker.is_on_its_way_out()
        || (broker.is_to_be_replaced() && kind == RequestKind::Restart);
    let (request, command) = match (kind, record.last_seen.get(name)) {
        _ if is_in_flux => return Err(Refusal::InFlux(name.to_owned())),
        (RequestKind::Restart, None) => return Err(Refusal::NoPod(name.to_owned())),
        (RequestKind::Restart, Some(last)) => (
            Request::Restart {
                pod: last.pod.clone(),
            },
            "restart",
        ),
        (RequestKind::Replace, _) if voters == 1 && broker.votes() => {
            return Err(Refusal::OnlyVoter(name.to_owned()));
        }
        (RequestKind::Replace, _) => (Request::Replace, "replace"),
    };
    broker.request = Some(request);
    let entry = Entry::new(moment, Kind::Command, format!("broker {command} {name}"));
    Ok(record.with(vec![
        Change::Broker(name.to_owned(), broker),
        Change::Note(entry.about(name).asked_by(asker)),
    ]))
}
