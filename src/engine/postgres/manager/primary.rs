//! A primary: promoting it, proving that it can commit, and shutting clients out while it cannot.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::future::pending;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, ensure};
use jiff::Timestamp;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use super::broker::{Broker, POLL};
use super::conf::{PEER_ROLE, slot_of};
use super::decide::{Data, Server, Whole};
use super::standby::rounded_lag;
use crate::engine::postgres::order::{Duty, Order, incarnation_in};
use crate::engine::postgres::protocol::{Durable, Reach};
use crate::engine::postgres::sql::{SUPERUSER, Session, array, literal};
use crate::engine::postgres::wal;
use crate::plan::ReplicaState;
use crate::plan::observed::{Stream, Streams};
use crate::plan::record::{Position, SyncSet};

/// From its start, or from when a standby was listed.
const TIME_TO_CONNECT: Duration = Duration::from_secs(3);
const TIME_TO_RECONNECT: Duration = Duration::from_secs(1);
/// With too few standbys for this long, it may have been replaced, and what its clients read may be stale.
const TIME_CUT_OFF: Duration = Duration::from_secs(3);
const PROBE: &str = "stretchplane probe";

/// What has been seen of a primary since it started.
#[derive(Default)]
pub struct Leading {
    set: Option<SyncSet>,
    confirmed: Option<Position>,
    proof: Option<AbortOnDropHandle<anyhow::Result<u64>>>,
    /// Backends learn that commits must wait again only from the checkpointer.
    was_alone: bool,
    /// Each listed standby is missing if it is not connected after this.
    due: BTreeMap<String, Instant>,
    short_since: Option<Instant>,
}

impl Leading {
    /// Returns when there is something to do before the next look is due.
    pub async fn until_proof(&self) {
        match &self.proof {
            Some(proof) => {
                // It takes a moment, or else as long as the standbys are away.
                for _ in 0..40 {
                    if proof.is_finished() {
                        return;
                    }
                    sleep(POLL).await;
                }
            }
            None => pending().await,
        }
    }
}

impl Broker {
    pub async fn promote(&mut self, order: &Order, from: Position) -> anyhow::Result<()> {
        let (Duty::Lead { set, .. }, Data::Whole(whole)) = (&order.duty, self.data.clone()) else {
            return Ok(());
        };
        // Rule 9: the set is in force before the first commit. And a standby's readers do not become writers.
        (self.conf.set, self.conf.is_open) = (Some((set.clone(), order.timeline)), false);
        self.conf.is_demoted = false;
        self.apply()?;
        let is_loaded = format!(
            "select current_setting('synchronous_standby_names') = {}",
            literal(&self.conf.synchronous_standby_names())
        );
        while !self.row(&is_loaded).await?.is(0) {
            sleep(POLL).await;
        }
        self.end_sessions().await?;

        self.home
            .wal()
            .skip_timelines(from.timeline, order.timeline)?;
        self.server = Server::Promoting;
        self.rows("select pg_promote(wait => false)").await?;
        while self.row("select pg_is_in_recovery()").await?.is(0) {
            sleep(POLL).await;
        }
        self.check_timeline(order.timeline).await?;
        self.keep(Data::Whole(Whole {
            promoted: Some(order.timeline),
            ..whole
        }))?;
        self.server = Server::Primary {
            timeline: order.timeline,
        };

        // Only a primary can lower a limit, and no client is in yet.
        let is_held_up = self.conf.is_held_up();
        self.conf.floors.clear();
        if is_held_up {
            self.stop(true).await;
        }
        Ok(())
    }

    async fn check_timeline(&mut self, wanted: u32) -> anyhow::Result<()> {
        let file = self
            .row("select pg_walfile_name(pg_current_wal_insert_lsn())")
            .await?;
        let found = file
            .text(0)
            .get(..8)
            .and_then(|it| u32::from_str_radix(it, 16).ok());
        ensure!(
            found == Some(wanted),
            "PostgreSQL has taken timeline {found:?}, and not {wanted}"
        );
        Ok(())
    }

    /// One look.
    pub async fn lead(&mut self, order: &Order, seen: &mut Leading) -> anyhow::Result<()> {
        let Duty::Lead { set, .. } = &order.duty else {
            return Ok(());
        };
        self.until_up().await?;
        if seen.set.is_none() {
            self.prepare().await?;
        }
        if seen.set.as_ref() != Some(set) {
            self.conf.set = Some((set.clone(), order.timeline));
            self.apply()?;
            (seen.set, seen.confirmed, seen.proof) = (Some(set.clone()), None, None);
            seen.was_alone |= set.needed == 0;
        }

        if let Some(proof) = seen.proof.take_if(|it| it.is_finished()) {
            seen.confirmed = Some(Position {
                timeline: order.timeline,
                offset: proof.await??,
            });
            (seen.was_alone, seen.short_since) = (set.needed == 0, None);
            self.conf.is_open = true;
            self.apply()?;
        }
        if seen.proof.is_none() && (seen.confirmed.is_none() || !self.conf.is_open) {
            let proof = Proof {
                socket_folder: self.file.scratch.clone(),
                setting: self.conf.synchronous_standby_names(),
                names: self.conf.listed_names(),
                needs_checkpoint: seen.was_alone && set.needed > 0,
                commits: if set.needed > 1 { 2 } else { 1 },
            };
            seen.proof = Some(AbortOnDropHandle::new(tokio::spawn(proof.make())));
        }

        let time = Timestamp::now();
        let (streams, mut acknowledged) = self.streams(order, set, seen).await?;
        let is_short = acknowledged.len() < set.needed;
        let flushed = wal::offset(self.row("select pg_current_wal_flush_lsn()").await?.text(0))
            .context("it has no LSN")?;
        acknowledged.push(flushed);
        acknowledged.sort_unstable_by_key(|it| Reverse(*it));
        let durable = acknowledged
            .get(set.needed)
            .filter(|_| self.conf.is_open)
            .map(|&offset| Durable { offset, time });
        self.note_reach(Some((
            order,
            Reach {
                timeline: order.timeline,
                flushed,
                durable,
            },
        )));
        seen.short_since = seen
            .short_since
            .or_else(|| Some(Instant::now()))
            .filter(|_| is_short);
        let is_cut_off = seen
            .short_since
            .is_some_and(|since| since.elapsed() >= TIME_CUT_OFF);
        if is_cut_off {
            (self.conf.is_open, seen.confirmed) = (false, None);
            self.apply()?;
            self.note_working(false);
            // A commit that waits gets an error. Cancelled, it would be told that it had succeeded.
            self.end_sessions().await?;
        } else if self.conf.is_open {
            self.note_working(true);
        }

        let is_healthy = self.conf.is_open && (!is_short || streams.missing.is_empty());
        self.status.send_if_modified(|status| {
            status.gauges.is_blocked = !is_healthy;
            false
        });
        self.report(|it| {
            it.replica.state = ReplicaState::Primary(Box::new(Streams {
                confirmed: seen.confirmed,
                ..streams
            }));
            it.replica.trouble = (!is_healthy)
                .then(|| "is the primary, and has too few standbys to commit".to_owned());
            (it.is_healthy, it.replica.fault) = (is_healthy, None);
        });
        Ok(())
    }

    /// The standbys that could acknowledge this need it in order to connect.
    async fn prepare(&mut self) -> anyhow::Result<()> {
        if self
            .row(&format!("select to_regrole('{PEER_ROLE}') is null"))
            .await?
            .is(0)
        {
            // A database that has moved in has clients of its own.
            let is_new = self.row(&format!("select not exists (select from pg_roles where rolcanlogin and rolname <> '{SUPERUSER}')")).await?.is(0);
            let close = if is_new {
                "revoke all on database postgres, template1 from public;"
            } else {
                ""
            };
            self.rows(&format!(
                "set local synchronous_commit = local;
                create role {PEER_ROLE} login replication;
                grant execute on function pg_ls_dir(text, boolean, boolean), pg_stat_file(text, boolean), pg_read_binary_file(text),
                    pg_read_binary_file(text, bigint, bigint, boolean), pg_switch_wal() to {PEER_ROLE};
                {close}
                grant connect on database postgres to {PEER_ROLE}"
            )).await?;
        }
        Ok(())
    }

    /// Also returns how far each listed standby that is connected has flushed.
    async fn streams(
        &mut self,
        order: &Order,
        set: &SyncSet,
        seen: &mut Leading,
    ) -> anyhow::Result<(Streams, Vec<u64>)> {
        let rows = self.rows(&format!(
            "select slot_name, application_name, state = 'streaming', greatest(pg_current_wal_flush_lsn() - replay_lsn, 0), flush_lsn
            from pg_stat_replication join pg_replication_slots on pid = active_pid where usename = '{PEER_ROLE}'"
        )).await?;
        let (mut streams, mut connected, mut lags) =
            (Streams::default(), BTreeMap::new(), BTreeMap::new());
        for row in rows {
            let broker = order.peers.iter().find(|it| slot_of(it) == row.text(0));
            let Some((broker, incarnation)) =
                broker.zip(incarnation_in(row.text(1), order.timeline))
            else {
                continue;
            };
            let lag: u64 = row.number(3).unwrap_or(0);
            lags.insert(broker.clone(), lag);
            connected.extend(
                set.standbys
                    .get(broker)
                    .filter(|listed| *listed == incarnation)
                    .map(|_| (broker, wal::offset(row.text(4)).unwrap_or(0))),
            );
            if row.is(2) {
                let lag_bytes = rounded_lag(lag);
                streams.standbys.insert(
                    broker.clone(),
                    Stream {
                        incarnation: incarnation.to_owned(),
                        lag_bytes,
                    },
                );
            }
        }
        self.status.send_if_modified(|status| {
            status.gauges.lag_bytes = lags;
            false
        });

        let now = Instant::now();
        seen.due
            .retain(|broker, _| set.standbys.contains_key(broker));
        for broker in set.standbys.keys() {
            let due = seen
                .due
                .entry(broker.clone())
                .or_insert(now + TIME_TO_CONNECT);
            if connected.contains_key(broker) {
                *due = now + TIME_TO_RECONNECT;
            } else if now >= *due {
                streams.missing.insert(broker.clone());
            }
        }
        Ok((streams, connected.into_values().collect()))
    }
}

/// Rule 10. Shows that a set is in force, and that enough of it have all that came before.
struct Proof {
    socket_folder: PathBuf,
    setting: String,
    names: Vec<String>,
    needs_checkpoint: bool,
    /// A sender that is listed before and after may count one more commit by the lower number that was needed before.
    commits: u32,
}

impl Proof {
    /// Returns the offset of its own commit.
    async fn make(self) -> anyhow::Result<u64> {
        let session = Session::open(&self.socket_folder, "postgres").await?;
        // An earlier one waits for ever if its standbys are gone.
        session.run(&format!(
            "select pg_terminate_backend(pid) from pg_stat_activity where application_name = '{PROBE}' and client_addr is null;
            set application_name = '{PROBE}'"
        )).await?;
        // Each sender loads the setting for itself, and until then releases commits by the old one.
        let is_in_force = format!(
            "select current_setting('synchronous_standby_names') = {}
                and not exists (select from pg_stat_replication where sync_priority > 0 and application_name <> all ({}))",
            literal(&self.setting),
            array(&self.names),
        );
        while !session.row(&is_in_force).await?.is(0) {
            sleep(POLL).await;
        }
        if self.needs_checkpoint {
            session.run("checkpoint").await?;
        }
        let mut offset = None;
        for _ in 0..self.commits {
            offset = wal::offset(
                session
                    .row("select pg_logical_emit_message(true, 'stretchplane', '')")
                    .await?
                    .text(0),
            );
        }
        offset.context("a commit has no position")
    }
}
