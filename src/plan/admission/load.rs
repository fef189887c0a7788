//! What StretchClusters cost the group.
//!
//! Every replica holds them all in memory. `make bench ONLY=scale` fills a group to these limits.

use std::iter::Sum;
use std::ops::Add;

use crate::api::{RawSpec, Spec};
use crate::consensus::MAX_SNAPSHOT_BYTES;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Load {
    pub clusters: usize,
    pub brokers: usize,
    /// Each spec's size, once for each copy of it that a replica holds.
    pub bytes: usize,
}

impl Load {
    /// Plans run side by side, so a few more may get in together.
    pub const MAX: Self = Self {
        clusters: 2000,
        brokers: 10_000,
        bytes: 48 << 20,
    };

    pub fn of(raw: &RawSpec, spec: &Spec) -> Self {
        /// In the log, the record, the report, the cached objects and so on.
        const COPIES: usize = 8;
        /// What even an empty object takes once it has been parsed.
        const OBJECT_BYTES: usize = 64;
        let brokers = spec.replicas() as usize;
        let size = raw.size() + raw.objects() * OBJECT_BYTES;
        Self {
            clusters: 1,
            brokers,
            bytes: size * (COPIES + brokers.max(spec.pools.len())),
        }
    }
}

// A record holds its spec and a few templates, which is less than the spec's load three times over.
const _: () = assert!(3 * (Load::MAX.bytes + Load::MAX.bytes / 8) < MAX_SNAPSHOT_BYTES as usize);

impl Add for Load {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            clusters: self.clusters + other.clusters,
            brokers: self.brokers + other.brokers,
            bytes: self.bytes + other.bytes,
        }
    }
}

impl Sum for Load {
    fn sum<I: Iterator<Item = Self>>(loads: I) -> Self {
        loads.fold(Self::default(), Add::add)
    }
}
