//! An engine's secrets, and who trusts and presents what while its CAs are replaced.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use crate::api::Digest;
use crate::names::Revision;

/// What every member must hold alike for one engine. Made when the engine is founded.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Secrets {
    /// Tells this founding or restore from any other of the same name.
    pub token: String,
    /// The superuser's first, for an engine that has one.
    pub password: String,
    /// Absent without TLS.
    pub authorities: Option<Authorities>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rotation: Option<Box<Rotation>>,
    /// Of the clients' keys that are passwords, by their users.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub passwords: BTreeMap<String, String>,
    /// Each that the engine may have for the operator's own user. It is to have the last.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub operator_passwords: Vec<String>,
}

impl Secrets {
    /// As in the shared Secret of a member with no pool.
    pub fn are_absent(&self) -> bool {
        self.token.is_empty()
    }

    /// The certificates above a CA of the user's. Some TLS libraries trust no chain that stops short of a root.
    pub fn chains(&self) -> String {
        self.clients_authorities()
            .filter_map(|it| it.chain.as_deref())
            .collect()
    }

    /// The present one, and during a rotation the next.
    pub fn clients_authorities(&self) -> impl Iterator<Item = &Authority> {
        let all = (self.authorities.iter()).chain(self.rotation.iter().map(|it| &it.next));
        all.map(|it| &it.clients)
    }

    /// The token of the engine that a restore makes. With the old one, etcd would give it the old
    /// cluster id, and it would join any old broker that it met.
    pub fn token_after(&self, restore: Revision) -> String {
        let digest = Sha256::digest(format!("{} {restore}", self.token));
        format!("{digest:.16x}")
    }

    /// The word by which an agent knows the operator.
    pub fn agent_token(&self) -> String {
        format!("{:x}", Sha256::digest(format!("agent {}", self.password)))
    }

    pub fn stage_of_rotation(&self) -> Option<Digest> {
        let rotation = self.rotation.as_ref()?;
        Some(Digest::of(&(
            rotation.id,
            rotation.stage,
            &rotation.next.clients.certificate,
        )))
    }

    /// The key that signs a holder's certificate. Its own certificate comes first, and is followed
    /// by any other that the holder must trust. `None` without TLS.
    pub fn authority_for(&self, holder: Holder) -> Option<Authority> {
        let pick = |both: &Authorities| match holder {
            Holder::PeerPort => both.peers.clone(),
            Holder::ClientPort | Holder::Client => both.clients.clone(),
        };
        let old = pick(self.authorities.as_ref()?);
        let Some(rotation) = &self.rotation else {
            return Some(old);
        };
        let new = pick(&rotation.next);
        Some(match (rotation.stage, holder) {
            (RotationStage::Trusting, _) => old.also_trusting(&new),
            (RotationStage::Dropping, Holder::PeerPort | Holder::ClientPort) => new,
            // An application that has not reloaded knows only the old CA, and must still connect.
            (_, Holder::ClientPort) => old.also_trusting(&new),
            (_, Holder::PeerPort | Holder::Client) => new.also_trusting(&old),
        })
    }
}

/// Who has a certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holder {
    PeerPort,
    ClientPort,
    /// An application, an agent or the operator.
    Client,
}

/// The replacement of both CAs. It is in the shared Secret, so even a new group finishes it.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rotation {
    /// The revision at which it was asked for.
    pub id: Revision,
    pub next: Authorities,
    pub stage: RotationStage,
}

/// Each stage works beside the one before it, and begins only when every member has finished that.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum RotationStage {
    /// A rollout has every broker trust both CAs.
    Trusting,
    /// Peers and clients are given certificates from the new CAs.
    Issuing,
    /// They have them, and a person has yet to say that the applications have reloaded.
    Awaiting,
    /// A rollout has every broker trust the new CAs alone.
    Dropping,
}

/// Two, so that a client's certificate opens no broker's peer port.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Authorities {
    pub peers: Authority,
    pub clients: Authority,
}

/// A certificate authority, as PEM.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Authority {
    pub certificate: String,
    pub key: String,
    /// Of a CA that is the user's: the certificates above it. No broker trusts them, or every
    /// certificate in the company would be a key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub chain: Option<String>,
}

impl Authority {
    pub fn is_the_users(&self) -> bool {
        self.chain.is_some()
    }

    fn also_trusting(mut self, other: &Self) -> Self {
        self.certificate += &other.certificate;
        self
    }
}

impl std::fmt::Debug for Secrets {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Secrets").finish_non_exhaustive()
    }
}

impl std::fmt::Debug for Authority {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Authority").finish_non_exhaustive()
    }
}
