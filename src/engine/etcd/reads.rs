//! Tells a voter that cannot read from one that is cut off or behind.
//!
//! A broker whose raft has kept old voters drops a new leader's answer to each read that needs a
//! quorum. It takes that leader's entries all the same, so its writes go on working.

use std::time::Duration;

use tokio::time::Instant;

/// Far longer than an election, in which a write can end before a read that was sent with it.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub enum Reads {
    #[default]
    Work,
    Fail,
    /// In every probe since then.
    FailWhileWritesWork(Instant),
}

impl Reads {
    pub fn are_failing(&self) -> bool {
        !matches!(self, Self::Work)
    }

    pub fn note(&mut self, has_read: bool, has_written: bool, now: Instant) {
        *self = match (has_read, has_written, &*self) {
            (true, ..) => Self::Work,
            (false, false, _) => Self::Fail,
            (false, true, Self::FailWhileWritesWork(since)) => Self::FailWhileWritesWork(*since),
            (false, true, _) => Self::FailWhileWritesWork(now),
        };
    }

    pub fn are_stuck(&self, now: Instant) -> bool {
        matches!(self, Self::FailWhileWritesWork(since) if now - *since >= PATIENCE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_unbroken_spell_of_writes_without_reads_counts() {
        let (stuck, cut_off, well) = ((false, true), (false, false), (true, true));
        for (case, probes, expected) in [
            ("stale voters", [cut_off, stuck, stuck, stuck], true),
            ("not for long", [well, cut_off, stuck, stuck], false),
            ("cut off", [cut_off; 4], false),
            ("a bad link", [stuck, stuck, cut_off, stuck], false),
            ("one read", [stuck, stuck, well, stuck], false),
        ] {
            let (mut reads, mut now) = (Reads::default(), Instant::now());
            for (has_read, has_written) in probes {
                now += PATIENCE / 2;
                reads.note(has_read, has_written, now);
            }
            assert_eq!(reads.are_stuck(now), expected, "{case}");
        }
    }
}
