//! Moving in: copying the server of `spec.source.server`, following it, and proving that it has sent its last commit.
//!
//! Each broker streams from that server, through a temporary slot. So one that goes away cannot fill the server's disk.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use serde::Deserialize;
use tokio::time::{Instant, sleep};

use super::broker::Broker;
use super::decide::{Data, Server};
use super::home::remove;
use super::outside::{Outside, Unusable};
use super::preflight;
use super::standby::{BEHIND, rounded_lag};
use crate::engine::postgres::order::Order;
use crate::engine::postgres::programs::tool;
use crate::engine::postgres::records::Kind;
use crate::engine::postgres::sql::array;
use crate::engine::postgres::{lsn, wal};
use crate::names::Revision;
use crate::plan::ReplicaState;
use crate::plan::observed::{SourceEnd, SourceView};
use crate::plan::record::Position;
use crate::text::shortened;

const POLL: Duration = Duration::from_millis(20);
const BETWEEN_INQUIRIES: Duration = Duration::from_secs(5);
const INQUIRIES_IN_VAIN: u32 = 3;
const TIME_FOR_TRANSACTIONS: Duration = Duration::from_secs(5);
const TIME_TO_ARRIVE: Duration = Duration::from_secs(60);

/// What has been seen of the server since this standby was pointed at it.
pub struct Importing {
    inquired: Instant,
    /// How often in a row the server has answered, and sent nothing.
    inquiries: u32,
    complaint: Option<String>,
    end: Option<(Revision, SourceEnd)>,
}

impl Default for Importing {
    fn default() -> Self {
        Self {
            inquired: Instant::now(),
            inquiries: 0,
            complaint: None,
            end: None,
        }
    }
}

#[derive(Deserialize)]
struct Writers {
    is_standby: bool,
    is_read_only: bool,
    exempt: Vec<String>,
    subscriptions: bool,
    prepared: bool,
    transactions: Vec<String>,
}

/// Any role may read these. A setting of a role or a database would outrank the server's.
const WRITERS: &str = "select pg_is_in_recovery() as is_standby,
    exists (select from pg_settings where name = 'default_transaction_read_only' and setting = 'on' and source = 'configuration file') as is_read_only,
    array(select coalesce('role ' || nullif(setrole, 0)::regrole || coalesce(' in database ' || datname, ''), 'database ' || datname, 'role all')
        from pg_db_role_setting left join pg_database on oid = setdatabase, unnest(setconfig) as it
        where it ~* '^default_transaction_read_only=(off|f|n|0)') as exempt,
    exists (select from pg_subscription where subenabled) as subscriptions, exists (select from pg_prepared_xacts) as prepared,
    array(select virtualxid from pg_locks join pg_stat_activity using (pid)
        where locktype = 'virtualxid' and usesysid is not null and pid <> pg_backend_pid()) as transactions";

#[derive(Deserialize)]
struct Written {
    are_open: bool,
    flushed: String,
    is_all_flushed: bool,
    /// In milliseconds.
    writer_delay: u64,
}

impl Broker {
    pub async fn import(&mut self, order: &Order) -> anyhow::Result<()> {
        let outside = Outside::read(&self.file)?;
        preflight::check(&self.file, self.conf.major, order, &outside).await?;
        self.report(|it| {
            (it.replica.trouble, it.replica.fault) =
                (Some("is copying the server's data".to_owned()), None)
        });
        self.make_room_for_a_copy(order)?;
        let mut copy = tool("pg_basebackup");
        copy.args(["--checkpoint=fast", "--no-manifest", "--pgdata"])
            .arg(self.home.workspace());
        if let Err(error) = outside.run(&mut copy).await {
            remove(&self.home.workspace())?;
            return Err(error);
        }
        self.take_workspace(order).await
    }

    /// One look. `asked` names a `promote`. Returns whether it gets nothing from a server that answers.
    pub async fn follow_outside(
        &mut self,
        order: &Order,
        asked: Option<Revision>,
        seen: &mut Importing,
    ) -> anyhow::Result<bool> {
        self.server = Server::Following {
            timeline: order.timeline,
        };
        let outside = Outside::read(&self.file);
        self.conf.outside = outside.as_ref().ok().map(|it| it.conninfo().to_owned());
        self.apply()?;
        self.until_up().await?;
        let row = self.row(
            "select r.pid is not null, greatest(r.latest_end_lsn - pg_last_wal_replay_lsn(), 0), pg_get_wal_replay_pause_state() <> 'not paused'
            from (select) as one left join pg_stat_wal_receiver as r on r.status = 'streaming'",
        ).await?;
        if row.is(2) {
            // It has met a limit that is higher than its own. It ends now, and starts again with that.
            self.rows("select pg_wal_replay_resume()").await?;
        }
        let (streams, lag) = (row.is(0), row.number(1).unwrap_or(0));
        if let Some(id) =
            asked.filter(|id| seen.end.as_ref().is_none_or(|(answered, _)| answered != id))
        {
            let end = match &outside {
                Ok(outside) => self.find_the_end(outside).await,
                Err(error) => Err(anyhow::anyhow!("{error}")),
            };
            seen.end = Some((
                id,
                end.map_or_else(
                    |why| SourceEnd::Unproved(shortened(format!("{why:#}"), 600)),
                    SourceEnd::At,
                ),
            ));
        }
        if streams {
            (seen.inquired, seen.inquiries, seen.complaint) = (Instant::now(), 0, None);
        } else if seen.inquired.elapsed() >= BETWEEN_INQUIRIES {
            let found = async { self.check_system(&outside?).await }.await;
            (seen.inquired, seen.inquiries) = (
                Instant::now(),
                if found.is_ok() { seen.inquiries + 1 } else { 0 },
            );
            seen.complaint = found.err().map(|it| shortened(format!("{it:#}"), 400));
        }

        let is_healthy = streams && lag < BEHIND;
        // Its roles are the server's own, and what they read is no older than the server has let it be.
        self.conf.is_open |= is_healthy;
        if self.conf.is_open {
            self.note_working(true);
        }
        let source = SourceView {
            timeline: self.home.wal().highest_timeline()?,
            lag_bytes: streams.then(|| rounded_lag(lag)),
            end: seen.end.clone(),
        };
        self.report(|it| {
            it.replica.state = if streams {
                ReplicaState::Streaming
            } else {
                ReplicaState::Orphaned
            };
            let trouble = if streams {
                "is behind the server"
            } else {
                "cannot reach the server"
            };
            (it.is_healthy, it.replica.trouble) =
                (is_healthy, (!is_healthy).then(|| trouble.to_owned()));
            (it.replica.source, it.replica.fault) = (Some(source), seen.complaint.clone());
        });
        Ok(seen.inquiries >= INQUIRIES_IN_VAIN)
    }

    async fn check_system(&self, outside: &Outside) -> anyhow::Result<()> {
        let theirs = outside.system().await.context("cannot ask the server")?;
        ensure!(
            matches!(&self.data, Data::Whole(whole) if whole.system == theirs),
            Unusable("the uri now leads to another database than the one that was copied; lead it back, or delete the StretchCluster and its volumes".to_owned())
        );
        Ok(())
    }

    /// A position that it has replayed, and after which the server commits nothing.
    async fn find_the_end(&mut self, outside: &Outside) -> anyhow::Result<Position> {
        let offset = match self.check_system(outside).await {
            Ok(()) => last_commit_of(outside).await?,
            // With FATAL it has answered, so it runs.
            Err(error) if error.is::<Unusable>() || format!("{error:#}").contains("FATAL") => {
                return Err(error);
            }
            Err(error) => match self.home.wal().last_record()? {
                Some((_, record)) if record.kind == Kind::Shutdown => record.end,
                _ => bail!("{error:#}; and its WAL does not end in a clean shutdown"),
            },
        };
        // It may have flushed half a record, which cannot be replayed.
        let arrived = format!(
            "select pg_last_wal_replay_lsn(), pg_last_wal_replay_lsn() >= '{0}' or pg_last_wal_receive_lsn() >= '{0}'
                and exists (select from pg_stat_activity where wait_event = 'RecoveryWalStream')",
            lsn(offset)
        );
        let (began, mut in_a_row) = (Instant::now(), 0);
        // Replay still shows that wait for an instant after WAL has come.
        while in_a_row < 3 {
            ensure!(
                began.elapsed() < TIME_TO_ARRIVE,
                "its WAL up to {} has not arrived",
                lsn(offset)
            );
            in_a_row = if self.row(&arrived).await?.is(1) {
                in_a_row + 1
            } else {
                0
            };
            sleep(POLL).await;
        }
        let offset =
            wal::offset(self.row(&arrived).await?.text(0)).context("it has replayed nothing")?;
        Ok(Position {
            timeline: self.own_timeline().await?,
            offset,
        })
    }
}

/// An offset that covers every commit of a server which takes no more.
async fn last_commit_of(outside: &Outside) -> anyhow::Result<u64> {
    let writers: Writers = outside.row("postgres", WRITERS).await?;
    ensure!(
        !writers.is_standby,
        "the uri leads to a standby, which cannot show that its primary has stopped; lead it to the primary"
    );
    if let Some(exempt) = writers.exempt.first() {
        bail!(
            "the {exempt} may write whatever the server's setting is; there, run `alter {exempt} reset default_transaction_read_only`"
        );
    }
    ensure!(
        writers.is_read_only,
        "the server still takes writes. Stop its clients, and there run `alter system set default_transaction_read_only = on` and \
         `select pg_reload_conf()`; or stop it"
    );
    ensure!(
        !writers.subscriptions,
        "the server has a subscription, which writes; disable that"
    );
    ensure!(
        !writers.prepared,
        "the server has prepared transactions; commit them, or roll them back"
    );

    // Those that began before it was read-only may still write.
    let written = format!(
        "select exists (select from pg_locks where virtualxid = any ({})) as are_open, pg_current_wal_flush_lsn() as flushed,
            pg_current_wal_flush_lsn() >= pg_current_wal_insert_lsn() as is_all_flushed,
            (select setting::int from pg_settings where name = 'wal_writer_delay') as writer_delay",
        array(&writers.transactions)
    );
    let (began, ask) = (Instant::now(), async || {
        outside.row::<Written>("postgres", &written).await
    });
    while ask().await?.are_open {
        ensure!(
            began.elapsed() < TIME_FOR_TRANSACTIONS,
            "the server has a transaction that was open before, and may write; end it"
        );
        sleep(POLL).await;
    }
    let mut last = ask().await?;
    if !last.is_all_flushed {
        // A commit that did not wait for the disk is there within three of these.
        sleep(Duration::from_millis(last.writer_delay * 3)).await;
        last = ask().await?;
    }
    wal::offset(&last.flushed).context("the server gives no LSN")
}
