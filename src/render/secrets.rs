//! The Secrets that every member holds: the engine's own, and those for its clients.

use jiff::Timestamp;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use serde_json::json;

use super::certificate::{self, Data, text};
use super::{Object, object};
use crate::api::{Client, EngineKind, labels};
use crate::engine::{self, Site, credential};
use crate::names::ClusterKey;
use crate::pki;
use crate::plan::{Layout, Secrets};

const SECRETS: &str = "secrets.json";
const FLEET: &str = "fleet";

pub fn shared_secret_name(cluster: &ClusterKey) -> String {
    format!("{}-shared", cluster.name)
}

fn shared_client_name(cluster: &ClusterKey) -> String {
    format!("{}-client", cluster.name)
}

/// What a member needs to go on without the log. `fleet` is stored as it is.
pub fn shared_secret(cluster: &ClusterKey, secrets: &Secrets, fleet: &[u8]) -> Object {
    let data = Data::from([
        (SECRETS, text(&json!(secrets).to_string())),
        (FLEET, ByteString(fleet.to_vec())),
    ]);
    secret(cluster, &shared_secret_name(cluster), &data)
}

/// `None` if it is not as [`shared_secret`] wrote it.
pub fn read_shared_secret(secret: &Secret) -> Option<(Secrets, Vec<u8>)> {
    let data = secret.data.as_ref()?;
    let secrets = serde_json::from_slice(&data.get(SECRETS)?.0).ok()?;
    Some((secrets, data.get(FLEET)?.0.clone()))
}

/// One for each client, with all that it needs to connect. `live` finds a Secret by name, and the
/// certificate in that is kept while it serves.
pub fn client_secrets(
    cluster: &ClusterKey,
    layout: &Layout,
    live: impl Fn(&str) -> Option<Secret>,
    now: Timestamp,
) -> Result<Vec<Object>, pki::Error> {
    let (site, engine) = (Site::new(cluster, layout.shape), layout.shape.engine);
    // A client that knows every voter leaves a lost region at once, before any Service does.
    let voters = layout.brokers.iter().filter(|broker| broker.voter);
    let endpoints = voters.map(|broker| engine::of(engine).endpoint(&site, &broker.name));
    let mut common = login(engine, &layout.secrets);
    common.insert("endpoints", text(&Vec::from_iter(endpoints).join(",")));
    if !layout.entrances.is_empty() {
        let urls = (layout.entrances.iter()).map(|it| site.url(&it.host, it.port));
        common.insert("externalEndpoints", text(&Vec::from_iter(urls).join(",")));
    }

    let for_user = |name: &str, user: &str| {
        let mut data = certificate::for_client(user, &layout.secrets, live(name).as_ref(), now)?;
        data.extend(common.clone());
        Ok(secret(cluster, name, &data))
    };
    let shared =
        (layout.shared_user.as_ref()).map(|user| for_user(&shared_client_name(cluster), user));
    let own = layout.clients.iter().map(|(client, key)| {
        let mut secret = for_user(
            &cluster.client_secret_name(client),
            &Client::user(client, *key),
        )?;
        secret["metadata"]["labels"][labels::CLIENT] = json!(client);
        Ok(secret)
    });
    shared.into_iter().chain(own).collect()
}

/// Whether [`client_secrets`] has made it, at some time.
pub fn is_for_a_client(cluster: &ClusterKey, secret: &Object) -> bool {
    let metadata = &secret["metadata"];
    metadata["name"] == shared_client_name(cluster)
        || metadata["labels"][labels::CLIENT].is_string()
}

/// Empty for an engine with no superuser.
pub(super) fn login(engine: EngineKind, secrets: &Secrets) -> Data {
    let superuser = engine::of(engine).workload().superuser;
    superuser.map_or_else(Data::new, |name| {
        Data::from([
            (credential::USERNAME, text(name)),
            (credential::PASSWORD, text(&secrets.password)),
        ])
    })
}

pub(super) fn secret(cluster: &ClusterKey, name: &str, data: &Data) -> Object {
    let mut secret = object(cluster, "v1", "Secret", name);
    secret["data"] = json!(data);
    secret
}
