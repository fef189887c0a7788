//! Keeps the cache current, by list and watch.
//!
//! kube's watcher reopens a silent watch without a word, for ever. Here the API server must end
//! each watch on time; if it does not, the kind is out of date until it has been listed again.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, bail};
use futures::StreamExt;
use futures::future::select_all;
use kube::Client;
use kube::api::{ListParams, WatchEvent, WatchParams};
use serde_json::value::RawValue;
use tokio::time::{sleep, timeout};

use super::client::{describe, retry_after};
use super::scope::Feed;
use super::{Cache, Kind, Object, json};
use crate::backoff::backoff;

const WATCH_SECONDS: u32 = 20;
const WATCH_DEADLINE: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 5);
const SOONEST_RETRY: Duration = Duration::from_secs(1);
/// A member is unseen until its watches are back, so this bounds how late it returns.
const LATEST_RETRY: Duration = Duration::from_secs(10);

/// Hears of each object that appears, changes or goes, once the cache shows that.
pub type OnChange<'a> = &'a (dyn Fn(&Object) + Sync);

pub async fn run(client: &Client, cache: &Cache, on_change: OnChange<'_>) -> Infallible {
    let watches = cache.scope().feeds().into_iter().map(|feed| {
        let watch = Watch {
            kind: feed.0,
            feed,
            client,
            cache,
            on_change,
        };
        Box::pin(watch.run())
    });
    select_all(watches).await.0
}

struct Watch<'a> {
    kind: Kind,
    feed: Feed,
    client: &'a Client,
    cache: &'a Cache,
    on_change: OnChange<'a>,
}

/// What one attempt to follow a kind leaves to the next.
#[derive(Default)]
struct Progress {
    /// Where the watch goes on. Without it, the kind must be listed.
    version: Option<String>,
    /// Since a watch last ran to its end.
    failures: u32,
    last_complaint: String,
}

impl Watch<'_> {
    async fn run(self) -> Infallible {
        let kind = self.kind;
        let mut progress = Progress::default();
        loop {
            let Err(error) = self.follow(&mut progress).await;
            let asked_for = retry_after(&*error);
            // A busy server has lost nothing, and a list is the dearest thing to ask of it.
            if asked_for.is_none() {
                progress.version = None;
            }
            // A kind that is not there has no objects, and the other kinds are still worth acting on.
            let is_absent = error.downcast_ref().is_some_and(|it| kind.is_absent(it));
            // So is one namespace to which we have no right, or it would blind us to all.
            let is_forbidden = !is_absent
                && self.feed.1.is_some()
                && matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.code == 403);
            if is_absent {
                self.cache.set_absent(kind, true);
            }
            if is_forbidden {
                self.cache.set_forbidden(&self.feed, true, self.on_change);
            }
            if is_absent || is_forbidden {
                self.cache
                    .retain(&self.feed, &BTreeSet::new(), self.on_change);
            }
            self.cache
                .set_current(&self.feed, is_absent || is_forbidden);
            if is_absent && kind.is_optional() {
                sleep(LATEST_RETRY).await;
                continue;
            }
            let complaint = match is_absent && kind != Kind::Node {
                true => "its CRD is not installed; apply `stretchplane crds`".to_owned(),
                false => describe(&*error),
            };
            if complaint != progress.last_complaint {
                tracing::warn!("cannot watch {kind} objects, and will keep trying: {complaint}");
                progress.last_complaint = complaint;
            }
            // Up to half is left out by chance, so that the kinds spread out.
            let pause = backoff(SOONEST_RETRY, LATEST_RETRY, progress.failures)
                .mul_f64(rand::random_range(0.5..=1.0));
            sleep(pause.max(asked_for.unwrap_or_default())).await;
            progress.failures += 1;
        }
    }

    async fn follow(&self, progress: &mut Progress) -> anyhow::Result<Infallible> {
        loop {
            let version = match progress.version.clone() {
                Some(version) => version,
                None => self.list().await?,
            };
            progress.version = Some(version.clone());
            let watched = timeout(WATCH_DEADLINE, self.watch(version)).await;
            *progress = Progress {
                version: watched.context("the watch went silent")??,
                ..Progress::default()
            };
        }
    }

    async fn list(&self) -> anyhow::Result<String> {
        let mut uids = BTreeSet::new();
        let version = list(self.client, &self.feed, |object| {
            uids.insert(object.uid.clone());
            self.cache.put(object, self.on_change);
        })
        .await?;
        self.cache.set_absent(self.kind, false);
        self.cache.retain(&self.feed, &uids, self.on_change);
        self.cache.set_forbidden(&self.feed, false, self.on_change);
        Ok(version)
    }

    /// Returns the version to go on from, or `None` if the API server no longer has it.
    async fn watch(&self, mut version: String) -> anyhow::Result<Option<String>> {
        let mut params = WatchParams::default().timeout(WATCH_SECONDS);
        params.label_selector = self.kind.label_selector();
        let request = self
            .kind
            .requests(self.feed.1.as_deref())
            .watch(&params, &version)?;
        let mut events = pin!(self.client.request_events::<Box<RawValue>>(request).await?);
        self.cache.set_current(&self.feed, true);
        let mut is_refused = true;
        let opened = tokio::time::Instant::now();
        while let Some(event) = events.next().await {
            is_refused = false;
            match event? {
                WatchEvent::Added(value) | WatchEvent::Modified(value) => {
                    let object = Object::new(self.kind, json::read(&value));
                    version = object.resource_version.to_string();
                    self.cache.put(object, self.on_change);
                }
                WatchEvent::Deleted(value) => {
                    let object = Object::new(self.kind, json::read(&value));
                    version = object.resource_version.to_string();
                    self.cache.remove(&object, self.on_change);
                }
                WatchEvent::Bookmark(bookmark) => version = bookmark.metadata.resource_version,
                WatchEvent::Error(status) if status.code == 410 => return Ok(None),
                WatchEvent::Error(status) => bail!("the watch failed: {}", status.message),
            }
        }
        if is_refused && opened.elapsed() < SOONEST_RETRY {
            bail!("the watch ended as soon as it was opened");
        }
        Ok(Some(version))
    }
}

/// Hands over every object of a kind that concerns us, and returns the list's version.
pub(super) async fn list(
    client: &Client,
    (kind, namespace): &Feed,
    mut each: impl FnMut(Object),
) -> kube::Result<String> {
    let params = ListParams {
        label_selector: kind.label_selector(),
        ..ListParams::default()
    };
    let each = |value| each(Object::new(*kind, value));
    json::list(client, &kind.requests(namespace.as_deref()), params, each).await
}
