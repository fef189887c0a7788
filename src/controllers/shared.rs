//! This member's shared Secret, as the cache has it.

use std::sync::Arc;

use crate::cluster::{Cache, Kind, Object};
use crate::names::ClusterKey;
use crate::plan::Record;
use crate::render::Shared;

pub fn find(cache: &Cache, key: &ClusterKey) -> Option<Arc<Object>> {
    let secret = cache.get(Kind::Secret, &key.namespace, &Shared::name(key));
    secret.filter(|secret| secret.is_ours() && secret.cluster == *key)
}

pub fn read(secret: &Object) -> Option<Shared> {
    Shared::read(&secret.decode().ok()?)
}

pub fn is_own_ahead(cache: &Cache, key: &ClusterKey, record: &Record) -> bool {
    find(cache, key).is_some_and(|secret| is_ahead(&secret, record))
}

/// Whether it holds decisions of an earlier group that the record lacks. One with no keys could not
/// be adopted, and needs no care.
pub fn is_ahead(secret: &Object, record: &Record) -> bool {
    secret
        .revision
        .is_some_and(|written| record.has_missed(written))
        && read(secret).is_some_and(|it| it.secrets.is_some())
}
