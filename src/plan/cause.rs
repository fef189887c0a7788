//! Why a step is taken, for the history, the Events and `plan -f`.

use super::look::Look;
use super::record::fleet::Request;
use crate::text::list;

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
    GivenUp,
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
            (Self::Requested, is_requested),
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
            (Self::GivenUp, _) => "no broker will use that identity again",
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
    let changes = [
        (old.config != new.config, "config".to_owned()),
        (old.resources != new.resources, "resources".to_owned()),
        (
            old.pod_template != new.pod_template,
            "podTemplate".to_owned(),
        ),
        (
            old.image != new.image,
            format!("image from {} to {}", old.image, new.image),
        ),
    ];
    let changes = (changes.into_iter()).filter_map(|(differs, what)| differs.then_some(what));
    Some(format!("the spec changes its {}", list(changes)))
}
