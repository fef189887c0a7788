//! `stretchplane status`: the group and its StretchClusters, from any one context.
//!
//! It shows what it could learn and lists what it could not. Old news is never shown as current.

mod overview;
mod stretch;
mod view;

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use anyhow::{bail, ensure};
use jiff::Timestamp;
use kube::Client;
use serde_json::Value;

pub use self::overview::{Health, Overview};
pub use self::stretch::Stretch;
pub use self::view::render;
use super::kubeconfig::Target;
use super::listing::text;
use super::screen::{Output, OutputFormat};
use super::waiting::interruptible;
use super::{Reported, listing, request, say, screen, values};
use crate::api::{ClusterName, Command};
use crate::cluster::Kind;
use crate::cluster::client::{describe, is_not_found, remedy};
use crate::operator::GroupView;

const EXAMPLES: &str = "\
The exit status is 1 unless all is healthy, or is changing as planned.

Examples:
  stretchplane status --context prod-west
  stretchplane status orders --watch
  stretchplane status -o json | jq -r .leader";

const WATCH_INTERVAL: Duration = Duration::from_secs(2);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

/// Show the group and its StretchClusters, from any one member
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Show only this StretchCluster. Its namespace goes here, and not in --namespace
    #[arg(value_name = "[NAMESPACE/]NAME", value_parser = values::cluster_name)]
    name: Option<ClusterName>,
    #[command(flatten)]
    output: Output,
    /// Look again every two seconds, until interrupted. JSON is then one line a look
    #[arg(short, long)]
    watch: bool,
    /// Show every StretchCluster's brokers, however many screens that takes
    #[arg(short = 'A', long)]
    all: bool,
    #[command(flatten)]
    target: Target,
}

pub async fn execute(args: Args) -> anyhow::Result<()> {
    let client = args.target.client(None).await?;
    if args.watch {
        return interruptible(watch(&client, &args)).await.unwrap_or(Ok(()));
    }
    let overview = interruptible(look(&client, args.name.as_ref())).await??;
    match args.output.format {
        OutputFormat::Text => screen::show(&render(&overview, args.all))?,
        OutputFormat::Json => say(serde_json::to_string_pretty(&overview)?)?,
    }
    match overview.health {
        Health::Healthy | Health::Changing => Ok(()),
        Health::Degraded | Health::NoLeader | Health::Unknown => bail!(Reported),
    }
}

/// Ends when nobody reads any more.
async fn watch(client: &Client, args: &Args) -> anyhow::Result<()> {
    loop {
        let overview = look(client, args.name.as_ref()).await?;
        let frame = match args.output.format {
            OutputFormat::Json => serde_json::to_string(&overview)? + "\n",
            OutputFormat::Text => render(&overview, args.all) + "\n",
        };
        if args.output.format == OutputFormat::Text && io::stdout().is_terminal() {
            write!(io::stdout(), "{CLEAR_SCREEN}")?;
        }
        match anstream::stdout().write_all(frame.as_bytes()) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return Ok(()),
            written => written?,
        }
        tokio::time::sleep(WATCH_INTERVAL).await;
    }
}

async fn look(client: &Client, only: Option<&ClusterName>) -> anyhow::Result<Overview> {
    let (mut seen, mut copies) = tokio::join!(view_of_group(client), copies(client));
    if let Some(only @ ClusterName { namespace, name }) = only {
        let is_meant = |its_namespace: &str, its_name: &str| {
            its_name == name && namespace.as_ref().is_none_or(|it| it == its_namespace)
        };
        let recorded = seen.as_mut().map_or(0, |seen| {
            seen.stretch_clusters
                .retain(|key| is_meant(&key.namespace, &key.name));
            seen.stretch_clusters.len()
        });
        if let Ok(copies) = &mut copies {
            copies
                .retain(|it| is_meant(text(it, "/metadata/namespace"), text(it, "/metadata/name")));
            let name = only
                .namespace
                .iter()
                .map(|it| format!("{it}/"))
                .collect::<String>()
                + name;
            ensure!(
                copies.len() + recorded > 0,
                "there is no StretchCluster {name}; `stretchplane status` lists them"
            );
        }
    }
    Ok(Overview::new(
        seen.as_ref(),
        copies.as_deref(),
        Timestamp::now(),
    ))
}

async fn view_of_group(client: &Client) -> Result<GroupView, String> {
    let answer = request::look_up(client, &Command::DescribeGroup).await;
    answer.map_err(|error| format!("{error:#}"))
}

/// Every StretchCluster in this member, or why they cannot be read.
pub async fn copies(client: &Client) -> Result<Vec<Value>, String> {
    let resource = Kind::StretchCluster.resource();
    let listed = listing::list(client, &resource, None, "").await;
    listed.map_err(|error| match (&error, remedy(&error)) {
        (error, _) if is_not_found(error) => "their CRD is not installed".to_owned(),
        (kube::Error::Api(status), _) if status.is_forbidden() => describe(&error),
        (_, Some(remedy)) => format!("{}; {remedy}", describe(&error)),
        (_, None) => describe(&error),
    })
}
