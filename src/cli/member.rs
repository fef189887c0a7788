//! `stretchplane member`: changes who belongs to the group.

use std::fmt::Write as _;

use anyhow::bail;

use super::kubeconfig::Target;
use super::screen::count;
use super::{confirm, request, say, values};
use crate::api::Command;
use crate::consensus::RequestError;
use crate::names::MemberName;
use crate::operator::{Description, Group, GroupView};
use crate::text::list;

/// Change who belongs to the group
#[derive(clap::Subcommand)]
pub enum Args {
    /// Retire a member: it loses its vote, and may not join again until it is readmitted
    #[command(after_help = "Example:\n  stretchplane member remove north --context prod-east")]
    Remove {
        /// Do it even if the member answers and runs brokers that vote
        #[arg(short, long)]
        yes: bool,
        #[command(flatten)]
        named: Named,
    },
    /// Let a removed member join again
    #[command(after_help = "Example:\n  stretchplane member readmit north --context prod-east")]
    Readmit(Named),
    /// Go on from this member alone, after a majority is lost for good
    #[command(after_help = "Example:\n  stretchplane member recover --context prod-east")]
    Recover {
        /// Say what may be lost, but do not ask
        #[arg(short, long)]
        yes: bool,
        #[command(flatten)]
        target: Target,
    },
}

#[derive(clap::Args)]
pub struct Named {
    /// The member
    #[arg(value_parser = values::member)]
    name: MemberName,
    #[command(flatten)]
    target: Target,
}

pub async fn execute(args: Args) -> anyhow::Result<()> {
    match args {
        Args::Remove { yes, named } => {
            remove(&named.target.client(None).await?, named.name, yes).await
        }
        Args::Readmit(Named { name, target }) => {
            let command = Command::ReadmitMember { member: name };
            say(request::ask(&target.client(None).await?, &command)
                .await?
                .message)
        }
        Args::Recover { yes, target } => recover(&target.client(None).await?, yes).await,
    }
}

/// A member that does not answer is the one that this command is for, so it is removed at once.
async fn remove(client: &kube::Client, member: MemberName, yes: bool) -> anyhow::Result<()> {
    if !yes {
        let view: GroupView = request::look_up(client, &Command::DescribeGroup).await?;
        let answers = view.descriptions().any(|said| said.member == member);
        if let Some(voters) = view.voters.get(&member).filter(|_| answers) {
            let more = if voters.count > voters.names.len() {
                ", ..."
            } else {
                ""
            };
            bail!(
                "nothing was done: {member} answers, and runs {} that nobody would manage any more \
                 ({}{more}). Take its pools out of each spec and wait for Ready, or pass --yes",
                count(voters.count, "voting broker"),
                list(&voters.names),
            );
        }
    }
    let answer = request::ask(client, &Command::RemoveMember { member }).await?;
    say(answer.message)
}

async fn recover(client: &kube::Client, yes: bool) -> anyhow::Result<()> {
    let here: Description = request::look_up(client, &Command::Describe).await?;
    let group = here.group.as_ref().ok_or(RequestError::NoGroup)?;
    if let Some(leader) = &group.leader {
        bail!(RequestError::HasLeader(leader.clone()));
    }
    say(consequences(&here, group))?;
    if !yes {
        confirm(here.member.as_str(), "the member's name").await?;
    }
    let answer = request::ask(client, &Command::Recover { epoch: group.epoch }).await?;
    say(answer.message)?;
    say(
        "The other members join it when they return, or when their clusters are rebuilt.\n\
         If an engine has lost its quorum too, go on with `stretchplane recover NAME --lost MEMBER...`.",
    )
}

fn consequences(here: &Description, group: &Group) -> String {
    let member = &here.member;
    let mut text = format!(
        "The group has no leader. {member} would start a new one alone, from its own log, which \
         ends at entry {} of term {}.\n",
        group.log_end.index, group.log_end.term
    );
    for voter in group.voters.iter().filter(|voter| *voter != member) {
        let peer = here.peers.iter().find(|peer| peer.name == *voter);
        let state = match peer.map(|peer| (peer.reachable, peer.log_end)) {
            Some((true, Some(end))) if end > group.log_end => {
                "answers, and holds MORE than this member: recover there instead"
            }
            Some((true, Some(_))) => "answers, and holds no more than this member",
            Some((true, None)) => "answers, and holds nothing of this group's",
            Some((false, Some(end))) if end > group.log_end => {
                "does not answer, and held MORE than this member"
            }
            _ => "does not answer, so what it holds is not known",
        };
        let _ = writeln!(text, "  {voter} {state}");
    }
    text + "\n\
        What may be lost: every decision that did not reach this member, such as an accepted\n\
        spec, or a key that was shut out. No broker is stopped and no volume is touched.\n\
        If the others are only cut off, they go on as a second group until they hear of this one.\n\
        Then they stand down, and this group takes in what they have done to each engine. It\n\
        takes no step for an engine until each member with a pool is back, or out of its spec.\n"
}
