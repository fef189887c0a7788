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

use super::etcd::Etcd;
use super::programs::{Founder, command, last_words};
use crate::backup::agent::setup::Address;
use crate::backup::agent::volume::Workspace;
use crate::credentials::LEAF_LIFETIME;
use crate::pki::{Authority, Leaf, Usage};

/// It reads its whole database first.
const TIME_TO_START: Duration = Duration::from_mins(20);
/// The short timers start it sooner.
const FLAGS: [&str; 7] = [
    "--name=scratch",
    "--logger=zap",
    "--log-level=error",
    "--unsafe-no-fsync",
    "--quota-backend-bytes=68719476736",
    "--heartbeat-interval=50",
    "--election-timeout=500",
];

pub struct Scratch {
    pub etcd: Etcd,
    /// Dropping it kills it.
    process: Child,
    log: PathBuf,
}

impl Scratch {
    /// What its data directory is to be made for.
    pub const FOUNDER: Founder<'static> = Founder {
        name: "scratch",
        peer_url: "http://127.0.0.1:2380",
        token: "scratch",
    };

    /// Returns once it serves what `directory` holds.
    pub async fn start(directory: &Path, workspace: &Workspace) -> anyhow::Result<Self> {
        let (mut etcd, log) = (command("etcd"), workspace.path.join("log"));
        let tls = secure(&mut etcd, &workspace.path)?;
        let [client, peer] = free_addresses()?;
        etcd.args(FLAGS).arg("--data-dir").arg(directory).args([
            format!("--listen-client-urls=https://{client}"),
            format!("--advertise-client-urls=https://{client}"),
            format!("--listen-peer-urls=http://{peer}"),
        ]);
        let address = Address {
            url: format!("https://{client}"),
            metrics: String::new(),
        };
        let mut scratch = Self {
            etcd: Etcd::at(&address, Some(tls))?,
            process: etcd.stderr(File::create(&log)?).spawn()?,
            log,
        };
        timeout(TIME_TO_START, scratch.until_it_serves())
            .await
            .context("etcd does not start on this data")??;
        Ok(scratch)
    }

    async fn until_it_serves(&mut self) -> anyhow::Result<()> {
        while self.etcd.revision().await.is_err() {
            if let Some(status) = self.process.try_wait()? {
                let words = last_words(&fs::read(&self.log)?);
                bail!("etcd does not start on this data ({status}): {words}");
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

fn free_addresses() -> std::io::Result<[std::net::SocketAddr; 2]> {
    let bind = || TcpListener::bind("127.0.0.1:0");
    let [a, b] = [bind()?, bind()?];
    Ok([a.local_addr()?, b.local_addr()?])
}
