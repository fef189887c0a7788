//! An etcd of the agent's own, on loopback, in a folder that is thrown away afterwards.

use std::fs::{self, File};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, bail};
use jiff::Timestamp;
use tokio::process::Child;
use tokio::time::{sleep, timeout};
use tonic::transport::{Certificate, ClientTlsConfig, Identity};

use super::etcd::{Etcd, SLOW};
use super::programs::{Founder, Programs, command, last_words};
use super::setup::Address;
use crate::engine::LEAF_LIFETIME;
use crate::pki::{Authority, Leaf, Usage};

/// One delete of many keys is replayed as one transaction, far above etcd's own limits. The short
/// timers start it sooner, and let it grant a lease of one second.
const FLAGS: [&str; 9] = [
    "--name=scratch",
    "--logger=zap",
    "--log-level=error",
    "--unsafe-no-fsync",
    "--max-txn-ops=1000000000",
    "--max-request-bytes=2000000000",
    "--quota-backend-bytes=68719476736",
    "--heartbeat-interval=50",
    "--election-timeout=500",
];

/// It is empty at first, and is removed when it is dropped.
pub struct Workspace(pub PathBuf);

impl Workspace {
    pub fn new(path: PathBuf) -> anyhow::Result<Self> {
        // A process that was killed has left its own behind.
        drop(Self(path.clone()));
        fs::create_dir(&path).with_context(|| format!("cannot make {}", path.display()))?;
        Ok(Self(path))
    }
}

impl Drop for Workspace {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

pub struct Scratch {
    pub etcd: Etcd,
    /// Dropped first, which kills it.
    process: Child,
    folder: Workspace,
}

impl Scratch {
    /// Returns once it serves what `database` holds.
    pub async fn start(
        programs: &Programs,
        database: &Path,
        inside: &Workspace,
    ) -> anyhow::Result<Self> {
        let folder = Workspace::new(inside.0.join("scratch"))?;
        let (data, log) = (folder.0.join("data"), folder.0.join("log"));
        let founder = Founder {
            name: "scratch",
            peer_url: "http://127.0.0.1:2380",
            token: "scratch",
            leap: None,
        };
        programs.restore(database, &data, &founder).await?;

        let mut etcd = command("etcd");
        let tls = secure(&mut etcd, &folder.0)?;
        let [client, peer, metrics] = free_addresses()?;
        etcd.args(FLAGS).arg("--data-dir").arg(&data).args([
            format!("--listen-client-urls=https://{client}"),
            format!("--advertise-client-urls=https://{client}"),
            format!("--listen-peer-urls=http://{peer}"),
            format!("--listen-metrics-urls=http://{metrics}"),
        ]);
        let address = Address {
            url: format!("https://{client}"),
            metrics: format!("http://{metrics}/metrics"),
        };
        let mut scratch = Self {
            etcd: Etcd::at(&address, Some(tls))?,
            process: etcd.stderr(File::create(&log)?).spawn()?,
            folder,
        };
        timeout(SLOW, scratch.until_it_serves())
            .await
            .context("etcd does not start on this data")??;
        Ok(scratch)
    }

    async fn until_it_serves(&mut self) -> anyhow::Result<()> {
        while self.etcd.revision().await.is_err() {
            if self.process.try_wait()?.is_some() {
                let log = fs::read(self.folder.0.join("log"))?;
                bail!("etcd does not start on this data: {}", last_words(&log));
            }
            sleep(Duration::from_millis(20)).await;
        }
        Ok(())
    }
}

/// The data may have authentication on. etcd takes a certificate's name for its user, so one that
/// we issue ourselves lets us in as root, whoever held the original's keys.
fn secure(etcd: &mut tokio::process::Command, folder: &Path) -> anyhow::Result<ClientTlsConfig> {
    let authority = Authority::generate("scratch", Timestamp::now(), LEAF_LIFETIME)?;
    let leaf = Leaf {
        common_name: "root".to_owned(),
        names: vec!["127.0.0.1".to_owned()],
        usage: Usage::ServerAndClient,
        lifetime: LEAF_LIFETIME,
    };
    let leaf = authority.issue(&leaf, Timestamp::now())?;
    for (flag, pem) in [
        ("trusted-ca-file", authority.certificate_pem()),
        ("cert-file", &leaf.certificate_pem),
        ("key-file", &leaf.key_pem),
    ] {
        fs::write(folder.join(flag), pem)?;
        etcd.arg(format!("--{flag}")).arg(folder.join(flag));
    }
    etcd.arg("--client-cert-auth");
    let tls =
        ClientTlsConfig::new().ca_certificate(Certificate::from_pem(authority.certificate_pem()));
    Ok(tls.identity(Identity::from_pem(leaf.certificate_pem, leaf.key_pem)))
}

fn free_addresses() -> std::io::Result<[std::net::SocketAddr; 3]> {
    let bind = || TcpListener::bind("127.0.0.1:0");
    let [a, b, c] = [bind()?, bind()?, bind()?];
    Ok([a.local_addr()?, b.local_addr()?, c.local_addr()?])
}
