//! Finds a partition that would not survive the loss of one member, each of which is a rack.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::engine::majority::Quorum;

#[derive(Deserialize)]
pub struct Partition {
    ns: String,
    topic: String,
    partition_id: i64,
    #[serde(default)]
    replicas: Vec<Replica>,
}

#[derive(Deserialize)]
pub struct Replica {
    pub node_id: i64,
}

/// The first by name, so that status changes seldom.
pub fn first_fragile(partitions: &[Partition], racks: &BTreeMap<i64, &str>) -> Option<String> {
    let fragile = partitions.iter().filter(|partition| {
        let racks = || partition.replicas.iter().map(|it| racks.get(&it.node_id));
        let left_without = |lost| racks().filter(|rack| *rack != lost).count();
        racks().any(|lost| !Quorum::of(partition.replicas.len()).holds_with(left_without(lost)))
    });
    let (space, topic, id) = fragile
        .map(|it| (&it.ns, &it.topic, it.partition_id))
        .min()?;
    Some(format!("{space}/{topic}/{id}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_majority_of_the_replicas_must_be_outside_every_rack() {
        let racks = BTreeMap::from([
            (0, "east"),
            (1, "east"),
            (2, "west"),
            (3, "north"),
            (4, "north"),
        ]);
        for (nodes, is_fragile) in [
            (&[0][..], true),
            (&[0, 2], true),
            (&[0, 1, 2], true),
            (&[0, 2, 3], false),
            (&[0, 1, 2, 3, 4], false),
        ] {
            let partition = Partition {
                ns: "kafka".to_owned(),
                topic: "orders".to_owned(),
                partition_id: 7,
                replicas: nodes.iter().map(|&node_id| Replica { node_id }).collect(),
            };
            let expected = is_fragile.then(|| "kafka/orders/7".to_owned());
            assert_eq!(first_fragile(&[partition], &racks), expected, "{nodes:?}");
        }
    }
}
