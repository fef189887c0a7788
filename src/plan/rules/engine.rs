//! What the planner must know of an engine without asking it.

use serde_json::Value;

use super::availability::Availability;
use super::maintenance::Maintenance;
use crate::api::{EngineKind, Feature, Settings, Spec};
use crate::names::ClusterKey;

pub trait Rules: Sync {
    /// As its makers write it.
    fn name(&self) -> &'static str;

    /// What it has. Admission, the CRD's rules, the commands and the manual follow from this list.
    fn features(&self) -> &'static [Feature];

    fn has(&self, feature: Feature) -> bool {
        self.features().contains(&feature)
    }

    /// What a user can do in place of a feature that it lacks.
    fn instead_of(&self, _feature: Feature) -> &'static str {
        "take it out"
    }

    fn membership(&self) -> Membership;

    fn availability(&self) -> &'static dyn Availability;

    fn maintenance(&self) -> &'static dyn Maintenance;

    /// Refuses a spec that this engine can never run, in words for its author.
    fn check_spec(&self, spec: &Spec) -> Result<(), String>;

    /// An engine that takes settings while it runs judges them itself.
    fn judge_setting(&self, _image: &str, _key: &str, _value: &Value) -> Setting {
        Setting::Plain
    }

    /// The settings that are each valid, and that together mean what nobody would want.
    fn conflicts(&self, _settings: &Settings) -> Vec<String> {
        Vec::new()
    }

    /// Refuses a variable that looks like a setting, and that the engine would ignore.
    fn check_variable(&self, _name: &str) -> Result<(), String> {
        Ok(())
    }

    /// What `plan -f` should say of a change, beside its steps.
    fn notes_on_change(&self, _key: &ClusterKey, _before: &Spec, _after: &Spec) -> Vec<String> {
        Vec::new()
    }

    /// The cause and the remedy of an alarm under which the engine refuses writes.
    fn explain_alarm(&self, _alarm: &str) -> Option<&'static str> {
        None
    }

    /// Refuses a version that brokers cannot move to from the lowest that they run.
    fn check_upgrade(&self, running: &str, next: &str) -> Result<(), String>;

    /// The engine's version in an image, if its tag says.
    fn version_of(&self, image: &str) -> Option<String>;

    /// Prints that version, in a container of that image.
    fn version_command(&self) -> &'static [&'static str];
}

/// Gives each engine's rules.
pub type Engines = fn(EngineKind) -> &'static dyn Rules;

/// Refuses `what` in an engine that lacks its feature, and names those that have it.
pub fn check_feature(
    engines: Engines,
    engine: EngineKind,
    feature: Feature,
    what: &str,
) -> Result<(), String> {
    if engines(engine).has(feature) {
        return Ok(());
    }
    let others = EngineKind::ALL
        .map(engines)
        .into_iter()
        .filter(|rules| rules.has(feature));
    let others = Vec::from_iter(others.map(Rules::name)).join(" and ");
    Err(format!(
        "{what} is for {others} only; {}",
        engines(engine).instead_of(feature)
    ))
}

/// How a broker joins and leaves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Membership {
    /// Every broker holds all the data. A new one is given its id beforehand, and has no vote until it is
    /// promoted. A removal takes a moment, and every lost identity is removed before any is added.
    Learners,
    /// The data is spread over the brokers. A new one takes its id and its vote by starting. A removal
    /// moves data to the others, so it takes time, can be called off, and comes after the replacement
    /// has joined. A broker also hands its work over before a restart, and has to be given it back.
    Decommissions,
    /// Every broker holds all the data, and the engine keeps no list of them: the record is that list.
    /// A broker's id is made from its name and its directory.
    Recorded,
}

/// What an engine makes of one entry of `spec.config`.
#[derive(Debug, PartialEq, Eq)]
pub enum Setting {
    Plain,
    /// The engine has no such key. These two hold words for the author.
    Unknown(String),
    /// The engine does not take that value.
    Wrong(String),
}
