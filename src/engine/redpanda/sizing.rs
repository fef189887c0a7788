//! Turns a container's resources into Redpanda's cores and memory. Told nothing, it would take all
//! that the node has.

use crate::api::{Quantity, Resources};

const DEFAULTS: [(&str, &str); 2] = [("cpu", "1"), ("memory", "2560Mi")];
/// The rest is for what Redpanda does not allocate itself, and for the probes.
const MEMORY_SHARE_PERCENT: u128 = 80;
/// With less, Redpanda refuses to start.
const LEAST_MEBIBYTES_PER_CORE: u128 = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size {
    pub cores: u128,
    pub mebibytes: u128,
    /// Its threads must not spin, since the cores cannot be its own.
    pub shares_cores: bool,
}

impl Size {
    pub fn of(asked: &Resources) -> Self {
        let resources = with_defaults(asked);
        let limit = |name: &str| resources.limits.get(name).map(Quantity::millis);
        let request = |name: &str| resources.requests.get(name).map(Quantity::millis);
        let most = |name| limit(name).or(request(name)).unwrap_or_default();

        let cpu = most("cpu");
        let is_fixed = limit("cpu").is_some() && request("cpu").is_none_or(|least| least == cpu);
        Self {
            cores: (cpu / 1000).max(1),
            mebibytes: ((most("memory") / 1000) >> 20) * MEMORY_SHARE_PERCENT / 100,
            shares_cores: !is_fixed || !cpu.is_multiple_of(1000),
        }
    }

    /// The container's memory that these cores need, in mebibytes, if it has less.
    pub fn memory_needed(self) -> Option<u128> {
        let least = self.cores.saturating_mul(LEAST_MEBIBYTES_PER_CORE);
        (self.mebibytes < least).then(|| least.saturating_mul(100) / MEMORY_SHARE_PERCENT)
    }
}

pub fn with_defaults(asked: &Resources) -> Resources {
    let mut resources = asked.clone();
    for (name, amount) in DEFAULTS {
        if !asked.limits.contains_key(name) && !asked.requests.contains_key(name) {
            let default = amount.parse().map(|amount| (name.to_owned(), amount));
            resources.requests.extend(default);
        }
    }
    resources
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn stays_within_the_container() {
        for (resources, expected) in [
            (json!({}), (1, 2048, true)),
            (
                json!({"limits": {"cpu": 4, "memory": "10Gi"}}),
                (4, 8192, false),
            ),
            (json!({"limits": {"cpu": "2500m"}}), (2, 2048, true)),
            (
                json!({"requests": {"cpu": "100m", "memory": "5Gi"}}),
                (1, 4096, true),
            ),
            (
                json!({"requests": {"cpu": 1}, "limits": {"cpu": 2}}),
                (2, 2048, true),
            ),
        ] {
            let size = Size::of(&serde_json::from_value(resources.clone()).unwrap());
            let size = (size.cores, size.mebibytes, size.shares_cores);
            assert_eq!(size, expected, "{resources}");
        }
    }
}
