//! `stretchplane switchover`: moves an engine's leader or primary.

use anyhow::{Context, ensure};

use super::kubeconfig::Target;
use super::subject::{Subject, until_interrupted};
use super::{say, values};
use crate::api::{ClusterCommand, ClusterName};
use crate::operator::ClusterProgress;
use crate::text::list;

/// Move an engine's leader or primary to another broker, losing nothing
#[derive(clap::Args)]
#[command(after_help = "Example:\n  stretchplane switchover orders --to west")]
pub struct Args {
    /// The StretchCluster. Its namespace goes here, and not in --namespace
    #[arg(value_name = "[NAMESPACE/]NAME", value_parser = values::cluster_name)]
    name: ClusterName,

    /// Where to [default: a healthy broker in another member]
    #[arg(long, value_name = "MEMBER|BROKER", value_parser = |text: &str| Ok::<_, String>(text.trim().to_ascii_lowercase()))]
    to: Option<String>,

    #[command(flatten)]
    target: Target,
}

pub async fn execute(args: Args) -> anyhow::Result<()> {
    until_interrupted(async {
        let mut subject = Subject::find(&args.target, args.name).await?;
        let (key, to) = (
            subject.key(),
            choose(&subject.progress, args.to.as_deref())?,
        );
        let leads =
            |progress: &ClusterProgress| progress.brokers.get(&to).is_some_and(|it| it.is_leader);
        if leads(&subject.progress) {
            return say(format!("{to} leads {key} already."));
        }
        let id = subject
            .submit(ClusterCommand::Switchover { to: to.clone() })
            .await?;
        subject.follow(id, |it| !it.is_changing_leader).await?;
        // Its member may have yet to report that.
        for _ in 0..LOOKS_FOR_THE_RESULT {
            if !leads(&subject.progress) {
                subject.look_again(id).await?;
            }
        }
        ensure!(
            leads(&subject.progress),
            "{to} has not taken over; `stretchplane history {key}` says what happened"
        );
        say(format!("{to} leads {key} now."))
    })
    .await
}

const LOOKS_FOR_THE_RESULT: u32 = 12;

fn choose(progress: &ClusterProgress, to: Option<&str>) -> anyhow::Result<String> {
    let brokers = &progress.brokers;
    let present = brokers
        .values()
        .find(|it| it.is_leader)
        .map(|it| &it.member);
    let healthy = || brokers.iter().filter(|(_, it)| it.is_healthy);
    let meant = healthy().filter(|(name, it)| match to {
        Some(to) => *name == to || it.member.as_str() == to,
        None => !it.is_leader,
    });
    let (name, _) = meant
        .min_by_key(|(_, it)| (!it.is_leader, Some(&it.member) == present))
        .with_context(|| match to {
            Some(to) => format!(
                "{to} is no healthy broker, nor a member with one; --to takes one of {}",
                list(healthy().map(|(name, _)| name))
            ),
            None => "no other broker is healthy".to_owned(),
        })?;
    Ok(name.clone())
}
