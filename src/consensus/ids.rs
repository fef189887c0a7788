//! The numbers that consensus must never confuse with one another.

use std::fmt;
use std::num::NonZeroU64;

use rand::Rng;
use serde::{Deserialize, Serialize};

/// A raft term: it has at most one leader.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Term(pub u64);

impl fmt::Display for Term {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The version of what members store or send each other. The module `format` says what each adds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Format(pub u32);

impl Format {
    /// The oldest that was ever stored. Every version opens it.
    pub const FIRST: Self = Self(1);
    /// That of the last release, which is the oldest that may run beside this version.
    pub const RELEASED: Self = Self(2);
    /// The newest format that this version reads.
    pub const NEWEST: Self = Self(3);
}

macro_rules! random_id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(NonZeroU64);

        impl $name {
            pub fn new(id: u64) -> Option<Self> {
                NonZeroU64::new(id).map(Self)
            }

            pub fn random(rng: &mut impl Rng) -> Self {
                Self(rng.random())
            }

            pub fn get(self) -> u64 {
                self.0.get()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{:016x}", self.0)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self, f)
            }
        }
    };
}

random_id! {
    /// One member together with one life of its stored state. Losing the state ends the id.
    NodeId
}

random_id! {
    /// One founding or recovery. Members of different groups never exchange entries.
    GroupId
}

random_id! {
    /// One run of one replica. Only the replica whose token is in the head may write.
    OwnerToken
}
