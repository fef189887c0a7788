//! `stretchplane prune`: deletes the data directories that restores and replacements have left.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::ensure;

use super::kubeconfig::Target;
use super::screen::{self, DIM, DOUBTFUL, PLAIN, count, hanging, heading, paint, table};
use super::subject::{Subject, until_interrupted};
use super::{say, values};
use crate::api::{ClusterCommand, ClusterName, Directory, Numbering, Volume};
use crate::names::Revision;
use crate::operator::ClusterProgress;
use crate::text::{list, size};

/// Delete the old data directories, and any discarded WAL, on an engine's volumes
#[derive(clap::Args)]
#[command(after_help = "Example:\n  stretchplane prune orders")]
pub struct Args {
    /// The StretchCluster. Its namespace goes here, and not in --namespace
    #[arg(value_name = "[NAMESPACE/]NAME", value_parser = values::cluster_name)]
    name: ClusterName,
    /// Keep those of the engine that the last restore replaced, for `restore --undo`
    #[arg(long)]
    keep_last: bool,
    /// List them, but do not ask
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    target: Target,
}

/// A directory that no broker uses.
struct Old {
    broker: String,
    directory: Directory,
    /// It is of the engine that the last restore replaced.
    is_last: bool,
}

pub async fn execute(args: Args) -> anyhow::Result<()> {
    until_interrupted(prune(args)).await
}

async fn prune(args: Args) -> anyhow::Result<()> {
    let mut subject = Subject::find(&args.target, args.name).await?;
    subject
        .try_out(ClusterCommand::Prune(BTreeMap::new()))
        .await?;
    let volumes = subject.volumes(ClusterCommand::InspectVolumes).await?;
    let mut old = old_directories(&subject.progress, &volumes);
    let kept = old.extract_if(.., |it| it.is_last && args.keep_last);
    let kept: u64 = kept.map(|it| it.directory.bytes).sum();
    screen::show(&render(&old, &volumes, subject.progress.numbering()))?;
    if kept > 0 {
        say(format!("{} are kept for `restore --undo`.", size(kept)))?;
    }
    if old.is_empty() {
        ensure!(
            volumes.values().all(Result::is_ok),
            "nothing was deleted, and some volumes could not be looked at"
        );
        return say(format!(
            "{} has no old data directory to delete.",
            subject.key()
        ));
    }

    let bytes = size(old.iter().map(|it| it.directory.bytes).sum());
    say(format!(
        "\nThat would delete {bytes} for good, from {}.",
        count(
            BTreeSet::from_iter(old.iter().map(|it| &it.broker)).len(),
            "volume"
        )
    ))?;
    if let Some(warning) = cost_to_undo(&subject, &old).await {
        say(warning)?;
    }
    subject.ask(args.yes).await?;

    let mut named = BTreeMap::<String, BTreeSet<Revision>>::new();
    for Old {
        broker, directory, ..
    } in old
    {
        named
            .entry(broker)
            .or_default()
            .insert(directory.incarnation);
    }
    let pruned = subject.volumes(ClusterCommand::Prune(named)).await?;
    let failures = list(
        pruned
            .iter()
            .filter_map(|(broker, it)| Some(format!("{broker}: {}", it.as_ref().err()?))),
    );
    ensure!(
        failures.is_empty(),
        "some may be left, and it is safe to run again; {failures}"
    );
    say(format!("Deleted {bytes}."))
}

fn old_directories(
    progress: &ClusterProgress,
    volumes: &BTreeMap<String, Result<Volume, String>>,
) -> Vec<Old> {
    let mut old = Vec::new();
    for (broker, volume) in volumes {
        let in_use = progress.brokers.get(broker).map(|it| it.incarnation);
        let last = progress
            .ancestry
            .as_ref()
            .and_then(|it| it.directories.get(broker));
        let directories = volume.iter().flat_map(|volume| &volume.directories);
        let unused = directories
            .filter(|it| !it.is_running && in_use.is_some_and(|own| own != it.incarnation));
        old.extend(unused.map(|directory| Old {
            broker: broker.clone(),
            is_last: last == Some(&directory.incarnation),
            directory: directory.clone(),
        }));
    }
    old
}

/// What `restore --undo` could no longer reach.
async fn cost_to_undo(subject: &Subject, old: &[Old]) -> Option<String> {
    let last = old
        .iter()
        .filter(|it| it.is_last)
        .filter_map(|it| it.directory.revision)
        .max()?;
    let replaced = subject.progress.ancestry.as_ref()?.replaced.as_ref()?;
    let catalogue = subject.catalogue().await.ok();
    let fate = match catalogue.and_then(|it| it.last_point_of(&replaced.id)) {
        Some(point) if point.revision >= last => return None,
        Some(point) => format!(
            "would then reach only {point}, and not {}",
            point.numbering.bare(last)
        ),
        None => "would then have nothing to go back to".to_owned(),
    };
    Some(format!(
        "`restore --undo` {fate}; --keep-last keeps what it needs."
    ))
}

fn render(
    old: &[Old],
    volumes: &BTreeMap<String, Result<Volume, String>>,
    numbering: Numbering,
) -> String {
    let row = |Old {
                   broker,
                   directory,
                   is_last,
               }: &Old| {
        vec![
            paint(PLAIN, broker),
            directory.incarnation.directory(),
            size(directory.bytes),
            directory
                .revision
                .map_or("-".to_owned(), |it| numbering.bare(it)),
            paint(
                DIM,
                if *is_last {
                    "replaced by the last restore"
                } else {
                    ""
                },
            ),
        ]
    };
    let titles = heading(&[
        "BROKER",
        "DIRECTORY",
        "SIZE",
        &numbering.noun().to_uppercase(),
        "",
    ]);
    let rows = Vec::from_iter([titles].into_iter().chain(old.iter().map(row)));
    let mut text = if old.is_empty() {
        String::new()
    } else {
        table("", &rows)
    };
    for (broker, volume) in volumes {
        let remark = match volume {
            Err(why) => format!("the volume of {broker} could not be looked at: {why}"),
            Ok(volume) if volume.omitted > 0 => format!(
                "{broker} has {} more; run this again afterwards",
                volume.omitted
            ),
            Ok(_) => continue,
        };
        text += &hanging(&paint(DOUBTFUL, "! "), &remark);
    }
    text
}
