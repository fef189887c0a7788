//! Whether each member has what the StretchClusters need there.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::Value;

use super::{Findings, Site};
use crate::api::{Pool, Spec};
use crate::cli::listing::text;
use crate::names::ClusterKey;
use crate::text::list;

const DEFAULT_CLASS: [&str; 2] = [
    "storageclass.kubernetes.io/is-default-class",
    "storageclass.beta.kubernetes.io/is-default-class",
];

pub fn namespaces(sites: &[Site], findings: &mut Findings) {
    let specs = specs(sites, findings);
    findings.fine = match specs.len() {
        0 => "no StretchCluster needs one yet".to_owned(),
        _ => "every StretchCluster's namespace is in every member".to_owned(),
    };
    for site in sites {
        let Some(present) = findings.known(site, &site.namespaces) else {
            continue;
        };
        for (key, spec) in specs
            .iter()
            .filter(|(key, _)| !site.watches(&key.namespace))
        {
            let what = format!("the operator in {site} does not watch the namespace of {key}");
            let remedy = format!(
                "add {} to watchNamespaces there, and upgrade the chart",
                key.namespace
            );
            match pools(spec, site).next().is_some() || site.spec_of(key).is_some() {
                true => findings.fault(what, remedy),
                false => findings.warning(what + ", and has no status or Service for it", remedy),
            }
        }
        let mut missing = BTreeMap::<_, bool>::new();
        for (key, spec) in specs
            .iter()
            .filter(|it| site.watches(&it.0.namespace) && !present.contains_key(&*it.0.namespace))
        {
            *missing.entry(&key.namespace).or_default() |= pools(spec, site).next().is_some();
        }
        for (namespace, has_brokers) in missing {
            let what = format!("{site} lacks the namespace {namespace}");
            let context = &site.context;
            let remedy = format!("kubectl --context {context} create namespace {namespace}");
            if has_brokers {
                findings.fault(what + ", where it is to run brokers", remedy);
            } else {
                findings.warning(what + ", so it has no status or Service for it", remedy);
            }
        }
    }
}

pub fn storage(sites: &[Site], findings: &mut Findings) {
    let specs = specs(sites, findings);
    findings.fine = "every member has the StorageClasses that it needs".to_owned();
    for site in sites {
        let Some(classes) = findings.known(site, &site.storage_classes) else {
            continue;
        };
        let names: BTreeSet<_> = classes
            .iter()
            .map(|it| text(it, "/metadata/name"))
            .collect();
        let mut users = BTreeMap::<_, BTreeSet<_>>::new();
        for (key, spec) in &specs {
            for pool in pools(spec, site) {
                let class = spec.storage_of(pool).storage_class_name;
                users.entry(class).or_default().insert(key);
            }
        }
        let choice = match list(&names) {
            names if names.is_empty() => "it has no StorageClass at all".to_owned(),
            names => format!("it has {names}"),
        };
        // Until there is a StretchCluster, expect one that names no class.
        let needs_default = specs.is_empty() || users.contains_key(&None);
        if needs_default && !classes.iter().any(is_default) {
            findings.fault(
                format!("{site} has no default StorageClass; {choice}"),
                format!(
                    "run `kubectl --context {} annotate storageclass NAME {}=true`, or set \
                     storage.storageClassName in each StretchCluster",
                    site.context, DEFAULT_CLASS[0]
                ),
            );
        }
        for (class, keys) in users {
            // An empty name asks for a volume that has no class.
            if let Some(class) = class.filter(|it| !it.is_empty() && !names.contains(it.as_str())) {
                findings.fault(
                    format!(
                        "{site} lacks the StorageClass {class}, named by {}; {choice}",
                        list(keys)
                    ),
                    "create it there, or name another in that pool's storage",
                );
            }
        }
    }
}

pub fn backups(sites: &[Site], findings: &mut Findings) {
    let specs = specs(sites, findings);
    findings.fine = match specs.iter().any(|(_, spec)| spec.backup.is_some()) {
        true => "every member with brokers could take the backups over".to_owned(),
        false => "no StretchCluster has spec.backup".to_owned(),
    };
    for site in sites {
        for (namespace, secret) in findings
            .known(site, &site.missing_store_secrets)
            .into_iter()
            .flatten()
        {
            let needs_it = |(key, spec): &&(ClusterKey, Spec)| {
                let mut named = spec.backup.iter().flat_map(|backup| backup.store.secrets());
                *key.namespace == **namespace
                    && named.any(|name| name == secret)
                    && pools(spec, site).next().is_some()
            };
            let keys = BTreeSet::from_iter(specs.iter().filter(needs_it).map(|(key, _)| key));
            if !keys.is_empty() {
                findings.warning(
                    format!("{site} lacks the Secret {namespace}/{secret}, so it cannot take the backups of {}", list(keys)),
                    "create it there, as in the other members",
                );
            }
        }
    }
    backup_keys(sites, findings);
}

/// Whichever member takes the backups encrypts to its own first key, and any other may have to restore them.
fn backup_keys(sites: &[Site], findings: &mut Findings) {
    let mut by_secret = BTreeMap::<_, Vec<_>>::new();
    for site in sites {
        for (secret, keyring) in findings.known(site, &site.keyrings).into_iter().flatten() {
            match keyring {
                Ok(keyring) => by_secret.entry(secret).or_default().push((site, keyring)),
                Err(why) => findings.fault(format!("in {site}, {why}"), "mend that Secret"),
            }
        }
    }
    for ((namespace, name), holders) in by_secret {
        let all = BTreeSet::from_iter(holders.iter().flat_map(|(_, keyring)| keyring.names()));
        for (site, keyring) in &holders {
            let lacking = list(
                all.iter()
                    .filter(|key| !keyring.has(key))
                    .map(|key| format!("{key}…")),
            );
            if !lacking.is_empty() {
                findings.fault(
                    format!("the Secret {namespace}/{name} in {site} lacks {lacking}, so it could not restore what another member has encrypted to that"),
                    "give every member the same age.key",
                );
            }
        }
    }
}

/// Every copy in every member, since one that is not accepted yet may be next.
pub(super) fn specs(sites: &[Site], findings: &mut Findings) -> Vec<(ClusterKey, Spec)> {
    let mut specs = Vec::new();
    for site in sites {
        for copy in findings.known(site, &site.copies).into_iter().flatten() {
            let namespace = text(copy, "/metadata/namespace");
            let key = ClusterKey::new(namespace, text(copy, "/metadata/name"));
            match Spec::deserialize(&copy["spec"]) {
                Ok(spec) => specs.push((key, spec)),
                Err(_) => findings.unchecked(format!("this version cannot read the spec of {key}")),
            }
        }
    }
    specs
}

fn pools<'a>(spec: &'a Spec, site: &'a Site) -> impl Iterator<Item = &'a Pool> {
    spec.pools.iter().filter(|pool| site.is(&pool.member))
}

fn is_default(class: &Value) -> bool {
    let annotations = &class["metadata"]["annotations"];
    DEFAULT_CLASS.iter().any(|key| annotations[key] == "true")
}
