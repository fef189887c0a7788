//! A member gives only what it has consented to: to its pods, and in its namespaces.

use std::collections::BTreeSet;

use crate::api::{Digest, NamespaceConsent, Problem, Reason, Spec, labels};
use crate::names::MemberName;
use crate::plan::observed::{Situation, Survey};
use crate::plan::record::{Change, Changes, Fleet, Record};
use crate::text::list;

/// Refuses a spec whose pods would get more in some member than that member allows.
pub fn check_pods(
    spec: &Spec,
    digest: &Digest,
    record: &Record,
    now: &Situation<'_>,
) -> Result<(), Problem> {
    let members = BTreeSet::from_iter(spec.pools.iter().map(|pool| &pool.member));
    // A member's own copy of this spec is an author's word there, or a mirror of what was in force.
    let has_it = |member: &&MemberName| {
        record
            .copies
            .get(*member)
            .is_some_and(|it| it.digest == *digest)
    };
    let in_force = record.spec();
    members
        .into_iter()
        .filter(|member| !has_it(member))
        .try_for_each(|member| {
            let allowed = in_force.as_ref().map(|it| it.privileges_in(member));
            check(
                &spec.privileges_in(member) - &allowed.unwrap_or_default(),
                member,
                now,
            )
        })
}

/// The templates of an engine that is adopted come from a Secret, which a tenant of some other member
/// may have written.
pub fn check_adoption(fleet: &Fleet, spec: &Spec, now: &Situation<'_>) -> Result<(), Problem> {
    let members = BTreeSet::from_iter(fleet.pools.values().map(|pool| &pool.member));
    (members.into_iter()).try_for_each(|member| {
        check(
            &privileges_in(fleet, member) - &spec.privileges_in(member),
            member,
            now,
        )
    })
}

fn check(
    mut asked: BTreeSet<String>,
    member: &MemberName,
    now: &Situation<'_>,
) -> Result<(), Problem> {
    // What it ran before the group lost its records stays allowed.
    if let Some(held) = now.report(member).map(|report| &report.holdings) {
        let of_spec = held
            .earlier_spec
            .iter()
            .filter_map(|raw| Some(raw.parse().ok()?.privileges_in(member)));
        let of_pods = held
            .earlier_engine
            .iter()
            .map(|(_, engine)| privileges_in(&engine.fleet, member));
        asked = of_spec
            .chain(of_pods)
            .fold(asked, |asked, had| &asked - &had);
    }
    let namespace = &now.key.namespace;
    if asked.is_empty() || consent_of(member, namespace, now).trusts_members {
        return Ok(());
    }
    let message = format!(
        "the pods in {member} would get {}, and {member} has not consented. There, apply this same \
         manifest, or run `kubectl label namespace {namespace} {}=true`",
        list(asked),
        labels::TRUST_MEMBERS
    );
    Err(Problem::new(Reason::NoConsent, message))
}

fn privileges_in(fleet: &Fleet, member: &MemberName) -> BTreeSet<String> {
    let pools = fleet.pools.values().filter(|pool| pool.member == *member);
    let digests = pools.flat_map(|pool| pool.canary.iter().chain([&pool.template, &pool.target]));
    let templates = digests.filter_map(|digest| fleet.templates.get(digest));
    templates.flat_map(|it| it.privileges()).collect()
}

fn consent_of(member: &MemberName, namespace: &str, now: &Situation<'_>) -> NamespaceConsent {
    let consent = now
        .members
        .get(member)
        .and_then(|it| it.consents.get(namespace));
    consent.cloned().unwrap_or_default()
}

/// What `member` will say of the clients' Secrets, as far as the leader can tell beforehand.
pub fn foresee_secrets(
    spec: &Spec,
    fleet: &Fleet,
    member: &MemberName,
    now: &Situation<'_>,
) -> Result<(), Problem> {
    let mut clients = spec
        .clients
        .iter()
        .filter(|_| fleet.gives_secrets_to(spec, member));
    clients.try_for_each(|client| {
        let (home, namespace) = (&now.key.namespace, client.namespace(&now.key.namespace));
        let consent = consent_of(member, namespace, now).check_secrets(namespace, home);
        consent.map_err(|why| {
            Problem::new(
                Reason::NoConsent,
                format!(
                    "the client {} gets no Secret, as {why}, after creating it if need be",
                    client.name
                ),
            )
        })
    })
}

impl Fleet {
    /// Whoever creates the namespace in any other member must not get the keys by that.
    pub fn gives_secrets_to(&self, spec: &Spec, member: &MemberName) -> bool {
        self.has_pool_in(member)
            || spec.client_members.contains(member)
            || self
                .grandfathered
                .as_ref()
                .is_none_or(|it| it.contains(member))
    }
}

/// A member keeps that right until it has lost the Secrets, or the spec has spoken of it.
pub fn follow_client_members(survey: &Survey<'_>) -> Option<Changes> {
    let Survey {
        spec, fleet, now, ..
    } = survey;
    let mut members = fleet
        .grandfathered
        .clone()
        .unwrap_or_else(|| now.members.keys().cloned().collect());
    members.retain(|member| {
        let has_none = survey
            .fresh_report(member)
            .is_some_and(|it| !it.holdings.objects);
        !has_none && !spec.has_pool_in(member) && !spec.client_members.contains(member)
    });
    let grandfathered = Some(members)
        .filter(|it| Some(it) != fleet.grandfathered.as_ref())?
        .into();
    Some(vec![Change::Fleet(Fleet {
        grandfathered,
        ..Fleet::clone(fleet)
    })])
}
