//! Lets one real etcd of three members answer for every StretchCluster.
//!
//! Each pod gets an address of its own, at which we end TLS with that broker's certificate, and pass
//! the calls on to the etcd that stands in for its member. In the answers, the names of the three
//! become the names of that StretchCluster's brokers.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use http::Method;
use k8s_openapi::ByteString;
use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit, setrlimit};
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;

use crate::MEMBERS;
use crate::fleet::NAMESPACE;
use crate::lab::monitoring::items;
use crate::lab::{self, Cluster, Lab, Result, free_address, tools};

/// An EndpointSlice takes no loopback address, so the pods have these, in a network of our own.
const FIRST_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 250, 0, 1);
const ADDRESSES: &str = "10.250.0.0/16";
const CLIENT_PORT: u16 = 2379;
/// How the real members' peer URLs begin. It is as long as `https://orders-0001`, so that one can
/// take the other's place in a message whose lengths are already written.
const PLACEHOLDER: &str = "unix://orders-anyof";

pub fn enter_network() -> Result {
    lab::full::enter_network().map_err(|obstacle| anyhow!("{obstacle:?}"))?;
    let mut ip = Command::new(tools::find("ip")?);
    ip.args(["route", "replace", "local", ADDRESSES, "dev", "lo"]);
    ensure!(ip.status()?.success(), "cannot take {ADDRESSES}");
    Ok(())
}

pub struct StandIns {
    /// The client port of each member's etcd.
    etcds: HashMap<&'static str, SocketAddr>,
    pods: Pods,
    _server: AbortOnDropHandle<()>,
}

type Pods = Arc<Mutex<HashMap<IpAddr, Pod>>>;

#[derive(Clone)]
struct Pod {
    tls: TlsAcceptor,
    etcd: SocketAddr,
    /// What takes the placeholder's place.
    prefix: String,
}

impl StandIns {
    pub async fn start(lab: &Lab) -> Result<Self> {
        // Each pod takes two sockets here.
        let mut open_files = getrlimit(Resource::Nofile);
        open_files.current = open_files.maximum;
        setrlimit(Resource::Nofile, open_files)?;

        let peer_url = |member| format!("{PLACEHOLDER}-{member}-0.{NAMESPACE}.svc:2380");
        let all = MEMBERS.map(|member| format!("{member}={}", peer_url(member)));
        let mut etcds = HashMap::new();
        for member in MEMBERS {
            let (address, mut etcd) = (free_address()?, lab.tool("etcd")?);
            etcd.current_dir(lab.dir()).args([
                format!("--name={member}"),
                format!("--listen-client-urls=http://{address}"),
                format!("--advertise-client-urls=http://{address}"),
                format!("--listen-peer-urls={}", peer_url(member)),
                format!("--initial-advertise-peer-urls={}", peer_url(member)),
                format!("--initial-cluster={}", all.join(",")),
                // An election among these three would be one in every StretchCluster at once.
                "--election-timeout=5000".to_owned(),
            ]);
            lab.spawn(&format!("{member}-stand-in"), &mut etcd)?;
            etcds.insert(member, address);
        }
        let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, CLIENT_PORT)).await?;
        let pods = Pods::default();
        Ok(Self {
            etcds,
            _server: AbortOnDropHandle::new(tokio::spawn(serve(listener, pods.clone()))),
            pods,
        })
    }

    /// Says of each new pod that it runs. It ends only on an error.
    pub async fn play_kubelet(&self, cluster: &Cluster) -> Result {
        let pending =
            format!("/api/v1/namespaces/{NAMESPACE}/pods?fieldSelector=status.phase=Pending");
        loop {
            tokio::time::sleep(Duration::from_secs(2)).await;
            let pods = cluster.request(Method::GET, &pending, None).await?;
            stream::iter(items(&pods["items"]))
                .map(|pod| self.run(cluster, pod))
                .buffer_unordered(4)
                .try_collect::<()>()
                .await?;
        }
    }

    async fn run(&self, cluster: &Cluster, pod: &Value) -> Result {
        let name = pod["metadata"]["name"].as_str().context("it has a name")?;
        let owner = pod["metadata"]["labels"]["stretchplane.dev/cluster"].as_str();
        let owner = owner.context("it has no StretchCluster")?;
        let credentials = format!("{owner}-{}-credentials", cluster.name);
        let stand_in = Pod {
            tls: acceptor(&cluster.get("secrets", NAMESPACE, &credentials).await?)?,
            etcd: self.etcds[&*cluster.name],
            prefix: format!("https://{owner}"),
        };
        let address = {
            let mut pods = self.pods.lock();
            let address = Ipv4Addr::from_bits(FIRST_ADDRESS.to_bits() + u32::try_from(pods.len())?);
            pods.insert(address.into(), stand_in);
            address
        };
        let status = json!({"status": {
            "phase": "Running",
            "podIP": address,
            "podIPs": [{"ip": address}],
            "conditions": [{"type": "Ready", "status": "True"}],
            "containerStatuses": [{
                "name": "broker", "image": "etcd", "imageID": "", "restartCount": 0,
                "ready": true, "state": {"running": {}},
            }],
        }});
        let name = format!("{name}/status");
        cluster.patch("pods", NAMESPACE, &name, &status).await?;
        Ok(())
    }
}

fn acceptor(secret: &Value) -> Result<TlsAcceptor> {
    let held = |key: &str| serde_json::from_value::<ByteString>(secret["data"][key].clone());
    let certificate = CertificateDer::from_pem_slice(&held("tls.crt")?.0)?;
    let key = PrivateKeyDer::from_pem_slice(&held("tls.key")?.0)?;
    let mut config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![certificate], key)?;
    config.alpn_protocols = vec![b"h2".into()];
    Ok(Arc::new(config).into())
}

async fn serve(listener: TcpListener, pods: Pods) {
    while let Ok((caller, _)) = listener.accept().await {
        let dialled = caller.local_addr().map(|address| address.ip());
        if let Some(pod) = dialled.ok().and_then(|it| pods.lock().get(&it).cloned()) {
            tokio::spawn(pod.pass_on(caller));
        }
    }
}

impl Pod {
    async fn pass_on(self, caller: TcpStream) -> std::io::Result<()> {
        let mut etcd = TcpStream::connect(self.etcd).await?;
        caller.set_nodelay(true)?;
        etcd.set_nodelay(true)?;
        let mut caller = self.tls.accept(caller).await?;
        let (mut calls, mut answers) = ([0; 4096], [0; 4096]);
        loop {
            tokio::select! {
                read = caller.read(&mut calls) => match read? {
                    0 => return Ok(()),
                    length => etcd.write_all(&calls[..length]).await?,
                },
                read = etcd.read(&mut answers) => match read? {
                    0 => return Ok(()),
                    length => caller.write_all(self.rename(&mut answers[..length])).await?,
                },
            }
        }
    }

    /// A list of members is small and is sent in one piece, so no name lies across two reads.
    fn rename<'a>(&self, answer: &'a mut [u8]) -> &'a [u8] {
        let is_placeholder = |bytes: &[u8]| bytes == PLACEHOLDER.as_bytes();
        while let Some(at) = answer.windows(PLACEHOLDER.len()).position(is_placeholder) {
            answer[at..][..PLACEHOLDER.len()].copy_from_slice(self.prefix.as_bytes());
        }
        answer
    }
}
