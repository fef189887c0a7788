//! A broker's folder on its volume: the data directory, and beside it what the manager must remember.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::Context;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::decide::Data;
use crate::engine::postgres::durable;
use crate::engine::postgres::order::Order;
use crate::engine::postgres::protocol::BrokerFile;
use crate::engine::postgres::wal::Wal;

const ORDER: &str = "order.json";
const STATE: &str = "state.json";

#[derive(Clone)]
pub struct Home(PathBuf);

impl Home {
    pub fn of(file: &BrokerFile) -> Self {
        Self(file.volume.join(&file.directory))
    }

    pub fn at(folder: PathBuf) -> Self {
        Self(folder)
    }

    pub fn state_file(&self) -> PathBuf {
        self.0.join(STATE)
    }

    pub fn is_empty(&self) -> bool {
        !self.state_file().exists()
    }

    /// It keeps a second manager, and `prune`, away for as long as the file is open.
    pub fn lock(&self) -> anyhow::Result<File> {
        fs::create_dir_all(&self.0).with_context(|| format!("cannot make {}", self.0.display()))?;
        let folder = File::open(&self.0)?;
        folder.lock()?;
        Ok(folder)
    }

    pub fn data_directory(&self) -> PathBuf {
        self.0.join("data")
    }

    /// Where a new data directory is made.
    pub fn workspace(&self) -> PathBuf {
        self.0.join("new")
    }

    pub fn wal(&self) -> Wal {
        Wal(self.data_directory().join("pg_wal"))
    }

    pub fn order(&self) -> anyhow::Result<Option<Order>> {
        self.read(ORDER)
    }

    pub fn keep_order(&self, order: &Order) -> io::Result<()> {
        self.write(ORDER, order)
    }

    pub fn data(&self) -> anyhow::Result<Data> {
        let is_there = self.data_directory().join("global/pg_control").exists();
        Ok(self.read(STATE)?.filter(|_| is_there).unwrap_or_default())
    }

    pub fn keep_data(&self, data: &Data) -> io::Result<()> {
        self.write(STATE, data)
    }

    fn read<T: DeserializeOwned>(&self, name: &str) -> anyhow::Result<Option<T>> {
        let path = self.0.join(name);
        let read = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            read => read.map_err(anyhow::Error::from),
        };
        read.and_then(|json| Ok(Some(serde_json::from_slice(&json)?)))
            .with_context(|| format!("cannot read {}", path.display()))
    }

    fn write(&self, name: &str, value: &impl Serialize) -> io::Result<()> {
        let json = serde_json::to_vec(value)?;
        durable::write(&self.0, &format!("{name}.new"), name, &json[..])
    }
}

pub fn remove(folder: &Path) -> io::Result<()> {
    match fs::remove_dir_all(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}
