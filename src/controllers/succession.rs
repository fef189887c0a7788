//! Takes leadership from a member whose operator is too old to read every record.
//!
//! That happens when a member goes back to an earlier version and is then elected. It plans what
//! it can read, and leaves the other records as they were, status and all.

use std::time::Duration;

use tokio::time::sleep;

use crate::consensus::{Handle, NodeStatus};
use crate::format;
use crate::names::MemberName;
use crate::plan::{Record, Records};

const BETWEEN_ATTEMPTS: Duration = Duration::from_secs(1);

/// The leader, if it cannot read this record.
pub fn leader_too_old_for<'a>(record: &Record, status: &'a NodeStatus) -> Option<&'a MemberName> {
    (status.leader.as_ref()).filter(|it| !format::is_readable(record, status.format_of(it)))
}

/// Runs until raft ends. Several members may ask at once, and each stops when any of them leads.
pub async fn keep(member: &MemberName, consensus: &Handle, records: &Records) {
    let mut changes = consensus.status();
    loop {
        let status = changes.borrow_and_update().clone();
        let state = records.state();
        let mut readable = state.records.values().filter_map(|it| it.record().ok());
        let too_old = (status.caught_up && status.voters.contains(member))
            .then(|| readable.find_map(|record| leader_too_old_for(record, &status)));
        if let Some(leader) = too_old.flatten() {
            tracing::warn!("{leader} leads, and is too old to read every record; asking to lead");
            if let Err(error) = consensus.transfer_leader(member.clone()).await {
                tracing::warn!("{leader} has not handed over: {error}");
            }
            sleep(BETWEEN_ATTEMPTS).await;
        } else if changes.changed().await.is_err() {
            return;
        }
    }
}
