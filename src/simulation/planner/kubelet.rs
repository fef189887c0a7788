//! Kubernetes' part: StatefulSets that replace a pod only once it is deleted, and the kubelet.

use super::engine::Launch;
use super::world::World;
use crate::api::{Digest, NodePoolSpec};
use crate::plan::Exit;

pub struct Pod {
    pub uid: String,
    pub pool: String,
    pub ordinal: u32,
    pub template: Digest,
    pub image: String,
    pub terminating: bool,
    /// Of its last start.
    pub exit: Option<Exit>,
}

impl World {
    pub fn run_kubelet(&mut self, member: usize) {
        for name in Vec::from_iter(self.members[member].pods.keys().cloned()) {
            let pod = &self.members[member].pods[&name];
            if pod.terminating {
                if self.dice.chance(60) {
                    self.members[member].pods.remove(&name);
                }
            } else if (self.set_of(member, pod)).is_none_or(|set| pod.ordinal >= set.replicas) {
                self.check_scale_down(&name, self.set_of(member, pod));
                self.delete_pod(member, &name);
            } else if !self.engine.processes.contains_key(&name) && self.dice.chance(60) {
                self.start_container(member, &name);
            }
        }
        self.try_eviction(member);
        self.create_pods(member);
        self.run_agents(member);
    }

    pub fn delete_pod(&mut self, member: usize, name: &str) {
        self.engine.stop(name);
        if let Some(pod) = self.members[member].pods.get_mut(name) {
            pod.terminating = true;
        }
    }

    /// Whether a pod holds an identity that the engine has removed, and so ends whenever it has started.
    pub fn has_outcast(&self) -> bool {
        let sets = self.members.iter().flat_map(|member| member.pools.values());
        let mut brokers = sets.flat_map(|pool| &pool.spec.brokers);
        self.engine.model().ends_when_removed()
            && brokers.any(|broker| {
                let volume = self.engine.volumes.get(&broker.name);
                let data = volume.and_then(|volume| volume.get(&broker.incarnation));
                data.is_some_and(|it| !self.engine.clusters[it.cluster].nodes.contains_key(&it.id))
            })
    }

    fn set_of(&self, member: usize, pod: &Pod) -> Option<&NodePoolSpec> {
        self.members[member].pools.get(&pod.pool)?.rendered.as_ref()
    }

    fn start_container(&mut self, member: usize, name: &str) {
        let (pod, shared) = (
            &self.members[member].pods[name],
            &self.members[member].shared,
        );
        let launch = self.set_of(member, pod).and_then(|set| {
            let files = set.brokers.iter().find(|broker| broker.name == name)?;
            let authority = self.members[member].pools[&pod.pool].authority.as_ref();
            Some(Launch {
                member,
                image: pod.image.clone(),
                directory: files.incarnation.clone(),
                permit: files.permit,
                peers: set.peers.clone(),
                token: shared.as_ref()?.1.secrets.token.clone(),
                quota: (set.templates.get(&pod.template))
                    .and_then(|it| self.engine.model().quota(&it.config)),
                trusted: authority
                    .map(|it| it.certificate.clone())
                    .unwrap_or_default(),
            })
        });
        let launch = launch.filter(|launch| !self.lacks_room_for(name, &launch.directory));
        let exit = launch.and_then(|launch| self.engine.start(name, launch).err()?);
        self.members[member].pods.get_mut(name).unwrap().exit = exit;
    }

    fn create_pods(&mut self, member: usize) {
        let member = &mut self.members[member];
        for set in member.pools.values().flat_map(|pool| &pool.rendered) {
            for ordinal in 0..set.replicas {
                let name = self.key.broker_name(&set.pool, ordinal);
                if member.pods.contains_key(&name) {
                    continue;
                }
                self.pods_made += 1;
                let pod = Pod {
                    uid: format!("pod-{}", self.pods_made),
                    pool: set.pool.clone(),
                    ordinal,
                    template: set.template.clone(),
                    image: set.templates[&set.template].image.clone(),
                    terminating: false,
                    exit: None,
                };
                member.claims.insert(name.clone());
                member.pods.insert(name, pod);
            }
        }
    }
}
