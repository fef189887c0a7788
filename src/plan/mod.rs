//! Every decision about a StretchCluster, as pure functions over records and reports.
//!
//! [`plan`] runs on the leader, and its result is committed through the [`Machine`]. Each member
//! then reads its own part from the record: a [`Layout`], and the status of its [`LocalCopy`].
//!
//! To read it, start with `record`, which is what is decided, and `situation`, which is what it is
//! decided from. `planner` then shows one pass in order. `wants` lists what is left to do, `safety`
//! and `canary` say what must wait and why, and `steps` starts and ends one step at a time.
//! `clients`, `space`, `checkpoint` and `leadership` add wants of their own, and `rotation` causes rollouts.
//! `backups`, `restore`, `jobs` and `inquiry` work beside the steps, and give their `orders` to agents.
//! `consent`, `custody`, `allowance` and `group_recovery` say what one member may do to another.

mod admission;
mod agreement;
mod allowance;
mod authority;
mod backups;
mod blocker;
mod canary;
mod cause;
mod checkpoint;
mod clients;
mod consent;
mod copy_status;
mod custody;
mod editor;
mod founding;
mod group_recovery;
mod identities;
mod inquiry;
mod jobs;
mod layout;
mod leadership;
mod limits;
mod load;
mod look;
mod machine;
mod mixed;
mod model;
mod observation;
mod orders;
mod planner;
pub mod plea;
mod pools;
mod preview;
mod quorum;
mod record;
mod rehearsal;
mod report;
pub mod request;
mod restore;
mod rotation;
mod safety;
mod secrets;
mod settings;
mod situation;
mod space;
mod steps;
mod summary;
mod survey;
mod teardown;
mod template;
mod view;
mod want;
mod wants;

pub use copy_status::LocalCopy;
pub use custody::ways_to_shut_out;
pub use layout::{ClientSecret, Endpoint, Layout};
pub use machine::{Machine, Records, Stored, command};
pub use mixed::for_leader;
pub use planner::{next_deadline, plan};
pub use preview::{Foreseen, Margin, Preview, Proposal, preview};
pub use quorum::Quorum;
#[cfg(test)]
pub use record::CopyVersion;
pub use record::fleet::Fleet;
pub use record::job::{Job, JobState};
pub use record::restore::{Ancestry, EndedRestore, PrefixRestore};
pub use record::{Allowance, Engine, Entrance, Record, journal};
pub use report::{Archiving, CopyReport, Holdings, Offer, PodReport, Report, Seeding, Withheld};
pub use secrets::{Authorities, Authority, Holder, RotationStage, Secrets};
pub use settings::warnings;
pub use situation::{Member, Presence, Situation};
pub use template::template_of;
pub use view::{BrokerView, Database, Exit, Identity, Retention, Rules, Setting, Traits};
#[cfg(test)]
pub use {
    jobs::SLOW_JOIN,
    load::Load,
    machine::Command,
    mixed::without_non_readers,
    record::{Life, Origin},
};
