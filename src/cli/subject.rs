//! The StretchCluster that `backup`, `restore`, `recover`, `prune` or `rotate` is about: submitting commands for it,
//! and waiting.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep};

use super::kubeconfig::Target;
use super::screen::{PLAIN, paint, unstyled};
use super::waiting::announced;
use super::{confirm, request, say};
use crate::api::{ClusterCommand, ClusterName, Command, Goal, JobResult, Numbering, Volume};
use crate::backup::agent::{Found, Lookup};
use crate::backup::store::Catalogue;
use crate::names::{ClusterKey, Revision};
use crate::operator::{ClusterProgress, Noted, UNKNOWN};
use crate::plan::JobState;

const LOOK_AGAIN: Duration = Duration::from_millis(400);
/// Long enough for another member to be given the backups, and for its agent to start.
const TIME_FOR_AN_AGENT: Duration = Duration::from_secs(90);
/// The work does not need the member that we ask, which may be restarting.
const TIME_WITHOUT_NEWS: Duration = Duration::from_mins(2);

pub struct Subject {
    client: kube::Client,
    pub progress: ClusterProgress,
}

/// Says on standard error what is going on, each time that changes.
#[derive(Default)]
pub struct Commentary(String);

impl Commentary {
    pub fn tell(&mut self, news: String) {
        if self.0 != news {
            let _ = writeln!(io::stderr(), "{}", unstyled(&paint(PLAIN, &news)));
            self.0 = news;
        }
    }
}

impl Subject {
    pub async fn find(target: &Target, name: ClusterName) -> anyhow::Result<Self> {
        let client = target.client(None).await?;
        let progress = request::look_up(&client, &Command::Progress(name)).await?;
        Ok(Self { client, progress })
    }

    pub fn key(&self) -> ClusterKey {
        self.progress.cluster.clone()
    }

    pub async fn look_up<T: DeserializeOwned>(&self, command: &Command) -> anyhow::Result<T> {
        request::look_up(&self.client, command).await
    }

    /// Fails as the command would, and does nothing.
    pub async fn try_out(&self, command: ClusterCommand) -> anyhow::Result<()> {
        self.send(command, true).await.map(drop)
    }

    /// Returns the id under which it was noted.
    pub async fn submit(&self, command: ClusterCommand) -> anyhow::Result<Revision> {
        Ok(self.send(command, false).await?.id)
    }

    async fn send(&self, command: ClusterCommand, dry_run: bool) -> anyhow::Result<Noted> {
        self.look_up(&Command::Submit {
            cluster: self.key(),
            command,
            dry_run,
        })
        .await
    }

    /// Repeats a question to its agent, which is made from a ticket, until the answer is there.
    pub async fn consult<T: DeserializeOwned>(
        &self,
        question: impl FnOnce(String) -> Command,
    ) -> anyhow::Result<T> {
        let question = question(format!("{:x}", rand::random::<u64>()));
        let (began, mut commentary) = (Instant::now(), Commentary::default());
        loop {
            match self.look_up(&question).await? {
                Lookup::Done(answer) => return Ok(answer),
                Lookup::Failed(why) => bail!(why),
                Lookup::Pending(what) if began.elapsed() > TIME_FOR_AN_AGENT => {
                    bail!("no answer within {TIME_FOR_AN_AGENT:?} from {what}")
                }
                Lookup::Pending(what) => commentary.tell(format!("Waiting for {what}...")),
            }
            sleep(LOOK_AGAIN).await;
        }
    }

    pub async fn find_point(&self, goal: Goal) -> anyhow::Result<Found> {
        let cluster = self.key();
        let found: Found = self
            .consult(|ticket| Command::FindPoint {
                cluster,
                ticket,
                goal,
            })
            .await?;
        for damage in &found.damage {
            say(format!(
                "Warning: {}. The latest state that can be restored may be older than you expect.",
                unstyled(&paint(PLAIN, damage))
            ))?;
        }
        Ok(found)
    }

    pub async fn catalogue(&self) -> anyhow::Result<Catalogue> {
        let (namespace, name) = (
            self.key().namespace.to_string(),
            self.key().name.to_string(),
        );
        self.consult(|ticket| Command::ListBackups {
            namespace,
            name,
            ticket,
        })
        .await
    }

    /// Returns how each broker's part has ended.
    pub async fn run_job(
        &mut self,
        command: ClusterCommand,
    ) -> anyhow::Result<BTreeMap<String, Result<JobResult, String>>> {
        let (id, mut commentary) = (self.submit(command).await?, Commentary::default());
        loop {
            let job = self
                .look_again(id)
                .await?
                .job
                .as_ref()
                .filter(|job| job.id == id);
            let job = job.context("another command has taken its place; run it again")?;
            let ends = job.states.iter().filter_map(|(broker, state)| match state {
                JobState::Waiting(why) => {
                    commentary.tell(format!("  waiting: {why}"));
                    None
                }
                JobState::Failed(why) => Some((broker.clone(), Err(why.clone()))),
                JobState::Done(result) => Some((broker.clone(), Ok(result.clone()))),
            });
            let ends = ends.collect();
            if !job.is_pending() {
                return Ok(ends);
            }
        }
    }

    /// `command` is to inspect or to prune. Returns what each broker's volume then holds, or why that is not known.
    pub async fn volumes(
        &mut self,
        command: ClusterCommand,
    ) -> anyhow::Result<BTreeMap<String, Result<Volume, String>>> {
        let ends = announced("the volumes", self.run_job(command)).await?;
        let volumes = ends.into_iter().map(|(broker, end)| match end {
            Ok(JobResult::Volume(volume)) => (broker, Ok(volume)),
            Ok(_) => (
                broker,
                Err("its agent has answered another question".to_owned()),
            ),
            Err(why) => (broker, Err(why)),
        });
        Ok(volumes.collect())
    }

    /// Waits for the next answer from a record that has the command `id` in it.
    pub async fn look_again(&mut self, id: Revision) -> anyhow::Result<&ClusterProgress> {
        let (key, began) = (self.key(), Instant::now());
        let question = Command::Progress(ClusterName {
            namespace: Some(key.namespace.to_string()),
            name: key.name.to_string(),
        });
        loop {
            sleep(LOOK_AGAIN).await;
            let cause = match self.look_up::<ClusterProgress>(&question).await {
                Ok(progress) if progress.is_deleting => {
                    bail!("{key} is being deleted, so this will not be done")
                }
                Err(error) if error.to_string().contains(UNKNOWN) => {
                    bail!(
                        "{key} has been deleted, or the group has lost its record, so this will not be done"
                    )
                }
                Ok(progress) if progress.revision > id => {
                    self.progress = progress;
                    return Ok(&self.progress);
                }
                Ok(_) => "this member has not caught up with the leader".to_owned(),
                Err(error) => format!("{error:#}"),
            };
            ensure!(
                began.elapsed() < TIME_WITHOUT_NEWS,
                "the work goes on, but cannot be followed from here: {cause}"
            );
        }
    }

    /// Tells of the progress of the command `id` until it `is_done`.
    pub async fn follow(
        &mut self,
        id: Revision,
        is_done: impl Fn(&ClusterProgress) -> bool,
    ) -> anyhow::Result<()> {
        let mut commentary = Commentary::default();
        while !is_done(self.look_again(id).await?) {
            let stall = self
                .progress
                .stall
                .as_ref()
                .map(|why| format!("stalled: {why}"));
            if let Some(news) = stall.or(self.progress.progress.clone()) {
                let is_anothers = self.progress.restore.is_some_and(|restore| restore != id);
                let whose = if is_anothers {
                    "meanwhile, in a restore: "
                } else {
                    ""
                };
                commentary.tell(format!("  {whose}{news}"));
            }
        }
        Ok(())
    }

    /// Returns once the restore `id` is done.
    pub async fn follow_restore(&mut self, id: Revision) -> anyhow::Result<()> {
        self.follow(id, |progress| {
            progress.restore != Some(id) || progress.lacks_members
        })
        .await?;
        if let Some(stall) = self
            .progress
            .stall
            .as_ref()
            .filter(|_| self.progress.restore == Some(id))
        {
            bail!(
                "one step is left for you: {}",
                unstyled(&paint(PLAIN, stall))
            );
        }
        match self
            .progress
            .last_restore
            .as_ref()
            .filter(|last| last.id == id)
        {
            None => bail!("another restore has taken its place; see `stretchplane history`"),
            Some(last) => match &last.failure {
                None => {
                    let is_unprotected = self
                        .progress
                        .backed_up
                        .as_ref()
                        .is_some_and(|it| !it.is_true());
                    let warning = "what is written from now on can be restored only once a new snapshot has ended, and BackedUp is True";
                    let mut notes = last
                        .notes
                        .iter()
                        .map(String::as_str)
                        .chain(is_unprotected.then_some(warning));
                    notes.try_for_each(|note| {
                        say(format!("Note: {}.", unstyled(&paint(PLAIN, note))))
                    })
                }
                Some(why) => bail!("it was called off, and no data was changed: {why}"),
            },
        }
    }

    /// Says what will become of clients, and asks unless `yes`.
    pub async fn warn_and_ask(&self, yes: bool) -> anyhow::Result<()> {
        say(match self.progress.numbering() {
            Numbering::Revision => {
                "The revision is raised past any that a client has seen, so watchers start afresh.\n"
            }
            Numbering::Lsn => {
                "Every session ends, and replication slots are gone. Clients keep today's passwords.\n"
            }
        })?;
        self.ask(yes).await
    }

    /// Fails unless the person agrees, or has done so with `yes`.
    pub async fn ask(&self, yes: bool) -> anyhow::Result<()> {
        if yes {
            return Ok(());
        }
        ensure!(
            io::stdin().is_terminal(),
            "nothing was done, as there is no terminal to ask on; pass --yes"
        );
        confirm(&self.progress.cluster.name, "the StretchCluster's name").await
    }
}

/// Ctrl-C ends our waiting, and not the work.
pub async fn until_interrupted(
    work: impl Future<Output = anyhow::Result<()>>,
) -> anyhow::Result<()> {
    let interrupted = |_| {
        bail!(
            "interrupted; work that had begun goes on. `stretchplane status` shows it, and `restore --cancel` calls a restore off"
        )
    };
    super::waiting::interruptible(work)
        .await
        .unwrap_or_else(interrupted)
}
