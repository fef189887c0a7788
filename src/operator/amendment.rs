//! The leader's writing of a person's command into a record.

use anyhow::bail;

use super::relay::Relay;
use crate::consensus::{Format, NodeStatus, ProposeError, RequestError, Role};
use crate::names::{ClusterKey, MemberName, Revision};
use crate::plan::{self, Record, Records};

impl Relay {
    /// `None` unless this member leads, and so may take a command from that one.
    pub fn status_as_leader(&self, from: &MemberName) -> Result<Option<NodeStatus>, RequestError> {
        let status = self.consensus.status().borrow().clone();
        if status.role != Role::Leader || !status.caught_up {
            return Ok(None);
        }
        self.check_is_member(from).map(|()| Some(status))
    }

    /// Puts `next` in the place of the record at `read`. If it says no, nothing was done.
    pub async fn amend(
        &self,
        records: &Records,
        status: &NodeStatus,
        (key, read): (&ClusterKey, Revision),
        next: &Record,
    ) -> anyhow::Result<bool> {
        // The planner must be the first to write a record after a recovery of the group.
        let is_unplanned = read.epoch < status.epoch && status.format() == Format::NEWEST;
        if is_unplanned && next.engine().is_some() {
            return Ok(false);
        }
        let command = plan::command(key, Some(read), Some(next));
        match self.consensus.propose(status.term, command).await {
            Ok(revision) => Ok(!records.was_refused(revision)),
            Err(ProposeError::NotLeader | ProposeError::Busy) => Ok(false),
            Err(ProposeError::Deposed) => bail!(RequestError::Unconfirmed),
            Err(error @ ProposeError::Size(_)) => bail!(error),
        }
    }
}
