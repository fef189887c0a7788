//! What a pass decides from.

mod broker_state;
mod replica;
mod report;
mod situation;
mod survey;
mod view;

pub use broker_state::{BrokerState, Sight};
pub use replica::{Replica, ReplicaState, SourceEnd, SourceView, Stream, Streams};
pub use report::{Archiving, CopyReport, Holdings, Offer, PodReport, Report, Seeding, Withheld};
pub use situation::{Member, Presence, Situation};
pub use survey::Survey;
pub use view::{BrokerView, Database, Exit, Identity};
