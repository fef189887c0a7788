//! `stretchplane promote`: ends the following of `spec.source.server`.

use anyhow::bail;

use super::kubeconfig::Target;
use super::subject::{Subject, until_interrupted};
use super::{say, values};
use crate::api::{ClusterCommand, ClusterName};
use crate::plan::record::Promotion;

const EXAMPLE: &str = "\
Example, once the old server's clients have stopped:
  psql OLD -c 'alter system set default_transaction_read_only = on' -c 'select pg_reload_conf()'
  stretchplane promote orders";

/// Stop following the server of spec.source, and take commits
#[derive(clap::Args)]
#[command(after_help = EXAMPLE)]
pub struct Args {
    /// The StretchCluster. Its namespace goes here, and not in --namespace
    #[arg(value_name = "[NAMESPACE/]NAME", value_parser = values::cluster_name)]
    name: ClusterName,
    /// Go on with no proof that all of that server's commits have arrived
    #[arg(long)]
    force: bool,
    /// With --force: say what may be lost, but do not ask
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    target: Target,
}

pub async fn execute(args: Args) -> anyhow::Result<()> {
    until_interrupted(async {
        let mut subject = Subject::find(&args.target, args.name).await?;
        let (key, command) = (subject.key(), ClusterCommand::Promote { is_forced: args.force });
        if args.force {
            subject.try_out(command.clone()).await?;
            say(format!(
                "{key} would take commits, with what it has of the server's.\n  \
                 - Commits of that server that have not arrived are lost.\n  \
                 - If it still runs, it goes on taking commits of its own, and nothing here can stop it.\n"
            ))?;
            subject.ask(args.yes).await?;
        }
        let id = subject.submit(command).await?;
        subject.follow(id, |it| !matches!(it.following, Some(Promotion::Asked { .. }))).await?;
        if let Some(Promotion::Refused(why)) = &subject.progress.following {
            bail!("{key} goes on following, as {why}. To go on without that proof, pass --force");
        }
        subject.follow(id, |it| it.outage.is_none() && it.has_accounts).await?;
        say(format!("{key} takes commits now, and has left the old server. Point its clients at the Service {}.", key.name))
    })
    .await
}
