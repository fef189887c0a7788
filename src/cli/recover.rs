//! `stretchplane recover`: goes on from the newest data that is left, after an engine has lost too much.

use anyhow::Context;

use super::kubeconfig::Target;
use super::screen::{self, BOLD, PLAIN, heading, paint, table, unstyled};
use super::subject::{Subject, until_interrupted};
use super::{say, values};
use crate::api::{ClusterCommand, ClusterName, Command, Directory, Goal, Numbering, Way};
use crate::names::MemberName;
use crate::operator::Survivors;
use crate::text::list;

const EXAMPLES: &str = "\
Example, after west and north are lost:
  stretchplane member recover --context prod-east  # first, if the operators have no leader
  stretchplane recover orders --lost west north --context prod-east";

const STORE: &str = "backup";

/// Go on from the best survivor, after a quorum is lost for good or a failover cannot be proved safe
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The StretchCluster. Its namespace goes here, and not in --namespace
    #[arg(value_name = "[NAMESPACE/]NAME", value_parser = values::cluster_name)]
    name: ClusterName,
    /// Members that cannot be seen, and whose brokers you know to be off for good
    #[arg(long, value_name = "MEMBER", num_args = 1.., value_delimiter = ',', value_parser = values::member)]
    lost: Vec<MemberName>,
    /// The broker to go on from, or `backup` [default: whichever is furthest]
    #[arg(long, value_name = "POD")]
    from: Option<String>,
    /// Say what may be lost, but do not ask
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    target: Target,
}

/// Something to go on from.
struct Candidate {
    name: String,
    place: String,
    /// The engine's revision, or why that is not known.
    revision: Result<i64, String>,
    way: Option<Way>,
}

pub async fn execute(args: Args) -> anyhow::Result<()> {
    until_interrupted(recover(args)).await
}

async fn recover(args: Args) -> anyhow::Result<()> {
    let mut subject = Subject::find(&args.target, args.name).await?;
    let (from, has_primary) = (
        args.from.as_deref().map(str::trim),
        subject.progress.has_primary,
    );
    let may_be_the_store = from.map_or(subject.progress.backed_up.is_some(), |from| from == STORE);
    if has_primary && !may_be_the_store {
        return force_failover(subject, from, args.yes).await;
    }
    let (key, cluster_id) = (subject.key(), subject.progress.cluster_id.clone());
    let command = |way| ClusterCommand::Restore {
        cluster_id: cluster_id.clone(),
        way,
        recovery: true,
        lost: args.lost.iter().cloned().collect(),
    };
    // A survivor of an engine with a primary needs no word on the members that cannot be seen.
    let may_fail_over = has_primary && from.is_none();
    if !may_fail_over || subject.progress.outage.is_none() {
        subject.try_out(command(None)).await?;
    }
    let candidates = candidates(&mut subject, from.is_none_or(|from| from == STORE)).await?;
    let chosen = choose(&candidates, from);
    screen::show(&render(&candidates, chosen, subject.progress.numbering()))?;
    if may_fail_over {
        if chosen.is_none_or(|it| it.name != STORE) {
            return force_failover(subject, None, args.yes).await;
        }
        subject.try_out(command(None)).await?;
    }
    let (chosen, way) = chosen
        .and_then(|it| Some((it, it.way.clone()?)))
        .with_context(|| {
            let usable = candidates.iter().filter(|it| it.way.is_some());
            match (from, list(usable.map(|it| &it.name))) {
                (_, names) if names.is_empty() => "nothing was done, as no data is left to recover".to_owned(),
                (Some(from), names) => format!("nothing was done, as {from} has no data to recover; --from takes one of {names}"),
                (None, names) => format!("nothing was done, as no revision is known; give --from one of {names}"),
            }
        })?;
    say(format!(
        "\n{key} would go on from {}, as a new engine.\n  \
         - Writes that were acknowledged and did not reach it are lost.\n  \
         - Brokers that are only cut off go on taking writes, and nothing here can stop them. They\n    \
           are stopped when their member returns, and those writes are lost too.\n  \
         - Every old data directory stays on its volume.",
        if chosen.name == STORE {
            "its backup"
        } else {
            &chosen.name
        },
    ))?;
    subject.warn_and_ask(args.yes).await?;
    let id = subject.submit(command(Some(way))).await?;
    subject.follow_restore(id).await?;
    say(format!(
        "{key} serves again. The pools of lost members fill when those return; to have copies \
         sooner, give their brokers to other members in the spec."
    ))
}

async fn force_failover(mut subject: Subject, to: Option<&str>, yes: bool) -> anyhow::Result<()> {
    let (key, command) = (
        subject.key(),
        ClusterCommand::ForceFailover {
            to: to.map(str::to_owned),
        },
    );
    subject.try_out(command.clone()).await?;
    say(format!(
        "{key} does not serve: {}.\n\n\
         It would go on from {}, with no proof that this has every commit.\n  \
         - Commits that were acknowledged and did not reach it are lost.\n  \
         - A primary that is only cut off goes on committing while it has its standbys, and nothing here can\n    \
           stop it. It is rewound when its member returns, and those commits are lost too.\n  \
         - The WAL of lost commits stays on the volumes that have it, until `stretchplane prune`.\n",
        unstyled(&paint(
            PLAIN,
            subject.progress.outage.as_deref().unwrap_or_default()
        )),
        to.unwrap_or("the furthest broker that answers"),
    ))?;
    subject.ask(yes).await?;
    let id = subject.submit(command).await?;
    subject.follow(id, |it| !it.is_changing_leader).await?;
    say(format!(
        "{key} has a primary again. It takes commits once its standbys are in enough members; if those are lost \
         for good, take their pools out of the spec, or give their brokers to other members."
    ))
}

async fn candidates(subject: &mut Subject, with_store: bool) -> anyhow::Result<Vec<Candidate>> {
    let mut all = Vec::new();
    // The store comes first, so that of two with one revision the broker is chosen.
    if with_store && subject.progress.backed_up.is_some() {
        let point = subject
            .find_point(Goal::Latest)
            .await
            .map(|found| found.point);
        all.push(Candidate {
            name: STORE.to_owned(),
            place: "the store".to_owned(),
            revision: match &point {
                Ok(point)
                    if subject
                        .progress
                        .cluster_id
                        .as_ref()
                        .is_none_or(|id| *id == point.timeline) =>
                {
                    Ok(point.revision)
                }
                Ok(point) => Err(format!(
                    "{}, from before the last restore",
                    point.numbering.bare(point.revision)
                )),
                Err(error) => Err(format!("{error:#}")),
            },
            way: point.ok().map(Way::Backup),
        });
    }
    all.extend(
        match subject.try_out(ClusterCommand::InspectVolumes).await {
            Ok(()) => on_the_volumes(subject).await?,
            // Some member runs the last release, which cannot look there.
            Err(_) => by_their_metrics(subject).await?,
        },
    );
    Ok(all)
}

/// A broker can run on another directory than the record gives it, as after a restore that this group
/// has not heard of. What it runs on has its clients' writes, and is what is shown and taken.
async fn on_the_volumes(subject: &mut Subject) -> anyhow::Result<Vec<Candidate>> {
    let volumes = subject.volumes(ClusterCommand::InspectVolumes).await?;
    let running = volumes
        .values()
        .flatten()
        .flat_map(|it| &it.directories)
        .filter(|it| it.is_running);
    let latest = running.map(|it| it.timeline).max().flatten();
    let candidates = volumes.into_iter().filter_map(|(broker, volume)| {
        let known = subject.progress.brokers.get(&broker)?;
        let directory = volume.and_then(|volume| {
            let usable = |it: &Directory| {
                it.is_running || (known.has_data && it.incarnation == known.incarnation)
            };
            let directory = volume
                .directories
                .into_iter()
                .filter(usable)
                .max_by_key(|it| it.is_running);
            let directory = directory.ok_or("it has none of the data")?;
            if directory.timeline.is_some_and(|own| Some(own) < latest) {
                return Err("it is from before the last failover".to_owned());
            }
            Ok((
                directory.revision.ok_or("its database cannot be read")?,
                directory,
            ))
        });
        let mut place = known.member.to_string();
        if let Ok((_, directory)) = &directory
            && directory.incarnation != known.incarnation
        {
            place += &format!(
                ", as another engine, on {}",
                directory.incarnation.directory()
            );
        }
        Some(Candidate {
            name: broker.clone(),
            place,
            revision: directory.clone().map(|(revision, _)| revision),
            way: directory
                .ok()
                .map(|(_, directory)| Way::Directory { broker, directory }),
        })
    });
    Ok(candidates.collect())
}

async fn by_their_metrics(subject: &Subject) -> anyhow::Result<Vec<Candidate>> {
    let survivors: Survivors = subject
        .look_up(&Command::ListSurvivors {
            cluster: subject.key(),
        })
        .await?;
    let candidates = survivors.brokers.into_iter().map(|survivor| Candidate {
        name: survivor.broker.clone(),
        place: survivor.member.to_string(),
        revision: survivor.revision.ok_or("it does not answer".to_owned()),
        way: Some(Way::Survivor(survivor.broker)),
    });
    Ok(candidates.collect())
}

fn choose<'a>(candidates: &'a [Candidate], from: Option<&str>) -> Option<&'a Candidate> {
    match from {
        Some(name) => candidates.iter().find(|it| it.name == name),
        None => (candidates.iter().filter(|it| it.revision.is_ok()))
            .max_by_key(|it| it.revision.as_ref().ok()),
    }
}

fn render(candidates: &[Candidate], chosen: Option<&Candidate>, numbering: Numbering) -> String {
    let row = |it: &Candidate| {
        let style = if chosen.is_some_and(|chosen| chosen.name == it.name) {
            BOLD
        } else {
            PLAIN
        };
        let revision = it
            .revision
            .as_ref()
            .map_or_else(Clone::clone, |it| numbering.bare(*it));
        Vec::from([&it.name, &it.place, &revision].map(|cell| paint(style, cell)))
    };
    let rows = [heading(&["LEFT", "IN", &numbering.noun().to_uppercase()])]
        .into_iter()
        .chain(candidates.iter().map(row));
    table("", &Vec::from_iter(rows))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_is_chosen_unless_the_person_names_another() {
        let chosen = |revisions: [Option<i64>; 3], from| {
            let candidate = |(name, revision): (&str, Option<i64>)| Candidate {
                name: name.to_owned(),
                place: String::new(),
                revision: revision.ok_or_else(String::new),
                way: None,
            };
            let names = [STORE, "east-0", "east-1"].into_iter();
            let all = Vec::from_iter(names.zip(revisions).map(candidate));
            choose(&all, from).map_or("nothing".to_owned(), |it| it.name.clone())
        };
        assert_eq!(chosen([Some(9), Some(8), None], None), STORE);
        assert_eq!(chosen([Some(9), Some(9), Some(7)], None), "east-0");
        assert_eq!(chosen([None, None, Some(7)], None), "east-1");
        assert_eq!(chosen([None; 3], None), "nothing");
        assert_eq!(chosen([Some(9), None, None], Some("east-0")), "east-0");
        assert_eq!(chosen([Some(9); 3], Some("west-0")), "nothing");
    }
}
