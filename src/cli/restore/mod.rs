//! `stretchplane restore`: puts an engine, or some of an etcd's keys, back to an earlier state.

mod prefix;
mod undo;

use std::collections::BTreeSet;

use anyhow::ensure;
use jiff::Timestamp;

use super::kubeconfig::Target;
use super::screen::count;
use super::subject::{Subject, until_interrupted};
use super::{WrongUsage, say, values};
use crate::api::{self, ClusterCommand, ClusterName, Goal, Numbering, Point, PrefixOrder, Way};
use crate::backup::agent::Found;
use crate::names::MemberName;
use crate::text::size;

const EXAMPLES: &str = "\
Examples:
  stretchplane backup list orders                  # what can be restored
  stretchplane restore orders --prefix /billing/ --time '10m ago'
  stretchplane restore data/orders --time 2027-01-05T09:30:00+01:00
  stretchplane restore orders --revision 48211 --yes
  stretchplane restore orders --lsn 16/B374D848
  stretchplane restore orders --undo";

/// Put an engine, or some of an etcd's keys, back to an earlier state
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The StretchCluster. Its namespace goes here, and not in --namespace
    #[arg(value_name = "[NAMESPACE/]NAME", value_parser = values::cluster_name)]
    name: ClusterName,
    #[command(flatten)]
    choice: Choice,
    /// Write back only the keys under these, into the live engine
    #[arg(long, value_name = "PREFIX", num_args = 1.., conflicts_with_all = ["undo", "cancel", "lost"])]
    prefix: Vec<String>,
    /// With --prefix: also delete the keys that were made since
    #[arg(long, requires = "prefix")]
    prune: bool,
    /// Members that cannot be seen, and whose brokers you know to be off for good
    #[arg(long, value_name = "MEMBER", num_args = 1.., value_delimiter = ',', value_parser = values::member, conflicts_with = "cancel")]
    lost: Vec<MemberName>,
    /// Say what would be lost, but do not ask
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Choice {
    /// The moment to go back to, with its offset, or such as '10m ago'
    #[arg(long, value_parser = |text: &str| moment(text, Timestamp::now()))]
    time: Option<Timestamp>,
    /// etcd's revision to go back to
    #[arg(long, value_parser = clap::value_parser!(i64).range(1..))]
    revision: Option<i64>,
    /// PostgreSQL's LSN to go back to
    #[arg(long, value_parser = api::lsn)]
    lsn: Option<i64>,
    /// The newest state that the store holds
    #[arg(long)]
    latest: bool,
    /// Go back to the last write of the engine that the last restore replaced
    #[arg(long)]
    undo: bool,
    /// Call off a restore or a recovery whose new engine has not been started yet
    #[arg(long)]
    cancel: bool,
}

pub async fn execute(args: Args) -> anyhow::Result<()> {
    until_interrupted(restore(args)).await
}

async fn restore(args: Args) -> anyhow::Result<()> {
    let prefixes = BTreeSet::from_iter(args.prefix);
    if !prefixes.is_empty() {
        PrefixOrder::check_prefixes(&prefixes).map_err(WrongUsage)?;
    }
    let mut subject = Subject::find(&args.target, args.name).await?;
    let (key, cluster_id) = (subject.key(), subject.progress.cluster_id.clone());
    if args.choice.cancel {
        subject.submit(ClusterCommand::CallOffRestore).await?;
        return say(
            match subject
                .progress
                .job
                .is_some_and(|job| job.is_changing_something())
            {
                true => "It is called off. What it has done so far stays done.".to_owned(),
                false => format!("It is called off. {key} goes on with the data that it had."),
            },
        );
    }
    let goal = (args.choice.time.map(Goal::Time)).or(args.choice.revision.map(Goal::Revision));
    let goal = goal
        .or(args.choice.lsn.map(Goal::Lsn))
        .unwrap_or(Goal::Latest);
    if !prefixes.is_empty() {
        ensure!(
            !subject.progress.has_primary,
            "--prefix is for an engine with keys; found a copy from spec.source.backup, and take the tables from that"
        );
        let order = PrefixOrder {
            point: subject.find_point(goal).await?.point,
            prefixes,
            prune: args.prune,
            previewed: None,
        };
        return prefix::restore(&mut subject, order, args.yes).await;
    }

    let command = |way| ClusterCommand::Restore {
        cluster_id: cluster_id.clone(),
        way,
        recovery: false,
        lost: args.lost.iter().cloned().collect(),
    };
    subject.try_out(command(None)).await?;
    let (way, revision, loss) = if args.choice.undo {
        undo::choose(&mut subject, !args.yes).await?
    } else {
        let found = subject.find_point(goal).await?;
        let (revision, loss) = (found.point.revision, loss(&found, cluster_id.as_ref()));
        (Way::Backup(found.point), revision, loss)
    };
    let state = subject.progress.numbering().one(revision);
    let moment = args
        .choice
        .time
        .map(|time| format!(", as it was at {time:.3}"))
        .unwrap_or_default();
    say(format!(
        "{key} would go back to {state}{moment}.\n  \
         - {loss}\n  \
         - Every broker is stopped for a moment, once the restored data is ready.\n  \
         - The present state stays on the volumes, so this can be undone."
    ))?;
    subject.warn_and_ask(args.yes).await?;
    let id = subject.submit(command(Some(way))).await?;
    subject.follow_restore(id).await?;
    say(format!(
        "{key} has the data of {state}, and serves.\n\
         To undo this, run `stretchplane restore {key} --undo`."
    ))
}

fn loss(found: &Found, cluster_id: Option<&String>) -> String {
    let is_of_this_engine = Some(&found.point.timeline) == cluster_id;
    match found.latest.filter(|_| is_of_this_engine) {
        Some(latest) => {
            let (
                Point {
                    revision,
                    numbering,
                    ..
                },
                last,
            ) = (&found.point, found.point.numbering.one(latest));
            let amount = (latest - revision).try_into().unwrap_or(0);
            let amount = match numbering {
                Numbering::Revision => count(amount, "change"),
                Numbering::Lsn => format!("{} of WAL", size(amount as u64)),
            };
            format!(
                "That takes back {amount}, up to {last}, and whatever is written until the brokers stop."
            )
        }
        None => "That is from before the last restore, and takes back all that was written since."
            .to_owned(),
    }
}

fn moment(text: &str, now: Timestamp) -> Result<Timestamp, String> {
    let lowercase = text.trim().to_ascii_lowercase();
    let Some(length) = lowercase.strip_suffix("ago") else {
        return api::moment(text).map_err(|why| format!("{why}, or say such as '10m ago'"));
    };
    let time = humantime::parse_duration(length.trim())
        .ok()
        .and_then(|it| now.checked_sub(it).ok());
    time.ok_or_else(|| {
        "write a length of time with its unit, such as '10m ago' or '2h 30m ago'".to_owned()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_taken_as_people_type_it() {
        let read =
            |text| moment(text, "2027-01-05T10:00:00Z".parse().unwrap()).map(|it| it.to_string());
        for text in [
            "90m ago",
            " 1h30m Ago",
            "1 hour 30 minutes ago",
            "2027-01-05T09:30:00+01:00",
        ] {
            assert_eq!(read(text).as_deref(), Ok("2027-01-05T08:30:00Z"), "{text}");
        }
        for (text, words) in [
            ("10 ago", "with its unit"),
            ("99999y ago", "with its unit"),
            ("10m", "'10m ago'"),
            ("2027-01-05 09:30", "no offset"),
        ] {
            assert!(read(text).unwrap_err().contains(words), "{text}");
        }
    }
}
