//! Every decision about a StretchCluster, as pure functions over records and reports.
//!
//! [`plan`] runs on the leader, and its result is committed through the [`Machine`]. Each member
//! then reads its own part from the record: a [`Layout`], and the status of its [`LocalCopy`].

mod admission;
mod agreement;
mod choices;
mod copy_status;
mod fleet;
mod founding;
mod layout;
mod lifecycle;
mod limits;
mod machine;
mod mixed;
mod planner;
mod record;
mod report;
pub mod request;
mod roster;
mod settings;
mod situation;
mod steps;
mod summary;
mod survey;
mod teardown;
mod view;

pub use copy_status::LocalCopy;
pub use fleet::Fleet;
pub use layout::{Endpoint, Layout};
pub use limits::Load;
pub use machine::{Machine, Records, Stored, command};
pub use mixed::for_leader;
pub use planner::plan;
pub use record::{Engine, Record};
pub use report::{CopyReport, Holdings, PodReport, Report, Withheld};
pub use roster::template_of;
pub use settings::warnings;
pub use situation::{Member, Presence, Situation};
pub use survey::majority;
pub use view::{
    Authorities, Authority, BrokerView, Exit, Identity, Rules, Secrets, Setting, Traits,
};
#[cfg(test)]
pub use {machine::Command, mixed::without_non_readers, record::Origin};
