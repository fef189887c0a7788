//! `stretchplane run`: the operator.

use std::io::{self, IsTerminal};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs};

use prometheus::Registry;
use rustix::process::{Resource, getrlimit, setrlimit};
use tracing_subscriber::EnvFilter;

use super::kubeconfig::Target;
use super::{WrongUsage, values};
use crate::names::MemberName;
use crate::observability::metrics::RestClientRequests;
use crate::render::agent::Image;
use crate::{consensus, operator};

const EXAMPLES: &str = "\
Example:
  stretchplane run --member east --tls-dir pki/east \\
    --peer east=east.example.com --peer west=west.example.com --peer north=north.example.com";

/// Run one replica of the operator, for one member
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// This cluster's name in the group
    #[arg(long, env = "STRETCHPLANE_MEMBER", value_name = "NAME", value_parser = values::member)]
    member: MemberName,

    /// Every member, this one too. Repeat the flag, or use commas [default: a group of one]
    #[arg(long = "peer", env = "STRETCHPLANE_PEER", value_name = "NAME=HOST[:PORT]", value_parser = values::peers)]
    peers: Vec<values::Peers>,

    /// Where peers connect
    #[arg(long, env = "STRETCHPLANE_LISTEN", default_value = "0.0.0.0:9443", value_name = "IP:PORT", value_parser = values::socket)]
    listen: SocketAddr,

    /// Where /metrics, /healthz, /readyz and /status are served
    #[arg(long, env = "STRETCHPLANE_HTTP", default_value = "0.0.0.0:8080", value_name = "IP:PORT", value_parser = values::socket)]
    http: SocketAddr,

    /// Holds ca.crt, tls.crt and tls.key, which are reloaded when they change
    #[arg(
        long,
        env = "STRETCHPLANE_TLS_DIR",
        default_value = "/etc/stretchplane/tls",
        value_name = "DIR"
    )]
    tls_dir: PathBuf,

    /// Unique in this member. A restart under the same name takes its Lease back at once
    /// [default: the host name]
    #[arg(long, env = "STRETCHPLANE_REPLICA_NAME", value_name = "NAME")]
    replica_name: Option<String>,

    /// The pod that this runs in, to be labelled while it is the active replica
    #[arg(long, env = "STRETCHPLANE_POD_NAME", value_name = "NAME")]
    pod_name: Option<String>,

    /// This program's own image, for the pods that take backups and restore them
    #[arg(long, env = "STRETCHPLANE_AGENT_IMAGE", value_name = "IMAGE")]
    agent_image: Option<String>,

    /// When to pull that image [default: as Kubernetes chooses]
    #[arg(long, env = "STRETCHPLANE_AGENT_PULL_POLICY", value_name = "POLICY", value_parser = ["Always", "IfNotPresent", "Never"])]
    agent_pull_policy: Option<String>,

    /// Manage only these namespaces, and the operator's own. Repeat the flag, or use commas [default: all]
    #[arg(long = "watch-namespace", env = "STRETCHPLANE_WATCH_NAMESPACE", value_name = "NAME", value_delimiter = ',', value_parser = namespace)]
    watch_namespaces: Vec<String>,
    /// How often the leader speaks to each follower
    #[arg(long, env = "STRETCHPLANE_HEARTBEAT_INTERVAL", default_value = "100ms", value_name = "DURATION", value_parser = values::duration)]
    heartbeat_interval: Duration,

    /// How long a leader may be silent before another is elected
    #[arg(long, env = "STRETCHPLANE_ELECTION_TIMEOUT", default_value = "1s", value_name = "DURATION", value_parser = values::duration)]
    election_timeout: Duration,

    /// The form of the log, which goes to standard error
    #[arg(
        long,
        env = "STRETCHPLANE_LOG_FORMAT",
        default_value = "text",
        value_name = "FORMAT",
        ignore_case = true
    )]
    log_format: LogFormat,

    /// What to log: a level, or levels by module such as info,stretchplane::transport=debug
    #[arg(long, env = "STRETCHPLANE_LOG_LEVEL", default_value = "info", value_name = "FILTER", value_parser = log_filter)]
    log_level: String,

    #[command(flatten)]
    target: Target,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

pub async fn execute(args: Args) -> anyhow::Result<()> {
    let peers = values::peer_list(args.peers, [&args.member])?;
    let consensus = consensus::Config::new(
        args.member.clone(),
        peers.iter().map(|peer| peer.name.clone()),
        args.heartbeat_interval,
        args.election_timeout,
    );
    let settings = operator::Settings {
        consensus: consensus.map_err(|error| WrongUsage(error.to_string()))?,
        member: args.member,
        replica: replica_name(args.replica_name)?,
        pod: args.pod_name.filter(|name| !name.is_empty()),
        peers,
        listen: args.listen,
        http: args.http,
        tls_dir: args.tls_dir,
        watch_namespaces: args
            .watch_namespaces
            .into_iter()
            .filter(|name| !name.is_empty())
            .collect(),
        agent_image: args.agent_image.map(|name| Image {
            name,
            pull_policy: args.agent_pull_policy,
        }),
    };
    start_logging(args.log_format, &args.log_level);
    allow_more_open_files();
    let registry = Registry::new();
    let requests = RestClientRequests::register(&registry)?;
    let outcome = async {
        let client = args.target.client(Some(requests)).await?;
        operator::run(settings, client, registry).await
    };
    // The last line is the one that matters most, so it is in the log's format too.
    outcome.await.map_err(|error| {
        tracing::error!("{error:#}");
        super::Reported.into()
    })
}

/// We keep a connection to each local broker, and containerd 2 starts a process with room for only
/// 1,024 open files.
fn allow_more_open_files() {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    if let Err(error) = setrlimit(Resource::Nofile, limit) {
        tracing::warn!("cannot raise the limit on open files: {error}");
    }
}

fn replica_name(given: Option<String>) -> Result<String, WrongUsage> {
    let name = given
        .or_else(|| fs::read_to_string("/proc/sys/kernel/hostname").ok())
        .or_else(|| env::var("HOSTNAME").ok());
    let name = name.map(|name| name.trim().to_owned());
    name.filter(|name| !name.is_empty())
        .ok_or_else(|| WrongUsage("this replica has no name; set --replica-name".to_owned()))
}

/// A variable that is set and empty, or a comma at the end, gives an empty one.
fn namespace(text: &str) -> Result<String, &'static str> {
    let name = text.trim();
    let is_valid = name.is_empty() || name.parse::<MemberName>().is_ok();
    is_valid
        .then(|| name.to_owned())
        .ok_or("a namespace's name has up to 63 lower-case letters, digits and '-'")
}

/// A lone word that is no level would be taken for a module, and silence all else.
fn log_filter(text: &str) -> Result<String, &'static str> {
    let is_level = |text: &str| text.parse::<tracing::level_filters::LevelFilter>().is_ok();
    let mut directives = text.split(',').map(str::trim);
    if directives.all(|directive| directive.rsplit('=').next().is_some_and(is_level)) {
        Ok(text.replace(' ', ""))
    } else {
        Err("the levels are error, warn, info, debug and trace")
    }
}

fn start_logging(format: LogFormat, filter: &str) {
    // kube logs each failed request as an error. We say what it meant, once.
    let filter = EnvFilter::new(format!("error,kube_client=off,{filter}"));
    let log = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(io::stderr);
    let colour = io::stderr().is_terminal() && env::var_os("NO_COLOR").is_none_or(|v| v.is_empty());
    match format {
        LogFormat::Text => log.with_ansi(colour).init(),
        LogFormat::Json => log.json().flatten_event(true).init(),
    }
}
