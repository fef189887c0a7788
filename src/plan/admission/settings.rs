//! Refuses a setting that would stop the engine or do nothing, unless the engine has it already.
//!
//! An earlier version accepted `quota-backend-byte`, and etcd ignores it. Refusing that key now
//! would block its owner's next image, so there it is only warned of.

use super::versions;
use crate::api::{Action, Feature, PodTemplate, Problem, Reason, SecretKey, Settings, Spec};
use crate::consensus::Format;
use crate::plan::observed::{Situation, Survey};
use crate::plan::record::{Change, Changes, Engine, Record};
use crate::plan::rules::{Rules, Setting, check_feature};
use crate::plan::steps::{Cause, StepKind, Want};

pub fn check(spec: &Spec, record: &Record, now: &Situation<'_>) -> Result<(), Problem> {
    let rules = (now.rules)(spec.engine);
    let earlier = Earlier::of(record, record.engine().or(now.earlier_engine()));
    let invalid = |message| Err(Problem::new(Reason::InvalidSpec, message));

    for (key, value) in checked(spec) {
        let mut had = earlier.configs.iter().filter_map(|config| config.get(key));
        if had.clone().any(|had| had == value) {
            continue;
        }
        match rules.judge_setting(&spec.image, key, value) {
            Setting::Unknown(message) if had.next().is_none() => return invalid(message),
            Setting::Wrong(message) => return invalid(message),
            Setting::Plain | Setting::Unknown(_) => {}
        }
    }
    let is_new = |conflict: &String| {
        !earlier
            .configs
            .iter()
            .any(|it| rules.conflicts(it).contains(conflict))
    };
    if let Some(conflict) = conflicts(spec, rules).into_iter().find(is_new) {
        return invalid(conflict);
    }
    for (key, value) in spec
        .config
        .iter()
        .filter(|(_, it)| it.get(SecretKey::FIELD).is_some())
    {
        let what = format!("the secretKeyRef of spec.config.{key}");
        check_feature(now.rules, spec.engine, Feature::SecretSettings, &what).or_else(invalid)?;
        if SecretKey::in_setting(value).is_none() {
            return invalid(format!("{what} needs a name and a key"));
        }
        versions::check_format(Format(3), "a setting from a Secret", now)?;
    }
    let mut new = variables(spec).filter(|name| !earlier.variables.contains(name));
    (new.try_for_each(|name| rules.check_variable(&name))).or_else(invalid)
}

/// What would be refused, were it new.
pub fn warnings(spec: &Spec, rules: &dyn Rules) -> Vec<String> {
    const MOST: usize = 5;
    let of_settings = checked(spec).filter_map(|(key, value)| {
        match rules.judge_setting(&spec.image, key, value) {
            Setting::Unknown(message) | Setting::Wrong(message) => Some(message),
            Setting::Plain => None,
        }
    });
    let names = std::collections::BTreeSet::from_iter(variables(spec));
    let of_variables = (names.iter()).filter_map(|name| rules.check_variable(name).err());
    of_settings
        .chain(conflicts(spec, rules))
        .chain(of_variables)
        .take(MOST)
        .collect()
}

impl Survey<'_> {
    /// What an engine that takes settings while it runs is to be given.
    fn wanted_settings(&self) -> Settings {
        let given = &self.fleet.settings.0;
        let mut wanted = self.spec.config.clone();
        // With a digest of each member's value, a change to its Secret is a change of the setting.
        for (key, value) in wanted
            .iter_mut()
            .filter(|(_, it)| SecretKey::in_setting(it).is_some())
        {
            value["digests"] = given
                .get(key)
                .and_then(|it| it.get("digests"))
                .cloned()
                .unwrap_or_default();
            for (member, report) in self.now.reports() {
                if let Some(digest) = report.setting_digests.get(key) {
                    value["digests"][member.as_str()] = digest.to_string().into();
                }
            }
        }
        if self.now.has_newest_format() {
            for (key, value) in self.rules.maintenance().safe_defaults(self) {
                wanted.entry(key).or_insert(value);
            }
        }
        wanted
    }

    pub fn configuration(&self) -> Option<Want<'static>> {
        let set = self
            .rules
            .has(Feature::LiveSettings)
            .then(|| self.wanted_settings())?;
        let given = &self.fleet.settings.0;
        let unset = Vec::from_iter(given.keys().filter(|key| !set.contains_key(*key)).cloned());
        let cause = Cause::of("the engine's settings differ from it");
        (*given != set)
            .then(|| Want::of_engine(StepKind::Configure, cause, Action::Configure { set, unset }))
    }
}

/// A member that was cut off may have applied older settings late, or a person may have.
pub fn note_strayed(survey: &Survey<'_>) -> Option<Changes> {
    let fresh = survey
        .now
        .members
        .keys()
        .filter_map(|member| survey.fresh_report(member));
    let mut strayed = Vec::from_iter(fresh.flat_map(|report| report.strayed.clone()));
    strayed.retain(|key| survey.fleet.settings.0.contains_key(key));
    strayed.first()?;
    let mut fleet = survey.fleet.clone();
    fleet.settings.doubt(strayed);
    Some(vec![Change::Fleet(fleet)])
}

fn conflicts(spec: &Spec, rules: &dyn Rules) -> Vec<String> {
    rules.conflicts(
        &checked(spec)
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect(),
    )
}

fn checked(spec: &Spec) -> impl Iterator<Item = (&String, &serde_json::Value)> {
    (spec.config.iter()).filter(|(key, _)| !spec.unchecked_config.contains(key))
}

fn variables(spec: &Spec) -> impl Iterator<Item = String> {
    (spec.pools.iter()).flat_map(|pool| variables_in(&spec.pod_template_of(pool)))
}

fn variables_in(template: &PodTemplate) -> Vec<String> {
    Vec::from_iter(template.env.iter().flatten().map(|it| it.name.clone()))
}

/// What the spec in force has, or the engine that is about to be adopted.
#[derive(Default)]
struct Earlier {
    configs: Vec<Settings>,
    variables: Vec<String>,
}

impl Earlier {
    fn of(record: &Record, engine: Option<&Engine>) -> Self {
        let mut earlier = Self::default();
        if let Some(spec) = record.spec() {
            earlier.variables.extend(variables(&spec));
            earlier.configs.push(spec.config);
        }
        for template in engine.iter().flat_map(|it| it.fleet.templates.values()) {
            (earlier.variables).extend(variables_in(&template.pod_template));
            earlier.configs.push(template.config.clone());
        }
        earlier
    }
}
