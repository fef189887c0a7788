//! A member's settings, checked once so that nothing behind them has to.

use std::collections::BTreeSet;
use std::time::Duration;

use super::Format;
use crate::names::MemberName;

/// No message between members is larger.
pub const MAX_MESSAGE_BYTES: usize = 512 * 1024;
/// No command is larger, so that any entry fits in one message and in one chunk.
pub const MAX_COMMAND_BYTES: usize = 256 * 1024;
/// No member takes a larger snapshot from another.
pub const MAX_SNAPSHOT_BYTES: u64 = 256 * 1024 * 1024;
/// No group has more members.
pub const MAX_MEMBERS: usize = 64;

#[derive(Clone, Debug)]
pub struct Config {
    pub(super) member: MemberName,
    /// Who may found or join the group, this member included. Only the log says who belongs.
    pub(super) members: BTreeSet<MemberName>,
    pub(super) heartbeat: Duration,
    pub election_timeout: Duration,
    pub(super) format: Format,
    pub(super) sizes: Sizes,
}

/// When the log moves out of the head, and when it gives way to a snapshot.
#[derive(Clone, Copy, Debug)]
pub struct Sizes {
    /// The entries in the head move to a chunk beyond this, since a write's cost follows its size.
    pub tail_bytes: usize,
    pub chunk_bytes: usize,
    /// The most entry or snapshot data in one message, unless a single entry is larger.
    pub message_bytes: usize,
    /// A snapshot is taken after this many entries, or `log_bytes` of them.
    pub log_entries: u64,
    pub log_bytes: usize,
    /// Entries kept in memory behind a snapshot, so that a little lag needs no snapshot.
    pub trailing_entries: u64,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum ConfigError {
    #[error(
        "this member, {0}, is not among the peers; every member is given the same list, \
         with itself in it"
    )]
    NotAmongPeers(MemberName),
    #[error("the peers name {0} twice; give each member once")]
    RepeatedPeer(MemberName),
    #[error("there are {0} peers; a group has at most {MAX_MEMBERS} members")]
    TooManyPeers(usize),
    #[error(
        "the heartbeat interval is {heartbeat:?} and the election timeout {election_timeout:?}; \
         use an interval of at least 1ms, and a timeout of 3 to 10000 intervals"
    )]
    Timers {
        heartbeat: Duration,
        election_timeout: Duration,
    },
}

impl Config {
    /// With no `peers` at all, the member is a group of one.
    pub fn new(
        member: MemberName,
        peers: impl IntoIterator<Item = MemberName>,
        heartbeat: Duration,
        election_timeout: Duration,
    ) -> Result<Self, ConfigError> {
        let mut members = BTreeSet::new();
        for peer in peers {
            if let Some(repeated) = members.replace(peer) {
                return Err(ConfigError::RepeatedPeer(repeated));
            }
        }
        if members.is_empty() {
            members.insert(member.clone());
        }
        if !members.contains(&member) {
            return Err(ConfigError::NotAmongPeers(member));
        }
        if members.len() > MAX_MEMBERS {
            return Err(ConfigError::TooManyPeers(members.len()));
        }
        let timeouts = heartbeat.saturating_mul(3)..=heartbeat.saturating_mul(10_000);
        if heartbeat < Duration::from_millis(1) || !timeouts.contains(&election_timeout) {
            return Err(ConfigError::Timers {
                heartbeat,
                election_timeout,
            });
        }
        Ok(Self {
            member,
            members,
            heartbeat,
            election_timeout,
            format: Format::NEWEST,
            sizes: Sizes {
                tail_bytes: 32 * 1024,
                chunk_bytes: 512 * 1024,
                message_bytes: 256 * 1024,
                log_entries: 1024,
                log_bytes: 1024 * 1024,
                trailing_entries: 32,
            },
        })
    }

    #[cfg(test)]
    pub fn simulated(self, sizes: Sizes, format: Format) -> Self {
        Self {
            format,
            sizes,
            ..self
        }
    }

    /// The configured members other than this one.
    pub fn peers(&self) -> impl Iterator<Item = &MemberName> {
        self.members.iter().filter(|name| **name != self.member)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrong_peer_list_or_timer_is_named() {
        let name = |name: &str| name.parse::<MemberName>().unwrap();
        let ms = Duration::from_millis;
        for (peers, heartbeat, timeout, complaint) in [
            ("", 100, 1000, None),
            ("east west", 100, 300, None),
            (
                "west north",
                100,
                1000,
                Some("east, is not among the peers"),
            ),
            ("east west west", 100, 1000, Some("name west twice")),
            ("east", 0, 1000, Some("at least 1ms")),
            ("east", 100, 299, Some("3 to 10000 intervals")),
        ] {
            let members = peers.split_whitespace().map(name);
            let error = Config::new(name("east"), members, ms(heartbeat), ms(timeout)).err();
            match (error, complaint) {
                (None, None) => {}
                (Some(error), Some(complaint)) if error.to_string().contains(complaint) => {}
                (error, _) => panic!("{peers:?}: expected {complaint:?}, got {error:?}"),
            }
        }
    }
}
