//! The objects under one URL. A request that meets a passing fault is made again.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use object_store::{GetOptions, GetRange, ObjectStoreExt, PutPayload, PutResult};
use tokio::time::Instant;

use super::encryption::Keyring;
use super::error::{Fault, StoreError};
use super::keys::{Client, Clients, Keys};
use crate::api::Store;

/// Short, so that a slip in an address is soon named.
const FIRST_PATIENCE: Duration = Duration::from_secs(8);
const LONG_PATIENCE: Duration = Duration::from_mins(10);

type Result<T> = std::result::Result<T, StoreError>;

/// A name here is relative to the URL, and the empty name is the object at the URL itself.
#[derive(Clone)]
pub struct Bucket {
    shared: Arc<Shared>,
    patience: Duration,
}

struct Shared {
    clients: Clients,
    keyring: Keyring,
    root: Path,
    url: String,
    needs_checksums: AtomicBool,
    keeps_versions: AtomicBool,
}

pub struct Listed {
    /// The last part of its name.
    pub file: String,
    pub bytes: u64,
}

impl Bucket {
    /// It makes no request.
    pub fn open(store: &Store, keys: &Keys, keyring: Keyring) -> anyhow::Result<Self> {
        let location = store.location().map_err(anyhow::Error::msg)?;
        let (clients, root) = (keys.clients(store, &location)?, Path::parse(location.path)?);
        Ok(Self::new(
            clients,
            keyring,
            root,
            store.url.trim().trim_end_matches('/'),
        ))
    }

    #[cfg(test)]
    pub fn in_memory() -> Self {
        let clients = Clients {
            plain: Arc::new(object_store::memory::InMemory::new()),
            with_checksums: None,
        };
        Self::new(
            clients,
            Keyring::default(),
            "orders".into(),
            "s3://backups/orders",
        )
    }

    fn new(clients: Clients, keyring: Keyring, root: Path, url: &str) -> Self {
        let shared = Shared {
            clients,
            keyring,
            root,
            url: url.to_owned(),
            needs_checksums: false.into(),
            keeps_versions: false.into(),
        };
        Self {
            shared: shared.into(),
            patience: FIRST_PATIENCE,
        }
    }

    /// For work that would be costly to begin again, in a store that is known to be there.
    pub fn patient(&self) -> Self {
        self.with_patience(LONG_PATIENCE)
    }

    /// For a caller that tries again by itself.
    pub fn impatient(&self) -> Self {
        self.with_patience(Duration::ZERO)
    }

    fn with_patience(&self, patience: Duration) -> Self {
        let shared = self.shared.clone();
        Self { shared, patience }
    }

    pub fn keyring(&self) -> &Keyring {
        &self.shared.keyring
    }

    pub fn url(&self) -> &str {
        &self.shared.url
    }

    pub fn url_of(&self, name: &str) -> String {
        format!("{}/{name}", self.url())
            .trim_end_matches('/')
            .to_owned()
    }

    /// Whether a write has shown that a delete only hides an object there, as under Object Lock.
    pub fn keeps_versions(&self) -> bool {
        self.shared.keeps_versions.load(Relaxed)
    }

    pub async fn folders(&self, folder: &str) -> Result<Vec<String>> {
        let path = &self.path(folder);
        let list = || async move { self.client().list_with_delimiter(Some(path)).await };
        let folders = self.request("list", "", list).await?.common_prefixes;
        Ok(Vec::from_iter(
            folders.iter().filter_map(Path::filename).map(str::to_owned),
        ))
    }

    pub async fn files(&self, folder: &str) -> Result<Vec<Listed>> {
        let path = self.path(folder);
        let list = || {
            let listed = self.client().list(Some(&path)).map_ok(|object| Listed {
                file: object.location.filename().unwrap_or_default().to_owned(),
                bytes: object.size,
            });
            listed.try_collect()
        };
        self.request("list", "", list).await
    }

    pub async fn read(&self, name: &str) -> Result<Bytes> {
        let path = &self.path(name);
        let read = || async move { self.client().get(path).await?.bytes().await };
        self.request("read", name, read).await
    }

    /// Its size, and its bytes. A read that breaks off goes on from where it was.
    pub async fn download(&self, name: &str) -> Result<(u64, BoxStream<'static, Result<Bytes>>)> {
        let path = &self.path(name);
        let get = || async move { self.client().get(path).await };
        let object = self.request("read", name, get).await?;
        let download = Download {
            bucket: self.clone(),
            name: name.to_owned(),
            tag: object.meta.e_tag.clone(),
            size: object.meta.size,
            received: 0,
            pieces: object.into_stream(),
        };
        Ok((
            download.size,
            stream::try_unfold(download, Download::next).boxed(),
        ))
    }

    pub async fn write(&self, name: &str, bytes: impl Into<PutPayload>) -> Result<()> {
        let (path, payload) = (&self.path(name), &bytes.into());
        let put = || async move { self.client().put(path, payload.clone()).await };
        let Shared {
            needs_checksums,
            keeps_versions,
            ..
        } = &*self.shared;
        let written: PutResult = match self.request("write to", "", put).await {
            Err(error) if error.fault == Fault::NeedsChecksum => {
                needs_checksums.store(true, Relaxed);
                self.request("write to", "", put).await
            }
            written => written,
        }?;
        // Google numbers every object, and only S3 has this second client.
        let is_s3 = self.shared.clients.with_checksums.is_some();
        keeps_versions.store(
            is_s3 && written.version.is_some_and(|it| it != "null"),
            Relaxed,
        );
        Ok(())
    }

    /// One that is gone already counts as deleted. One that the store keeps stops no other.
    pub async fn delete(&self, names: Vec<String>) -> Result<()> {
        let Some(first) = names.first() else {
            return Ok(());
        };
        let delete = || async {
            let paths = Vec::from_iter(names.iter().map(|name| Ok(self.path(name))));
            let results = self.client().delete_stream(stream::iter(paths).boxed());
            let results: Vec<_> = results.collect().await;
            results.into_iter().try_for_each(|result| match result {
                Ok(_) | Err(object_store::Error::NotFound { .. }) => Ok(()),
                Err(error) => Err(error),
            })
        };
        let folder = first.rsplit_once('/').map_or("", |(folder, _)| folder);
        self.request("delete from", folder, delete).await
    }

    pub(super) async fn request<T, F: Future<Output = object_store::Result<T>>>(
        &self,
        verb: &str,
        name: &str,
        attempt: impl Fn() -> F,
    ) -> Result<T> {
        let explained = || async {
            let what = || format!("cannot {verb} {}", self.url_of(name));
            attempt()
                .await
                .map_err(|error| StoreError::new(what(), &error))
        };
        let pauses = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(100))
            .with_max_delay(Duration::from_secs(2))
            .without_max_times();
        let began = Instant::now();
        let may_pass =
            |error: &StoreError| error.fault == Fault::Passing && began.elapsed() < self.patience;
        explained.retry(pauses).when(may_pass).await
    }

    pub(super) fn client(&self) -> &dyn Client {
        let Shared {
            clients,
            needs_checksums,
            ..
        } = &*self.shared;
        let with_checksums = clients.with_checksums.as_deref();
        with_checksums
            .filter(|_| needs_checksums.load(Relaxed))
            .unwrap_or(&*clients.plain)
    }

    pub(super) fn path(&self, name: &str) -> Path {
        let name = Path::from(name);
        self.shared.root.parts().chain(name.parts()).collect()
    }
}

struct Download {
    bucket: Bucket,
    name: String,
    /// So that the rest is of the same object.
    tag: Option<String>,
    size: u64,
    received: u64,
    pieces: BoxStream<'static, object_store::Result<Bytes>>,
}

impl Download {
    async fn next(mut self) -> Result<Option<(Bytes, Self)>> {
        if self.received >= self.size {
            return Ok(None);
        }
        let piece = match self.pieces.next().await {
            Some(Ok(piece)) => Some(piece),
            Some(Err(_)) | None => {
                let (bucket, path) = (&self.bucket, &self.bucket.path(&self.name));
                let rest = &GetOptions {
                    range: Some(GetRange::Offset(self.received)),
                    if_match: self.tag.clone(),
                    ..GetOptions::default()
                };
                let resume = || async move {
                    let mut pieces = bucket
                        .client()
                        .get_opts(path, rest.clone())
                        .await?
                        .into_stream();
                    Ok((pieces.try_next().await?, pieces))
                };
                let first;
                (first, self.pieces) = bucket.request("read", &self.name, resume).await?;
                first
            }
        };
        self.received += piece.as_ref().map_or(0, |piece| piece.len() as u64);
        Ok(piece.map(|piece| (piece, self)))
    }
}
