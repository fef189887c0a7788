//! A standby: fencing it, pointing it at the primary, and watching that it streams.

use std::time::Duration;

use anyhow::{Context, ensure};
use tokio::time::{Instant, sleep};

use super::broker::{Broker, POLL};
use super::conf::{self, SLOT_PREFIX};
use super::decide::{Data, Server, Whole};
use crate::engine::postgres::WORKLOAD;
use crate::engine::postgres::order::{Duty, Order, standby_name};
use crate::engine::postgres::programs::{output, tool};
use crate::engine::postgres::protocol::Reach;
use crate::engine::postgres::sql::SUPERUSER;
use crate::engine::postgres::wal::{self, History};
use crate::plan::ReplicaState;
use crate::plan::record::Position;

/// Until it has first streamed: the primary may not be promoted yet, and a name may take a moment to resolve.
const TIME_TO_CONNECT: Duration = Duration::from_secs(5);
/// A receiver whose sender was ended is back sooner than this.
const TIME_TO_RECONNECT: Duration = Duration::from_millis(250);
/// After this, the readers that may hold a lock which replay needs are ended.
const TIME_FOR_READERS: Duration = Duration::from_millis(300);
/// A former primary lets no reader in sooner. Services may still lead writers to it, and a pool would keep such a session.
const TIME_FOR_SERVICES: Duration = Duration::from_secs(3);
const BETWEEN_INQUIRIES: Duration = Duration::from_secs(2);
const INQUIRIES_IN_VAIN: u32 = 3;
/// It is healthy from when it is this close to the primary, until it is this far behind.
const CAUGHT_UP: u64 = 16 << 20;
pub const BEHIND: u64 = 256 << 20;

/// So that status is not written at rest.
pub fn rounded_lag(lag: u64) -> u64 {
    if lag < CAUGHT_UP { 0 } else { 1 << lag.ilog2() }
}

/// What has been seen of a standby since it was attached.
pub struct Following {
    attached: Instant,
    /// It has lost the primary if it does not stream after this.
    due: Instant,
    receiver: Option<u32>,
    replayed: String,
    is_caught_up: bool,
    inquired: Instant,
    /// How often in a row the primary has answered while it has got nothing from there.
    inquiries: u32,
}

impl Following {
    pub fn new() -> Self {
        let now = Instant::now();
        Self {
            attached: now,
            due: now + TIME_TO_CONNECT,
            receiver: None,
            replayed: String::new(),
            is_caught_up: false,
            inquired: now,
            inquiries: 0,
        }
    }

    /// Returns whether the last look found the same one, since a receiver that is about to be refused also streams for an instant.
    fn note_receiver(&mut self, pid: Option<u32>, is_on_timeline: bool, now: Instant) -> bool {
        let is_steady = std::mem::replace(&mut self.receiver, pid) == pid && pid.is_some();
        if is_steady {
            let back = now + TIME_TO_RECONNECT;
            self.due = if is_on_timeline {
                back
            } else {
                self.due.max(back)
            };
        }
        is_steady
    }

    /// A receiver that ends because its primary has fallen silent will not be back in a moment.
    fn note_silence(&mut self, now: Instant) {
        self.due = now;
    }

    fn is_orphaned(&self, now: Instant) -> bool {
        self.receiver.is_none() && now >= self.due
    }
}

impl Broker {
    /// Rules 3 and 4. The setting proves nothing: it is replay that stops the receiver, so a standby whose replay
    /// waits for a lock goes on acknowledging commits.
    pub async fn detach(&mut self, is_planned: bool) -> anyhow::Result<()> {
        self.server = Server::Standby;
        self.until_up().await?;
        while is_planned
            && self
                .row("select exists (select from pg_stat_wal_receiver where status = 'streaming')")
                .await?
                .is(0)
        {
            sleep(POLL).await;
        }
        (self.conf.upstream, self.conf.outside) = (None, None);
        self.apply()?;

        let began = Instant::now();
        loop {
            let row = self.row(
                "select current_setting('primary_conninfo') = ''
                    and not exists (select from pg_stat_activity where backend_type = 'walreceiver')
                    and exists (select from pg_stat_activity where backend_type = 'startup' and wait_event = 'RecoveryRetrieveRetryInterval'),
                    pg_get_wal_replay_pause_state() <> 'not paused'",
            ).await?;
            if row.is(0) {
                break;
            }
            if row.is(1) {
                self.rows("select pg_wal_replay_resume()").await?;
            }
            if began.elapsed() > TIME_FOR_READERS {
                self.conf.is_open = false;
                self.apply()?;
                self.end_sessions().await?;
                sleep(POLL * 10).await;
            }
            sleep(POLL).await;
        }

        // What it has received may end in half a record, and the control file's timeline may be old.
        let replayed = self.row("select pg_last_wal_replay_lsn()").await?;
        let offset = wal::offset(replayed.text(0)).context("it has replayed nothing")?;
        let timeline = self.own_timeline().await?;
        self.server = Server::Fenced {
            position: Position { timeline, offset },
            highest: self.home.wal().highest_timeline()?,
        };
        Ok(())
    }

    /// That of the last record which it has replayed.
    pub async fn own_timeline(&self) -> anyhow::Result<u32> {
        let own = format!(
            "host={} port={} user={SUPERUSER}",
            self.file.scratch.display(),
            WORKLOAD.client_port
        );
        Ok(identify(&own).await?.1)
    }

    /// Say that the old primary was lost in the middle of a record that goes on into the next segment. This standby would
    /// ask the new one for that next segment, skip all that is written before it, and then acknowledge it.
    /// Returns whether the server was stopped to prevent that.
    pub async fn cut_torn_tail(&mut self, order: &Order) -> anyhow::Result<bool> {
        match self.server {
            Server::Fenced { position, .. }
                if position.timeline != order.timeline
                    && self.home.wal().has_torn_tail(position)? =>
            {
                self.stop(true).await;
                self.home
                    .wal()
                    .cut_tail(position)
                    .context("cannot write to the volume")?;
                Ok(true)
            }
            _ => Ok(false),
        }
    }

    pub fn attach(&mut self, order: &Order) -> anyhow::Result<()> {
        let (Duty::Follow { primary, .. }, Data::Whole(whole)) = (&order.duty, &self.data) else {
            return Ok(());
        };
        self.server = Server::Following {
            timeline: order.timeline,
        };
        self.conf.upstream = Some((
            primary.clone(),
            standby_name(&self.file.name, &whole.incarnation, order.timeline),
        ));
        self.apply()
    }

    /// One look. Returns whether it gets nothing from a primary that answers.
    pub async fn follow(&mut self, order: &Order, seen: &mut Following) -> anyhow::Result<bool> {
        let row = self.row(
            "select r.pid, r.received_tli, greatest(r.latest_end_lsn - pg_last_wal_replay_lsn(), 0), pg_last_wal_replay_lsn(),
                pg_get_wal_replay_pause_state() <> 'not paused', r.flushed_lsn,
                now() - r.last_msg_receipt_time > current_setting('wal_receiver_timeout')::interval * 0.75
            from (select) as one left join pg_stat_wal_receiver as r on r.status = 'streaming'",
        ).await?;
        if row.is(4) {
            // It has met a limit that is higher than its own. It ends now, and starts again with that.
            self.rows("select pg_wal_replay_resume()").await?;
        }
        let (now, receiver) = (Instant::now(), row.number::<u32>(0));
        let streams = receiver.is_some() && row.number(1) == Some(order.timeline);
        let is_steady = seen.note_receiver(receiver, streams, now);
        if is_steady && streams && row.is(6) {
            seen.note_silence(now);
        }
        let has_moved =
            std::mem::replace(&mut seen.replayed, row.text(3).to_owned()) != seen.replayed;
        // Only its receiver fails on a full volume, and a new copy would be no remedy.
        if !is_steady && self.complaint().contains("No space left") {
            ensure!(!self.is_short_of_room(), "{}", self.complaint());
        }
        if is_steady || has_moved {
            (seen.inquired, seen.inquiries) = (now, 0);
        }

        let flushed = wal::offset(row.text(5)).filter(|_| streams && is_steady);
        self.note_reach(flushed.map(|flushed| {
            (
                order,
                Reach {
                    timeline: order.timeline,
                    flushed,
                    durable: None,
                },
            )
        }));
        let is_orphaned = seen.is_orphaned(now);
        let was_caught_up = seen.is_caught_up;
        let is_leaving_services =
            self.data.was_promoted() && now < seen.attached + TIME_FOR_SERVICES;
        seen.is_caught_up = match streams {
            _ if is_leaving_services => false,
            true => {
                is_steady && row.number(2) < Some(CAUGHT_UP)
                    || was_caught_up && row.number(2) < Some(BEHIND)
            }
            false => was_caught_up && !is_orphaned,
        };
        let (state, trouble) = match seen.is_caught_up {
            true => (ReplicaState::Streaming, None),
            false if streams && is_leaving_services => (
                ReplicaState::Streaming,
                Some("is leaving the primary's Services"),
            ),
            false if streams && is_steady => {
                (ReplicaState::Streaming, Some("is behind the primary"))
            }
            false if is_orphaned => (ReplicaState::Orphaned, Some("cannot reach the primary")),
            false => (ReplicaState::Working, Some("is connecting to the primary")),
        };
        if seen.is_caught_up {
            self.note_working(true);
        }
        if seen.is_caught_up && !was_caught_up {
            self.conf.is_open = true;
            self.apply()?;
            self.drop_slots_of_a_primary().await?;
        }
        self.report(|it| {
            (it.replica.state, it.replica.trouble) = (state, trouble.map(str::to_owned));
            (it.is_healthy, it.replica.fault) = (seen.is_caught_up, None);
        });

        if receiver.is_none() && seen.inquired.elapsed() >= BETWEEN_INQUIRIES {
            seen.inquiries = if self.check_primary(order).await.is_ok() {
                seen.inquiries + 1
            } else {
                0
            };
            seen.inquired = Instant::now();
        }
        Ok(seen.inquiries >= INQUIRIES_IN_VAIN)
    }

    /// Those that it had as a primary would hold its WAL for ever, and be in the way of the new primary's.
    async fn drop_slots_of_a_primary(&mut self) -> anyhow::Result<()> {
        let Data::Whole(
            whole @ Whole {
                promoted: Some(_), ..
            },
        ) = self.data.clone()
        else {
            return Ok(());
        };
        let is_synced = if self.conf.major >= 17 {
            "synced"
        } else {
            "false"
        };
        self.rows(&format!(
            "select pg_drop_replication_slot(slot_name) from pg_replication_slots
            where not active and not {is_synced} and not starts_with(slot_name, '{SLOT_PREFIX}')"
        ))
        .await?;
        self.keep(Data::Whole(Whole {
            promoted: None,
            ..whole
        }))
    }

    /// Rule 12: nothing is taken from a broker that is not yet, or no longer, the primary of this order. Returns how to reach it.
    pub async fn check_primary(&self, order: &Order) -> anyhow::Result<String> {
        let Duty::Follow {
            primary, system, ..
        } = &order.duty
        else {
            anyhow::bail!("it has no primary");
        };
        if conf::copy_credentials(&self.file).context("cannot read the certificates")? {
            self.reload();
        }
        let conninfo = conf::conninfo(&self.file, primary, self.conf.major);
        let found = identify(&conninfo)
            .await
            .with_context(|| format!("cannot reach {primary}"))?;
        ensure!(
            found == (system.clone(), order.timeline),
            "{primary} is not the primary of timeline {}",
            order.timeline
        );
        Ok(conninfo)
    }
}

/// Returns the rows, with `|` between values.
pub async fn psql(conninfo: &str, command: &str) -> anyhow::Result<String> {
    output(tool("psql").args(["-XAtwq", "--dbname", conninfo, "--command", command])).await
}

/// `tokio-postgres` has no replication connections.
async fn ask_sender(conninfo: &str, command: &str) -> anyhow::Result<String> {
    psql(&format!("{conninfo} replication=true"), command).await
}

/// A server's system identifier and timeline.
async fn identify(conninfo: &str) -> anyhow::Result<(String, u32)> {
    let answer = ask_sender(conninfo, "IDENTIFY_SYSTEM").await?;
    let mut fields = answer.split('|');
    let found = fields
        .next()
        .map(str::to_owned)
        .zip(fields.next().and_then(|it| it.parse().ok()));
    found.with_context(|| format!("cannot read {answer:?}"))
}

pub async fn history_of(conninfo: &str, timeline: u32) -> anyhow::Result<History> {
    let answer = ask_sender(conninfo, &format!("TIMELINE_HISTORY {timeline}")).await?;
    let (_, text) = answer
        .split_once('|')
        .with_context(|| format!("cannot read {answer:?}"))?;
    Ok(History::parse(text))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_standby_that_has_yet_to_stream_from_its_primary_gets_the_time_to_connect() {
        for (receivers, is_on_timeline, waits) in [
            (&[][..], false, true),
            (&[7], true, true),
            (&[7, 8], true, true),
            (&[7, 7], false, true),
            (&[7, 7], true, false),
        ] {
            let mut seen = Following::new();
            let now = seen.attached;
            for &pid in receivers {
                seen.note_receiver(Some(pid), is_on_timeline, now);
            }
            seen.note_receiver(None, false, now);
            assert!(!seen.is_orphaned(now), "{receivers:?}");
            assert_eq!(
                !seen.is_orphaned(now + TIME_TO_RECONNECT),
                waits,
                "{receivers:?}"
            );
            assert!(seen.is_orphaned(now + TIME_TO_CONNECT), "{receivers:?}");
        }
    }

    #[test]
    fn a_receiver_that_ends_after_a_silence_is_not_waited_for() {
        for has_heard_since in [false, true] {
            let mut seen = Following::new();
            let now = seen.attached;
            seen.note_receiver(Some(7), true, now);
            seen.note_receiver(Some(7), true, now);
            seen.note_silence(now);
            assert!(!seen.is_orphaned(now), "it still runs");
            if has_heard_since {
                seen.note_receiver(Some(7), true, now);
            }
            seen.note_receiver(None, false, now);
            assert_eq!(seen.is_orphaned(now), !has_heard_since);
        }
    }
}
