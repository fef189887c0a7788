//! The objects under one URL, with errors in words for a person.

use std::error::Error;
use std::sync::Arc;

use anyhow::anyhow;
use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, WriteMultipart};

use super::Keys;
use crate::api::Store;
use crate::text::shortened;

/// A store takes 10,000 parts, so an object may have 50 GiB.
const PART_BYTES: usize = 5 << 20;
const PARTS_AT_ONCE: usize = 2;

/// A name here is relative to the URL, and the empty name is the object at the URL itself.
#[derive(Clone)]
pub struct Bucket {
    client: Arc<dyn ObjectStore>,
    root: Path,
    url: String,
}

pub struct Listed {
    /// The last part of its name.
    pub file: String,
    pub bytes: u64,
}

impl Bucket {
    /// It makes no request.
    pub fn open(store: &Store, keys: &Keys) -> anyhow::Result<Self> {
        let location = store.location().map_err(anyhow::Error::msg)?;
        Ok(Self {
            client: keys.client(store, location.provider, &location.bucket)?,
            root: Path::parse(location.path)?,
            url: store.url.trim().trim_end_matches('/').to_owned(),
        })
    }

    #[cfg(test)]
    pub fn in_memory() -> Self {
        Self {
            client: Arc::new(object_store::memory::InMemory::new()),
            root: "orders".into(),
            url: "s3://backups/orders".to_owned(),
        }
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn url_of(&self, name: &str) -> String {
        format!("{}/{name}", self.url)
            .trim_end_matches('/')
            .to_owned()
    }

    pub async fn folders(&self, folder: &str) -> anyhow::Result<Vec<String>> {
        let listed = self
            .client
            .list_with_delimiter(Some(&self.path(folder)))
            .await;
        let folders = listed.map_err(self.failure("list", ""))?.common_prefixes;
        Ok(Vec::from_iter(
            folders.iter().filter_map(Path::filename).map(str::to_owned),
        ))
    }

    pub async fn files(&self, folder: &str) -> anyhow::Result<Vec<Listed>> {
        let listed = self
            .client
            .list(Some(&self.path(folder)))
            .map_ok(|object| Listed {
                file: object.location.filename().unwrap_or_default().to_owned(),
                bytes: object.size,
            });
        listed.try_collect().await.map_err(self.failure("list", ""))
    }

    pub async fn read(&self, name: &str) -> anyhow::Result<Bytes> {
        let read = async { self.client.get(&self.path(name)).await?.bytes().await };
        read.await.map_err(self.failure("read", name))
    }

    /// Its size, and its bytes.
    pub async fn download(
        &self,
        name: &str,
    ) -> anyhow::Result<(u64, impl Stream<Item = anyhow::Result<Bytes>> + use<>)> {
        let object = self.client.get(&self.path(name)).await;
        let object = object.map_err(self.failure("read", name))?;
        Ok((
            object.meta.size,
            object.into_stream().map_err(self.failure("read", name)),
        ))
    }

    pub async fn write(&self, name: &str, bytes: Vec<u8>) -> anyhow::Result<()> {
        let written = self.client.put(&self.path(name), bytes.into()).await;
        written.map(drop).map_err(self.failure("write to", ""))
    }

    /// The object appears only if `pieces` ends without an error. Returns its size.
    pub async fn upload(
        &self,
        name: &str,
        pieces: impl Stream<Item = anyhow::Result<Bytes>>,
    ) -> anyhow::Result<u64> {
        let failure = self.failure("write to", "");
        let upload = self.client.put_multipart(&self.path(name)).await;
        let mut upload = WriteMultipart::new_with_chunk_size(upload.map_err(&failure)?, PART_BYTES);
        let sent = async {
            let (mut pieces, mut bytes) = (std::pin::pin!(pieces), 0);
            while let Some(piece) = pieces.try_next().await? {
                upload
                    .wait_for_capacity(PARTS_AT_ONCE)
                    .await
                    .map_err(&failure)?;
                bytes += piece.len() as u64;
                // This copies into blocks of one size, which the allocator can use again.
                upload.write(&piece);
            }
            Ok(bytes)
        };
        match sent.await {
            Ok(bytes) => upload.finish().await.map(|_| bytes).map_err(&failure),
            Err(error) => {
                // A store that stalls would hold the news of that up once more.
                tokio::spawn(upload.abort());
                Err(error)
            }
        }
    }

    /// One that is gone already counts as deleted.
    pub async fn delete(&self, names: Vec<String>) -> anyhow::Result<()> {
        let paths = Vec::from_iter(names.iter().map(|name| Ok(self.path(name))));
        let mut results = self.client.delete_stream(stream::iter(paths).boxed());
        while let Some(result) = results.next().await {
            match result {
                Ok(_) | Err(object_store::Error::NotFound { .. }) => {}
                Err(error) => return Err(self.failure("delete from", "")(error)),
            }
        }
        Ok(())
    }

    fn path(&self, name: &str) -> Path {
        let name = Path::from(name);
        self.root.parts().chain(name.parts()).collect()
    }

    fn failure(
        &self,
        verb: &str,
        name: &str,
    ) -> impl Fn(object_store::Error) -> anyhow::Error + use<> {
        let what = format!("cannot {verb} {}", self.url_of(name));
        move |error| anyhow!("{what}: {}", explain(&error))
    }
}

/// Of a store's answer only its code is kept, since the rest can quote our signed request.
fn explain(error: &object_store::Error) -> String {
    let innermost = std::iter::successors(Some(error as &dyn Error), |it| (*it).source()).last();
    let cause = innermost.map(ToString::to_string).unwrap_or_default();
    let code = (cause.split_once("<Code>")).and_then(|(_, rest)| rest.split_once("</Code>"));
    let meaning = match code.map(|(code, _)| code) {
        Some("NoSuchBucket" | "ContainerNotFound") => "there is no such bucket; create it",
        Some("NoSuchKey" | "BlobNotFound") => "there is no such object",
        Some("InvalidAccessKeyId") => "the store does not know the access key",
        Some("SignatureDoesNotMatch" | "AuthenticationFailed") => "the secret key is wrong",
        Some("AuthorizationHeaderMalformed" | "PermanentRedirect") => "the region is wrong",
        Some(_) => "the store refuses",
        None if matches!(error, object_store::Error::NotFound { .. }) => {
            return "there is no such object".to_owned();
        }
        None if cause.contains("UnknownIssuer") => {
            return "its certificate is from an unknown CA; add that to the Secret as ca.crt"
                .to_owned();
        }
        None => return shortened(cause, 200),
    };
    format!("{meaning} ({})", shortened(code.unwrap_or_default().0, 60))
}
