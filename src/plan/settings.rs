//! Refuses a setting that would stop the engine or do nothing, unless the engine has it already.
//!
//! An earlier version accepted `quota-backend-byte`, and etcd ignores it. Refusing that key now
//! would block its owner's next image, so there it is only warned of.

use super::record::{Engine, Record};
use super::situation::Situation;
use super::view::{Rules, Setting};
use crate::api::{PodTemplate, Problem, Reason, Settings, Spec};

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
    of_settings.chain(of_variables).take(MOST).collect()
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
