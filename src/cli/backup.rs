//! `stretchplane backup`: takes a snapshot at once, or shows what can be restored.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use jiff::{RoundMode, Timestamp, TimestampRound, Unit};
use tokio::time::Instant;

use super::kubeconfig::Target;
use super::screen::{
    self, BAD, BOLD, DIM, DOUBTFUL, GOOD, Output, OutputFormat, PLAIN, hanging, heading, paint,
    table,
};
use super::subject::{Commentary, Subject, until_interrupted};
use super::waiting::{announced, interruptible};
use super::{WrongUsage, say, values};
use crate::api::{ClusterCommand, ClusterName, Numbering, Reason, Store};
use crate::backup::store::{
    Bucket, Catalogue, History, Keyring, Keys, Snapshot, Unwatched, Window,
};
use crate::text::{self, list, size};

const LIST_EXAMPLES: &str = "\
Examples:
  stretchplane backup list orders
  AWS_ACCESS_KEY_ID=... AWS_SECRET_ACCESS_KEY=... \\
    stretchplane backup list --url s3://backups/orders --region eu-west-1";

/// A failure that a person has just mended is still told of for a moment.
const TIME_TO_MEND: Duration = Duration::from_secs(20);

/// Take a snapshot of an engine, or show its backups
#[derive(clap::Subcommand)]
pub enum Args {
    /// Take a snapshot at once, and wait until it is in the store
    #[command(after_help = "Example:\n  stretchplane backup now orders")]
    Now {
        /// The StretchCluster. Its namespace goes here, and not in --namespace
        #[arg(value_name = "[NAMESPACE/]NAME", value_parser = values::cluster_name)]
        name: ClusterName,
        #[command(flatten)]
        target: Target,
    },
    /// Show the snapshots, and the times and the revisions or LSNs that can be restored
    #[command(after_help = LIST_EXAMPLES)]
    List(List),
}

#[derive(clap::Args)]
pub struct List {
    /// The StretchCluster. Its namespace goes here, and not in --namespace
    #[arg(value_name = "[NAMESPACE/]NAME", value_parser = values::cluster_name, required_unless_present = "url", conflicts_with = "url")]
    name: Option<ClusterName>,
    /// Read this store, with no cluster. The keys come from the environment, under their names in the Secret
    #[arg(long)]
    url: Option<String>,
    /// As in spec.backup
    #[arg(long, requires = "url", conflicts_with = "name", value_name = "URL")]
    endpoint: Option<String>,
    /// As in spec.backup
    #[arg(long, requires = "url", conflicts_with = "name")]
    region: Option<String>,
    /// The certificate of the store's private CA
    #[arg(long, requires = "url", conflicts_with = "name", value_name = "FILE")]
    ca_file: Option<PathBuf>,
    /// The age identities of an encrypted store, as in age.key
    #[arg(long, requires = "url", conflicts_with = "name", value_name = "FILE")]
    key_file: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    target: Target,
}

pub async fn execute(args: Args) -> anyhow::Result<()> {
    match args {
        Args::Now { name, target } => until_interrupted(now(name, &target)).await,
        Args::List(list) => {
            let catalogue = interruptible(list.read()).await??;
            match list.output.format {
                OutputFormat::Text => screen::show(&render(&catalogue)),
                OutputFormat::Json => say(serde_json::to_string_pretty(&catalogue)?),
            }
        }
    }
}

async fn now(name: ClusterName, target: &Target) -> anyhow::Result<()> {
    let mut subject = Subject::find(target, name).await?;
    let (id, began) = (
        subject.submit(ClusterCommand::BackUp).await?,
        Instant::now(),
    );
    let mut commentary = Commentary::default();
    loop {
        let progress = subject.look_again(id).await?;
        let verdict = progress
            .backed_up
            .as_ref()
            .context("spec.backup has been taken out meanwhile")?;
        if progress.asked.is_none() {
            return say(format!(
                "A new snapshot of {} is in the store.",
                progress.cluster
            ));
        }
        ensure!(
            verdict.reason != Reason::BackupFailing || began.elapsed() < TIME_TO_MEND,
            "no snapshot can be taken now: {}. One is taken as soon as that is mended",
            verdict.message
        );
        commentary.tell("Taking a snapshot...".to_owned());
    }
}

impl List {
    async fn read(&self) -> anyhow::Result<Catalogue> {
        if let Some(name) = &self.name {
            return Subject::find(&self.target, name.clone())
                .await?
                .catalogue()
                .await;
        }
        let store = Store {
            url: self.url.clone().unwrap_or_default(),
            endpoint: self.endpoint.clone(),
            region: self.region.clone(),
            ..Store::default()
        };
        store
            .location()
            .map_err(|why| WrongUsage(format!("--{why}")))?;
        let read = |path: &PathBuf| {
            std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))
        };
        let authority = self.ca_file.as_ref().map(read).transpose()?;
        let keys = Keys::in_environment(authority.map(|pem| text::decode(&pem).into_owned()));
        let keyring = match &self.key_file {
            Some(path) => Keyring::parse(&read(path)?, path.display().to_string())?,
            None => Keyring::default(),
        };
        let bucket = Bucket::open(&store, &keys, keyring)?;
        let mut catalogue = announced("the store", Catalogue::read(&bucket, None)).await?;
        if self.key_file.is_some() {
            return match catalogue.hide_locked(bucket.keyring()) {
                Some(why) if catalogue.windows().next().is_none() => Err(anyhow!(why)),
                _ => Ok(catalogue),
            };
        }
        for history in &mut catalogue.timelines {
            let keys = list(history.keys().into_keys().map(|key| format!("{key}…")));
            if !keys.is_empty() {
                (history.damage).push(format!(
                    "these backups are encrypted to {keys}; give --key-file to see what yours opens"
                ));
            }
        }
        Ok(catalogue)
    }
}

fn render(catalogue: &Catalogue) -> String {
    let mut sections = Vec::from_iter(catalogue.timelines.iter().map(timeline));
    if catalogue.windows().next().is_none() {
        sections.push(format!(
            "{} holds no backup that can be restored.\n",
            paint(PLAIN, &catalogue.url)
        ));
    }
    sections.extend(catalogue.others.iter().map(|other| {
        let (id, until) = (paint(PLAIN, &other.id), time(other.until));
        let words = format!(
            "Another engine of this name has backups here until {until}, in the lineage {id}. \
             --url shows them, and spec.source founds from them."
        );
        hanging(&paint(DOUBTFUL, "! "), &words)
    }));
    if catalogue.omitted > 0 {
        let hint = format!(
            "{} older entries are left out; --url shows them all.",
            catalogue.omitted
        );
        sections.push(paint(DIM, hint) + "\n");
    }
    sections.join("\n")
}

fn timeline(history: &History) -> String {
    if history.snapshots.is_empty() && history.damage.is_empty() {
        let title = paint(DIM, format!("lineage {}, {}", history.lineage, history.id));
        return format!("{title}\n  It has no snapshot yet, so nothing of it can be restored.\n");
    }
    let numbering = history.numbering();
    let noun = if numbering.is_revision() {
        "cluster id"
    } else {
        "history"
    };
    let mut title = format!("lineage {}, {noun} {}", history.lineage, history.id);
    let first = history.snapshots.first();
    if let Some(parent) = first.and_then(|it| it.timeline.parent.as_ref()) {
        title += &format!(", restored from {parent} of {}", parent.timeline);
    }
    let name = first.map_or("unknown", |it| &it.stretch_cluster);
    let mut text = format!("{}  {}\n", paint(BOLD, name), paint(DIM, title));
    for Window {
        first_revision,
        last_revision,
        from,
        until,
    } in &history.windows
    {
        // A time that is copied from here must be inside.
        let whole_second = from.round(
            TimestampRound::new()
                .smallest(Unit::Second)
                .mode(RoundMode::Ceil),
        );
        let (from, until) = match whole_second.ok().filter(|it| it <= until) {
            Some(from) => (time(from), time(*until)),
            None => (from.to_string(), until.to_string()),
        };
        text += &format!(
            "  Restorable: {from} to {until}, {}\n",
            numbering.range(*first_revision, *last_revision)
        );
    }
    text += &unwatched(&history.unwatched, numbering);
    let row = |snapshot: &Snapshot| {
        let verification = history
            .verifications
            .iter()
            .rfind(|verification| verification.point.snapshot == snapshot.name);
        vec![
            time(snapshot.time),
            numbering.bare(snapshot.revision),
            size(snapshot.database_bytes),
            size(snapshot.stored_bytes),
            paint(PLAIN, snapshot.engine_version()),
            match verification.map(|verification| &verification.failure) {
                None => paint(DIM, "-"),
                Some(None) => paint(GOOD, "passed"),
                Some(Some(why)) => paint(BAD, format!("failed: {why}")),
            },
        ]
    };
    let titles = heading(&[
        "SNAPSHOT",
        &numbering.noun().to_uppercase(),
        "SIZE",
        "STORED",
        "VERSION",
        "VERIFICATION",
    ]);
    text += &table(
        "  ",
        &Vec::from_iter(
            [titles]
                .into_iter()
                .chain(history.snapshots.iter().map(row)),
        ),
    );
    text.extend(
        history
            .damage
            .iter()
            .map(|damage| hanging(&paint(DOUBTFUL, "  ! "), damage)),
    );
    text
}

fn unwatched(gaps: &[Unwatched], numbering: Numbering) -> String {
    const MOST: usize = 8;
    let (older, newer) = gaps.split_at(gaps.len().saturating_sub(MOST));
    let lines = newer.iter().map(|gap| {
        let Unwatched {
            from,
            until,
            first_revision,
            last_revision,
        } = gap;
        format!(
            "  By {} only: {from:.3} to {until:.3}, {}\n",
            numbering.noun(),
            numbering.range(*first_revision, *last_revision)
        )
    });
    let more = (!older.is_empty()).then(|| {
        format!(
            "  By {} only: {} earlier stretches, which -o json lists\n",
            numbering.noun(),
            older.len()
        )
    });
    more.into_iter().chain(lines).collect()
}

/// As `restore --time` takes it.
fn time(time: Timestamp) -> String {
    format!("{time:.0}")
}
