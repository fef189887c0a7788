//! The CRDs, with the rules by which the API server refuses a bad manifest.

use kube::CustomResourceExt;
use serde_json::{Value, json};

use super::{
    Client, Command, EngineKind, Feature, NodePool, OperatorQuery, OperatorRequest, StretchCluster,
};

/// CEL's own `format.qualifiedName()` came only with Kubernetes 1.32.
const QUALIFIED_NAME: &str =
    "^([a-z0-9][-a-z0-9.]{0,252}/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$";

/// Refuses a field, by the name that it is given, in an engine that lacks its feature.
pub type CheckFeature = fn(EngineKind, Feature, &str) -> Result<(), String>;

pub fn crds(check: CheckFeature) -> [Value; 4] {
    [
        stretch_cluster(check),
        json!(NodePool::crd()),
        json!(OperatorRequest::crd()),
        query(),
    ]
}

/// Every CRD, as YAML documents.
pub fn crds_yaml(check: CheckFeature) -> String {
    crds(check)
        .iter()
        .map(|crd| serde_saphyr::to_string(crd).expect("a CRD serializes as YAML"))
        .collect::<Vec<_>>()
        .join("---\n")
}

/// A viewer can make one, so it must not be able to hold much.
fn query() -> Value {
    let mut crd = json!(OperatorQuery::crd());
    let root = &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
    let fields = &mut root["properties"]["spec"]["properties"];
    fields["command"]["maxLength"] = json!(63);
    fields["arguments"]["maxProperties"] = json!(4);
    fields["arguments"]["additionalProperties"]["maxLength"] = json!(Command::MAX_MANIFEST_BYTES);
    crd
}

fn stretch_cluster(check: CheckFeature) -> Value {
    let mut crd = json!(StretchCluster::crd());
    let root = &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
    root["properties"]["metadata"] =
        json!({"type": "object", "properties": {"name": {"type": "string", "maxLength": 50}}});
    validate(
        root,
        "self.metadata.name.matches('^[a-z]([-a-z0-9]*[a-z0-9])?$')",
        "the name becomes a Service's: start it with a letter, and use only lower-case letters, digits and '-'",
    );
    // A StatefulSet with a longer name is accepted, and then fails to make pods.
    validate(
        root,
        "self.spec.pools.all(p, size(self.metadata.name) + size(p.name) <= 51)",
        "the name and a pool's name make a StatefulSet's name: together they may have 51 characters",
    );

    constrain_spec(&mut root["properties"]["spec"], check);
    // Without a default, tools take an object that no operator has seen yet for a healthy one.
    let status = &mut root["properties"]["status"];
    status["default"] = json!({"observedGeneration": -1});
    status["properties"]["observedGeneration"]["default"] = json!(-1);
    key_list(&mut status["properties"]["conditions"], "type");
    crd
}

fn constrain_spec(spec: &mut Value, check: CheckFeature) {
    for (value, field) in [
        ("SELF.engine", "engine"),
        (
            "(has(SELF.networking) && has(SELF.networking.mode) ? SELF.networking.mode : 'Flat')",
            "networking.mode",
        ),
        ("SELF.?tls.?enabled.orValue(true)", "tls.enabled"),
    ] {
        validate(
            spec,
            &format!(
                "{} == {}",
                value.replace("SELF", "self"),
                value.replace("SELF", "oldSelf")
            ),
            &format!("{field} cannot be changed; make a new StretchCluster and move the data"),
        );
    }
    for engine in EngineKind::ALL {
        for field in ["backup", "source"] {
            if let Err(message) = check(engine, Feature::Backups, field) {
                validate(
                    spec,
                    &format!("self.engine != {} || !has(self.{field})", json!(engine)),
                    &message,
                );
            }
        }
    }
    constrain_clients(spec);
    validate(
        &mut spec["properties"]["preferredLeaders"],
        "self.all(a, self.exists_one(b, a == b))",
        "name each member once",
    );
    validate(
        &mut spec["properties"]["source"],
        "[has(self.backup), has(self.snapshot), has(self.server)].exists_one(it, it) || \
         (!has(self.backup) && !has(self.snapshot) && !has(self.server) && \
         size(self.?ignoreLineages.orValue([])) > 0)",
        "set exactly one of backup, snapshot and server, or ignoreLineages alone",
    );
    constrain_overridable(spec);

    let pools = &mut spec["properties"]["pools"];
    validate(
        pools,
        "self.all(p, self.exists_one(q, q.name == p.name))",
        "each pool needs a name of its own",
    );
    validate(
        pools,
        "self.exists(p, p.replicas > 0)",
        "at least one pool needs a broker; to stop the engine, delete the StretchCluster",
    );
    validate(
        pools,
        "self.map(p, p.replicas).sum() <= 64",
        "a StretchCluster may have 64 brokers at most",
    );
    constrain_overridable(&mut pools["items"]);
    forbid_null(spec);
}

fn constrain_clients(spec: &mut Value) {
    validate(
        spec,
        "self.?tls.?enabled.orValue(true) || \
         (size(self.?clients.orValue([])) == 0 && self.?sharedClient.orValue(true))",
        "clients and sharedClient need TLS, as a client is known by its certificate",
    );
    let clients = &mut spec["properties"]["clients"];
    validate(
        clients,
        "self.all(a, self.exists_one(b, a.name == b.name))",
        "each client needs a name of its own",
    );
    validate(
        &mut clients["items"]["properties"]["name"],
        &format!(
            "self != '{}' && self != '{}'",
            Client::OPERATOR,
            Client::SHARED
        ),
        "root and client are reserved names",
    );
    validate(
        &mut clients["items"]["properties"]["grants"]["items"],
        "has(self.prefix) != has(self.database)",
        "a grant has either a prefix or a database",
    );
}

/// The fields that both the spec and a pool have.
fn constrain_overridable(parent: &mut Value) {
    let fields = &mut parent["properties"];
    validate(
        &mut fields["storage"]["properties"]["size"],
        // Before Kubernetes 1.34, reading what may be a number or a string is too costly for a
        // rule, and comparing it is not. The planner refuses the rarer spellings of zero.
        "self != 0 && !(self in ['0', '0Ki', '0Mi', '0Gi', '0Ti', '0k', '0M', '0G', '0T'])",
        "a volume's size must be above zero",
    );

    for amounts in ["requests", "limits"] {
        allow_fractions(&mut fields["resources"]["properties"][amounts]["additionalProperties"]);
    }

    let annotations = &mut fields["externalService"]["properties"]["annotations"];
    constrain_keys(annotations);
    validate(
        annotations,
        "self.all(key, !key.startsWith('stretchplane.dev/'))",
        "annotations under stretchplane.dev/ are set by the operator",
    );

    let pod = &mut fields["podTemplate"]["properties"];
    for field in pod
        .as_object_mut()
        .into_iter()
        .flat_map(|pod| pod.values_mut())
    {
        // Kubernetes' own descriptions would take the CRD past what `kubectl apply` can store.
        field
            .as_object_mut()
            .into_iter()
            .flat_map(|field| field.values_mut())
            .for_each(drop_descriptions);
    }
    for field in ["labels", "nodeSelector"] {
        pod[field]["additionalProperties"]["maxLength"] = json!(63);
        pod[field]["additionalProperties"]["pattern"] =
            json!("^([A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?)?$");
    }
    for field in ["labels", "annotations", "nodeSelector"] {
        constrain_keys(&mut pod[field]);
    }
    validate(
        &mut pod["labels"],
        "self.all(key, !key.startsWith('stretchplane.dev/'))",
        "labels under stretchplane.dev/ are set by the operator",
    );
}

fn constrain_keys(map: &mut Value) {
    map["maxProperties"] = json!(64);
    validate(
        map,
        &format!("self.all(key, key.matches('{QUALIFIED_NAME}'))"),
        "a key must be a name of up to 63 characters, with an optional DNS prefix and '/'",
    );
}

/// A pod takes `cpu: 0.5` unquoted. No schema has a type for a number or a string, so this one
/// goes without, and what is neither is left to the planner to refuse.
fn allow_fractions(quantity: &mut Value) {
    if let Value::Object(fields) = quantity {
        fields.remove("x-kubernetes-int-or-string");
        fields.insert("x-kubernetes-preserve-unknown-fields".into(), true.into());
    }
}

fn validate(schema: &mut Value, rule: &str, message: &str) {
    let rules = &mut schema["x-kubernetes-validations"];
    let mut all = rules.as_array().cloned().unwrap_or_default();
    all.push(json!({"rule": rule, "message": message}));
    *rules = all.into();
}

fn key_list(schema: &mut Value, key: &str) {
    schema["x-kubernetes-list-type"] = json!("map");
    schema["x-kubernetes-list-map-keys"] = json!([key]);
}

fn drop_descriptions(schema: &mut Value) {
    if let Value::Object(fields) = schema {
        fields.retain(|key, value| !(key == "description" && value.is_string()));
        fields.values_mut().for_each(drop_descriptions);
    }
}

/// The API server drops a null from a field that is not nullable, so `tls:` with nothing after
/// it is the same spec as one without that line.
fn forbid_null(schema: &mut Value) {
    if let Value::Object(fields) = schema {
        fields.remove("nullable");
        if let Some(Value::Array(choices)) = fields.get_mut("enum") {
            choices.retain(|choice| !choice.is_null());
        }
        fields.values_mut().for_each(forbid_null);
    }
}
