//! What an agent's exit code tells the operator, beside the words that it leaves.

use super::volume::NoRoom;
use crate::backup::store::{Fault, StoreError};

/// No broker answered, which may pass.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unreachable(pub String);

/// The numbers are those of `sysexits.h`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Failed = 1,
    /// Another volume may do.
    NoRoom = 73,
    /// Nothing is known to be wrong, and another attempt may work.
    Interrupted = 75,
}

impl Exit {
    pub fn after(error: &anyhow::Error) -> Self {
        let is_passing =
            (error.downcast_ref::<StoreError>()).is_some_and(|it| it.fault == Fault::Passing);
        if is_passing || error.is::<Unreachable>() {
            Self::Interrupted
        } else if NoRoom::is_cause_of(error) {
            Self::NoRoom
        } else {
            Self::Failed
        }
    }

    pub fn of_code(code: i32) -> Self {
        let mut special = [Self::NoRoom, Self::Interrupted].into_iter();
        special
            .find(|it| *it as i32 == code)
            .unwrap_or(Self::Failed)
    }
}
