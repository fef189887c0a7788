//! Whether this member's records tell of the present, and so may be published.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::consensus::NodeStatus;
use crate::names::Revision;
use crate::plan::Records;

/// Long enough that an election, however slow, shows in no status.
const PATIENCE: Duration = Duration::from_secs(10);
/// A new leader may wait ten seconds for reports, and must then plan every record.
const PATIENCE_WITH_A_LEADER: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// Too early to tell: status is left as it is.
    Starting,
    Informed,
    CutOff,
}

/// Follows raft's status until that ends. `on_change` also hears when this member catches up or is
/// removed, and when the leader's format is another.
///
/// A leader alone does not make a member informed, since after an outage its records are as old as
/// ours. It must have `vouched` for them by planning them all.
pub async fn keep(
    mut status: watch::Receiver<NodeStatus>,
    records: &Records,
    vouched: watch::Receiver<Option<Revision>>,
    standing: watch::Sender<Standing>,
    on_change: impl Fn(),
) {
    let started = Instant::now();
    let mut last_caught_up = started;
    let (mut was_caught_up, mut last_format, mut was_removed) = (false, None, false);
    loop {
        let (is_caught_up, format, is_removed) = {
            let status = status.borrow_and_update();
            let leader = status.leader.as_ref();
            (
                status.caught_up,
                leader.map(|it| status.format_of(it)),
                status.is_removed(),
            )
        };
        if is_caught_up || was_caught_up {
            last_caught_up = Instant::now();
        }
        let is_vouched = vouched
            .borrow()
            .is_some_and(|planned| records.revision() >= planned);
        let before = *standing.borrow();
        let after = match before {
            _ if is_caught_up && is_vouched => Standing::Informed,
            _ if last_caught_up.elapsed() >= PATIENCE => Standing::CutOff,
            Standing::Starting if started.elapsed() >= PATIENCE_WITH_A_LEADER => Standing::CutOff,
            _ => before,
        };
        if after != before {
            tracing::info!("this member's standing is now {after:?}");
            standing.send_replace(after);
        }
        if after != before
            || is_removed != was_removed
            || (is_caught_up && (!was_caught_up || format != last_format))
        {
            on_change();
        }
        (was_caught_up, last_format, was_removed) = (is_caught_up, format, is_removed);

        let is_settled = is_caught_up && after == Standing::Informed;
        tokio::select! {
            changed = status.changed() => if changed.is_err() { return },
            () = sleep(POLL), if !is_settled => {}
        }
    }
}
