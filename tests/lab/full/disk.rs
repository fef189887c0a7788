//! Writes what a node boots from: its keys, and each daemon's arguments and configuration.

use std::net::Ipv4Addr;
use std::path::Path;

use anyhow::Context;
use serde_json::{Value, json};

use super::images::PAUSE;
use crate::lab::credentials::Credentials;
use crate::lab::{Result, tools};

/// Only those that our objects need, since three clusters share one machine.
const CONTROLLERS: &str = "deployment,replicaset,statefulset,job,disruption,endpoint,\
    endpointslice,garbagecollector,podgc,namespace,nodelifecycle,serviceaccount,\
    root-ca-cert-publisher,persistentvolume-binder,pv-protection,pvc-protection";

/// The folder and the addresses of one node.
pub struct Disk<'a> {
    pub dir: &'a Path,
    pub member: &'a str,
    /// From 1. The same plan of addresses is in `lab.sh`.
    pub number: u8,
}

impl Disk<'_> {
    pub fn address(&self) -> Ipv4Addr {
        Ipv4Addr::new(10, 200, 0, self.number)
    }

    /// Each member has its own, so that nothing can come to depend on `cluster.local`.
    fn domain(&self) -> String {
        format!("{}.test", self.member)
    }

    pub fn write(&self) -> Result {
        for folder in ["arguments", "cni", "lib", "log", "volumes"] {
            std::fs::create_dir_all(self.dir.join(folder))?;
        }
        let address = self.address();
        let names = [address.to_string(), format!("10.96.{}.1", self.number)];
        let credentials = Credentials::issue(self.dir, format!("https://{address}:6443"), &names)?;
        for (daemon, arguments) in self.daemons(&credentials) {
            tools::find(daemon)?;
            let lines = arguments.join("\n") + "\n";
            std::fs::write(self.dir.join("arguments").join(daemon), lines)?;
        }
        let resolver = format!("nameserver {address}\nsearch svc.{0} {0}\n", self.domain());
        for (file, contents) in [
            ("kubeconfig", credentials.kubeconfig(self.member)),
            ("kubelet.json", self.kubelet().to_string()),
            ("kube-proxy.json", self.kube_proxy().to_string()),
            ("containerd.toml", self.containerd()?),
            ("cni/pods.conflist", self.pod_network().to_string()),
            ("Corefile", self.coredns()),
            ("resolv.conf", resolver + "options ndots:5\n"),
        ] {
            std::fs::write(self.dir.join(file), contents)?;
        }
        Ok(())
    }

    /// They run in the node's folder.
    fn daemons(&self, credentials: &Credentials) -> [(&'static str, Vec<String>); 8] {
        let Self { member, number, .. } = self;
        let address = self.address();
        let split = |line: &str| {
            line.split_whitespace()
                .map(String::from)
                .collect::<Vec<_>>()
        };
        let api_server = format!(
            "--etcd-servers=http://127.0.0.1:2379 --bind-address={address} \
             --advertise-address={address} --service-cluster-ip-range=10.96.{number}.0/24 \
             --kubelet-preferred-address-types=InternalIP"
        );
        let client = "--kubeconfig=kubeconfig --secure-port=0 --leader-elect=false \
             --kube-api-qps=500 --kube-api-burst=500";
        let manager = format!(
            "{client} --root-ca-file=ca.crt --controllers={CONTROLLERS} \
             --flex-volume-plugin-dir=/var/lib/flex"
        );
        let kubelet = format!(
            "--config=kubelet.json --kubeconfig=kubeconfig --node-ip={address} \
             --node-labels=topology.kubernetes.io/region={member} --housekeeping-interval=1m"
        );
        // Killing a node loses no page cache, so this etcd need not wait for the disk.
        let etcd = "--logger=zap --data-dir=etcd --unsafe-no-fsync";
        [
            ("etcd", split(etcd)),
            ("containerd", split("--config=containerd.toml")),
            (
                "kube-apiserver",
                [credentials.api_server_flags(), split(&api_server)].concat(),
            ),
            ("kube-controller-manager", split(&manager)),
            ("kube-scheduler", split(client)),
            ("kubelet", split(&kubelet)),
            ("kube-proxy", split("--config=kube-proxy.json")),
            ("coredns", split("-conf Corefile")),
        ]
    }

    fn kubelet(&self) -> Value {
        // Both are left as they are, since raising them takes a right that sandboxes withhold.
        let open_files = rustix::process::getrlimit(rustix::process::Resource::Nofile).maximum;
        json!({
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "maxOpenFiles": open_files,
            "oomScoreAdj": 0,
            "address": self.address(),
            "tlsCertFile": self.dir.join("tls.crt"),
            "tlsPrivateKeyFile": self.dir.join("tls.key"),
            // Only the lab can reach it.
            "authentication": {"anonymous": {"enabled": true}, "webhook": {"enabled": false}},
            "authorization": {"mode": "AlwaysAllow"},
            "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
            "cgroupDriver": "cgroupfs",
            "failCgroupV1": false,
            "failSwapOn": false,
            "clusterDNS": [self.address()],
            "clusterDomain": self.domain(),
            "resolvConf": "",
            "volumePluginDir": "/var/lib/flex",
            "makeIPTablesUtilChains": false,
            // The disk is the machine's, however full, and no image could be pulled again.
            "localStorageCapacityIsolation": false,
            "imageGCHighThresholdPercent": 100,
            "evictionHard": {"memory.available": "100Mi"},
        })
    }

    fn kube_proxy(&self) -> Value {
        json!({
            "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
            "kind": "KubeProxyConfiguration",
            "clientConnection": {"kubeconfig": self.dir.join("kubeconfig")},
            "mode": "nftables",
            // It is off in Kubernetes 1.30.
            "featureGates": {"NFTablesProxyMode": true},
            "clusterCIDR": "10.244.0.0/16",
            "oomScoreAdj": 0,
            // These limits are the whole machine's.
            "conntrack": {"maxPerCore": 0, "tcpEstablishedTimeout": "0s", "tcpCloseWaitTimeout": "0s"},
        })
    }

    fn containerd(&self) -> Result<String> {
        let has_plugins = |folder: &&str| Path::new(folder).join("ptp").exists();
        let plugins = ["/usr/lib/cni", "/opt/cni/bin"]
            .into_iter()
            .find(has_plugins);
        let plugins = plugins.context("the CNI plugins are missing; run `make tools`")?;
        let networks = self.dir.join("cni");
        Ok(format!(
            r#"version = 2
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]

[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{PAUSE}"
restrict_oom_score_adj = true
disable_apparmor = true
cni = {{ bin_dir = "{plugins}", conf_dir = {networks:?} }}
"#
        ))
    }

    /// On a bridge, Services would need `br_netfilter`, which a stock kernel does not load by itself.
    fn pod_network(&self) -> Value {
        let subnet = format!("10.244.{}.0/24", self.number);
        let routed = json!({
            "type": "ptp",
            "ipam": {"type": "host-local", "subnet": subnet, "routes": [{"dst": "0.0.0.0/0"}]},
        });
        json!({"cniVersion": "1.0.0", "name": "pods", "plugins": [routed]})
    }

    /// It forwards nothing, so a name outside the cluster fails at once.
    fn coredns(&self) -> String {
        let (address, domain, member) = (self.address(), self.domain(), self.member);
        format!(
            ".:53 {{
  bind {address}
  kubernetes {domain} in-addr.arpa {{
    kubeconfig kubeconfig {member}
  }}
}}
"
        )
    }
}
