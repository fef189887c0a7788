//! What a spec asks of a member that only an author in that member may ask unbidden: more than Pod
//! Security's baseline, a service account, or a Secret.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::node_pool::BrokerTemplate;
use super::{PodTemplate, Source, Spec};
use crate::names::MemberName;

const BASELINE_CAPABILITIES: [&str; 13] = [
    "AUDIT_WRITE",
    "CHOWN",
    "DAC_OVERRIDE",
    "FOWNER",
    "FSETID",
    "KILL",
    "MKNOD",
    "NET_BIND_SERVICE",
    "SETFCAP",
    "SETGID",
    "SETPCAP",
    "SETUID",
    "SYS_CHROOT",
];
const BASELINE_SYSCTLS: [&str; 12] = [
    "kernel.shm_rmid_forced",
    "net.ipv4.ip_local_port_range",
    "net.ipv4.ip_local_reserved_ports",
    "net.ipv4.ip_unprivileged_port_start",
    "net.ipv4.ping_group_range",
    "net.ipv4.tcp_fin_timeout",
    "net.ipv4.tcp_keepalive_intvl",
    "net.ipv4.tcp_keepalive_probes",
    "net.ipv4.tcp_keepalive_time",
    "net.ipv4.tcp_rmem",
    "net.ipv4.tcp_syncookies",
    "net.ipv4.tcp_wmem",
];
/// Fields of either security context, each with the values that it may have.
const BASELINE_FIELDS: [(&str, &[&str]); 8] = [
    ("privileged", &["false"]),
    ("procMount", &["Default"]),
    ("windowsOptions.hostProcess", &["false"]),
    ("appArmorProfile.type", &["RuntimeDefault", "Localhost"]),
    ("seccompProfile.type", &["RuntimeDefault", "Localhost"]),
    (
        "seLinuxOptions.type",
        &[
            "",
            "container_t",
            "container_init_t",
            "container_kvm_t",
            "container_engine_t",
        ],
    ),
    ("seLinuxOptions.user", &[""]),
    ("seLinuxOptions.role", &[""]),
];
const APPARMOR_ANNOTATION: &str = "container.apparmor.security.beta.kubernetes.io/";

impl Spec {
    /// Each in words. A store's keys and `imagePullSecrets` are none, as no program of the author's sees them.
    pub fn privileges_in(&self, member: &MemberName) -> BTreeSet<String> {
        let pools = self.pools.iter().filter(|pool| pool.member == *member);
        let mut privileges =
            BTreeSet::from_iter(pools.flat_map(|pool| self.pod_template_of(pool).privileges()));
        if self.has_pool_in(member) {
            let stores = (self.backup.iter().map(|backup| &backup.store))
                .chain(self.source.iter().filter_map(Source::store));
            privileges.extend(
                stores
                    .filter_map(|store| store.service_account())
                    .map(service_account),
            );
            privileges.extend(self.secret_settings().map(|(_, it)| secret(&it.name)));
            privileges.extend(self.source_secret().map(secret));
        }
        privileges
    }
}

impl BrokerTemplate {
    pub fn privileges(&self) -> BTreeSet<String> {
        let mut privileges = self.pod_template.privileges();
        privileges.extend(self.source_secret.as_deref().map(secret));
        privileges
    }
}

impl PodTemplate {
    pub fn privileges(&self) -> BTreeSet<String> {
        // A pod that names no account has this one.
        let account =
            (self.service_account_name.as_deref()).filter(|name| !["", "default"].contains(name));
        let sources = (self.env.iter().flatten())
            .filter_map(|it| it.value_from.as_ref()?.secret_key_ref.as_ref());
        let profiles = self.annotations.iter().filter(|(key, profile)| {
            key.starts_with(APPARMOR_ANNOTATION)
                && !["", "runtime/default"].contains(&profile.as_str())
                && !profile.starts_with("localhost/")
        });
        // Every cluster has these, and a pod with one evicts any other.
        let priority = self
            .priority_class_name
            .iter()
            .filter(|name| name.starts_with("system-"));
        let contexts = [
            json!(self.security_context),
            json!(self.container_security_context),
        ];
        (contexts.iter().flat_map(above_baseline))
            .chain(account.map(service_account))
            .chain(priority.map(|name| format!("the priority class {name}")))
            .chain(sources.map(|it| secret(&it.name)))
            .chain(profiles.map(|(_, profile)| format!("the AppArmor profile {profile}")))
            .collect()
    }
}

fn above_baseline(context: &Value) -> impl Iterator<Item = String> {
    let fields = BASELINE_FIELDS.iter().filter_map(move |(path, allowed)| {
        let value = path.split('.').fold(context, |value, field| &value[field]);
        let text = value
            .as_str()
            .map_or_else(|| value.to_string(), str::to_owned);
        (!value.is_null() && !allowed.contains(&&*text)).then(|| format!("{path}: {text}"))
    });
    let capabilities = (context["capabilities"]["add"]
        .as_array()
        .into_iter()
        .flatten())
    .filter_map(Value::as_str)
    .filter(|name| !BASELINE_CAPABILITIES.contains(name));
    let sysctls = (context["sysctls"].as_array().into_iter().flatten())
        .filter_map(|sysctl| sysctl["name"].as_str())
        .filter(|name| !BASELINE_SYSCTLS.contains(name));
    fields
        .chain(capabilities.map(|name| format!("the capability {name}")))
        .chain(sysctls.map(|name| format!("the sysctl {name}")))
}

fn service_account(name: &str) -> String {
    format!("the service account {name}")
}

fn secret(name: &str) -> String {
    format!("the Secret {name}")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::text::list;

    fn asked_of_west(fields: Value) -> String {
        let mut spec = json!({"engine": "etcd", "image": "etcd", "pools": [{"name": "w", "member": "west", "replicas": 1}]});
        spec.as_object_mut()
            .unwrap()
            .extend(fields.as_object().unwrap().clone());
        let spec: Spec = serde_json::from_value(spec).unwrap();
        assert!(spec.privileges_in(&"north".parse().unwrap()).is_empty());
        list(spec.privileges_in(&"west".parse().unwrap()))
    }

    #[test]
    fn all_that_is_above_the_baseline_is_named_and_nothing_else() {
        let container = |context| json!({"podTemplate": {"containerSecurityContext": context}});
        let pod = |context| json!({"podTemplate": {"securityContext": context}});
        let from_secret = json!({"secretKeyRef": {"name": "payroll", "key": "k"}});
        for (fields, expected) in [
            (
                container(
                    json!({"runAsUser": 0, "privileged": false, "capabilities": {"add": ["CHOWN"]}}),
                ),
                "",
            ),
            (
                container(json!({"capabilities": {"add": ["SYS_ADMIN"]}})),
                "the capability SYS_ADMIN",
            ),
            (
                json!({"podTemplate": {"priorityClassName": "system-node-critical"}}),
                "the priority class system-node-critical",
            ),
            (container(json!({"privileged": true})), "privileged: true"),
            (
                container(json!({"procMount": "Unmasked"})),
                "procMount: Unmasked",
            ),
            (
                pod(json!({"seccompProfile": {"type": "Unconfined"}})),
                "seccompProfile.type: Unconfined",
            ),
            (
                pod(json!({"seLinuxOptions": {"type": "spc_t", "level": "s0"}})),
                "seLinuxOptions.type: spc_t",
            ),
            (
                pod(json!({"sysctls": [{"name": "kernel.msgmax", "value": "1"}]})),
                "the sysctl kernel.msgmax",
            ),
            (
                json!({"podTemplate": {"annotations": {format!("{APPARMOR_ANNOTATION}broker"): "unconfined"}}}),
                "the AppArmor profile unconfined",
            ),
            (
                json!({"podTemplate": {"serviceAccountName": "deployer"}}),
                "the service account deployer",
            ),
            (
                json!({"podTemplate": {"serviceAccountName": "", "imagePullSecrets": [{"name": "registry"}]}}),
                "",
            ),
            (
                json!({"podTemplate": {"env": [{"name": "A", "valueFrom": from_secret}]}}),
                "the Secret payroll",
            ),
            (
                json!({"config": {"cloud_storage_secret_key": from_secret}}),
                "the Secret payroll",
            ),
            (
                json!({"backup": {"url": "s3://b", "secretName": "a", "encryptionSecretName": "b"}}),
                "",
            ),
            (
                json!({"backup": {"url": "s3://b", "serviceAccountName": "cloud"}}),
                "the service account cloud",
            ),
            (
                json!({"source": {"snapshot": {"url": "s3://b/c", "serviceAccountName": "cloud"}}}),
                "the service account cloud",
            ),
        ] {
            assert_eq!(asked_of_west(fields.clone()), expected, "{fields}");
        }
    }
}
