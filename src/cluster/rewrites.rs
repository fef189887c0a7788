//! Remembers what an API server made of the objects that it did not store as we sent them.
//!
//! A webhook may point our image at a mirror. The stored object then never equals what we render,
//! and writing it again would give the same result for ever. So an object is left alone while
//! neither what we render nor what was stored has changed. A new replica writes it once to learn.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value;

use super::{Cache, Object};
use crate::api::{Digest, labels};

/// By UID.
#[derive(Clone, Default)]
pub struct Rewrites(Arc<Mutex<HashMap<Box<str>, Rewrite>>>);

struct Rewrite {
    stored: Arc<Object>,
    sent: Digest,
}

impl Rewrites {
    pub fn note(&self, sent: Digest, stored: Arc<Object>, cache: &Cache) {
        let mut all = self.0.lock();
        // Only before the map would grow, so that ten thousand notes are not as many sweeps.
        if all.len() == all.capacity() {
            all.retain(|uid, Rewrite { stored, .. }| {
                let live = cache.get(stored.kind, &stored.cluster.namespace, &stored.name);
                live.is_some_and(|live| live.uid == *uid)
            });
        }
        all.insert(stored.uid.clone(), Rewrite { stored, sent });
    }

    /// Whether `live` is what comes of sending the object with that digest.
    pub fn explain(&self, live: &Object, wanted: &Digest) -> bool {
        let all = self.0.lock();
        let rewrite = all.get(&live.uid).filter(|it| it.sent == *wanted);
        rewrite.is_some_and(|it| substance(&it.stored) == substance(live))
    }
}

/// Without what changes while nobody edits it.
fn substance(object: &Object) -> Value {
    let mut value = object.value();
    value["status"].take();
    let metadata = value["metadata"].take();
    let digest = &metadata["annotations"][labels::DIGEST];
    serde_json::json!([value, metadata["labels"], digest])
}
