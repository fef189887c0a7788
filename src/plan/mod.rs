//! Every decision about a StretchCluster, as pure functions over records and reports.
//!
//! [`plan`] runs on the leader, and its result is committed through the [`Machine`]. Each member
//! then reads its own part from the record: a [`Layout`], and the status of its [`LocalCopy`].
//!
//! Start with `pass`, which lists the stages of one pass in order. The folders follow roughly that order:
//!
//! | folder | its job |
//! |---|---|
//! | `record` | what is decided, and the one function that changes it |
//! | `observed` | what it is decided from |
//! | `rules` | what each engine tells the planner |
//! | `admission` | whose spec wins, and whether it can work |
//! | `lifecycle` | founding, adopting and deleting an engine, and following its pools |
//! | `membership` | a broker's phases, who joins and leaves, and when one may stop |
//! | `credentials` | clients and CAs |
//! | `rollout` | restarts, the canary, leadership and node drains |
//! | `steps` | all wants in order, and the one slot for a step |
//! | `backup` | backups, restores and jobs, beside the steps |
//! | `status` | sums the record up |
//! | `commands` | what a person asks for, between passes |
//! | `preview` | `plan -f`: the same passes, as a dry run |

mod admission;
mod backup;
pub mod commands;
mod credentials;
mod layout;
mod lifecycle;
mod machine;
mod membership;
pub mod observed;
mod pass;
mod preview;
pub mod record;
mod rollout;
pub mod rules;
mod status;
pub mod steps;
#[cfg(test)]
pub mod testing;

pub use admission::agreement::labels_of_mirrors;
pub use admission::settings::warnings;
pub use admission::versions::for_leader;
pub use backup::jobs::SLOW_JOIN;
pub use credentials::custody::ways_to_shut_out;
pub use layout::{ClientSecret, Endpoint, Layout};
pub use machine::{Machine, Records, Stored, command};
pub use observed::{
    Archiving, BrokerView, CopyReport, Database, Exit, Holdings, Identity, Member, Offer,
    PodReport, Presence, Replica, ReplicaState, Report, Seeding, Situation, Withheld,
};
pub use pass::{next_deadline, plan};
pub use preview::proposal::{Foreseen, Margin, Preview, Proposal, preview};
pub use record::{
    Allowance, Ancestry, Authorities, Authority, EndedRestore, Engine, ExternalAddress, Fleet,
    Holder, Job, JobState, PrefixRestore, Record, RotationStage, Secrets, journal,
};
pub use rollout::template::template_of;
pub use rules::Rules;
pub use status::copy::LocalCopy;
#[cfg(test)]
pub use {
    admission::load::Load,
    admission::versions::without_non_readers,
    machine::Command,
    record::{CopyVersion, Life, Origin},
};
