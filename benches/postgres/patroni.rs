//! The gaps in the peer's commits.

use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::stream::select_all;
use rustix::process::Signal;
use tokio::time::sleep;

use crate::lab::full::{Patroni, PatroniNode};
use crate::lab::{PATIENCE, Result, Run};

pub async fn gap_after_a_freeze(patroni: &Patroni<'_>) -> Result<Duration> {
    let primary = patroni.primary().await?;
    let gap = gap_around(patroni, primary, async { primary.signal(Signal::STOP) }).await;
    primary.signal(Signal::CONT).and(gap)
}

pub async fn gap_in_a_switchover(patroni: &Patroni<'_>) -> Result<Duration> {
    let (primary, mut control) = (patroni.primary().await?, patroni.control()?);
    gap_around(patroni, primary, async {
        control
            .args(["switchover", "--force"])
            .run()
            .await
            .map(drop)
    })
    .await
}

/// From the old primary's last commit to another's first. A client for each node tries all the time.
async fn gap_around(
    patroni: &Patroni<'_>,
    primary: &PatroniNode,
    event: impl Future<Output = Result>,
) -> Result<Duration> {
    let mut commits = select_all(patroni.nodes.iter().map(|node| {
        let attempts = futures::stream::repeat(()).filter_map(async move |()| {
            sleep(Duration::from_millis(50)).await;
            node.query("insert into commits default values")
                .await
                .ok()
                .map(|()| node.server)
        });
        attempts.boxed_local()
    }));
    commits.next().await;
    let gap = async {
        let mut last = Instant::now();
        while commits.next().await == Some(primary.server) {
            last = Instant::now();
        }
        last.elapsed()
    };
    let (gap, event) = tokio::join!(tokio::time::timeout(PATIENCE * 2, gap), event);
    event.and(Ok(gap?))
}
