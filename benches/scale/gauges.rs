//! What is measured of a group, and the table that holds each figure against its target.

use std::time::Duration;

use tokio::time::sleep;

use crate::fleet;
use crate::lab::{Group, Member, Metrics, Result};

/// Every object has a pass in this time.
const PERIOD: Duration = Duration::from_secs(61);

#[derive(Default)]
pub struct Table {
    pub missed: usize,
}

impl Table {
    pub fn row(&mut self, measure: &str, figure: f64, at_most: f64) {
        let verdict = if figure <= at_most { "met" } else { "MISSED" };
        self.missed += usize::from(figure > at_most);
        println!("{measure:<56} {figure:>7.2}   at most {at_most:<5} {verdict}");
    }
}

/// What a group does in a minute in which nothing is asked of it.
pub struct Rest {
    /// Of one core, for the busiest replica.
    pub percent: f64,
    pub writes: f64,
}

impl Rest {
    pub async fn of(group: &Group) -> Result<Self> {
        let each = || Result::<Vec<_>>::from_iter(group.members.chunks(1).map(cpu_seconds));
        let (written, used) = (writes(group).await?, each()?);
        sleep(PERIOD).await;
        let spent = std::iter::zip(each()?, used).map(|(after, before)| after - before);
        Ok(Self {
            percent: spent.fold(0.0, f64::max) / PERIOD.as_secs_f64() * 100.0,
            writes: writes(group).await? - written,
        })
    }
}

/// The resident memory of the largest replica.
pub async fn memory(members: &[Member]) -> Result<f64> {
    let mut largest: f64 = 0.0;
    for member in members {
        largest = largest.max(
            member
                .operator
                .metrics()
                .await?
                .value("process_resident_memory_bytes")?,
        );
    }
    Ok(largest / f64::from(1 << 20))
}

pub fn cpu_seconds(members: &[Member]) -> Result<f64> {
    let mut total = 0.0;
    for member in members {
        // The metric of that name counts whole seconds, which is too coarse here.
        let stat =
            std::fs::read_to_string(format!("/proc/{}/stat", member.operator.process().id()))?;
        for ticks in stat.split(' ').skip(13).take(2) {
            total += ticks.parse::<f64>()? / 100.0;
        }
    }
    Ok(total)
}

/// As the API servers count them, since only they can tell a Lease from other objects.
async fn writes(group: &Group) -> Result<f64> {
    let mut total = 0.0;
    for member in &group.members {
        let page: Metrics = member.cluster.text("/metrics").await?.parse()?;
        for sample in page.select("apiserver_request_total") {
            let label = |name: &str| sample.labels.get(name).map_or("", String::as_str);
            let is_write = ["POST", "PUT", "PATCH", "APPLY", "DELETE"].contains(&label("verb"));
            if is_write && fleet::written().any(|plural| plural == label("resource")) {
                total += sample.value;
            }
        }
    }
    Ok(total)
}
