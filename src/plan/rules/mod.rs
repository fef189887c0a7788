//! All that differs between engines, as the planner sees it. Each engine's folder implements these traits.

mod availability;
mod engine;
mod maintenance;

pub use availability::Availability;
pub use engine::{Engines, Membership, Rules, Setting, check_feature};
pub use maintenance::{Chore, Maintenance, StepEvent, Urgency};
