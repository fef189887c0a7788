//! The server's configuration files. They are outside the data directory, so that a rewind does not bring another broker's.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use crate::api::Settings;
use crate::credentials::credential::{CLIENT_FACING, PEER};
use crate::engine::postgres::WORKLOAD;
use crate::engine::postgres::order::standby_name;
use crate::engine::postgres::protocol::BrokerFile;
use crate::engine::postgres::settings::{self, SHARED_LIMITS};
use crate::plan::record::SyncSet;

/// The role as which brokers stream from each other.
pub const PEER_ROLE: &str = "stretchplane";
pub const SLOT_PREFIX: &str = "sp_";
const MAIN: &str = "postgresql.conf";
const MIB: u64 = 1 << 20;

/// All that the files say beyond the broker's own file.
#[derive(Clone, Default)]
pub struct Conf {
    pub major: u32,
    pub settings: Settings,
    /// For a standby: the primary's values of [`SHARED_LIMITS`], as far as it has replayed.
    pub floors: BTreeMap<&'static str, u32>,
    /// The primary, and the name that it knows this standby by.
    pub upstream: Option<(String, String)>,
    /// How to reach the server of `spec.source.server`, while it follows that.
    pub outside: Option<String>,
    /// With its timeline.
    pub set: Option<(SyncSet, u32)>,
    /// Whether clients are let in.
    pub is_open: bool,
    /// It was the primary, and must feed no standby. One that is late to hear of a switchover would connect to it
    /// again, and wait for ever for that stream to end.
    pub is_demoted: bool,
}

pub fn main_file(file: &BrokerFile) -> PathBuf {
    file.scratch.join(MAIN)
}

pub fn slot_of(broker: &str) -> String {
    format!("{SLOT_PREFIX}{}", broker.replace(['-', '.'], "_"))
}

/// How this broker connects to another.
pub fn conninfo(file: &BrokerFile, broker: &str, major: u32) -> String {
    // It saves a round trip.
    let negotiation = if major >= 17 {
        " sslnegotiation=direct"
    } else {
        ""
    };
    let path = |name| file.scratch.join(name).display().to_string();
    format!(
        "host={broker}{} port={} user={PEER_ROLE} dbname=postgres sslmode=verify-full sslrootcert={} sslcert={} sslkey={} \
         gssencmode=disable connect_timeout=3 tcp_user_timeout=10000 keepalives_idle=5 keepalives_interval=1{negotiation}",
        file.host_suffix,
        WORKLOAD.client_port,
        path(CLIENT_FACING.authority),
        path(PEER.certificate),
        path(PEER.key),
    )
}

impl Conf {
    pub fn listed_names(&self) -> Vec<String> {
        let names = self.set.iter().flat_map(|(set, timeline)| {
            set.standbys
                .iter()
                .map(|(broker, it)| standby_name(broker, it, *timeline))
        });
        names.collect()
    }

    /// A list takes effect at once only if there was one before. So with no set, a name stands there that no standby has.
    pub fn synchronous_standby_names(&self) -> String {
        match &self.set {
            Some((set, _)) if set.needed == 0 => String::new(),
            Some((set, _)) if set.can_acknowledge() => format!(
                "ANY {} (\"{}\")",
                set.needed,
                self.listed_names().join("\", \"")
            ),
            _ => "nobody".to_owned(),
        }
    }

    /// Whether a standby runs with more of some limit than the spec asks for.
    pub fn is_held_up(&self) -> bool {
        let asked = settings::as_text(&self.settings);
        SHARED_LIMITS
            .iter()
            .any(|(name, default, _)| self.floors.get(name) > Some(&limit(&asked, name, *default)))
    }

    pub fn main(&self, file: &BrokerFile) -> String {
        let mut all = BTreeMap::from_iter(
            defaults(file)
                .into_iter()
                .map(|(name, value)| (name.to_owned(), value)),
        );
        all.extend(settings::as_text(&self.settings));
        for (name, default, _) in SHARED_LIMITS {
            let value = limit(&all, name, default).max(self.floors.get(name).copied().unwrap_or(0));
            all.insert(name.to_owned(), value.to_string());
        }
        let is_logical = all
            .get("wal_level")
            .is_some_and(|it| it.trim().eq_ignore_ascii_case("logical"));
        all.extend(
            self.ours(file, is_logical)
                .into_iter()
                .map(|(name, value)| (name.to_owned(), value)),
        );
        all.iter()
            .map(|(name, value)| settings::line(name, value))
            .collect()
    }

    fn ours(&self, file: &BrokerFile, is_logical: bool) -> Vec<(&'static str, String)> {
        let path = |name| file.scratch.join(name).display().to_string();
        // The primary lets a silent standby go after this. The setting itself would hold for logical clients too.
        let upstream = self.upstream.as_ref().map(|(primary, name)| {
            format!(
                "{} application_name={name} options='-c wal_sender_timeout=4s'",
                conninfo(file, primary, self.major)
            )
        });
        let is_outside = self.outside.is_some();
        let mut ours = vec![
            ("cluster_name", file.name.clone()),
            (
                "listen_addresses",
                file.address.map_or("*".to_owned(), |it| it.to_string()),
            ),
            ("port", WORKLOAD.client_port.to_string()),
            (
                "unix_socket_directories",
                file.scratch.display().to_string(),
            ),
            ("hba_file", path("pg_hba.conf")),
            ("ident_file", path("pg_ident.conf")),
            ("ssl_cert_file", path(CLIENT_FACING.certificate)),
            ("ssl_key_file", path(CLIENT_FACING.key)),
            ("ssl_ca_file", path(PEER.authority)),
            (
                "synchronous_standby_names",
                self.synchronous_standby_names(),
            ),
            (
                "primary_conninfo",
                upstream.or(self.outside.clone()).unwrap_or_default(),
            ),
            (
                "primary_slot_name",
                if is_outside {
                    String::new()
                } else {
                    slot_of(&file.name)
                },
            ),
            ("wal_receiver_create_temp_slot", is_outside.to_string()),
            // Our readers must not hold up the vacuum of a server that is not ours.
            ("hot_standby_feedback", (!is_outside).to_string()),
        ];
        let fixed = [
            ("ssl", "on"),
            ("lc_messages", "C"),
            // A rewind needs this, where data that has moved in has no checksums.
            ("wal_log_hints", "on"),
            // Or a crashed backend would have the server open again, with rows that no standby has.
            ("restart_after_crash", "off"),
            ("wal_receiver_status_interval", "1s"),
            ("wal_retrieve_retry_interval", "200ms"),
        ];
        ours.extend(fixed.map(|(name, value)| (name, value.to_owned())));
        if self.major >= 17 {
            // A logical client must not be sent what the next primary may lack.
            let slots = Vec::from_iter(
                self.set
                    .iter()
                    .flat_map(|(set, _)| set.standbys.keys().map(|it| slot_of(it))),
            );
            ours.extend([
                ("allow_alter_system", "off".to_owned()),
                (
                    "sync_replication_slots",
                    (is_logical && self.upstream.is_some()).to_string(),
                ),
                ("synchronized_standby_slots", slots.join(",")),
            ]);
        }
        ours
    }

    fn hba(&self) -> String {
        let clients = if self.is_open {
            "scram-sha-256"
        } else {
            "reject"
        };
        let for_peers = if self.is_demoted {
            "postgres"
        } else {
            "replication,postgres"
        };
        format!(
            "local all all trust\nlocal replication all trust\n\
             hostssl {for_peers} {PEER_ROLE} all cert map=peers\nhost all,replication {PEER_ROLE} all reject\n\
             hostssl all all all {clients}\nhostssl replication all all {clients}\n"
        )
    }

    /// Returns whether any file has changed.
    pub fn write(&self, file: &BrokerFile) -> io::Result<bool> {
        let files = [
            (MAIN, self.main(file)),
            ("pg_hba.conf", self.hba()),
            // Only brokers have a certificate from the peers' CA.
            ("pg_ident.conf", format!("peers /.* {PEER_ROLE}\n")),
        ];
        files.iter().try_fold(false, |changed, (name, text)| {
            Ok(replace(&file.scratch.join(name), text.as_bytes())? || changed)
        })
    }
}

fn limit(settings: &BTreeMap<String, String>, name: &str, default: u32) -> u32 {
    settings
        .get(name)
        .and_then(|it| it.trim().parse().ok())
        .unwrap_or(default)
}

fn defaults(file: &BrokerFile) -> Vec<(&'static str, String)> {
    let fixed = [
        ("default_text_search_config", "pg_catalog.english"),
        ("log_timezone", "UTC"),
        ("timezone", "UTC"),
        ("max_replication_slots", "32"),
        ("wal_level", "logical"),
        // After half of this a standby asks a silent primary for a word, and at the end it gives that primary up.
        ("wal_receiver_timeout", "1600ms"),
    ];
    let mut defaults = Vec::from(fixed.map(|(name, value)| (name, value.to_owned())));
    let share = |whole: u64, percent: u64, least: u64, most: u64| {
        format!("{}MB", (whole / MIB * percent / 100).clamp(least, most))
    };
    if let Some(memory) = file.memory_limit.or(file.memory_request) {
        defaults.extend([
            ("shared_buffers", share(memory, 25, 16, 1 << 20)),
            ("effective_cache_size", share(memory, 70, 16, 1 << 20)),
            ("maintenance_work_mem", share(memory, 5, 8, 1024)),
        ]);
    }
    let volume = file.volume_bytes.unwrap_or(10 << 30);
    defaults.extend([
        ("max_wal_size", share(volume, 10, 80, 16 << 10)),
        // What a standby that was behind needs of the next primary, and what a rewind needs.
        ("wal_keep_size", share(volume, 10, 64, 16 << 10)),
        ("max_slot_wal_keep_size", share(volume, 25, 128, 1 << 20)),
    ]);
    defaults
}

/// Copies the certificates, since PostgreSQL refuses a key that others can read. Returns whether any has changed.
pub fn copy_credentials(file: &BrokerFile) -> anyhow::Result<bool> {
    let mut changed = false;
    for name in [CLIENT_FACING, PEER]
        .iter()
        .flat_map(|it| [it.authority, it.certificate, it.key])
    {
        let mut contents = fs::read(file.credentials.join(name))?;
        if name == CLIENT_FACING.authority {
            contents = as_trust_anchors(&contents)?.into();
        }
        changed |= replace(&file.scratch.join(name), &contents)?;
    }
    Ok(changed)
}

/// OpenSSL trusts a CA that is no root only if the file says so. With the root in its place, any certificate of
/// the company's could pass for the primary's.
fn as_trust_anchors(bundle: &[u8]) -> anyhow::Result<String> {
    /// `SEQUENCE { SEQUENCE { id-kp-serverAuth } }`, which OpenSSL reads after the certificate.
    const FOR_SERVERS: [u8; 14] = [0x30, 12, 0x30, 10, 6, 8, 0x2B, 6, 1, 5, 5, 7, 3, 1];
    let anchors = crate::pki::certificates(bundle)?
        .into_iter()
        .map(|der| pem::Pem::new("TRUSTED CERTIFICATE", [&der[..], &FOR_SERVERS].concat()));
    Ok(pem::encode_many(&Vec::from_iter(anchors)))
}

/// The server never reads half a file. Returns whether it was any different.
pub fn replace(path: &Path, contents: &[u8]) -> io::Result<bool> {
    if fs::read(path).is_ok_and(|present| present == contents) {
        return Ok(false);
    }
    let unfinished = path.with_extension("new");
    fs::File::options()
        .create(true)
        .write(true)
        .truncate(true)
        .mode(0o600)
        .open(&unfinished)?
        .write_all(contents)?;
    fs::rename(unfinished, path).map(|()| true)
}
