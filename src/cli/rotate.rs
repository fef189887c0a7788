//! `stretchplane rotate`: replaces an engine's CAs, or one client's key.

use anyhow::Context;

use super::kubeconfig::Target;
use super::subject::{Subject, until_interrupted};
use super::{say, values};
use crate::api::{Client, ClusterCommand, ClusterName, Rotate};
use crate::operator::ClusterProgress;
use crate::plan::RotationStage;

const EXAMPLES: &str = "\
Examples:
  stretchplane rotate orders --client billing
  stretchplane rotate orders --ca               # then have every application reload, and:
  stretchplane rotate orders --ca --drop-old";

/// Replace an engine's CAs, or give one client a new key and shut its old one out
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The StretchCluster. Its namespace goes here, and not in --namespace
    #[arg(value_name = "[NAMESPACE/]NAME", value_parser = values::cluster_name)]
    name: ClusterName,
    #[command(flatten)]
    choice: Choice,
    /// With --ca: the applications have reloaded their Secrets, so refuse the old CAs from now on
    #[arg(long, conflicts_with = "client")]
    drop_old: bool,
    /// Say what would be shut out, but do not ask
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Choice {
    /// Bring in new CAs beside the old ones. Every broker is restarted in turn
    #[arg(long)]
    ca: bool,
    /// One of spec.clients, or `client` for the shared one. Its open sessions and watches end, for which etcd's brokers are restarted in turn
    #[arg(long, value_parser = |text: &str| Ok::<_, String>(text.trim().to_ascii_lowercase()))]
    client: Option<String>,
}

pub async fn execute(args: Args) -> anyhow::Result<()> {
    until_interrupted(async {
        let subject = Subject::find(&args.target, args.name).await?;
        match args.choice.client {
            Some(client) => renew_key(subject, client).await,
            None if args.drop_old => drop_old(subject, args.yes).await,
            None => bring_in_new(subject).await,
        }
    })
    .await
}

async fn renew_key(mut subject: Subject, client: String) -> anyhow::Result<()> {
    let id = (subject.submit(ClusterCommand::Rotate(Rotate::Client(client.clone())))).await?;
    // A client that is taken out of the spec meanwhile is shut out too.
    let is_done = |it: &ClusterProgress| {
        it.keys.get(&client).is_none_or(|key| *key >= id) && !it.has_revoked_watches
    };
    subject.follow(id, is_done).await?;
    let secret = match &*client {
        Client::SHARED => subject.key().shared_client_secret_name(),
        client => subject.key().client_secret_name(client),
    };
    say(format!(
        "The old key of {client} is shut out. Have it reload the Secret {secret}, which has the new one."
    ))
}

async fn bring_in_new(mut subject: Subject) -> anyhow::Result<()> {
    let id = match subject.progress.rotation {
        Some((id, _)) => id,
        None => {
            subject
                .submit(ClusterCommand::Rotate(Rotate::Authorities))
                .await?
        }
    };
    subject
        .follow(id, |it| {
            matches!(it.rotation, None | Some((_, RotationStage::Awaiting)))
        })
        .await?;
    let key = subject.key();
    say(match subject.progress.rotation {
        None => format!("The CAs of {key} are replaced."),
        Some(_) => format!(
            "{key} trusts the old CAs and the new, and every member's Secrets have new certificates.\n\
             Have every application reload its Secret, and renew any copy that was taken elsewhere.\n\
             Then run `stretchplane rotate {key} --ca --drop-old`."
        ),
    })
}

async fn drop_old(mut subject: Subject, yes: bool) -> anyhow::Result<()> {
    let key = subject.key();
    let (rotation, _) = subject.progress.rotation.with_context(|| {
        format!("{key} has no old CAs to drop; bring in new ones first, with `rotate --ca`")
    })?;
    let command = ClusterCommand::Rotate(Rotate::DropOld(rotation));
    subject.try_out(command.clone()).await?;
    say(format!(
        "{key} would drop its old CAs, and restart every broker in turn.\n\
         An application that has not reloaded its Secret since `rotate --ca` ended is then shut out.\n"
    ))?;
    subject.ask(yes).await?;
    subject.submit(command).await?;
    let is_over = |it: &ClusterProgress| it.rotation.is_none_or(|(id, _)| id != rotation);
    subject.follow(rotation, is_over).await?;
    say(format!(
        "The CAs of {key} are replaced, and the old ones are refused."
    ))
}
