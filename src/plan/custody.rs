//! Notes each member that leaves with an engine's keys, until a rotation has made them useless.

use std::collections::BTreeSet;

use super::editor::Editor;
use super::record::Engine;
use super::record::custody::Custody;
use crate::api::Spec;
use crate::names::ClusterKey;
use crate::text::list;

impl Editor<'_> {
    pub fn note_custody(&mut self) {
        let (now, shape) = (self.now, self.fleet.shape);
        let has_passwords = (now.rules)(shape.engine).traits().has_passwords;
        let issued = self
            .fleet
            .clients
            .as_ref()
            .and_then(|it| it.issued_shared_key);
        let custody = &mut self.fleet.custody;
        if !custody.members.iter().eq(now.members.keys()) {
            let before =
                std::mem::replace(&mut custody.members, now.members.keys().cloned().collect());
            let left = || {
                before
                    .difference(&custody.members)
                    .map(|member| (member.clone(), now.read))
            };
            custody
                .left_with_authorities
                .extend(left().filter(|_| shape.tls));
            custody
                .left_with_passwords
                .extend(left().filter(|_| has_passwords));
        }
        (custody.left_with_authorities).retain(|member, _| !now.members.contains_key(member));
        (custody.left_with_passwords)
            .retain(|member, left| !now.members.contains_key(member) && Some(*left) >= issued);
    }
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
        has_passwords.then(|| format!("run `stretchplane rotate {key} --client client`")),
    ];
    ways.into_iter()
        .flatten()
        .reduce(|a, b| format!("{a}, and {b}"))
}
