//! Redpanda needs no steps of its own, only topics that outlive a member.

use super::{Redpanda, TOPIC_REPLICAS};
use crate::api::Settings;
use crate::plan::observed::Survey;
use crate::plan::rules::Maintenance;

impl Maintenance for Redpanda {
    /// A value that a person has given the engine itself is left alone.
    fn safe_defaults(&self, survey: &Survey<'_>) -> Settings {
        let is_ours_to_set = survey
            .any(|broker| broker.view.is_some_and(|view| view.has_unsafe_defaults))
            || survey.fleet.settings.0.contains_key(TOPIC_REPLICAS);
        let staying =
            survey.those(|broker| !broker.is_surplus() && (broker.votes() || broker.replacing));
        Settings::from_iter(
            (is_ours_to_set && staying.count() >= 3).then(|| (TOPIC_REPLICAS.to_owned(), 3.into())),
        )
    }

    fn data_at_risk(&self, survey: &Survey<'_>) -> Option<String> {
        let partition = survey
            .brokers
            .iter()
            .find_map(|broker| broker.view?.fragile_partition.as_ref())?;
        Some(format!(
            "partitions such as {partition} would not survive the loss of a member; give their topics three replicas"
        ))
    }
}
