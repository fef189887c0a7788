//! What is looked after once a second, in a primary and a standby alike.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::Instant;

use super::accounts::MARK;
use super::broker::Broker;
use super::conf::{self, PEER_ROLE, SLOT_PREFIX, slot_of};
use super::decide::Server;
use crate::api::Digest;
use crate::engine::postgres::order::Order;
use crate::engine::postgres::sql::{array, literal};

const PERIOD: Duration = Duration::from_secs(1);
const ROUNDS_FOR_A_SESSION: u32 = 10;
/// A slot holds back vacuum as well as WAL, and only the WAL has a bound.
const LONGEST_ABSENCE: Duration = Duration::from_hours(1);

#[derive(Default)]
pub struct Maintenance {
    last: Option<(Instant, Order)>,
    rounds: u32,
    /// Since when each slot has held something back for a standby that is away.
    idle: BTreeMap<String, Instant>,
    /// Each role's mark, and the server's time when that was last seen to change.
    logins: BTreeMap<String, (String, Option<String>)>,
}

impl Broker {
    pub async fn maintain(
        &mut self,
        order: &Order,
        maintenance: &mut Maintenance,
    ) -> anyhow::Result<()> {
        if maintenance
            .last
            .as_ref()
            .is_some_and(|(at, last)| at.elapsed() < PERIOD && last == order)
            || !self.is_up()?
        {
            return Ok(());
        }
        maintenance.rounds += 1;
        if maintenance.rounds.is_multiple_of(ROUNDS_FOR_A_SESSION) {
            self.renew_session().await;
        }
        if let Err(error) = self.keep_slots(order, maintenance).await {
            // Its settings may be why no session works, so newer ones must not wait for a session.
            self.conf.settings.clone_from(&order.settings);
            return self.apply().and(Err(error));
        }
        self.keep_settings(order).await?;
        self.note_logical_slots().await?;
        self.make_room().await?;
        self.end_revoked_sessions(maintenance).await?;
        maintenance.last = Some((Instant::now(), order.clone()));
        Ok(())
    }

    async fn keep_settings(&mut self, order: &Order) -> anyhow::Result<()> {
        // Asked before the next reload, so that the last one has surely been taken in.
        let row = self.row(
            "select exists (select from pg_settings where pending_restart), (select max(age(datfrozenxid)) from pg_database),
                (select count(*) from pg_stat_activity where backend_type = 'client backend'), current_setting('max_connections')",
        ).await?;
        let loaded = (!self.conf.is_held_up()).then(|| Digest::of(&self.conf.settings));
        self.report(|it| (it.needs_restart, it.replica.settings) = (row.is(0), loaded));
        self.status.send_if_modified(|status| {
            let gauges = &mut status.gauges;
            (
                gauges.oldest_transaction_age,
                gauges.connections,
                gauges.max_connections,
            ) = (row.number(1), row.number(2), row.number(3));
            false
        });

        let is_new = self.conf.settings != order.settings;
        self.conf.settings.clone_from(&order.settings);
        if !matches!(self.server, Server::Primary { .. }) && (is_new || self.conf.is_held_up()) {
            self.read_floors().await?;
        }
        if conf::copy_credentials(&self.file)? | self.clear_altered_settings()? {
            self.reload();
        }
        self.apply()
    }

    /// A standby's copy stays temporary until the slot's consumer has caught up with that standby.
    async fn note_logical_slots(&mut self) -> anyhow::Result<()> {
        if self.conf.major < 17 {
            return Ok(());
        }
        let rows = self.rows(
            "select slot_name from pg_replication_slots
            where failover and not temporary and invalidation_reason is null and (synced or not pg_is_in_recovery())",
        ).await?;
        self.report(|it| {
            it.replica.slots = rows.iter().map(|row| row.text(0).to_owned()).collect()
        });
        Ok(())
    }

    /// An admin may take the connections that are reserved for superusers, and must still be possible to shut out.
    async fn make_room(&mut self) -> anyhow::Result<()> {
        if !self.status.borrow().needs_room.swap(false, Relaxed) {
            return Ok(());
        }
        self.rows(&format!(
            "select pg_terminate_backend(pid) from (select pid from pg_stat_activity join pg_roles as r on r.oid = usesysid
            where rolsuper and client_addr is not null and backend_type = 'client backend' and rolname <> '{PEER_ROLE}'
            order by backend_start desc limit 3) as newest"
        )).await.map(drop)
    }

    /// A standby has them too, holding nothing back, so that the others can connect the moment that it is promoted.
    async fn keep_slots(
        &mut self,
        order: &Order,
        maintenance: &mut Maintenance,
    ) -> anyhow::Result<()> {
        let ours = format!(
            "pg_replication_slots where starts_with(slot_name, '{SLOT_PREFIX}') and slot_type = 'physical'"
        );
        let idle = self
            .rows(&format!(
                "select slot_name from {ours} and not active and restart_lsn is not null"
            ))
            .await?;
        let since = |name: &str| {
            maintenance
                .idle
                .get(name)
                .copied()
                .unwrap_or_else(Instant::now)
        };
        maintenance.idle = idle
            .iter()
            .map(|row| (row.text(0).to_owned(), since(row.text(0))))
            .collect();
        let abandoned = array(
            maintenance
                .idle
                .iter()
                .filter(|(_, since)| since.elapsed() > LONGEST_ABSENCE)
                .map(|(name, _)| name),
        );
        let wanted = array(&Vec::from_iter(order.peers.iter().map(|it| slot_of(it))));
        self.rows(&format!(
            "select pg_terminate_backend(active_pid) from {ours} and active and slot_name <> all ({wanted});
            select pg_drop_replication_slot(slot_name) from {ours} and not active and (slot_name <> all ({wanted})
                or slot_name = any ({abandoned}) or wal_status = 'lost' or pg_is_in_recovery() and restart_lsn is not null);
            select pg_create_physical_replication_slot(name) from unnest({wanted}) as name
                where name not in (select slot_name from pg_replication_slots)"
        )).await.map(drop)
    }

    /// PostgreSQL checks a password, and the right to connect, only when a session begins. Each broker does this for
    /// itself, once it has replayed the change.
    async fn end_revoked_sessions(&mut self, maintenance: &mut Maintenance) -> anyhow::Result<()> {
        let ours = format!("starts_with(shobj_description(r.oid, 'pg_authid'), '{MARK}')");
        let rows = self.rows(&format!(
            "select rolname, concat_ws(' ', substr(shobj_description(oid, 'pg_authid'), {}), rolsuper), clock_timestamp()
            from pg_roles as r where rolcanlogin and {ours}",
            MARK.len() + 1
        )).await?;
        let is_first = self.status.borrow().logins.is_none();
        let logins = rows.iter().map(|row| {
            let known = maintenance
                .logins
                .get(row.text(0))
                .filter(|(mark, _)| mark == row.text(1))
                .cloned();
            (
                row.text(0).to_owned(),
                known.unwrap_or((
                    row.text(1).to_owned(),
                    (!is_first).then(|| row.text(2).to_owned()),
                )),
            )
        });
        maintenance.logins = logins.collect();

        let is_older = maintenance
            .logins
            .iter()
            .filter_map(|(role, (_, changed))| {
                Some(format!(
                    " or rolname = {} and backend_start < {}",
                    literal(role),
                    literal(changed.as_ref()?)
                ))
            });
        self.rows(&format!(
            "select pg_terminate_backend(pid) from pg_stat_activity join pg_roles as r on r.oid = usesysid
            where {ours} and client_addr is not null and (not rolcanlogin or not has_database_privilege(usesysid, datid, 'connect'){})",
            String::from_iter(is_older)
        )).await?;
        let marks = Some(
            maintenance
                .logins
                .iter()
                .map(|(role, (mark, _))| (role.clone(), mark.clone()))
                .collect(),
        );
        self.status.send_if_modified(|status| {
            std::mem::replace(&mut status.logins, marks) != status.logins
        });
        Ok(())
    }
}
