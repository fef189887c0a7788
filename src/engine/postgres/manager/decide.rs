//! What a manager does next. It has no IO, so the simulation runs it too.

use serde::{Deserialize, Serialize};

use crate::engine::postgres::order::{Duty, Order};
use crate::plan::ReplicaState;
use crate::plan::record::Position;

/// What is in the data directory. It is kept beside that, where neither a copy nor a rewind touches it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Data {
    #[default]
    None,
    /// Rule 12. It is being rewound or replaced, and can look whole when it is not.
    Torn,
    Whole(Whole),
}

impl Data {
    pub fn was_promoted(&self) -> bool {
        matches!(self, Self::Whole(it) if it.promoted.is_some())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Whole {
    /// Rule 5. Each new copy draws its own, so an empty volume never answers for a full one.
    pub incarnation: String,
    pub system: String,
    /// The timeline to which it was promoted in full, until it has followed another.
    pub promoted: Option<u32>,
    /// The timeline whose primary it has tried to follow, in vain.
    #[serde(skip)]
    pub stranded: Option<u32>,
}

/// The most that the server may be doing. It is raised before a task has any effect, and lowered only after.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Server {
    #[default]
    Stopped,
    /// It may have a receiver, or WAL to replay.
    Standby,
    /// `highest` is the last timeline of which it has a WAL file.
    Fenced {
        position: Position,
        highest: u32,
    },
    Following {
        timeline: u32,
    },
    Promoting,
    Primary {
        timeline: u32,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Task {
    Wait,
    Initialize,
    Copy,
    Import,
    StartStandby,
    StartPrimary,
    Stop {
        is_planned: bool,
    },
    /// If it `is_planned`, only once the primary has sent its last record.
    Detach {
        is_planned: bool,
    },
    Attach,
    /// Attaches at once if the primary's history shows that there is no need.
    Rewind {
        from: Position,
    },
    Promote {
        from: Position,
    },
    Follow,
    FollowOutside,
    Lead,
}

pub fn next(order: Option<&Order>, data: &Data, server: Server) -> Task {
    let stop = Task::Stop { is_planned: false };
    let Some(Order { duty, timeline, .. }) = order else {
        return Task::Wait;
    };
    let usable = match (data, duty) {
        (Data::Whole(it), Duty::Follow { system, .. })
            if it.system != *system || it.stranded == Some(*timeline) =>
        {
            None
        }
        (Data::Whole(it), Duty::Import { .. }) if it.stranded.is_some() => None,
        (Data::Whole(whole), _) => Some(whole),
        _ => None,
    };
    let Some(whole) = usable else {
        return match duty {
            _ if server != Server::Stopped => stop,
            Duty::Found => Task::Initialize,
            Duty::Follow { .. } => Task::Copy,
            Duty::Import { .. } => Task::Import,
            // An empty volume never becomes a primary.
            Duty::Fence { .. } | Duty::Lead { .. } => Task::Wait,
        };
    };

    let is_chosen =
        matches!(duty, Duty::Lead { incarnation, .. } if *incarnation == whole.incarnation);
    let is_planned = *duty == Duty::Fence { is_planned: true };
    match (server, duty) {
        (Server::Stopped, _) if is_chosen && whole.promoted == Some(*timeline) => {
            Task::StartPrimary
        }
        (Server::Stopped, _) => Task::StartStandby,
        (Server::Primary { timeline: own }, _) if is_chosen && own == *timeline => Task::Lead,
        // Rule 7. A promotion cannot be called off, so only a restart makes a standby of it again.
        (Server::Primary { .. } | Server::Promoting, _) => Task::Stop { is_planned },
        (_, Duty::Import { .. }) => Task::FollowOutside,
        (Server::Following { timeline: own }, Duty::Follow { .. }) if own == *timeline => {
            Task::Follow
        }
        (Server::Following { .. } | Server::Standby, _) => Task::Detach { is_planned },
        // Rule 2. After a promotion that was cut short, PostgreSQL would choose a timeline that is not ours to give.
        (Server::Fenced { position, highest }, Duty::Lead { fork, .. })
            if is_chosen && position >= *fork && highest < *timeline =>
        {
            Task::Promote { from: position }
        }
        (Server::Fenced { position, .. }, Duty::Follow { fork, .. })
            if position.timeline == *timeline || position.leads_to(*fork) =>
        {
            Task::Attach
        }
        (Server::Fenced { position, .. }, Duty::Follow { .. }) => Task::Rewind { from: position },
        (Server::Fenced { .. }, _) => Task::Wait,
    }
}

/// What it reports as it begins a task. `None` where the task itself finds that out.
pub fn state_at(task: Task, server: Server) -> Option<ReplicaState> {
    Some(match (task, server) {
        (Task::Follow | Task::FollowOutside | Task::Lead, _) => return None,
        // Rule 4: never while a receiver may run, or WAL is left to replay.
        (Task::Wait, Server::Fenced { position, .. }) => ReplicaState::Fenced(position),
        (Task::Wait | Task::Copy | Task::Import | Task::Rewind { .. }, _) => ReplicaState::Unable,
        _ => ReplicaState::Working,
    })
}
