//! A broker's own metrics. `docs/postgres.md` lists them.

use std::path::Path;

use prometheus::{Gauge, GaugeVec, Opts, Registry, TextEncoder};

use super::status::Status;
use crate::backup::agent::volume::free_and_total;
use crate::plan::ReplicaState;

pub fn page(status: &Status, volume: &Path) -> anyhow::Result<String> {
    let registry = Registry::new_custom(Some("stretchplane_postgres".to_owned()), None)?;
    let is_primary = matches!(status.report.replica.state, ReplicaState::Primary(_));
    let (gauges, (free, total)) = (&status.gauges, free_and_total(volume)?);
    let flag = |holds: bool| Some(f64::from(u8::from(holds)));
    for (name, help, value) in [
        ("primary", "1 if it is the primary.", flag(is_primary)),
        (
            "commits_blocked",
            "1 if it is the primary, and has too few standbys to commit.",
            flag(is_primary && gauges.is_blocked),
        ),
        (
            "timeline",
            "The timeline of its order. Each failover and switchover raises it.",
            Some(status.report.replica.timeline.into()),
        ),
        (
            "oldest_transaction_age",
            "The age of the oldest transaction id that is not frozen.",
            gauges.oldest_transaction_age,
        ),
        ("connections", "Clients' sessions.", gauges.connections),
        (
            "max_connections",
            "The most that there may be.",
            gauges.max_connections,
        ),
        (
            "volume_free_bytes",
            "The room that is left on its volume.",
            Some(free as f64),
        ),
        (
            "volume_bytes",
            "The size of its volume.",
            Some(total as f64),
        ),
    ] {
        if let Some(value) = value {
            let gauge = Gauge::new(name, help)?;
            gauge.set(value);
            registry.register(Box::new(gauge))?;
        }
    }
    let lags = GaugeVec::new(
        Opts::new(
            "standby_lag_bytes",
            "Of the primary: the WAL that each standby has yet to replay.",
        ),
        &["standby"],
    )?;
    for (standby, lag) in gauges.lag_bytes.iter().filter(|_| is_primary) {
        lags.with_label_values(&[standby]).set(*lag as f64);
    }
    registry.register(Box::new(lags))?;
    Ok(TextEncoder::new().encode_to_string(&registry.gather())?)
}
