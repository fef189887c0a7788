//! Gives a distant standby the segment in which a new timeline begins, by fetching only what it lacks of that.
//!
//! PostgreSQL streams whole segments. A standby that lacks 200 bytes would read up to 16 MiB again, once on each
//! timeline, and acknowledge nothing meanwhile. Between regions that takes seconds. So it has the new primary end the
//! segment, and makes its copy from its own WAL and the primary's last few records. It then streams from the next
//! segment, which is nearly empty.

use std::time::Duration;

use anyhow::Context;
use base64::prelude::{BASE64_STANDARD, Engine};
use tokio::net::{TcpStream, lookup_host};
use tokio::time::{sleep, timeout};

use super::broker::{Broker, POLL};
use super::conf;
use super::decide::Server;
use super::standby::psql;
use crate::engine::postgres::order::{Duty, Order};
use crate::engine::postgres::wal::{self, history_name, segment_name};
use crate::engine::postgres::{WORKLOAD, lsn};
use crate::plan::record::Position;

/// At a shorter round trip, reading the segment again takes less time than writing two new ones.
const FAR: Duration = Duration::from_millis(20);
/// It leaves the standby time to attach in the usual way before it takes the primary for lost.
const TIME_TO_FETCH: Duration = Duration::from_millis(2500);
const TIME_TO_RESOLVE: Duration = Duration::from_millis(100);
const TIME_TO_REPLAY: Duration = Duration::from_millis(250);
/// More is streamed just as quickly.
const MOST_BYTES: u64 = 256 << 10;

impl Broker {
    /// This only saves time, so a failure is no more than logged.
    pub async fn fetch_first_segment(&mut self, order: &Order) {
        if let (Server::Fenced { position, .. }, Duty::Follow { primary, fork, .. }) =
            (self.server, &order.duty)
            && position.leads_to(*fork)
            && fork.offset - position.offset < MOST_BYTES
            && self.is_far(primary).await
            && let Err(error) = self.fetch_from(primary, position, order.timeline).await
        {
            tracing::info!("the start of the new timeline is streamed, and not fetched: {error:#}");
        }
    }

    async fn is_far(&self, primary: &str) -> bool {
        let host = format!(
            "{primary}{}:{}",
            self.file.host_suffix, WORKLOAD.client_port
        );
        let found = timeout(TIME_TO_RESOLVE, lookup_host(host)).await;
        match found.ok().and_then(|addresses| addresses.ok()?.next()) {
            Some(address) => timeout(FAR, TcpStream::connect(address)).await.is_err(),
            None => false,
        }
    }

    async fn fetch_from(
        &mut self,
        primary: &str,
        own: Position,
        timeline: u32,
    ) -> anyhow::Result<()> {
        let wal = self.home.wal();
        let segment_bytes = wal.segment_bytes()?;
        let conninfo = conf::conninfo(&self.file, primary, self.conf.major);
        let question = question(own.offset, timeline, segment_bytes);
        let answer = timeout(TIME_TO_FETCH, psql(&conninfo, &question)).await;
        let answer = answer.context("the primary is not promoted yet, or does not answer")??;
        let (history, rest) = answer
            .split_once('|')
            .context("the primary has written too much since")?;
        let [history, rest] =
            [history, rest].map(|it| BASE64_STANDARD.decode(it.replace('\n', "")));

        // It is fenced no more, since it has WAL to replay.
        self.server = Server::Standby;
        wal.begin_timeline(own, timeline, &rest?, &history?)?;
        tracing::info!("fetched the start of timeline {timeline}");
        self.reload();
        let replayed = async {
            while wal::offset(self.row("select pg_last_wal_replay_lsn()").await?.text(0))
                == Some(own.offset)
            {
                sleep(POLL).await;
            }
            anyhow::Ok(())
        };
        timeout(TIME_TO_REPLAY, replayed)
            .await
            .context("replay is held up")?
    }
}

/// Waits for the promotion, and gives the timeline's history and the rest of the segment that has `offset`.
///
/// A standby that streams would be sent all the zeros with which a segment is ended, and commits would wait for that.
fn question(offset: u64, timeline: u32, segment_bytes: u64) -> String {
    let within = offset % segment_bytes;
    let (left, end) = (segment_bytes - within, lsn(offset - within + segment_bytes));
    let (segment, history) = (
        segment_name(timeline, offset, segment_bytes),
        history_name(timeline),
    );
    format!(
        "set statement_timeout = {};
        do $$ begin
            while pg_is_in_recovery() loop perform pg_sleep(0.005); end loop;
            perform pg_advisory_xact_lock(hashtext('stretchplane'));
            if pg_current_wal_flush_lsn() < '{end}' then
                if exists (select from pg_stat_replication) then raise 'another standby streams already'; end if;
                perform pg_switch_wal();
            end if;
        end $$;
        with segment as materialized (select rtrim(pg_read_binary_file('pg_wal/{segment}', {within}, {left}, false), decode('00', 'hex')) as rest)
        select encode(pg_read_binary_file('pg_wal/{history}'), 'base64'), encode(rest, 'base64') from segment
        where length(rest) <= {MOST_BYTES} and starts_with(pg_walfile_name(pg_current_wal_flush_lsn()), '{timeline:08X}')",
        TIME_TO_FETCH.as_millis()
    )
}
