//! Notes each member that leaves with an engine's keys, until a rotation has made them useless.

use std::collections::BTreeSet;

use crate::api::{Client, Feature, Spec};
use crate::names::ClusterKey;
use crate::plan::observed::Survey;
use crate::plan::record::{Change, Changes, Custody, Engine, Fleet};
use crate::text::list;

pub fn note_departures(survey: &Survey<'_>) -> Option<Changes> {
    let Survey { fleet, now, .. } = *survey;
    let mut custody = fleet.custody.clone();
    custody.members = now.members.keys().cloned().collect();
    for member in fleet.custody.members.difference(&custody.members) {
        if fleet.shape.tls {
            custody
                .left_with_authorities
                .insert(member.clone(), now.read);
        }
        if survey.rules.has(Feature::Passwords) || survey.rules.has(Feature::Roles) {
            custody.left_with_passwords.insert(member.clone(), now.read);
        }
    }
    // The oldest password that still works.
    let issued = fleet.clients.as_ref().and_then(|clients| {
        let shared = (!clients.is_shared_retired).then_some(clients.issued_shared_key);
        clients
            .issued
            .values()
            .copied()
            .map(Some)
            .chain(shared)
            .min()
            .unwrap_or(Some(now.read))
    });
    custody
        .left_with_authorities
        .retain(|member, _| !now.members.contains_key(member));
    custody
        .left_with_passwords
        .retain(|member, left| !now.members.contains_key(member) && Some(*left) >= issued);
    (custody != fleet.custody).then(|| {
        vec![Change::Fleet(Fleet {
            custody,
            ..fleet.clone()
        })]
    })
}

impl Engine {
    /// What a person will have to do once the rotation that is under way has ended.
    pub fn request_after_rotation(&self, key: &ClusterKey, spec: &Spec) -> Option<String> {
        let (mut custody, began) = (
            self.fleet.custody.clone(),
            self.secrets.rotation.as_ref()?.id,
        );
        custody
            .left_with_authorities
            .retain(|_, left| *left >= began);
        custody.request(key, spec)
    }
}

impl Custody {
    /// What a person has yet to do.
    pub fn request(&self, key: &ClusterKey, spec: &Spec) -> Option<String> {
        let (authorities, passwords) = (&self.left_with_authorities, &self.left_with_passwords);
        let ways = ways_to_shut_out(key, spec, !authorities.is_empty(), !passwords.is_empty())?;
        let members = BTreeSet::from_iter(authorities.keys().chain(passwords.keys()));
        Some(format!(
            "{} left the group with keys that still work; to shut them out, {ways}",
            list(members)
        ))
    }
}

/// For someone who has the engine's CAs, or its passwords.
pub fn ways_to_shut_out(
    key: &ClusterKey,
    spec: &Spec,
    has_authorities: bool,
    has_passwords: bool,
) -> Option<String> {
    let ways = [
        has_authorities.then(|| match spec.authority_secret() {
            Some(secret) => format!(
                "put a CA with a new key in the Secret {}/{secret}",
                key.namespace
            ),
            None => format!("run `stretchplane rotate {key} --ca`"),
        }),
        has_passwords.then(|| match spec.clients.is_empty() {
            true => format!("run `stretchplane rotate {key} --client client`"),
            false => {
                let named = spec.clients.iter().map(|client| &*client.name);
                let all = list(named.chain(spec.has_shared_client().then_some(Client::SHARED)));
                format!("run `stretchplane rotate {key} --client` for each of {all}")
            }
        }),
    ];
    ways.into_iter()
        .flatten()
        .reduce(|a, b| format!("{a}, and {b}"))
}
