//! The one list of the engines.

use super::{Adapter, etcd, postgres, redpanda};
use crate::api::EngineKind;

pub fn of(kind: EngineKind) -> &'static dyn Adapter {
    match kind {
        EngineKind::Etcd => &etcd::Etcd,
        EngineKind::Redpanda => &redpanda::Redpanda,
        EngineKind::Postgres => &postgres::Postgres,
    }
}

/// What the simulation needs to run each engine's steps against a model.
#[cfg(test)]
pub mod internals {
    pub use crate::engine::etcd::config::quota as etcd_quota;
    pub use crate::engine::etcd::steps as etcd;
    pub use crate::engine::postgres::manager::decide::{self, Data, Server, Task, Whole};
    pub use crate::engine::postgres::order::{Duty, Order, incarnation_in, standby_name};
    pub use crate::engine::postgres::protocol::broker_id;
    pub use crate::engine::redpanda::http::Reply;
    pub use crate::engine::redpanda::steps as redpanda;
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::Feature;

    #[test]
    fn the_manual_says_what_each_engine_has() {
        let row = |title: &str, cell: &dyn Fn(&dyn Adapter) -> &'static str| {
            format!(
                "| {title} | {} |\n",
                EngineKind::ALL.map(|kind| cell(of(kind))).join(" | ")
            )
        };
        let mut table = row("feature", &|engine| engine.name());
        table += &format!("|---|{}\n", "---|".repeat(EngineKind::ALL.len()));
        for (title, feature) in [
            (
                "`backup` and `source`; the commands `backup` and `restore`",
                Feature::Backups,
            ),
            ("`source.snapshot`", Feature::SnapshotFiles),
            ("`restore --prefix`", Feature::KeyRestores),
            (
                "`source.server`, and the command `promote`",
                Feature::Following,
            ),
            ("the command `prune`", Feature::Pruning),
            ("`durability`", Feature::Primary),
            ("`clients` and `sharedClient`", Feature::Clients),
            ("`externalService`", Feature::ExternalService),
            (
                "`preferredLeaders`, and the command `switchover`",
                Feature::PreferredLeaders,
            ),
            ("`maintenance`", Feature::Defragmentation),
            ("`tls.authoritySecretName`", Feature::OwnAuthority),
            ("`config` with no restart", Feature::LiveSettings),
            ("`config` with values from Secrets", Feature::SecretSettings),
            (
                "a superuser's password in `NAME-client`",
                Feature::Passwords,
            ),
        ] {
            table += &row(title, &|engine| {
                if engine.has(feature) { "yes" } else { "no" }
            });
        }
        let page = include_str!("../../docs/stretchcluster.md");
        assert!(
            page.contains(&table),
            "docs/stretchcluster.md lacks:\n{table}"
        );
    }

    #[test]
    fn an_engine_with_backups_has_an_agent() {
        for engine in EngineKind::ALL.map(of) {
            assert_eq!(
                engine.has(Feature::Backups),
                engine.agent().is_some(),
                "{}",
                engine.name()
            );
        }
    }
}
