//! Stands in for 3,000 brokers and 1,000 agents, which one machine cannot run.
//!
//! Each pod gets an address of its own, at which we end TLS with that pod's certificate. So a replica has
//! as many connections, and makes as many calls, as it would for real.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use http::{HeaderMap, Method, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Incoming};
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use k8s_openapi::ByteString;
use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit, setpriority_process, setrlimit};
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{self, Runtime};
use tokio_rustls::TlsAcceptor;

use crate::MEMBERS;
use crate::answers::{self, Engine};
use crate::fleet::NAMESPACE;
use crate::lab::monitoring::items;
use crate::lab::{self, Cluster, Result, tools};

/// An EndpointSlice takes no loopback address, so the pods have these, in a network of our own.
const FIRST_ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 250, 0, 1);
const ADDRESSES: &str = "10.250.0.0/16";
const BROKER_PORT: u16 = 2379;
const AGENT_PORT: u16 = 8090;
/// A gRPC message begins with a flag and its length.
const GRPC_PREFIX_BYTES: usize = 5;

pub fn enter_network() -> Result {
    lab::full::enter_network().map_err(|obstacle| anyhow!("{obstacle:?}"))?;
    let mut ip = Command::new(tools::find("ip")?);
    ip.args(["route", "replace", "local", ADDRESSES, "dev", "lo"]);
    ensure!(ip.status()?.success(), "cannot take {ADDRESSES}");
    Ok(())
}

pub struct StandIns {
    engines: Mutex<HashMap<String, Arc<Mutex<Engine>>>>,
    pods: Pods,
    runtime: Option<Runtime>,
}

impl Drop for StandIns {
    fn drop(&mut self) {
        self.runtime
            .take()
            .into_iter()
            .for_each(Runtime::shutdown_background);
    }
}

type Pods = Arc<Mutex<HashMap<IpAddr, (TlsAcceptor, Role)>>>;

#[derive(Clone)]
enum Role {
    Broker { id: u64, engine: Arc<Mutex<Engine>> },
    Agent,
}

impl StandIns {
    pub async fn start() -> Result<Self> {
        let mut open_files = getrlimit(Resource::Nofile);
        open_files.current = open_files.maximum;
        setrlimit(Resource::Nofile, open_files)?;

        // They stand for other machines. Starved, they would time out, and the reconnections would starve them further.
        let runtime = runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .on_thread_start(|| setpriority_process(None, -15).expect("this part runs as root"))
            .enable_all()
            .build()?;
        let pods = Pods::default();
        for port in [BROKER_PORT, AGENT_PORT] {
            let listener = runtime
                .spawn(TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)))
                .await??;
            runtime.spawn(serve(listener, pods.clone()));
        }
        Ok(Self {
            engines: Mutex::default(),
            pods,
            runtime: Some(runtime),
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
        let secret = async |owner, holder| {
            let name = format!("{owner}-{}-{holder}", cluster.name);
            cluster.get("secrets", NAMESPACE, &name).await
        };
        let stand_in = match owner.strip_suffix(".agent") {
            Some(owner) => (
                acceptor(&secret(owner, "agent").await?, "peer", "http/1.1")?,
                Role::Agent,
            ),
            None => (
                acceptor(&secret(owner, "credentials").await?, "tls", "h2")?,
                self.broker(owner, &cluster.name)?,
            ),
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
                "name": pod["spec"]["containers"][0]["name"], "image": "any", "imageID": "",
                "restartCount": 0, "ready": true, "state": {"running": {}},
            }],
        }});
        let name = format!("{name}/status");
        cluster.patch("pods", NAMESPACE, &name, &status).await?;
        Ok(())
    }

    fn broker(&self, owner: &str, member: &str) -> Result<Role> {
        let (id, _) = (1..)
            .zip(MEMBERS)
            .find(|(_, it)| *it == member)
            .context("no such member")?;
        let mut engines = self.engines.lock();
        let engine = engines
            .entry(owner.to_owned())
            .or_insert_with(|| Mutex::new(Engine::new(owner)).into());
        Ok(Role::Broker {
            id,
            engine: engine.clone(),
        })
    }
}

fn acceptor(secret: &Value, stem: &str, protocol: &str) -> Result<TlsAcceptor> {
    let held =
        |end| serde_json::from_value::<ByteString>(secret["data"][format!("{stem}.{end}")].clone());
    let certificate = CertificateDer::from_pem_slice(&held("crt")?.0)?;
    let key = PrivateKeyDer::from_pem_slice(&held("key")?.0)?;
    let mut config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![certificate], key)?;
    config.alpn_protocols = vec![protocol.into()];
    Ok(Arc::new(config).into())
}

async fn serve(listener: TcpListener, pods: Pods) {
    while let Ok((caller, _)) = listener.accept().await {
        let dialled = caller.local_addr().map(|address| address.ip());
        if let Some((tls, role)) = dialled.ok().and_then(|it| pods.lock().get(&it).cloned()) {
            tokio::spawn(talk(caller, tls, role));
        }
    }
}

async fn talk(caller: TcpStream, tls: TlsAcceptor, role: Role) -> Result {
    caller.set_nodelay(true)?;
    let caller = TokioIo::new(tls.accept(caller).await?);
    match role {
        Role::Agent => {
            let service = service_fn(async |request: Request<Incoming>| {
                request.collect().await?;
                anyhow::Ok(Response::new(answers::of_an_agent()))
            });
            http1::Builder::new()
                .serve_connection(caller, service)
                .await?;
        }
        Role::Broker { id, engine } => {
            let service = service_fn(move |request| call(id, engine.clone(), request));
            // etcd sends no date. A new one in each answer would fill the caller's table of headers.
            http2::Builder::new(TokioExecutor::new())
                .auto_date_header(false)
                .serve_connection(caller, service)
                .await?;
        }
    }
    Ok(())
}

async fn call(
    id: u64,
    engine: Arc<Mutex<Engine>>,
    request: Request<Incoming>,
) -> Result<Response<impl Body<Data = Bytes, Error = std::convert::Infallible>>> {
    let (head, body) = request.into_parts();
    let method = head.uri.path().rsplit('/').next().unwrap_or_default();
    let body = body.collect().await?.to_bytes();
    let message = body.get(GRPC_PREFIX_BYTES..).context("it has no message")?;
    let answer = engine.lock().answer(id, method, message);
    let answer = answer.inspect_err(|error| eprintln!("{error:#}"))?;

    let framed = [
        &[0][..],
        &u32::try_from(answer.len())?.to_be_bytes(),
        &answer,
    ]
    .concat();
    let trailers = HeaderMap::from_iter([("grpc-status".parse()?, 0.into())]);
    let body = Full::new(Bytes::from(framed)).with_trailers(std::future::ready(Some(Ok(trailers))));
    Ok(Response::builder()
        .header("content-type", "application/grpc")
        .body(body)?)
}
