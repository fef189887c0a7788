//! Whether each member allows what the StretchClusters ask of it.

use super::workloads::specs;
use super::{Findings, Site};
use crate::api::{Consents, Spec, labels};
use crate::names::{ClusterKey, MemberName};
use crate::text::list;

pub fn check(sites: &[Site], findings: &mut Findings) {
    let specs = specs(sites, findings);
    findings.fine = "every member allows what is asked of it".to_owned();
    for site in sites {
        let Some((member, namespaces)) = site.member().zip(findings.known(site, &site.namespaces))
        else {
            continue;
        };
        let place = Place {
            site,
            member,
            namespaces,
        };
        for (key, spec) in &specs {
            place.check_pods(key, spec, findings);
            place.check_secrets(key, spec, findings);
        }
    }
}

struct Place<'a> {
    site: &'a Site,
    member: &'a MemberName,
    namespaces: &'a Consents,
}

impl Place<'_> {
    /// What its own copy has is in force already, or is the word of an author there.
    fn check_pods(&self, key: &ClusterKey, spec: &Spec, findings: &mut Findings) {
        let (site, namespace) = (self.site, &*key.namespace);
        let allowed = site.spec_of(key).map(|own| own.privileges_in(self.member));
        let asked = &spec.privileges_in(self.member) - &allowed.unwrap_or_default();
        if !asked.is_empty()
            && !self
                .namespaces
                .get(namespace)
                .is_some_and(|it| it.trusts_members)
        {
            findings.fault(
                format!("the pods of {key} in {site} would get {}, to which it has not consented", list(asked)),
                format!(
                    "apply the same manifest there, or run `kubectl --context {} label namespace {namespace} {}=true`",
                    site.context,
                    labels::TRUST_MEMBERS
                ),
            );
        }
    }

    fn check_secrets(&self, key: &ClusterKey, spec: &Spec, findings: &mut Findings) {
        let (site, home) = (self.site, &*key.namespace);
        let gets_them = spec.has_pool_in(self.member) || spec.client_members.contains(self.member);
        for client in spec
            .clients
            .iter()
            .filter(|it| gets_them && it.namespace(home) != home)
        {
            let namespace = client.namespace(home);
            let why = match self.namespaces.get(namespace) {
                None => Err(format!(
                    "the namespace {namespace} is missing; create it, with the annotation {}={home}",
                    labels::SECRETS_FROM
                )),
                Some(_) if !site.watches(namespace) => Err(format!(
                    "the operator does not watch the namespace {namespace}; add it to watchNamespaces"
                )),
                Some(consent) => consent.check_secrets(namespace, home),
            };
            if let Err(why) = why {
                findings.told_fault(format!(
                    "in {site}, the client {} of {key} gets no Secret, as {why}",
                    client.name
                ));
            }
        }
    }
}
