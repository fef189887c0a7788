//! A real S3 server, SeaweedFS, with a bucket for each test.
//!
//! It takes no write in its first fifteen seconds, so the tests of one process share it.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::ensure;
use futures::TryStreamExt;
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::{ObjectStore, ObjectStoreExt};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::OnceCell;
use tokio::time::sleep;

use super::credentials::Credentials;
use super::{Lab, Process, Result, free_address, http, process, repository, tools};

/// One bucket. It is served in plain HTTP on one port, and in TLS under a private CA on another.
pub struct S3 {
    /// Of plain HTTP.
    pub address: SocketAddr,
    /// `s3://BUCKET`.
    pub url: String,
    server: &'static Server,
    client: AmazonS3,
}

struct Server {
    filer: SocketAddr,
    plain: SocketAddr,
    secure: SocketAddr,
    authority: PathBuf,
    process: Process,
}

impl Lab {
    /// A new bucket. The first call in a process decides at which `ip` the server listens.
    pub async fn s3(&self, ip: IpAddr) -> Result<S3> {
        static SERVER: OnceCell<Server> = OnceCell::const_new();
        let server = SERVER.get_or_try_init(async || Server::start(ip)).await?;
        let bucket = format!("backups-{:08x}", rand::random::<u32>());
        let [(_, id), (_, secret)] = S3::KEYS;
        let client = AmazonS3Builder::new()
            .with_endpoint(format!("http://{}", server.plain))
            .with_allow_http(true)
            .with_bucket_name(&bucket)
            .with_access_key_id(id)
            .with_secret_access_key(secret);
        let s3 = S3 {
            address: server.plain,
            url: format!("s3://{bucket}"),
            server,
            client: client.build()?,
        };
        let has_bucket = async || {
            let folder = format!("/buckets/{bucket}/");
            let (status, words) =
                http::request(server.filer, ::http::Method::POST, &folder, String::new()).await?;
            ensure!(
                status.is_success() || words.contains("already exists"),
                "{words}"
            );
            s3.write("ready", "yes".into()).await
        };
        server
            .process
            .until("the store to take a write", has_bucket)
            .await?;
        Ok(s3)
    }
}

impl Server {
    fn start(ip: IpAddr) -> Result<Self> {
        let dir = process::scratch()?;
        Credentials::issue(&dir, String::new(), &[ip.to_string()])?;
        let mut weed = tools::command(tools::find("weed")?, &dir);
        weed.envs(S3::KEYS)
            .env("WEED_MASTER_VOLUME_GROWTH_COPY_1", "1")
            .args([
                "server",
                "-s3",
                "-ip=127.0.0.1",
                "-master.telemetry=false",
                "-s3.port.iceberg=0",
                "-volume.max=2000",
                "-master.volumeSizeLimitMB=1000",
                &format!("-dir={}", dir.display()),
                &format!("-s3.ip.bind={ip}"),
                &format!("-s3.cert.file={}/tls.crt", dir.display()),
                &format!("-s3.key.file={}/tls.key", dir.display()),
            ]);
        // When it is killed it leaves these behind, whatever `TMPDIR` says.
        let mut remove_sockets = "rm -f".to_owned();
        let mut listen = |flag: &str| {
            let address = free_address()?;
            weed.arg(format!("-{flag}={}", address.port()));
            remove_sockets += &format!(" /tmp/seaweedfs-*-{}.sock", address.port());
            anyhow::Ok(address)
        };
        for flag in [
            "master.port",
            "master.port.grpc",
            "volume.port",
            "volume.port.grpc",
            "filer.port.grpc",
            "s3.port.grpc",
        ] {
            listen(flag)?;
        }
        let (filer, plain, secure) = (
            listen("filer.port")?,
            listen("s3.port")?,
            listen("s3.port.https")?,
        );
        process::at_exit(tools::command("sh", &dir).args(["-c", &remove_sockets]))?;
        Ok(Self {
            filer,
            plain: SocketAddr::new(ip, plain.port()),
            secure: SocketAddr::new(ip, secure.port()),
            authority: dir.join("ca.crt"),
            process: Process::spawn(&mut weed, dir.join("weed.log"))?,
        })
    }
}

impl S3 {
    /// Its one account, as variables.
    pub const KEYS: [(&str, &str); 2] = [
        ("AWS_ACCESS_KEY_ID", "lab-key-id"),
        ("AWS_SECRET_ACCESS_KEY", "lab-secret-key"),
    ];

    /// The fields of a spec for a path in the bucket, over TLS, with the Secret `store`.
    pub fn at(&self, path: &str) -> Value {
        json!({
            "url": format!("{}/{path}", self.url),
            "endpoint": format!("https://{}", self.server.secure),
            "secretName": "store",
        })
    }

    /// The same over plain HTTP, as the benchmarks' baselines use it.
    pub fn in_plain_http(&self, path: &str) -> Value {
        let mut store = self.at(path);
        store["endpoint"] = json!(format!("http://{}", self.address));
        store
    }

    /// `curl` for one object, as a person's script would call it. It hashes nothing.
    pub fn curl(&self, lab: &Lab, name: &str) -> Result<Command> {
        let [(_, id), (_, secret)] = Self::KEYS;
        let mut curl = lab.tool("curl")?;
        curl.args([
            "--silent",
            "--show-error",
            "--fail",
            "--aws-sigv4",
            "aws:amz:us-east-1:s3",
        ]);
        curl.args([
            "--user",
            &format!("{id}:{secret}"),
            "--header",
            "x-amz-content-sha256: UNSIGNED-PAYLOAD",
        ]);
        curl.arg(
            self.url
                .replace("s3:/", &format!("http://{}", self.address))
                + "/"
                + name,
        );
        Ok(curl)
    }

    /// Where its archived changes end, by their names.
    pub async fn last_revision(&self, folder: &str) -> Result<i64> {
        let last = |name: &String| {
            name.rsplit_once("/changes/")?
                .1
                .split('-')
                .nth(1)?
                .parse()
                .ok()
        };
        Ok(self
            .names(folder, ".zst")
            .await?
            .iter()
            .filter_map(last)
            .max()
            .unwrap_or(0))
    }

    /// The age of the oldest revision that the store lacks, at the 99th percentile. It is listed ten times a second.
    pub async fn lag(
        &self,
        folder: &str,
        acknowledged: &Mutex<Vec<(i64, Instant)>>,
        length: Duration,
    ) -> Result<Duration> {
        let (began, mut ages) = (Instant::now(), Vec::new());
        while began.elapsed() < length {
            let stored = self.last_revision(folder).await?;
            let oldest = acknowledged
                .lock()
                .iter()
                .find(|(revision, _)| *revision > stored)
                .map(|it| it.1);
            ages.push(oldest.map_or(Duration::ZERO, |time| time.elapsed()));
            sleep(Duration::from_millis(100)).await;
        }
        ages.sort();
        Ok(ages[ages.len() * 99 / 100])
    }

    /// Uploads the store that is kept under that name in `tests/samples`, and returns where it is kept.
    pub async fn take_sample(&self, name: &str, folder: &str) -> Result<PathBuf> {
        let sample = repository().join("tests/samples").join(name);
        let mut paths = vec![sample.join("v1")];
        while let Some(path) = paths.pop() {
            match path.read_dir() {
                Ok(entries) => paths.extend(entries.flatten().map(|entry| entry.path())),
                Err(_) => {
                    self.write(
                        &format!("{folder}/{}", path.strip_prefix(&sample)?.display()),
                        std::fs::read(&path)?,
                    )
                    .await?
                }
            }
        }
        Ok(sample)
    }

    /// The server, which every test of this process shares.
    pub fn process(&self) -> &Process {
        &self.server.process
    }

    /// The keys of that Secret, with their values.
    pub fn secret(&self) -> Result<Vec<(&'static str, String)>> {
        let keys = Self::KEYS.map(|(name, value)| (name, value.to_owned()));
        Ok(keys
            .into_iter()
            .chain([("ca.crt", std::fs::read_to_string(&self.server.authority)?)])
            .collect())
    }

    /// The names of the objects under a folder that have this ending, sorted.
    pub async fn names(&self, folder: &str, ending: &str) -> Result<Vec<String>> {
        let objects = self
            .client
            .list(Some(&folder.into()))
            .map_ok(|it| it.location.to_string());
        let mut names: Vec<_> = objects.try_collect().await?;
        names.retain(|name| name.ends_with(ending));
        names.sort();
        Ok(names)
    }

    /// One object.
    pub async fn read(&self, name: &str) -> Result<Vec<u8>> {
        Ok(self.client.get(&name.into()).await?.bytes().await?.into())
    }

    /// Makes or replaces one object.
    pub async fn write(&self, name: &str, bytes: Vec<u8>) -> Result {
        Ok(self
            .client
            .put(&name.into(), bytes.into())
            .await
            .map(drop)?)
    }

    /// Removes one object.
    pub async fn delete(&self, name: &str) -> Result {
        Ok(self.client.delete(&name.into()).await?)
    }

    /// For whatever else a test does to the bucket.
    pub fn client(&self) -> AmazonS3 {
        self.client.clone()
    }
}
