//! What is rendered for each mode, and when a certificate is issued again.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use serde_json::{Value, json};

use super::*;
use crate::api::{BrokerTemplate, EngineKind, NetworkMode, Permit, Shape};
use crate::credentials::fresh_secrets;
use crate::pki::Certificate;
use crate::plan::Endpoint;

const DAY: Duration = Duration::from_hours(24);

fn orders() -> ClusterKey {
    ClusterKey::new("data", "orders")
}

/// Three brokers as one member sees them. The one in north is not ready, and has an IPv6 address.
fn layout(networking: NetworkMode, member: &str) -> Layout {
    let shape = Shape {
        engine: EngineKind::Etcd,
        networking,
        tls: true,
    };
    let broker = |member: &str, address: &str| Endpoint {
        name: format!("orders-{member}-0"),
        member: member.parse().unwrap(),
        address: address.parse().ok(),
        voter: true,
        ready: member != "north",
        is_opening: false,
        is_ready_standby: false,
    };
    let pool = json!({
        "cluster": "orders", "pool": "east", "member": "east", "shape": shape, "extraNames": [],
        "replicas": 1, "storage": {"size": "1Gi"}, "template": "t", "templates": {},
        "brokers": [{"name": "orders-east-0", "incarnation": "a", "serving": true}], "peers": [],
    });
    let has_pool = member == "east";
    Layout {
        member: member.parse().unwrap(),
        shape,
        secrets: fresh_secrets(shape).unwrap(),
        open: true,
        brokers: vec![
            broker("east", "192.0.2.1"),
            broker("west", "192.0.2.2"),
            broker("north", "2001:db8::3"),
        ],
        pools: Vec::from_iter(has_pool.then(|| serde_json::from_value(pool).unwrap())),
        min_available: has_pool.then_some(1),
        clients: vec![crate::plan::ClientSecret {
            client: None,
            namespace: "data".to_owned(),
            user: "client".to_owned(),
            grants: Vec::new(),
        }],
        external_service: None,
        external_addresses: Vec::new(),
    }
}

fn with_pool<T>(layout: &Layout, render: impl FnOnce(&Pool) -> T) -> T {
    render(&Pool {
        site: &Site::new(&orders(), layout.shape),
        spec: &layout.pools[0],
        uid: "uid",
        secrets: &layout.secrets,
        user: None,
        own_image: None,
    })
}

fn template(pod_template: &Value) -> BrokerTemplate {
    let template =
        json!({"image": "i", "config": {}, "resources": {}, "podTemplate": pod_template});
    serde_json::from_value(template).unwrap()
}

fn of_kind(layout: &Layout, kind: &str) -> Vec<Object> {
    let mut objects = shared(&orders(), layout);
    objects.retain(|object| object["kind"] == kind);
    objects
}

fn names(objects: &[Object]) -> Vec<&str> {
    let names = objects.iter().map(|it| it["metadata"]["name"].as_str());
    names.flatten().collect()
}

fn typed(secret: Object) -> Secret {
    serde_json::from_value(secret).unwrap()
}

fn held<'a>(secret: &'a Secret, key: &str) -> &'a [u8] {
    &secret.data.as_ref().unwrap()[key].0
}

#[test]
fn each_mode_fills_the_services_in_its_own_way() {
    let all = ["orders-east-0", "orders-west-0", "orders-north-0", "orders"];
    let remote = ["orders-west-0.ipv4", "orders-north-0.ipv6", "orders.ipv4"];
    let everyone = [&["orders-east-0.ipv4"], &remote[..]].concat();
    for (mode, member, slices, exports) in [
        (NetworkMode::Flat, "east", &remote[..], &[][..]),
        (NetworkMode::Flat, "witness", &everyone, &[]),
        (NetworkMode::Mesh, "east", &[], &[]),
        (NetworkMode::Mesh, "witness", &[], &[]),
        (NetworkMode::Mcs, "east", &[], &["orders-east-0", "orders"]),
        (NetworkMode::Mcs, "witness", &[], &[]),
    ] {
        let (layout, case) = (layout(mode, member), format!("{mode:?} in {member}"));
        let services = of_kind(&layout, "Service");
        assert_eq!(names(&services), all, "{case}");
        assert_eq!(names(&of_kind(&layout, "EndpointSlice")), slices, "{case}");
        assert_eq!(names(&of_kind(&layout, "ServiceExport")), exports, "{case}");
        let alias = services[3]["spec"]["externalName"].as_str();
        let needs_alias = (mode, member) == (NetworkMode::Mcs, "witness");
        let expected = needs_alias.then_some("orders.data.svc.clusterset.local");
        assert_eq!(alias, expected, "{case}");
    }
}

/// The light tier gives that file to a real API server, since it has no pod with such an address.
#[test]
fn slices_name_every_remote_broker_but_send_clients_only_to_the_ready() {
    let recorded = include_str!("../../tests/contracts/endpoint-slices.json");
    let slices = of_kind(&layout(NetworkMode::Flat, "east"), "EndpointSlice");
    let rendered = json!(slices);
    let is_recorded = serde_json::from_str::<Value>(recorded).is_ok_and(|it| it == rendered);
    assert!(is_recorded, "the file should be:\n{rendered:#}");
    assert_eq!(slices[2]["endpoints"].as_array().unwrap().len(), 1);
    assert_eq!(slices[2]["endpoints"][0]["addresses"], json!(["192.0.2.2"]));
}

#[test]
fn a_local_primary_is_in_our_own_slice_only_until_it_takes_commits() {
    for (is_opening, expected) in [(true, json!(["192.0.2.1"])), (false, Value::Null)] {
        let mut layout = layout(NetworkMode::Flat, "east");
        (layout.brokers[0].is_opening, layout.brokers[1].ready) = (is_opening, false);
        let slices = of_kind(&layout, "EndpointSlice");
        let slice = slices
            .iter()
            .find(|it| it["metadata"]["name"] == "orders.ipv4");
        assert_eq!(json!(slice)["endpoints"][0]["addresses"], expected);
    }
}

#[test]
fn membership_and_size_change_neither_the_pod_template_nor_the_claim_template() {
    let (mut layout, template) = (layout(NetworkMode::Flat, "east"), template(&json!({})));
    let before = with_pool(&layout, |pool| pool.stateful_set(&template, None));

    let pool = &mut layout.pools[0];
    (pool.replicas, pool.storage.size) = (2, "2Gi".parse().ok());
    pool.peers.push("orders-east-1".into());
    pool.extra_names.push("etcd.example.com".into());
    pool.brokers[0].permit = Some(Permit::Join);
    let mut after = with_pool(&layout, |pool| pool.stateful_set(&template, Some(&before)));
    assert_eq!(after["spec"]["replicas"], 2);
    after["spec"]["replicas"] = json!(1);
    assert_eq!(after, before);
}

#[test]
fn a_pod_template_adds_to_ours_and_cannot_rename_the_broker() {
    let template = template(&json!({
        "labels": {"team": "data", labels::POOL: "other"},
        "env": [{"name": "POD_NAME", "value": "other"}, {"name": "GOGC", "value": "50"}],
    }));
    let layout = layout(NetworkMode::Flat, "east");
    let set = with_pool(&layout, |pool| pool.stateful_set(&template, None));
    let pod = &set["spec"]["template"];
    assert_eq!(pod["metadata"]["labels"]["team"], "data");
    assert_eq!(pod["metadata"]["labels"][labels::POOL], "east");
    let env = pod["spec"]["containers"][0]["env"].as_array().unwrap();
    let values = Vec::from_iter(env.iter().filter_map(|it| it["value"].as_str()));
    assert_eq!(values, ["50"]);
}

#[test]
fn a_proxy_is_never_used_for_the_other_brokers() {
    let asked = json!({"env": [
        {"name": "HTTPS_PROXY", "value": "http://proxy:3128"},
        {"name": "no_proxy", "valueFrom": {"configMapKeyRef": {"name": "site", "key": "exceptions"}}},
    ]});
    let layout = layout(NetworkMode::Flat, "east");
    let pod = with_pool(&layout, |pool| {
        json!(pod::template(pool, &template(&asked)))
    });
    let env = pod["spec"]["containers"][0]["env"].as_array().unwrap();
    let exceptions = ".data.svc,$(STRETCHPLANE_ASKED_no_proxy)";
    assert_eq!(
        json!(env[4..]),
        json!([
            {"name": "STRETCHPLANE_ASKED_no_proxy", "valueFrom": asked["env"][1]["valueFrom"]},
            {"name": "NO_PROXY", "value": exceptions},
            {"name": "no_proxy", "value": exceptions},
        ])
    );
}

#[test]
fn an_agent_shares_its_brokers_level_and_annotations_and_the_archiver_has_no_local_storage() {
    let template = template(&json!({"annotations": {"linkerd.io/inject": "enabled"}}));
    let image = agent::Image {
        name: "stretchplane".to_owned(),
        pull_policy: None,
    };
    let order = serde_json::from_value(json!({
        "backup": {"url": "s3://b", "secretName": "store", "resources": {"requests": {"ephemeral-storage": "9Gi"}}},
        "timeline": {"id": "a", "lineage": "a", "generation": 0},
    }))
    .unwrap();
    let [broker, archiver, verifier] = with_pool(&layout(NetworkMode::Flat, "east"), |pool| {
        let (template, image) = (&template, &image);
        let agents = agent::Agents {
            pool,
            template,
            image,
        };
        [
            json!(pod::template(pool, template)),
            agents.archiver(&order),
            agents.verifier(&order, &"t".into()),
        ]
    });
    let level = |pod: &Value| pod["spec"]["securityContext"]["seLinuxOptions"]["level"].clone();
    assert!(level(&broker).is_string() && level(&broker) == level(&verifier));
    let annotations = &archiver["metadata"]["annotations"];
    assert_eq!(annotations["linkerd.io/inject"], "enabled");
    assert_eq!(
        annotations["cluster-autoscaler.kubernetes.io/safe-to-evict"],
        "true"
    );
    assert!(!archiver.to_string().contains("emptyDir"));
    let engine = &verifier["spec"]["containers"][1];
    assert_eq!(engine["resources"]["requests"]["ephemeral-storage"], "9Gi");

    let mounts = engine["volumeMounts"].as_array().unwrap().iter();
    assert_eq!(
        Vec::from_iter(mounts.map(|it| &it["mountPath"])),
        ["/mnt/work", "/opt/stretchplane"],
        "an author's image gets no Secret"
    );
    assert_eq!(
        [
            &engine["image"],
            &verifier["spec"]["containers"][0]["image"]
        ],
        [&*template.image, "stretchplane"]
    );
}

#[test]
fn brokers_certificates_are_kept_until_they_no_longer_serve() {
    let start = Timestamp::now();
    let mut base = layout(NetworkMode::Flat, "east");
    base.pools[0].extra_names = vec!["2001:DB8:0::1".into(), "*.example.com".into()];
    let issue = |layout: &Layout, live: Option<&Secret>, days: u32| {
        typed(with_pool(layout, |pool| pool.credentials(live, start + DAY * days)).unwrap())
    };
    let first = issue(&base, None, 0);
    let names = Certificate::from_pem(held(&first, "tls.crt"))
        .unwrap()
        .names;
    for name in [
        "orders-east-0.data.svc",
        "orders.data.svc",
        "orders",
        "*.example.com",
    ] {
        assert!(names.iter().any(|it| it == name), "{name} in {names:?}");
    }

    type Change = fn(&mut Layout, &mut Secret);
    let cases: [(&str, u32, Change, [bool; 2]); 6] = [
        ("still young", 243, |_, _| {}, [false, false]),
        ("past two thirds", 244, |_, _| {}, [true, true]),
        (
            "a name fewer",
            0,
            |it, _| it.pools[0].extra_names.clear(),
            [false, false],
        ),
        (
            "a name more",
            0,
            |it, _| it.pools[0].extra_names.push("a".into()),
            [false, true],
        ),
        (
            "other authorities",
            0,
            |it, _| it.secrets = fresh_secrets(it.shape).unwrap(),
            [true, true],
        ),
        (
            "a wrong key",
            0,
            |_, live| {
                let data = live.data.as_mut().unwrap();
                data.insert("peer.key".into(), data["tls.key"].clone());
            },
            [true, false],
        ),
    ];
    for (case, days, change, expected) in cases {
        let (mut layout, mut live) = (base.clone(), first.clone());
        change(&mut layout, &mut live);
        let next = issue(&layout, Some(&live), days);
        let renewed = ["peer.crt", "tls.crt"].map(|key| held(&next, key) != held(&first, key));
        assert_eq!(renewed, expected, "{case}");
    }
}

fn client_secret(layout: &Layout, live: Option<&Secret>, now: Timestamp) -> Secret {
    let secret = super::client_secret(
        &orders(),
        layout,
        &layout.clients[0],
        |_, _| live.cloned(),
        now,
    );
    typed(secret.unwrap())
}

#[test]
fn the_client_secret_follows_the_voters_and_keeps_its_certificate() {
    let (mut layout, now) = (layout(NetworkMode::Mcs, "witness"), Timestamp::now());
    let first = client_secret(&layout, None, now);
    let keys = |secret: &Secret| Vec::from_iter(secret.data.clone().unwrap().into_keys());
    assert_eq!(keys(&first), ["ca.crt", "endpoints", "tls.crt", "tls.key"]);

    layout.brokers[1].voter = false;
    let next = client_secret(&layout, Some(&first), now);
    assert_eq!(held(&next, "tls.crt"), held(&first, "tls.crt"));
    assert_eq!(
        String::from_utf8_lossy(held(&next, "endpoints")),
        "https://orders-east-0.data.svc.clusterset.local:2379,\
         https://orders-north-0.data.svc.clusterset.local:2379"
    );
    let late = client_secret(&layout, Some(&first), now + DAY * 300);
    assert_ne!(held(&late, "tls.crt"), held(&first, "tls.crt"));

    (layout.shape.engine, layout.secrets.authorities) = (EngineKind::Redpanda, None);
    let plain = client_secret(&layout, None, now);
    assert_eq!(keys(&plain), ["endpoints", "password", "username"]);
}

#[test]
fn the_shared_secret_reads_back_or_not_at_all() {
    let secrets = layout(NetworkMode::Flat, "east").secrets;
    let spec = crate::api::RawSpec::new(json!({"engine": "etcd"}));
    for (secrets, spec) in [(Some(secrets), Some(spec)), (None, None)] {
        let shared = Shared {
            fleet: "{}".to_owned(),
            secrets,
            spec,
        };
        assert_eq!(Shared::read(&typed(shared.secret(&orders()))), Some(shared));
    }
    assert_eq!(Shared::read(&Secret::default()), None);
}
