//! One server, and all that its manager knows of it.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use rustix::process::Signal;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::conf::{self, Conf};
use super::decide::{Data, Server};
use super::home::Home;
use super::status::{Report, Status};
use crate::backup::agent::volume::free_and_total;
use crate::engine::postgres::order::Order;
use crate::engine::postgres::programs::{self, Postmaster, control_value, output, tool};
use crate::engine::postgres::protocol::{BrokerFile, Reach};
use crate::engine::postgres::settings::SHARED_LIMITS;
use crate::engine::postgres::sql::{Row, Session, is_full};

pub const POLL: Duration = Duration::from_millis(5);
/// A server that answers nothing for this long is killed, so that its standbys notice.
const TIME_TO_ANSWER: Duration = Duration::from_secs(20);
const TIME_TO_RENEW: Duration = Duration::from_secs(1);
const TIME_TO_SHUT_DOWN: Duration = Duration::from_secs(20);
const TIME_TO_QUIT: Duration = Duration::from_secs(1);
const TIME_FOR_A_CHECKPOINT: Duration = Duration::from_secs(30);

pub struct Broker {
    pub file: Arc<BrokerFile>,
    pub home: Home,
    pub data: Data,
    pub server: Server,
    pub conf: Conf,
    pub status: watch::Sender<Status>,
    process: Option<Postmaster>,
    session: Option<Session>,
    /// Before that, a signal to reload would end it.
    has_come_up: bool,
}

impl Broker {
    pub fn new(
        file: Arc<BrokerFile>,
        major: u32,
        status: watch::Sender<Status>,
    ) -> anyhow::Result<Self> {
        let home = Home::of(&file);
        Ok(Self {
            data: home.data()?,
            server: Server::Stopped,
            conf: Conf {
                major,
                ..Conf::default()
            },
            file,
            home,
            status,
            process: None,
            session: None,
            has_come_up: false,
        })
    }

    pub fn report(&self, edit: impl FnOnce(&mut Report)) {
        self.status.send_if_modified(|status| {
            let before = status.report.clone();
            edit(&mut status.report);
            let is_news = status.report != before;
            status.changes += u64::from(is_news);
            is_news
        });
    }

    pub fn note_working(&self, works: bool) {
        self.status.send_if_modified(|status| {
            status.worked_at = works.then(Instant::now);
            false
        });
    }

    pub fn note_reach(&self, reach: Option<(&Order, Reach)>) {
        self.status.send_if_modified(|status| {
            status.reach = reach.map(|(order, reach)| (order.archive.clone(), reach));
            false
        });
    }

    pub fn keep(&mut self, data: Data) -> anyhow::Result<()> {
        self.home
            .keep_data(&data)
            .context("cannot write to the volume")?;
        self.data = data;
        Ok(())
    }

    /// Writes the configuration, and has a running server load it.
    pub fn apply(&mut self) -> anyhow::Result<()> {
        let changed = self
            .conf
            .write(&self.file)
            .context("cannot write the configuration")?;
        if changed {
            self.reload();
        }
        Ok(())
    }

    pub fn reload(&self) {
        self.process
            .iter()
            .filter(|_| self.has_come_up)
            .for_each(|it| it.signal(Signal::HUP));
    }

    /// A standby cannot replay what a primary with higher limits has written.
    pub async fn read_floors(&mut self) -> anyhow::Result<()> {
        let control = output(tool("pg_controldata").arg(self.home.data_directory())).await?;
        let floors = SHARED_LIMITS.iter().filter_map(|(name, _, title)| {
            Some((*name, control_value(&control, title)?.parse().ok()?))
        });
        self.conf.floors = floors.collect();
        Ok(())
    }

    /// Clients are shut out until someone opens [`Conf::is_open`].
    pub async fn start(&mut self, server: Server) -> anyhow::Result<()> {
        let data = self.home.data_directory();
        // A kubelet gives the pod's group the right to write, and PostgreSQL then refuses the directory.
        fs::set_permissions(&data, fs::Permissions::from_mode(0o700))?;
        self.home.wal().drop_unused_histories()?;
        self.conf.floors = BTreeMap::new();
        if server == Server::Standby {
            fs::File::create(data.join("standby.signal"))?.sync_all()?;
            self.read_floors().await?;
        }
        self.clear_altered_settings()?;
        conf::copy_credentials(&self.file).context("cannot read the certificates")?;
        self.conf.is_open = false;
        self.conf.is_demoted = server == Server::Standby && self.data.was_promoted();
        self.apply()?;
        (self.server, self.has_come_up) = (server, false);
        self.process = Some(
            Postmaster::spawn(&data, &conf::main_file(&self.file))
                .inspect_err(|_| self.server = Server::Stopped)?,
        );
        Ok(())
    }

    /// `ALTER SYSTEM` would outrank the files that we write. Returns whether it had been used.
    pub fn clear_altered_settings(&self) -> anyhow::Result<bool> {
        Ok(conf::replace(
            &self.home.data_directory().join("postgresql.auto.conf"),
            b"",
        )?)
    }

    pub fn is_up(&mut self) -> anyhow::Result<bool> {
        self.check_running()?;
        if !self.has_come_up && programs::is_up(&self.home.data_directory()) {
            self.has_come_up = true;
            // The files may have changed since it read them.
            self.reload();
        }
        Ok(self.has_come_up)
    }

    pub async fn until_up(&mut self) -> anyhow::Result<()> {
        while !self.is_up()? {
            sleep(POLL).await;
        }
        Ok(())
    }

    pub fn complaint(&self) -> String {
        self.process
            .as_ref()
            .map(Postmaster::complaint)
            .unwrap_or_default()
    }

    /// Whether its volume could not take two more segments of WAL.
    pub fn is_short_of_room(&self) -> bool {
        free_and_total(&self.file.volume).is_ok_and(|(free, _)| free < 32 << 20)
    }

    pub fn check_running(&mut self) -> anyhow::Result<()> {
        let Some(ended) = self.process.take_if(|it| it.has_ended()) else {
            return self
                .process
                .as_ref()
                .map(drop)
                .context("PostgreSQL is not running");
        };
        programs::kill_strays(&self.home.data_directory());
        (self.server, self.session) = (Server::Stopped, None);
        let verb = if self.has_come_up {
            "has stopped"
        } else {
            "does not start"
        };
        match ended.complaint() {
            words if words.is_empty() => bail!("PostgreSQL {verb}"),
            words => bail!("PostgreSQL {verb}: {words}"),
        }
    }

    /// Returns whether it has shut down in good order.
    pub async fn stop(&mut self, is_planned: bool) -> bool {
        if is_planned && self.has_come_up && matches!(self.server, Server::Primary { .. }) {
            // Clients are served during this one, and the last is then short.
            let checkpoint = async { self.connect().await?.run("checkpoint").await };
            let _ = timeout(TIME_FOR_A_CHECKPOINT, checkpoint).await;
        }
        self.report(|it| it.is_healthy = false);
        let ways = [
            (Signal::INT, TIME_TO_SHUT_DOWN),
            (Signal::QUIT, TIME_TO_QUIT),
            (Signal::KILL, Duration::MAX),
        ];
        for (signal, patience) in ways.into_iter().skip((!is_planned).into()) {
            self.process.iter().for_each(|it| it.signal(signal));
            let ended = async {
                while self.check_running().is_ok() {
                    sleep(POLL).await;
                }
            };
            if timeout(patience, ended).await.is_ok() {
                self.server = Server::Stopped;
                return signal == Signal::INT;
            }
        }
        false
    }

    pub async fn connect(&self) -> anyhow::Result<Session> {
        Session::open(&self.file.scratch, "postgres").await
    }

    /// A new session has all that the postmaster has loaded, and shows that it still takes any.
    pub async fn renew_session(&mut self) {
        match timeout(TIME_TO_RENEW, self.connect()).await {
            Ok(Ok(new)) => self.session = Some(new),
            // A client would take the place of the one that we gave up.
            Ok(Err(error)) if is_full(&error) => {}
            _ => self.session = None,
        }
    }

    pub async fn rows(&mut self, statements: &str) -> anyhow::Result<Vec<Row>> {
        // It is put back only after an answer, so a task that is cancelled leaves no query behind.
        let session = self.session.take();
        let asked = async {
            let session = match session {
                Some(session) => session,
                None => self.connect().await?,
            };
            anyhow::Ok((session.rows(statements).await?, session))
        };
        let Ok(answer) = timeout(TIME_TO_ANSWER, asked).await else {
            self.stop(false).await;
            return Err(anyhow!(
                "PostgreSQL answered nothing for {TIME_TO_ANSWER:?}, and was killed"
            ));
        };
        let (rows, session) = answer?;
        self.session = Some(session);
        Ok(rows)
    }

    pub async fn row(&mut self, query: &str) -> anyhow::Result<Row> {
        self.rows(query).await?.pop().context("a query gave no row")
    }

    /// Ends every session that has come over the network, but for the other brokers'.
    pub async fn end_sessions(&mut self) -> anyhow::Result<()> {
        let query = format!(
            "select pg_terminate_backend(pid) from pg_stat_activity where client_addr is not null and usename <> '{}'",
            conf::PEER_ROLE
        );
        self.rows(&query).await.map(drop)
    }
}
