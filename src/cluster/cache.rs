//! The local cluster's StretchClusters, and all that belongs to them, as last seen.
//!
//! What the cache shows of one object never goes back in time.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::RwLock;
use tokio::sync::{Notify, watch};

use super::scope::Feed;
use super::{Kind, Object, Scope};
use crate::names::ClusterKey;

/// Cheap to clone. [`super::watch::run`] fills it.
#[derive(Clone)]
pub struct Cache(Arc<Shared>);

#[derive(Default)]
struct Shared {
    objects: RwLock<Objects>,
    changed: Notify,
    scope: Scope,
    /// The feeds that have yet to be listed, or whose watch has failed since.
    behind: watch::Sender<BTreeSet<Feed>>,
    /// Those of one namespace to which we have no right, as when it was deleted with its RoleBinding.
    forbidden: RwLock<BTreeSet<Feed>>,
    /// The kinds whose CRD is not installed.
    absent: RwLock<BTreeSet<Kind>>,
}

/// Kind, namespace and name.
type Address = (Kind, Arc<str>, Box<str>);

#[derive(Default)]
struct Objects {
    by_address: BTreeMap<Address, Arc<Object>>,
    by_cluster: BTreeMap<ClusterKey, Vec<Arc<Object>>>,
}

impl Cache {
    pub fn new(scope: Scope) -> Self {
        let behind = watch::Sender::new(scope.feeds().into_iter().collect());
        Self(Arc::new(Shared {
            scope,
            behind,
            ..Shared::default()
        }))
    }

    pub fn scope(&self) -> &Scope {
        &self.0.scope
    }

    /// Whether that namespace may hold what this cache would never show.
    pub fn is_blind_to(&self, namespace: &str) -> bool {
        let is_forbidden = self
            .0
            .forbidden
            .read()
            .iter()
            .any(|(_, it)| it.as_deref() == Some(namespace));
        (is_forbidden || !self.0.scope.has(namespace))
            && self.get(Kind::Namespace, namespace, namespace).is_some()
    }

    /// Every StretchCluster of which something is here.
    pub fn clusters(&self) -> Vec<ClusterKey> {
        let objects = self.0.objects.read();
        Vec::from_iter(
            objects
                .by_cluster
                .keys()
                .filter(|key| !key.name.is_empty())
                .cloned(),
        )
    }

    pub fn get(&self, kind: Kind, namespace: &str, name: &str) -> Option<Arc<Object>> {
        let address = (kind, namespace.into(), name.into());
        self.0.objects.read().by_address.get(&address).cloned()
    }

    /// The objects of one kind that belong to one StretchCluster, whoever wrote them.
    pub fn of(&self, cluster: &ClusterKey, kind: Kind) -> Vec<Arc<Object>> {
        let objects = self.0.objects.read();
        let all = objects.by_cluster.get(cluster).into_iter().flatten();
        all.filter(|object| object.kind == kind).cloned().collect()
    }

    pub fn copy(&self, cluster: &ClusterKey) -> Option<Arc<Object>> {
        self.get(Kind::StretchCluster, &cluster.namespace, &cluster.name)
    }

    pub fn in_namespace(&self, kind: Kind, namespace: &Arc<str>) -> Vec<Arc<Object>> {
        let objects = self.0.objects.read();
        (objects
            .by_address
            .range((kind, namespace.clone(), "".into())..))
        .take_while(|(address, _)| address.0 == kind && address.1 == *namespace)
        .map(|(_, object)| object.clone())
        .collect()
    }

    /// Whether objects can be created in a namespace.
    pub fn has_namespace(&self, name: &str) -> bool {
        let namespace = self.get(Kind::Namespace, name, name);
        namespace.is_some_and(|namespace| !namespace.terminating)
    }

    pub fn is_served(&self, kind: Kind) -> bool {
        !self.0.absent.read().contains(&kind)
    }

    /// The kind by which a Service is exported from this cluster.
    pub fn export_kind(&self) -> Kind {
        if !self.is_served(Kind::ServiceExport) && self.is_served(Kind::GkeServiceExport) {
            Kind::GkeServiceExport
        } else {
            Kind::ServiceExport
        }
    }

    /// Whether every kind is being watched. While not, the cache may be behind or incomplete.
    pub fn is_current(&self) -> bool {
        self.0.behind.borrow().is_empty()
    }

    pub async fn until_current(&self) {
        let mut behind = self.0.behind.subscribe();
        // The sender lives as long as `self`.
        let _ = behind.wait_for(BTreeSet::is_empty).await;
    }

    /// Waits for a change after which `holds` does.
    pub async fn until(&self, holds: impl Fn() -> bool) {
        loop {
            let changed = self.0.changed.notified();
            if holds() {
                return;
            }
            changed.await;
        }
    }

    pub(super) fn set_current(&self, feed: &Feed, is_current: bool) {
        self.0.behind.send_if_modified(|behind| match is_current {
            true => behind.remove(feed),
            false => behind.insert(feed.clone()),
        });
    }

    /// A change is told as one of the namespace.
    pub(super) fn set_forbidden(
        &self,
        feed: &Feed,
        is_forbidden: bool,
        on_change: &dyn Fn(&Object),
    ) {
        let is_news = match is_forbidden {
            true => self.0.forbidden.write().insert(feed.clone()),
            false => self.0.forbidden.write().remove(feed),
        };
        let name = feed.1.as_deref().filter(|_| is_news);
        name.and_then(|name| self.get(Kind::Namespace, name, name))
            .as_deref()
            .map(on_change);
    }

    pub(super) fn set_absent(&self, kind: Kind, is_absent: bool) {
        let mut absent = self.0.absent.write();
        match is_absent {
            true => absent.insert(kind),
            false => absent.remove(&kind),
        };
    }

    /// Stores an object, and tells `on_change` of it unless this version is already known.
    pub(super) fn put(&self, object: Object, on_change: &dyn Fn(&Object)) {
        let object = Arc::new(object);
        let earlier = {
            let mut objects = self.0.objects.write();
            let earlier = objects.remove(&address(&object));
            objects.insert(object.clone());
            earlier
        };
        match earlier {
            Some(earlier) if earlier.resource_version == object.resource_version => return,
            Some(earlier) if earlier.cluster != object.cluster => on_change(&earlier),
            _ => {}
        }
        self.0.changed.notify_waiters();
        on_change(&object);
    }

    pub(super) fn remove(&self, object: &Object, on_change: &dyn Fn(&Object)) {
        let removed = self.0.objects.write().remove(&address(object));
        self.0.changed.notify_waiters();
        removed.as_deref().map(on_change);
    }

    /// Drops the objects of a feed that a fresh list did not hold.
    pub(super) fn retain(
        &self,
        (kind, namespace): &Feed,
        uids: &BTreeSet<Box<str>>,
        on_change: &dyn Fn(&Object),
    ) {
        let gone: Vec<_> = (self.0.objects.read().by_address.values())
            .filter(|object| object.kind == *kind && !uids.contains(&object.uid))
            .filter(|object| namespace.as_ref().is_none_or(|it| *it == object.namespace))
            .cloned()
            .collect();
        for object in gone {
            self.remove(&object, on_change);
        }
    }
}

impl Objects {
    fn insert(&mut self, object: Arc<Object>) {
        let siblings = self.by_cluster.entry(object.cluster.clone()).or_default();
        siblings.push(object.clone());
        self.by_address.insert(address(&object), object);
    }

    fn remove(&mut self, address: &Address) -> Option<Arc<Object>> {
        let object = self.by_address.remove(address)?;
        let siblings = self.by_cluster.get_mut(&object.cluster)?;
        siblings.retain(|sibling| !Arc::ptr_eq(sibling, &object));
        if siblings.is_empty() {
            self.by_cluster.remove(&object.cluster);
        }
        Some(object)
    }
}

fn address(object: &Object) -> Address {
    (object.kind, object.namespace.clone(), object.name.clone())
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use serde_json::json;

    use super::*;
    use crate::api::labels;

    fn pod(name: &str, cluster: &str, version: &str) -> Object {
        let metadata = json!({
            "namespace": "data", "name": name, "uid": name, "resourceVersion": version,
            "labels": {labels::CLUSTER: cluster},
        });
        Object::new(Kind::Pod, json!({"metadata": metadata}))
    }

    #[test]
    fn every_stretch_cluster_that_a_change_touches_hears_of_it() {
        let cache = Cache::new(Scope::default());
        let heard = RefCell::new(Vec::new());
        let listen = |object: &Object| heard.borrow_mut().push(object.cluster.name.to_string());
        let count = |name| cache.of(&ClusterKey::new("data", name), Kind::Pod).len();

        cache.put(pod("a", "orders", "1"), &listen);
        cache.put(pod("b", "orders", "2"), &listen);
        assert_eq!(heard.take(), ["orders", "orders"]);

        cache.put(pod("a", "orders", "1"), &listen);
        assert!(heard.take().is_empty(), "a relist of the same version");

        cache.put(pod("a", "billing", "3"), &listen);
        assert_eq!(heard.take(), ["orders", "billing"], "a changed label");
        assert_eq!((count("orders"), count("billing")), (1, 1));

        cache.retain(&(Kind::Pod, None), &["a".into()].into(), &listen);
        assert_eq!(heard.take(), ["orders"], "a deletion that the watch missed");
        assert_eq!((count("orders"), count("billing")), (0, 1));
    }
}
