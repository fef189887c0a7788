//! A broker's pod. It meets the restricted level of Pod Security unless the user says otherwise,
//! and nothing in it depends on the engine's membership.

use k8s_openapi::api::core::v1::{
    Affinity, Capabilities, ConfigMapVolumeSource, Container, ContainerPort, EmptyDirVolumeSource,
    EnvVar, EnvVarSource, ObjectFieldSelector, PersistentVolumeClaimVolumeSource, PodAffinityTerm,
    PodAntiAffinity, PodSecurityContext, PodSpec, PodTemplateSpec, SeccompProfile,
    SecretVolumeSource, SecurityContext, Volume, VolumeMount, WeightedPodAffinityTerm,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::meta::{pairs, pool_labels, selector};
use super::pool::{DATA_VOLUME, Pool, claim_name};
use crate::api::{self, BrokerTemplate, labels};
use crate::engine::{
    self, CONFIG_DIRECTORY, CREDENTIALS_DIRECTORY, GUARD_DIRECTORY, SOURCE_DIRECTORY,
    TOOLS_DIRECTORY, Workload,
};
use crate::names::ClusterKey;

pub const CONTAINER: &str = "broker";

pub fn template(pool: &Pool, template: &BrokerTemplate) -> PodTemplateSpec {
    let asked = &template.pod_template;
    let mut pod_labels = asked.labels.clone();
    pod_labels.extend(pool_labels(pool.spec));
    pod_labels.insert(labels::TEMPLATE.to_owned(), pool.spec.template.to_string());
    PodTemplateSpec {
        metadata: Some(ObjectMeta {
            labels: Some(pod_labels),
            annotations: Some(asked.annotations.clone()),
            ..ObjectMeta::default()
        }),
        spec: Some(spec(pool, template)),
    }
}

pub fn spec(pool: &Pool, template: &BrokerTemplate) -> PodSpec {
    let workload = engine::of(pool.site.shape.engine).workload();
    let asked = &template.pod_template;
    let config = Volume {
        name: "config".to_owned(),
        config_map: Some(ConfigMapVolumeSource {
            name: pool.config_map_name(&pool.spec.template),
            ..ConfigMapVolumeSource::default()
        }),
        ..Volume::default()
    };
    let mut volumes = vec![
        config,
        secret_volume("credentials", &pool.credentials_name(), None),
    ];
    volumes.extend(workload.scratch.map(|_| scratch_volume("scratch")));
    // Charts write an empty name for none, and the API server refuses one.
    let given = |name: &Option<String>| name.clone().filter(|name| !name.is_empty());
    let mut broker = container(pool, template);
    if let Some(secret) = &template.source_secret {
        // Optional, so that a broker still starts when it has been deleted after the move.
        volumes.push(secret_volume("source", secret, Some(true)));
        broker
            .volume_mounts
            .get_or_insert_default()
            .push(mount("source", SOURCE_DIRECTORY));
    }
    let install = workload.has_manager.then(|| {
        volumes.extend([scratch_volume("tools"), shared_memory()]);
        add_manager(pool, &mut broker)
    });
    PodSpec {
        init_containers: install.flatten().map(|install| vec![install]),
        containers: vec![broker],
        volumes: Some(volumes),
        automount_service_account_token: Some(false),
        // A Service named after the engine would set variables that the engine reads.
        enable_service_links: Some(false),
        termination_grace_period_seconds: Some(
            asked
                .termination_grace_period_seconds
                .unwrap_or(workload.seconds_to_stop)
                .into(),
        ),
        security_context: Some(security_context(pool, workload, asked)),
        affinity: asked
            .affinity
            .clone()
            .or_else(|| Some(apart(&pool.spec.cluster))),
        // An empty one is written too, so that one which somebody adds is taken out.
        node_selector: Some(asked.node_selector.clone().unwrap_or_default()),
        tolerations: asked.tolerations.clone(),
        topology_spread_constraints: asked.topology_spread_constraints.clone(),
        priority_class_name: asked.priority_class_name.clone(),
        image_pull_secrets: asked.image_pull_secrets.clone(),
        service_account_name: given(&asked.service_account_name),
        runtime_class_name: given(&asked.runtime_class_name),
        ..PodSpec::default()
    }
}

/// Returns the container that copies the manager in. Its image is in no template's digest, so an upgrade of
/// the operator restarts no broker, and each gets the new manager with its next pod.
fn add_manager(pool: &Pool, broker: &mut Container) -> Option<Container> {
    let passwd = VolumeMount {
        sub_path: Some("passwd".to_owned()),
        ..mount("tools", "/etc/passwd")
    };
    let mounts = [
        mount("tools", TOOLS_DIRECTORY),
        passwd,
        mount("shared-memory", "/dev/shm"),
    ];
    broker.volume_mounts.get_or_insert_default().extend(mounts);
    let image = pool.own_image?;
    let arguments = [
        "agent".to_owned(),
        "install".to_owned(),
        format!("{TOOLS_DIRECTORY}/stretchplane"),
        format!("--passwd={TOOLS_DIRECTORY}/passwd"),
    ];
    Some(Container {
        name: "install".to_owned(),
        image: Some(image.name.clone()),
        image_pull_policy: image.pull_policy.clone(),
        args: Some(arguments.into()),
        // The broker's, so that the pod's class of service stays as the user chose it.
        resources: broker.resources.clone(),
        security_context: broker.security_context.clone(),
        volume_mounts: Some(vec![mount("tools", TOOLS_DIRECTORY)]),
        ..Container::default()
    })
}

/// A container's own is 64 MiB, which a parallel query outgrows.
fn shared_memory() -> Volume {
    Volume {
        name: "shared-memory".to_owned(),
        empty_dir: Some(EmptyDirVolumeSource {
            medium: Some("Memory".to_owned()),
            size_limit: None,
        }),
        ..Volume::default()
    }
}

fn apart(cluster: &str) -> Affinity {
    let term = WeightedPodAffinityTerm {
        weight: 100,
        pod_affinity_term: PodAffinityTerm {
            topology_key: "kubernetes.io/hostname".to_owned(),
            label_selector: Some(selector(pairs([(labels::CLUSTER, cluster)]))),
            ..PodAffinityTerm::default()
        },
    };
    Affinity {
        pod_anti_affinity: Some(PodAntiAffinity {
            preferred_during_scheduling_ignored_during_execution: Some(vec![term]),
            ..PodAntiAffinity::default()
        }),
        ..Affinity::default()
    }
}

fn security_context(
    pool: &Pool,
    workload: &Workload,
    asked: &api::PodTemplate,
) -> PodSecurityContext {
    let group = Some(pool.user.map_or(workload.user, |user| user.group).into());
    let mut context = asked
        .security_context
        .clone()
        .unwrap_or_else(|| PodSecurityContext {
            run_as_non_root: Some(true),
            run_as_user: Some(pool.user.map_or(workload.user, |user| user.id).into()),
            run_as_group: group,
            fs_group: group,
            fs_group_change_policy: Some("OnRootMismatch".to_owned()),
            seccomp_profile: Some(SeccompProfile {
                type_: "RuntimeDefault".to_owned(),
                localhost_profile: None,
            }),
            ..PodSecurityContext::default()
        });
    // OpenShift gives the whole namespace one level.
    if pool.user.is_none() {
        let options = context.se_linux_options.get_or_insert_default();
        options
            .level
            .get_or_insert_with(|| selinux_level(&pool.site.cluster));
    }
    context
}

/// Under SELinux, a pod with no level gets one at random, and its volume is relabelled for it alone.
/// A broker and an agent must share theirs.
fn selinux_level(cluster: &ClusterKey) -> String {
    let hash = crc32fast::hash(cluster.to_string().as_bytes());
    format!("s0:c{},c{}", hash % 512, 512 + hash / 512 % 512)
}

/// The user's variables. A proxy among them is not used for the other brokers.
fn variables(pool: &Pool, asked: &api::PodTemplate) -> Vec<EnvVar> {
    const THEIRS: &str = "STRETCHPLANE_ASKED_";
    let mut variables = asked.env.clone().unwrap_or_default();
    let is_proxy = |it: &EnvVar| {
        ["http_proxy", "https_proxy", "all_proxy"].contains(&&*it.name.to_lowercase())
    };
    if !variables.iter().any(is_proxy) {
        return variables;
    }
    let mut exceptions = vec![pool.site.host("")];
    for variable in variables
        .iter_mut()
        .filter(|it| it.name.eq_ignore_ascii_case("no_proxy"))
    {
        variable.name.insert_str(0, THEIRS);
        exceptions.push(format!("$({})", variable.name));
    }
    variables.extend(["NO_PROXY", "no_proxy"].map(|name| EnvVar {
        name: name.to_owned(),
        value: Some(exceptions.join(",")),
        value_from: None,
    }));
    variables
}

pub fn container(pool: &Pool, template: &BrokerTemplate) -> Container {
    let engine = engine::of(pool.site.shape.engine);
    let workload = engine.workload();
    let asked = &template.pod_template;
    let own = [
        ("POD_NAME", "metadata.name"),
        ("POD_IP", "status.podIP"),
        ("STRETCHPLANE_NAMESPACE", "metadata.namespace"),
    ];
    let from_field = |(name, path): (&str, &str)| EnvVar {
        name: name.to_owned(),
        value: None,
        value_from: Some(EnvVarSource {
            field_ref: Some(ObjectFieldSelector {
                field_path: path.to_owned(),
                api_version: None,
            }),
            ..EnvVarSource::default()
        }),
    };
    // Ours come first, so that the user's can refer to them, and cannot be replaced.
    let added = variables(pool, asked)
        .into_iter()
        .filter(|variable| own.iter().all(|(name, _)| variable.name != *name));

    let read_only = |volume, path| VolumeMount {
        read_only: Some(true),
        ..mount(volume, path)
    };
    let guard = format!("{GUARD_DIRECTORY}/{}", pool.site.cluster.namespace);
    let mut mounts = vec![
        mount(DATA_VOLUME, workload.volume),
        read_only("config", CONFIG_DIRECTORY),
        read_only("config", &guard),
        read_only("credentials", CREDENTIALS_DIRECTORY),
    ];
    mounts.extend(workload.scratch.map(|path| mount("scratch", path)));

    let confined = SecurityContext {
        allow_privilege_escalation: Some(false),
        read_only_root_filesystem: Some(true),
        capabilities: Some(Capabilities {
            drop: Some(vec!["ALL".to_owned()]),
            add: None,
        }),
        ..SecurityContext::default()
    };
    Container {
        name: CONTAINER.to_owned(),
        image: Some(template.image.clone()),
        image_pull_policy: asked.image_pull_policy.clone(),
        command: Some(workload.command.iter().map(ToString::to_string).collect()),
        env: Some(own.map(from_field).into_iter().chain(added).collect()),
        ports: Some(
            workload
                .ports()
                .map(|(name, number)| port(name, number))
                .collect(),
        ),
        resources: Some((&engine.resources(&template.resources)).into()),
        readiness_probe: Some((workload.readiness)()),
        // The end of the log is how we learn that a volume was wiped.
        termination_message_policy: Some("FallbackToLogsOnError".to_owned()),
        security_context: Some(asked.container_security_context.clone().unwrap_or(confined)),
        volume_mounts: Some(mounts),
        ..Container::default()
    }
}

pub fn port(name: &str, number: u16) -> ContainerPort {
    ContainerPort {
        name: Some(name.to_owned()),
        container_port: number.into(),
        ..ContainerPort::default()
    }
}

pub fn mount(volume: &str, path: &str) -> VolumeMount {
    VolumeMount {
        name: volume.to_owned(),
        mount_path: path.to_owned(),
        ..VolumeMount::default()
    }
}

pub fn scratch_volume(name: &str) -> Volume {
    Volume {
        name: name.to_owned(),
        empty_dir: Some(EmptyDirVolumeSource::default()),
        ..Volume::default()
    }
}

pub fn secret_volume(name: &str, secret: &str, optional: Option<bool>) -> Volume {
    Volume {
        name: name.to_owned(),
        secret: Some(SecretVolumeSource {
            secret_name: Some(secret.to_owned()),
            optional,
            ..SecretVolumeSource::default()
        }),
        ..Volume::default()
    }
}

pub fn data_volume(broker: &str, read_only: Option<bool>) -> Volume {
    Volume {
        name: DATA_VOLUME.to_owned(),
        persistent_volume_claim: Some(PersistentVolumeClaimVolumeSource {
            claim_name: claim_name(broker),
            read_only,
        }),
        ..Volume::default()
    }
}
