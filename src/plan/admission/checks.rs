//! Refuses a spec that can never work, before any broker is touched.
//!
//! The CRD refuses what the object alone shows. What is left depends on the engine, or on what runs.

use super::load::Load;
use super::{consent, limits, settings, versions};
use crate::api::{Backup, Client, Pool, Problem, Quantity, RawSpec, Reason, Source, Spec};
use crate::consensus::Format;
use crate::names::MemberName;
use crate::pki;
use crate::plan::observed::{CopyReport, Situation, Withheld};
use crate::plan::record::{Fleet, Record};
use crate::plan::rules::check_feature;
use crate::text::list;

pub fn admit<'a>(
    copy: &'a CopyReport,
    record: &Record,
    now: &Situation<'_>,
) -> Result<(&'a RawSpec, Spec), Problem> {
    if copy.withheld == Some(Withheld::TooDeep) {
        return Err(invalid(format!(
            "it is nested more than {} levels deep; flatten config",
            RawSpec::MAX_DEPTH
        )));
    }
    let raw = copy
        .spec
        .as_ref()
        .ok_or_else(|| limits::too_large(copy.largest_field.clone()))?;
    let spec = raw.parse().map_err(unreadable)?;
    versions::check_readable(&spec, now)?;
    if spec.backup.as_ref().is_some_and(Backup::has_interval) {
        versions::check_format(Format(3), "a schedule with @every", now)?;
    }
    let rules = (now.rules)(spec.engine);
    let fleet = record.fleet();
    limits::check_size(raw, &spec, fleet, rules)?;
    check_volumes(&spec)?;
    for name in spec.extra_names() {
        pki::check_name(name).map_err(|it| invalid(format!("in spec.tls.extraNames, {it}")))?;
    }
    for (field, feature) in spec.features() {
        check_feature(now.rules, spec.engine, feature, &format!("spec.{field}"))
            .map_err(invalid)?;
    }
    rules.check_spec(&spec).map_err(invalid)?;
    spec.backup
        .iter()
        .try_for_each(Backup::check)
        .map_err(invalid)?;
    spec.source
        .iter()
        .try_for_each(Source::check)
        .map_err(invalid)?;
    check_clients(&spec, now)?;
    if spec.has_shared_client() && record.spec().is_some_and(|it| !it.has_shared_client()) {
        versions::check_format(Format(3), "a new key for the shared client", now)?;
    }
    spec.check_external_services().map_err(invalid)?;
    check_members(
        "preferredLeaders",
        |it| it.preferred_leaders,
        &spec,
        record,
        now,
    )?;
    check_members("clientMembers", |it| it.client_members, &spec, record, now)?;
    if spec.authority_secret().is_some() && !spec.shape().tls {
        return Err(invalid("spec.tls.authoritySecretName needs TLS".to_owned()));
    }
    settings::check(&spec, record, now)?;
    if let Some(refusal) = &copy.refusal {
        return Err(invalid(refusal.clone()));
    }

    let in_force = record.raw_spec().zip(record.spec());
    let before = (in_force.as_ref()).map_or_else(Load::default, |(raw, it)| Load::of(raw, it));
    limits::check_room((now.load)(), before, Load::of(raw, &spec))?;

    consent::check_pods(&spec, &copy.digest, record, now)?;
    let Some(fleet) = fleet else {
        return Ok((raw, spec));
    };
    check_fit(&spec, fleet)?;

    if in_force.is_none_or(|(_, in_force)| in_force.image != spec.image) {
        let last_seen = record.last_seen.values();
        let running = lowest_version(last_seen.filter_map(|it| it.version.as_deref()));
        check_image(&spec, fleet, running, now)?;
    }
    Ok((raw, spec))
}

fn check_clients(spec: &Spec, now: &Situation<'_>) -> Result<(), Problem> {
    if spec.needs_authentication() && !spec.shape().tls {
        let message =
            "spec.clients and spec.sharedClient need TLS, as a client is known by its certificate";
        return Err(invalid(message.to_owned()));
    }
    Client::check_all(&spec.clients).map_err(invalid)?;
    for (client, pool) in
        (spec.clients.iter()).flat_map(|it| spec.pools.iter().map(move |pool| (it, pool)))
    {
        let secret = now.key.client_secret_name(&client.name);
        if now.key.pool_secret_names(&pool.name).contains(&secret) {
            return Err(invalid(format!(
                "the client {} and the pool {} would both need the Secret {secret}; rename the client",
                client.name, pool.name
            )));
        }
    }
    Ok(())
}

/// A member that has been lost may stay in the list, or the spec that takes its pools out would be refused.
fn check_members(
    field: &str,
    listed: fn(Spec) -> Vec<MemberName>,
    spec: &Spec,
    record: &Record,
    now: &Situation<'_>,
) -> Result<(), Problem> {
    let in_force = record.spec().map(listed).unwrap_or_default();
    let is_known = |member: &MemberName| {
        now.members.contains_key(member) || in_force.contains(member) || spec.has_pool_in(member)
    };
    match listed(spec.clone()).iter().find(|it| !is_known(it)) {
        Some(unknown) => Err(invalid(format!(
            "spec.{field} has {unknown}, which is not a member of the group ({})",
            list(now.members.keys())
        ))),
        None => Ok(()),
    }
}

fn check_volumes(spec: &Spec) -> Result<(), Problem> {
    let is_empty = |pool: &&Pool| (spec.storage_of(pool).size).is_some_and(|it| it.millis() == 0);
    match spec.pools.iter().find(is_empty) {
        Some(pool) => Err(invalid(format!(
            "storage.size of pool {} must be above zero",
            pool.name
        ))),
        None => Ok(()),
    }
}

/// An image whose tag has no version is judged later, by what an agent finds in it.
pub fn check_image(
    spec: &Spec,
    fleet: &Fleet,
    running: Option<&str>,
    now: &Situation<'_>,
) -> Result<(), Problem> {
    let version = (now.rules)(spec.engine).version_of(&spec.image);
    version.map_or(Ok(()), |version| {
        check_version(&version, fleet, running, now)
    })
}

/// Refuses a version that cannot open the brokers' data. Until a broker has said which version is
/// `running`, as after an adoption, the images that the brokers were last given say it.
pub fn check_version(
    next: &str,
    fleet: &Fleet,
    running: Option<&str>,
    now: &Situation<'_>,
) -> Result<(), Problem> {
    let rules = (now.rules)(fleet.shape.engine);
    let with_data = fleet.templates.values().filter(|_| fleet.is_open());
    let tagged = Vec::from_iter(with_data.filter_map(|it| rules.version_of(&it.image)));
    let Some(version) = running.or_else(|| lowest_version(tagged.iter().map(String::as_str)))
    else {
        return Ok(());
    };
    (rules.check_upgrade(version, next))
        .map_err(|message| Problem::new(Reason::UnsupportedVersion, message))
}

/// Refuses a change to what brokers that exist cannot change.
pub fn check_fit(spec: &Spec, fleet: &Fleet) -> Result<(), Problem> {
    if spec.shape() != fleet.shape {
        return Err(invalid(
            "engine, networking.mode and tls.enabled must stay as they were when the engine was \
             founded"
                .to_owned(),
        ));
    }
    for pool in &spec.pools {
        let Some(state) = fleet.pools.get(&pool.name) else {
            continue;
        };
        let storage = spec.storage_of(pool);
        let millis = |size: &Option<Quantity>| size.as_ref().map(Quantity::millis);
        let change = if pool.member != state.member {
            format!("cannot move from {} to {}", state.member, pool.member)
        } else if storage.storage_class_name != state.storage.storage_class_name {
            "cannot change its storage class".to_owned()
        } else if millis(&storage.size) < millis(&state.storage.size) {
            "cannot shrink its volumes".to_owned()
        } else {
            continue;
        };
        return Err(invalid(format!(
            "pool {} {change}; give the pool a new name, and its brokers are replaced one by one",
            pool.name
        )));
    }
    Ok(())
}

/// Compares by the numbers in a version, so that 3.10 is above 3.9.
pub fn lowest_version<'a>(versions: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    versions.min_by_key(|version| {
        let numbers = version.split(|c: char| !c.is_ascii_digit());
        numbers
            .filter_map(|number| number.parse().ok())
            .collect::<Vec<u64>>()
    })
}

fn invalid(message: String) -> Problem {
    Problem::new(Reason::InvalidSpec, message)
}

fn unreadable(error: serde_json::Error) -> Problem {
    let cause = error.to_string();
    // The API server has pruned what its CRD does not know, so that CRD is newer than we are.
    if cause.starts_with("unknown ") {
        let message = format!("{cause}; upgrade the operator in every member, or take that out");
        return Problem::new(Reason::OperatorTooOld, message);
    }
    invalid(cause)
}
