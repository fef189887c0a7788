//! Why a step is taken, for the history, the Events and `plan -f`.

use std::borrow::Cow;

use crate::api::{BrokerTemplate, labels};
use crate::plan::observed::{BrokerState, Survey};
use crate::plan::record::journal::{Entry, Kind};
use crate::plan::record::{Phase, Request};
use crate::text::list;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cause {
    NewTemplate,
    PoolSize,
    /// By a person's command.
    Requested,
    StalePod,
    GivenUp,
    /// One that no rule asks about, in its own words.
    Other(Cow<'static, str>),
}

impl Cause {
    pub fn of(words: impl Into<Cow<'static, str>>) -> Self {
        Self::Other(words.into())
    }

    /// Why a broker needs a new pod, if it does. One with no pod is judged by its last.
    pub fn to_restart(broker: &BrokerState<'_>) -> Option<Self> {
        let template = broker
            .pod
            .map_or(broker.last_template(), |pod| pod.template.as_ref());
        let is_requested = matches!(&broker.request, Some(Request::Restart { pod })
            if broker.pod.is_none_or(|present| present.uid == *pod));
        let causes = [
            (
                Self::NewTemplate,
                template.is_some_and(|it| *it != broker.pool.target),
            ),
            (
                Self::Requested,
                is_requested || (broker.is_giving_way() && broker.has_worked()),
            ),
            (
                Self::of("`kubectl rollout restart` was run on its StatefulSet"),
                broker.pod.is_some_and(|pod| pod.restart_asked),
            ),
            (
                Self::of("the engine says that a changed setting needs it"),
                broker.view.is_some_and(|view| view.needs_restart),
            ),
        ];
        (causes.into_iter()).find_map(|(cause, holds)| holds.then_some(cause))
    }

    pub fn to_leave(broker: &BrokerState<'_>) -> Self {
        match broker.is_to_be_replaced() {
            _ if broker.is_surplus() => Self::PoolSize,
            false if broker.phase == Phase::Lost => Self::of("its data is gone"),
            _ if broker.cannot_read() => {
                Self::of("it applies writes, and finishes no read that needs a quorum")
            }
            true => Self::Requested,
            false => Self::GivenUp,
        }
    }

    /// Adds itself to an entry, with the person who is behind it.
    pub fn explain(&self, entry: Entry, survey: &Survey<'_>) -> Entry {
        let broker = entry.broker.as_ref().and_then(|name| survey.broker(name));
        match self {
            Self::NewTemplate => {
                let change = broker.and_then(change_of_template);
                entry.because(
                    change
                        .as_deref()
                        .unwrap_or("its pod is not as the spec asks"),
                )
            }
            Self::PoolSize => match broker.map(|broker| (broker.pool.wanted, broker.pool_name())) {
                None => entry.because("the spec has no place for it"),
                Some((0, pool)) => entry.because(format!("the spec has no brokers in pool {pool}")),
                Some((1, pool)) => {
                    entry.because(format!("the spec asks for 1 broker in pool {pool}"))
                }
                Some((wanted, pool)) => {
                    entry.because(format!("the spec asks for {wanted} brokers in pool {pool}"))
                }
            },
            Self::Requested => {
                let mut history = survey.record.journal.history().iter();
                let command =
                    history.rfind(|it| it.kind == Kind::Command && it.broker == entry.broker);
                Entry {
                    who: command.and_then(|command| command.who.clone()),
                    ..entry.because("a command calls for it")
                }
            }
            Self::StalePod => entry.because("its pod is older than its new identity"),
            Self::GivenUp => entry.because("no broker will use that identity again"),
            Self::Other(words) => entry.because(words),
        }
    }
}

fn change_of_template(broker: &BrokerState<'_>) -> Option<String> {
    let templates = &broker.fleet.templates;
    let (old, new) = (
        templates.get(broker.last_template()?)?,
        templates.get(&broker.pool.target)?,
    );
    let split = |template: &BrokerTemplate| {
        let mut asked = template.pod_template.clone();
        let marks = [labels::TRUST, labels::REVOCATION].map(|key| asked.annotations.remove(key));
        (marks, asked)
    };
    let (([old_trust, old_revocation], old_pod), ([new_trust, new_revocation], new_pod)) =
        (split(old), split(new));
    let changes = [
        (old.config != new.config, "config".to_owned()),
        (old.resources != new.resources, "resources".to_owned()),
        (old_pod != new_pod, "podTemplate".to_owned()),
        (
            old.image != new.image,
            format!("image from {} to {}", old.image, new.image),
        ),
    ];
    let changes = (changes.into_iter()).filter_map(|(differs, what)| differs.then_some(what));
    let of_spec = Some(list(changes)).filter(|it| !it.is_empty());
    let causes = [
        of_spec.map(|changes| format!("the spec changes its {changes}")),
        (old_trust != new_trust).then(|| "it is to trust other CAs".to_owned()),
        (old_revocation != new_revocation)
            .then(|| "it may still serve the watches of a key that is shut out".to_owned()),
    ];
    causes
        .into_iter()
        .flatten()
        .reduce(|a, b| format!("{a}, and {b}"))
}
