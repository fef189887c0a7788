//! Which of its brokers an engine needs. A majority is one answer, and a primary with standbys another.

use crate::api::Action;
use crate::plan::observed::{BrokerState, Survey};
use crate::plan::steps::{Blocker, Permission};

pub trait Availability: Sync {
    /// Whether what is seen proves that it serves.
    fn serves(&self, survey: &Survey<'_>) -> bool;

    /// Whether so many of its voters could serve without the rest.
    fn is_enough(&self, working: usize, voters: usize) -> bool;

    /// How many more brokers could stop if just these worked, once the `step` is done. `None` if they are too
    /// few already.
    fn margin(
        &self,
        survey: &Survey<'_>,
        works: &dyn Fn(&BrokerState<'_>) -> bool,
        step: Option<&Action>,
    ) -> Option<usize>;

    /// Whether every restart is an outage, even with all the others at work.
    fn needs_everyone(&self, survey: &Survey<'_>) -> bool;

    /// Whether a voter may stop for a while. Only those that [`BrokerState::works`] can make up for it.
    fn may_stop(&self, survey: &Survey<'_>, voter: &BrokerState<'_>) -> bool;

    /// Whether it would serve once that voter had left for good.
    fn may_leave(&self, survey: &Survey<'_>, voter: &BrokerState<'_>) -> bool;

    /// Names the brokers that it is short of.
    fn shortfall<'a>(&self, survey: &Survey<'a>) -> Blocker<'a>;

    /// Whether the engine can be changed through that broker, and a new one could copy from it.
    fn is_in_charge(&self, survey: &Survey<'_>, broker: &BrokerState<'_>) -> bool;

    /// Whether that broker could be handed the engine's leadership at no loss.
    fn may_lead<'a>(&self, _survey: &Survey<'a>, _broker: &BrokerState<'_>) -> Permission<'a> {
        Ok(())
    }

    /// Whether `Configure` can be done through that broker.
    fn takes_settings(&self, survey: &Survey<'_>, broker: &BrokerState<'_>) -> bool {
        self.is_in_charge(survey, broker)
    }

    /// What it has while it serves, as in "the engine has a quorum".
    fn noun(&self) -> &'static str;

    /// Why it does not serve.
    fn explain_outage(&self, survey: &Survey<'_>) -> String;
}
