//! Whether each cluster has the same CRDs, and an operator that runs and has its rights.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::ResourceExt;
use serde::Deserialize;

use super::{Findings, Site};
use crate::api;
use crate::text::list;

const VERSION: &str = env!("CARGO_PKG_VERSION");

pub fn crds(sites: &[Site], findings: &mut Findings) {
    findings.fine = format!(
        "installed in {}, as version {VERSION} has them",
        list(sites)
    );
    let ours = api::crds(crate::engine::check_feature)
        .map(|crd| CustomResourceDefinition::deserialize(crd).ok());
    let ours: Vec<_> = ours.into_iter().flatten().collect();
    let installed = sites.iter();
    let installed: Vec<_> = installed
        .filter_map(|site| Some((site, findings.known(site, &site.crds)?)))
        .collect();

    for (site, crds) in &installed {
        let names = ours.iter().map(ResourceExt::name_any);
        let missing = list(names.filter(|name| !crds.contains_key(name)));
        if !missing.is_empty() {
            findings.fault(
                format!("{site} lacks {missing}"),
                format!(
                    "install the chart there with crds.enabled=true, or run `stretchplane crds | \
                     kubectl --context {} apply --server-side -f -`",
                    site.context
                ),
            );
        }
    }
    for our in &ours {
        let name = our.name_any();
        let theirs = installed.iter();
        let theirs: Vec<_> = theirs
            .filter_map(|(site, crds)| Some((*site, &crds.get(&name)?.spec.versions)))
            .collect();
        let others = theirs.iter().filter(|(_, it)| **it != our.spec.versions);
        let others = list(others.map(|(site, _)| site));
        if theirs.windows(2).any(|pair| pair[0].1 != pair[1].1) {
            findings.fault(
                format!(
                    "{name} differs between members; it is not version {VERSION}'s in {others}"
                ),
                "upgrade the chart to the same version in every member",
            );
        } else if !others.is_empty() {
            findings.warning(
                format!("{name} is not as this command, version {VERSION}, has it"),
                "use the command of the chart's version; if this is it, apply `stretchplane crds`",
            );
        }
    }
}

pub fn operators(sites: &[Site], findings: &mut Findings) {
    for site in sites {
        let (Err(cause), namespace) = (&site.view, &site.namespace) else {
            continue;
        };
        if site.lacks_namespace {
            findings.fault(
                format!("{site} has no namespace {namespace}"),
                "run `stretchplane bootstrap` and install the chart, or pass the right --namespace",
            );
        } else if site.is_forbidden_to_ask {
            findings.unchecked(format!("{site}: {cause}"));
        } else if let Ok(None) = site.installation {
            findings.fault(
                format!("{site} has no operator in the namespace {namespace}: {cause}"),
                "install the chart there",
            );
        } else {
            let troubles = list(&site.pod_troubles);
            let cause = if troubles.is_empty() {
                cause
            } else {
                &troubles
            };
            findings.fault(
                format!("the operator in {site} does not answer: {cause}"),
                format!(
                    "mend the other faults there, then read `kubectl --context {} -n {namespace} \
                     logs deployment/stretchplane`",
                    site.context
                ),
            );
        }
    }

    let mut versions = BTreeMap::<_, BTreeSet<_>>::new();
    for said in super::group::descriptions(sites).values() {
        versions
            .entry(&said.version)
            .or_default()
            .insert(&said.member);
        for notice in &said.notices {
            findings.told_fault(format!("{}: {notice}", said.member));
        }
    }
    findings.fine = format!("running, at version {}", list(versions.keys()));
    if versions.len() > 1 {
        let each = versions.iter();
        let each = each.map(|(version, members)| format!("{version} in {}", list(members)));
        findings.warning(
            format!("versions differ: {}", Vec::from_iter(each).join("; ")),
            "finish the upgrade, one member at a time",
        );
    }
}

pub fn rights(sites: &[Site], findings: &mut Findings) {
    findings.fine = "each operator's service account has every right that it needs".to_owned();
    for site in sites {
        let mut verbs = BTreeMap::<_, Vec<_>>::new();
        for right in findings
            .known(site, &site.missing_rights)
            .into_iter()
            .flatten()
        {
            let scope = right
                .namespace
                .as_ref()
                .map_or(String::new(), |name| format!(" in {name}"));
            let resource = format!("{}{scope}", right.resource);
            // Two API groups have a resource of one name.
            let missing = verbs.entry(resource).or_default();
            if !missing.contains(&right.verb) {
                missing.push(right.verb);
            }
        }
        if let Some(installed) = site.installed().filter(|_| !verbs.is_empty()) {
            let each = verbs.iter();
            let each = each.map(|(resource, verbs)| format!("{} {resource}", verbs.join(",")));
            findings.fault(
                format!(
                    "in {site}, the service account {} may not {}",
                    installed.service_account,
                    Vec::from_iter(each).join("; ")
                ),
                "upgrade the chart there with rbac.create=true, or grant what its roles do",
            );
        }
    }
}
