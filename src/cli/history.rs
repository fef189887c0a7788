//! `stretchplane history`: the last decisions for one StretchCluster.

use super::kubeconfig::Target;
use super::screen::{self, DIM, DOUBTFUL, Output, OutputFormat, PLAIN, heading, paint, table};
use super::{request, say, values};
use crate::api::{ClusterName, Command};
use crate::operator::Decisions;
use crate::plan::journal::{End, Entry, Kind};

const EXAMPLES: &str = "\
Examples:
  stretchplane history orders --context prod-west
  stretchplane history data/orders -o json | jq '.entries[] | select(.broker == \"orders-west-0\")'";

/// Show the last decisions for a StretchCluster: when, what, why, and who asked
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The StretchCluster. Its namespace goes here, and not in --namespace
    #[arg(value_name = "[NAMESPACE/]NAME", value_parser = values::cluster_name)]
    name: ClusterName,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    target: Target,
}

pub async fn execute(args: Args) -> anyhow::Result<()> {
    let client = args.target.client(None).await?;
    let history: Decisions = request::look_up(&client, &Command::History(args.name)).await?;
    match args.output.format {
        OutputFormat::Text => screen::show(&render(&history)),
        OutputFormat::Json => say(serde_json::to_string_pretty(&history)?),
    }
}

fn render(history: &Decisions) -> String {
    let mut rows = vec![heading(&["TIME (UTC)", "KIND", "WHAT AND WHY"])];
    rows.extend(history.entries.iter().map(row));
    let entries = match history.entries.is_empty() {
        true => format!(
            "No decision is on record for {}/{}.\n",
            history.namespace, history.name
        ),
        false => table("", &rows),
    };
    let gaps = (history.gaps.iter()).map(|gap| format!("{} {gap}\n", paint(DOUBTFUL, "!")));
    entries + &String::from_iter(gaps)
}

fn row(entry: &Entry) -> Vec<String> {
    let state = match (entry.kind, entry.end) {
        (Kind::Step, None) => " [under way]",
        (_, Some(End::CalledOff)) => " [called off]",
        _ => "",
    };
    let style = if entry.kind == Kind::Disruption {
        DOUBTFUL
    } else {
        PLAIN
    };
    vec![
        paint(DIM, entry.time.strftime("%F %T")),
        paint(style, format!("{:?}", entry.kind).to_lowercase()),
        paint(PLAIN, format!("{entry}{state}")),
    ]
}
