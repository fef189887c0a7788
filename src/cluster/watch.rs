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
use kube::api::{ListMeta, ListParams, WatchEvent, WatchParams};
use serde::Deserialize;
use serde_json::Value;
use tokio::time::{sleep, timeout};

use super::client::is_not_found;
use super::{Cache, Kind, Object};

const WATCH_SECONDS: u32 = 20;
const WATCH_DEADLINE: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 5);
const RETRY: Duration = Duration::from_secs(1);
const OPTIONAL_CRD_RETRY: Duration = Duration::from_secs(10);
/// Small enough that a list never holds much more in memory than the cache does.
const PAGE: u32 = 250;

/// Hears of each object that appears, changes or goes, once the cache shows that.
pub type OnChange<'a> = &'a (dyn Fn(&Object) + Sync);

pub async fn run(client: &Client, cache: &Cache, on_change: OnChange<'_>) -> Infallible {
    let watches = Kind::ALL.map(|kind| {
        let watch = Watch {
            kind,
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
    client: &'a Client,
    cache: &'a Cache,
    on_change: OnChange<'a>,
}

impl Watch<'_> {
    async fn run(self) -> Infallible {
        let kind = self.kind;
        let mut last_complaint = String::new();
        loop {
            let Err(error) = self.follow(&mut last_complaint).await;
            let is_unknown = error.downcast_ref().is_some_and(is_not_found);
            if is_unknown && kind.is_optional() {
                self.cache.retain(kind, &BTreeSet::new(), self.on_change);
                self.cache.set_current(kind, true);
                sleep(OPTIONAL_CRD_RETRY).await;
                continue;
            }
            self.cache.set_current(kind, false);
            let complaint = match is_unknown {
                true => "its CRD is not installed; apply `stretchplane crds`".to_owned(),
                false => format!("{error:#}"),
            };
            if complaint != last_complaint {
                tracing::warn!("cannot watch {kind} objects, and will keep trying: {complaint}");
                last_complaint = complaint;
            }
            sleep(RETRY).await;
        }
    }

    async fn follow(&self, last_complaint: &mut String) -> anyhow::Result<Infallible> {
        loop {
            let mut version = self.list().await?;
            self.cache.set_current(self.kind, true);
            while let Some(next) = timeout(WATCH_DEADLINE, self.watch(version))
                .await
                .context("the watch went silent")??
            {
                last_complaint.clear();
                version = next;
            }
        }
    }

    async fn list(&self) -> anyhow::Result<String> {
        let mut uids = BTreeSet::new();
        let version = list(self.client, self.kind, |object| {
            uids.insert(object.uid.clone());
            self.cache.put(object, self.on_change);
        })
        .await?;
        self.cache.retain(self.kind, &uids, self.on_change);
        Ok(version)
    }

    /// Returns the version to go on from, or `None` if the API server no longer has it.
    async fn watch(&self, mut version: String) -> anyhow::Result<Option<String>> {
        let mut params = WatchParams::default().timeout(WATCH_SECONDS);
        params.label_selector = self.kind.label_selector();
        let request = self.kind.requests(None).watch(&params, &version)?;
        let mut events = pin!(self.client.request_events::<Value>(request).await?);
        let mut is_refused = true;
        let opened = tokio::time::Instant::now();
        while let Some(event) = events.next().await {
            is_refused = false;
            match event? {
                WatchEvent::Added(value) | WatchEvent::Modified(value) => {
                    let object = Object::new(self.kind, value);
                    version = object.resource_version.to_string();
                    self.cache.put(object, self.on_change);
                }
                WatchEvent::Deleted(value) => {
                    let object = Object::new(self.kind, value);
                    version = object.resource_version.to_string();
                    self.cache.remove(&object, self.on_change);
                }
                WatchEvent::Bookmark(bookmark) => version = bookmark.metadata.resource_version,
                WatchEvent::Error(status) if status.code == 410 => return Ok(None),
                WatchEvent::Error(status) => bail!("the watch failed: {}", status.message),
            }
        }
        if is_refused && opened.elapsed() < RETRY {
            bail!("the watch ended as soon as it was opened");
        }
        Ok(Some(version))
    }
}

/// Hands over every object of a kind that concerns us, and returns the list's version.
pub(super) async fn list(
    client: &Client,
    kind: Kind,
    mut each: impl FnMut(Object),
) -> kube::Result<String> {
    #[derive(Deserialize)]
    struct Page {
        metadata: ListMeta,
        items: Option<Vec<Box<serde_json::value::RawValue>>>,
    }

    let mut params = ListParams::default().limit(PAGE);
    params.label_selector = kind.label_selector();
    loop {
        let request = kind.requests(None).list(&params);
        let page: Page = client
            .request(request.map_err(kube::Error::BuildRequest)?)
            .await?;
        for item in page.items.into_iter().flatten() {
            let value: Value = serde_json::from_str(item.get()).map_err(kube::Error::SerdeError)?;
            each(Object::new(kind, value));
        }
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(page.metadata.resource_version.unwrap_or_default());
        }
    }
}
