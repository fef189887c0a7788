//! What must hold of defragmentation, of the CAs, and at rest of the clients and the leader.

use super::world::World;
use crate::api::Spec;
use crate::plan::Holder;

impl World {
    /// It counts as a restart, and has rules of its own besides.
    pub fn check_defragmentation(&mut self, broker: &str) {
        self.note_deed(format!("defragment {broker}"));
        let process = &self.engine.processes[broker];
        assert_eq!(process.sends_snapshot, 0, "{broker} is sending a snapshot");
        let image = &process.launch.image;
        assert!(image.as_str() >= "etcd:v3.6.5", "{image} may be corrupted");
        if let Some(voter) = self.healthy_voter(broker) {
            let cluster = &self.engine.clusters[voter.0];
            let has_handed_over = cluster.leader.as_ref() != Some(&voter.1);
            assert!(
                has_handed_over || cluster.voters().count() == 1,
                "{broker} leads"
            );
            self.check_can_stop(broker, &voter);
            self.ledger.taken_down.insert(voter);
        }
    }

    /// Every voter trusts the certificate that each other one presents.
    pub fn check_trust(&self) {
        let Some(open) = self.ledger.open.filter(|_| self.has_authorities) else {
            return;
        };
        let voters = || {
            let pods = self.members.iter().flat_map(|member| {
                let pods = member.pods.iter();
                pods.filter_map(|(name, pod)| Some((name, member.pools.get(&pod.pool)?)))
            });
            pods.filter(|(name, _)| self.engine.identity(name).is_some_and(|(of, _)| of == open))
        };
        let presented = voters().filter_map(|(name, pool)| {
            Some((name, pool.authority.as_ref()?.certificate.lines().next()?))
        });
        let mut last = None;
        for (holder, issuer) in presented.filter(|(_, it)| last.replace(*it) != Some(*it)) {
            for (name, _) in voters() {
                let mut trusted = self.engine.processes[name].launch.trusted.lines();
                assert!(
                    trusted.any(|it| it == issuer),
                    "{name} does not trust {holder}"
                );
            }
        }
    }

    /// For an engine that is `Ready`, and has come to rest.
    pub fn check_maintenance_is_done(&self) {
        let (record, spec) = (self.record(), self.ledger.spec.as_ref().unwrap());
        let cluster = &self.engine.clusters[self.ledger.open.unwrap()];
        let (fleet, secrets) = (record.fleet().unwrap(), &record.engine().unwrap().secrets);

        if spec.needs_authentication() {
            let held = cluster.accounts.as_ref().expect("authentication is on");
            let mut wanted = Vec::from_iter(&spec.clients);
            wanted.sort_by_key(|client| &client.name);
            assert_eq!(
                Vec::from_iter(held.clients.iter().map(|it| &it.client)),
                wanted
            );
            let keys = held
                .clients
                .iter()
                .map(|it| (it.client.name.clone(), it.key));
            let clients = fleet.clients.as_ref().unwrap();
            assert!(clients.issued == keys.collect() && clients.issued == clients.keys);
        }
        let trusted = secrets.authority_for(Holder::PeerPort).unwrap().certificate;
        for (_, node) in cluster.voters() {
            let mut held = self.engine.processes[&node.broker].launch.trusted.lines();
            let name = &node.broker;
            assert!(
                held.all(|it| trusted.lines().any(|ca| ca == it)),
                "{name} trusts an old CA"
            );
        }
        if let Some(best) = best_member(spec) {
            let leader = &cluster.nodes[cluster.leader.as_ref().unwrap()].broker;
            assert!(
                leader.contains(best),
                "{leader} leads, and {best} is preferred"
            );
        }
    }
}

fn best_member(spec: &Spec) -> Option<&str> {
    let has_brokers = |member| (spec.pools.iter()).any(|it| it.member == member && it.replicas > 0);
    let best = (spec.preferred_leaders.iter()).find(|member| has_brokers((*member).clone()));
    best.map(|member| member.as_str())
}
