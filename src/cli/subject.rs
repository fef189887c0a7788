//! The StretchCluster that `backup`, `restore`, `recover` or `rotate` is about: pleading for it,
//! and waiting.

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use anyhow::{bail, ensure};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep};

use super::kubeconfig::Target;
use super::screen::{PLAIN, paint, unstyled};
use super::{confirm, request, say};
use crate::agent::{self, Found, Lookup};
use crate::api::{ClusterName, Command, Goal, Plea};
use crate::engine::Version;
use crate::names::{ClusterKey, Revision};
use crate::operator::{Noted, Outlook};

const LOOK_AGAIN: Duration = Duration::from_millis(400);
/// Long enough for another member to be given the backups, and for its agent to start.
const TIME_FOR_AN_AGENT: Duration = Duration::from_secs(90);
/// The work does not need the member that we ask, which may be restarting.
const TIME_WITHOUT_NEWS: Duration = Duration::from_mins(2);

pub struct Subject {
    client: kube::Client,
    pub outlook: Outlook,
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
        let outlook = request::look_up(&client, &Command::Outlook(name)).await?;
        Ok(Self { client, outlook })
    }

    pub fn key(&self) -> ClusterKey {
        self.outlook.cluster.clone()
    }

    pub async fn look_up<T: DeserializeOwned>(&self, command: &Command) -> anyhow::Result<T> {
        request::look_up(&self.client, command).await
    }

    /// Fails as the plea would, and does nothing.
    pub async fn try_out(&self, plea: Plea) -> anyhow::Result<()> {
        self.send(plea, true).await.map(drop)
    }

    /// Returns the id under which it was noted.
    pub async fn plead(&self, plea: Plea) -> anyhow::Result<Revision> {
        Ok(self.send(plea, false).await?.id)
    }

    async fn send(&self, plea: Plea, dry_run: bool) -> anyhow::Result<Noted> {
        self.look_up(&Command::Plead {
            cluster: self.key(),
            plea,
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
        self.consult(|ticket| Command::FindPoint {
            cluster,
            ticket,
            goal,
        })
        .await
    }

    /// Waits for the next outlook from a record that has the plea `id` in it.
    pub async fn look_again(&mut self, id: Revision) -> anyhow::Result<&Outlook> {
        let (key, began) = (self.key(), Instant::now());
        let question = Command::Outlook(ClusterName {
            namespace: Some(key.namespace.to_string()),
            name: key.name.to_string(),
        });
        loop {
            sleep(LOOK_AGAIN).await;
            let cause = match self.look_up::<Outlook>(&question).await {
                Ok(outlook) if outlook.revision > id => {
                    self.outlook = outlook;
                    return Ok(&self.outlook);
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

    /// Tells of the progress of the plea `id` until it `is_done`.
    pub async fn follow(
        &mut self,
        id: Revision,
        is_done: impl Fn(&Outlook) -> bool,
    ) -> anyhow::Result<()> {
        let mut commentary = Commentary::default();
        while !is_done(self.look_again(id).await?) {
            let stall = self
                .outlook
                .stall
                .as_ref()
                .map(|why| format!("stalled: {why}"));
            if let Some(news) = stall.or(self.outlook.progress.clone()) {
                commentary.tell(format!("  {news}"));
            }
        }
        Ok(())
    }

    /// Returns once the restore `id` is done.
    pub async fn follow_restore(&mut self, id: Revision) -> anyhow::Result<()> {
        self.follow(id, |outlook| outlook.restore != Some(id))
            .await?;
        match self
            .outlook
            .last_restore
            .as_ref()
            .filter(|last| last.id == id)
        {
            None => bail!("another restore has taken its place; see `stretchplane history`"),
            Some(last) => match &last.failure {
                None => Ok(()),
                Some(why) => bail!("it was called off, and no data was changed: {why}"),
            },
        }
    }

    /// Says what will become of clients, and asks unless `yes`.
    pub async fn warn_and_ask(&self, yes: bool) -> anyhow::Result<()> {
        let version = self.outlook.version.as_deref().and_then(Version::parse);
        match version.filter(|version| !agent::raises_revision(*version)) {
            Some(version) => say(format!(
                "etcd {version} cannot raise the revision, so clients will see old numbers again. \
                 Restart every client that watches or caches, such as a kube-apiserver.\n"
            )),
            None => say(
                "The revision is raised past any that a client has seen, so watchers start afresh.\n",
            ),
        }?;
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
        confirm(&self.outlook.cluster.name, "the StretchCluster's name").await
    }
}

/// Ctrl-C ends our waiting, and not the work.
pub async fn until_interrupted(
    work: impl Future<Output = anyhow::Result<()>>,
) -> anyhow::Result<()> {
    let interrupted =
        |_| bail!("interrupted; work that had begun goes on, and `stretchplane status` shows it");
    super::waiting::interruptible(work)
        .await
        .unwrap_or_else(interrupted)
}
