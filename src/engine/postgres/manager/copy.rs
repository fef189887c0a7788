//! The three ways to a data directory that can follow or lead: making one, copying one, and rewinding one.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use rand::distr::{Alphanumeric, SampleString};
use tokio::time::{Instant, sleep};

use super::broker::{Broker, POLL};
use super::conf::{self, slot_of};
use super::decide::{Data, Server, Whole};
use super::home::remove;
use super::standby::{history_of, psql};
use crate::backup::agent::volume::{Room, bytes_in};
use crate::engine::postgres::order::{Duty, Order};
use crate::engine::postgres::programs::{control_value, output, tool};
use crate::engine::postgres::sql::SUPERUSER;
use crate::engine::postgres::wal;
use crate::plan::record::Position;

/// Of the data directory that `pg_controldata` says this of.
pub fn new_copy(control: &str) -> anyhow::Result<Whole> {
    let system = control_value(control, "Database system identifier")
        .context("pg_controldata names no system")?;
    Ok(Whole {
        incarnation: Alphanumeric
            .sample_string(&mut rand::rng(), 12)
            .to_ascii_lowercase(),
        system: system.to_owned(),
        promoted: None,
        stranded: None,
    })
}

const BETWEEN_RECORDS: Duration = Duration::from_secs(5);

impl Broker {
    /// Its collation rests on no library of the image's, so a new image cannot spoil an index.
    pub async fn initialize(&mut self, order: &Order) -> anyhow::Result<()> {
        remove(&self.home.workspace())?;
        let mut initdb = tool("initdb");
        initdb.args([
            "--username",
            SUPERUSER,
            "--auth=reject",
            "--encoding=UTF8",
            "--locale=C",
            "--data-checksums",
        ]);
        if self.conf.major >= 17 {
            initdb.args(["--locale-provider=builtin", "--builtin-locale=C.UTF-8"]);
        }
        output(initdb.arg(self.home.workspace())).await?;
        self.take_workspace(order).await
    }

    pub async fn copy(&mut self, order: &Order) -> anyhow::Result<()> {
        let conninfo = self.check_primary(order).await?;
        self.make_room_for_a_copy(order)?;
        let mut copy = tool("pg_basebackup");
        copy.args([
            "--no-password",
            "--checkpoint=fast",
            "--no-manifest",
            "--slot",
            &slot_of(&self.file.name),
            "--dbname",
            &conninfo,
        ]);
        output(copy.arg("--pgdata").arg(self.home.workspace())).await?;
        self.take_workspace(order).await
    }

    pub fn make_room_for_a_copy(&mut self, order: &Order) -> anyhow::Result<()> {
        remove(&self.home.workspace())?;
        // The old data stays for as long as there is room, in case the primary is lost meanwhile.
        if Room::on_a_volume(&self.file.volume)?
            .check(bytes_in(&self.home.data_directory()) * 3 / 2)
            .is_err()
        {
            self.discard(order)?;
        }
        Ok(())
    }

    pub async fn take_workspace(&mut self, order: &Order) -> anyhow::Result<()> {
        let whole = new_copy(&output(tool("pg_controldata").arg(self.home.workspace())).await?)?;
        self.discard(order)?;
        fs::rename(self.home.workspace(), self.home.data_directory())?;
        self.keep(Data::Whole(whole))
    }

    /// What is not known to be a part of the primary's data, or to have been kept already, is put aside whole.
    fn discard(&mut self, order: &Order) -> anyhow::Result<()> {
        let directory = self.home.data_directory();
        let is_worthless = match (&self.data, &order.duty) {
            (Data::Whole(whole), Duty::Follow { system, .. }) => whole.system == *system,
            // It has only followed, and the server is known to be the same.
            (Data::Whole(_), Duty::Import { .. }) => true,
            (data, _) => *data == Data::Torn,
        };
        if directory.exists() && !is_worthless {
            let kept = self.kept(order);
            fs::create_dir_all(&kept)?;
            fs::rename(&directory, kept.join("data"))?;
            tracing::warn!(
                "what was in the data directory is now in {}",
                kept.display()
            );
        }
        self.keep(Data::Torn)?;
        Ok(remove(&directory)?)
    }

    /// It is named as an old data directory is, so `prune` finds it.
    fn kept(&self, order: &Order) -> PathBuf {
        self.file.volume.join(order.serial.directory())
    }

    /// If this fails after it has begun, the data is torn, and a new copy follows.
    pub async fn rewind(&mut self, order: &Order, from: Position) -> anyhow::Result<()> {
        let conninfo = self.check_primary(order).await?;
        let (wal, theirs) = (
            self.home.wal(),
            history_of(&conninfo, order.timeline).await?,
        );
        let (Some(parting), Data::Whole(whole), Duty::Follow { primary, .. }) = (
            wal.history(from.timeline).divergence(from, &theirs),
            self.data.clone(),
            &order.duty,
        ) else {
            return self.attach(order);
        };

        let (files, bytes) = wal.files_between(parting, from.offset)?;
        let kept = self.kept(order).join("pg_wal");
        let copied = Room::on_a_volume(&self.file.volume)?
            .check(bytes)
            .and_then(|()| wal::copy_into(&files, &kept));
        copied.context("cannot keep the WAL that a rewind would discard")?;
        tracing::warn!(
            "rewinding from {from}; the WAL that this discards is kept in {}",
            kept.display()
        );

        ensure!(
            self.stop(true).await,
            "PostgreSQL did not shut down in good order"
        );
        self.note_working(false);
        self.keep(Data::Torn)?;
        let mut rewind = tool("pg_rewind");
        rewind
            .args(["--no-ensure-shutdown", "--source-server", &conninfo])
            .arg(format!(
                "--config-file={}",
                conf::main_file(&self.file).display()
            ));
        output(
            rewind
                .arg("--target-pgdata")
                .arg(self.home.data_directory()),
        )
        .await?;

        // It is whole only once it has streamed up to where the primary was. Until then its word must not count.
        self.conf.upstream = Some((primary.clone(), "rewinding".to_owned()));
        self.start(Server::Standby).await?;
        let mut write_at = Instant::now();
        while !self.is_up()? {
            if self.complaint().contains("has already been removed") {
                bail!("the primary no longer has the WAL that the rewind needs");
            }
            if Instant::now() >= write_at {
                have_it_write(&conninfo).await;
                write_at = Instant::now() + BETWEEN_RECORDS;
            }
            sleep(POLL).await;
        }
        self.keep(Data::Whole(whole))?;
        self.attach(order)
    }
}

/// A rewind ends where the primary's next record would begin. After a record that fills its page, that is past the next
/// page's header, and replay gets there only with another record. An empty commit makes one, and waits for no standby.
async fn have_it_write(conninfo: &str) {
    if let Err(error) = psql(conninfo, "select pg_current_xact_id()").await {
        tracing::warn!("cannot have the primary write a record: {error:#}");
    }
}
