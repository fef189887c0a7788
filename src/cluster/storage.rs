//! Raft's state, kept in Secrets in the member's own API server.
//!
//! Only bytes move here. Each call is one request, and reads are never served from a cache.

use std::collections::BTreeMap;

use bytes::Bytes;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{DeleteParams, ListParams, ObjectMeta, PostParams};
use kube::{Api, Client};

use super::client::{describe, is_conflict, is_not_found};
use crate::consensus::{Handle, HeadVersion, Storage, StorageError, StoredHead, Swap};

const HEAD: &str = "stretchplane-raft-head";
const CHUNK_PREFIX: &str = "stretchplane-raft-chunk-";
/// Is `head` or `chunk`.
const PART_LABEL: &str = "stretchplane.dev/raft";
const KEY: &str = "raft";

#[derive(Clone)]
pub struct SecretStorage(Api<Secret>);

impl SecretStorage {
    pub fn new(client: Client) -> Self {
        Self(Api::default_namespaced(client))
    }
}

impl Storage for SecretStorage {
    async fn read_head(&self) -> Result<Option<StoredHead>, StorageError> {
        let head = self.0.get_opt(HEAD).await.map_err(failure)?;
        Ok(head.map(|head| StoredHead {
            version: version(&head.metadata),
            bytes: contents(head),
        }))
    }

    async fn swap_head(
        &self,
        expected: Option<&HeadVersion>,
        bytes: Bytes,
    ) -> Result<Swap, StorageError> {
        let mut head = secret(HEAD.to_owned(), "head", bytes);
        let params = PostParams::default();
        let written = match expected {
            Some(expected) => {
                head.metadata.uid = Some(expected.uid.clone());
                head.metadata.resource_version = Some(expected.resource_version.clone());
                self.0.replace(HEAD, &params, &head).await
            }
            None => self.0.create(&params, &head).await,
        };
        match written {
            Ok(head) => Ok(Swap::Done(version(&head.metadata))),
            Err(error) if is_conflict(&error) => Ok(Swap::Conflict),
            // On a create it is the namespace that is missing.
            Err(error) if is_not_found(&error) && expected.is_some() => Ok(Swap::Conflict),
            Err(error) => Err(failure(error)),
        }
    }

    async fn create_chunk(&self, name: &str, bytes: Bytes) -> Result<(), StorageError> {
        let mut chunk = secret(format!("{CHUNK_PREFIX}{name}"), "chunk", bytes);
        chunk.immutable = Some(true);
        match self.0.create(&PostParams::default(), &chunk).await {
            Err(error) if !is_conflict(&error) => Err(failure(error)),
            _ => Ok(()),
        }
    }

    async fn read_chunk(&self, name: &str) -> Result<Option<Bytes>, StorageError> {
        let chunk = self.0.get_opt(&format!("{CHUNK_PREFIX}{name}")).await;
        Ok(chunk.map_err(failure)?.map(contents))
    }

    async fn list_chunks(&self) -> Result<Vec<String>, StorageError> {
        let chunks = ListParams::default().labels(&format!("{PART_LABEL}=chunk"));
        let chunks = self.0.list_metadata(&chunks).await.map_err(failure)?;
        let names = chunks.iter().filter_map(|c| c.metadata.name.as_deref());
        let names = names.filter_map(|name| name.strip_prefix(CHUNK_PREFIX));
        Ok(names.map(str::to_owned).collect())
    }

    async fn delete_chunk(&self, name: &str) -> Result<(), StorageError> {
        let name = format!("{CHUNK_PREFIX}{name}");
        match self.0.delete(&name, &DeleteParams::default()).await {
            Err(error) if !is_not_found(&error) => Err(failure(error)),
            _ => Ok(()),
        }
    }
}

/// Tells whether this process is still the member's active replica.
#[derive(Clone)]
pub struct Ownership {
    storage: SecretStorage,
    consensus: Handle,
}

#[derive(Debug, thiserror::Error)]
pub enum OwnershipError {
    #[error("this member's raft state is not in this replica's hands")]
    NotOurs,
    #[error("cannot read the Secret {HEAD}")]
    Unknown(#[source] StorageError),
}

impl Ownership {
    pub fn new(storage: SecretStorage, consensus: Handle) -> Self {
        Self { storage, consensus }
    }

    /// Asks the API server whether the head is still ours.
    pub async fn verify(&self) -> Result<(), OwnershipError> {
        let head = self.storage.read_head().await;
        let ours = self
            .consensus
            .owns(head.map_err(OwnershipError::Unknown)?.as_ref());
        ours.then_some(()).ok_or(OwnershipError::NotOurs)
    }
}

fn secret(name: String, part: &str, bytes: Bytes) -> Secret {
    Secret {
        metadata: ObjectMeta {
            name: Some(name),
            labels: Some(BTreeMap::from([(PART_LABEL.into(), part.into())])),
            ..ObjectMeta::default()
        },
        type_: Some(PART_LABEL.to_owned()),
        data: Some(BTreeMap::from([(KEY.into(), ByteString(bytes.into()))])),
        ..Secret::default()
    }
}

/// A Secret without our key reads as empty, which consensus refuses as corrupt.
fn contents(secret: Secret) -> Bytes {
    let bytes = secret.data.and_then(|mut data| data.remove(KEY));
    bytes.unwrap_or_default().0.into()
}

fn version(metadata: &ObjectMeta) -> HeadVersion {
    HeadVersion {
        uid: metadata.uid.clone().unwrap_or_default(),
        resource_version: metadata.resource_version.clone().unwrap_or_default(),
    }
}

fn failure(error: kube::Error) -> StorageError {
    describe(&error).into()
}
