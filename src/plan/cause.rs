//! Why a step is taken, for the history, the Events and `plan -f`.

use super::look::Look;
use super::record::fleet::Request;
use crate::api::{BrokerTemplate, labels};
use crate::text::{list, size};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    NewTemplate,
    RolloutRestart,
    Requested,
    NewSettings,
    StalePod,
    JoinCalledOff,
    Drained,
    WantedAgain,
    CaughtUp,
    PoolSize,
    Replacement,
    DataLost,
    MakesWay,
    NoRoom,
    GivenUp,
    NewClients,
    Strayed,
    FreeSpace,
    Full,
    HasRoom,
    Preferred,
    NewMembership,
    CannotRead,
}

impl Cause {
    /// Why a broker needs a new pod, if it does. One with no pod is judged by its last.
    pub fn to_restart(look: &Look<'_>) -> Option<Self> {
        let template = look
            .pod
            .map_or(look.last_template(), |pod| pod.template.as_ref());
        let is_requested = matches!(&look.broker.request, Some(Request::Restart { pod })
            if look.pod.is_none_or(|present| present.uid == *pod));
        let causes = [
            (
                Self::NewTemplate,
                template.is_some_and(|it| *it != look.pool.target),
            ),
            (
                Self::Requested,
                is_requested || (look.broker.is_giving_way() && look.has_worked()),
            ),
            (
                Self::RolloutRestart,
                look.pod.is_some_and(|pod| pod.restart_asked),
            ),
            (
                Self::NewSettings,
                look.view.is_some_and(|view| view.needs_restart),
            ),
        ];
        (causes.into_iter()).find_map(|(cause, holds)| holds.then_some(cause))
    }

    /// `look` is of the step's broker, if it has one.
    pub fn explain(self, look: Option<&Look<'_>>) -> String {
        let words = match (self, look) {
            (Self::NewTemplate, look) => {
                return look
                    .and_then(change_of_template)
                    .unwrap_or_else(|| "its pod is not as the spec asks".to_owned());
            }
            (Self::PoolSize, Some(Look { broker, pool, .. })) => {
                return match pool.wanted {
                    0 => format!("the spec has no brokers in pool {}", broker.pool),
                    1 => format!("the spec asks for 1 broker in pool {}", broker.pool),
                    wanted => format!("the spec asks for {wanted} brokers in pool {}", broker.pool),
                };
            }
            (Self::FreeSpace, Some(look)) if let Some(database) = look.database() => {
                return format!(
                    "{} of its {} are free",
                    size(database.free()),
                    size(database.bytes)
                );
            }
            (Self::PoolSize, None) => "the spec has no place for it",
            (Self::RolloutRestart, _) => "`kubectl rollout restart` was run on its StatefulSet",
            (Self::Requested, _) => "a command calls for it",
            (Self::NewSettings, Some(_)) => "the engine says that a changed setting needs it",
            (Self::NewSettings, None) => "the engine's settings differ from it",
            (Self::StalePod, _) => "its pod is older than its new identity",
            (Self::JoinCalledOff, _) => "its joining was called off, and must not go on",
            (Self::Drained, _) => "it is still drained",
            (Self::WantedAgain, _) => "the spec has a place for it again",
            (Self::CaughtUp, _) => "it has joined as a learner, and is healthy",
            (Self::Replacement, _) => "it takes the place of its former identity",
            (Self::DataLost, _) => "its data is gone",
            (Self::MakesWay, _) => "it is down and surplus, and holds up another removal",
            (Self::NoRoom, _) => "its volume has no room for the data, and others wait to join",
            (Self::GivenUp, _) => "no broker will use that identity again",
            (Self::NewClients, _) => "the engine is not known to have these clients",
            (Self::Strayed, _) => "someone has changed their users or roles",
            (Self::FreeSpace, _) => "much of its database is free",
            (Self::Full, _) => "the database is full",
            (Self::HasRoom, _) => "every database has room again",
            (Self::NewMembership, _) => {
                "a broker that started now might keep the voters from before the last change"
            }
            (Self::CannotRead, _) => "it applies writes, and finishes no read that needs a quorum",
            (Self::Preferred, _) => "its member comes earlier in spec.preferredLeaders",
        };
        words.to_owned()
    }
}

fn change_of_template(look: &Look<'_>) -> Option<String> {
    let templates = &look.fleet.templates;
    let (old, new) = (
        templates.get(look.last_template()?)?,
        templates.get(&look.pool.target)?,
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
