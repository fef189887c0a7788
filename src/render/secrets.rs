//! The Secrets of a whole engine: its own, and those for its clients.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use super::certificate::{self, Data, text};
use super::meta::{Object, metadata, object};
use crate::api::{EngineKind, Feature, RawSpec, labels};
use crate::credentials::credential;
use crate::engine::{self, Site};
use crate::names::ClusterKey;
use crate::pki;
use crate::plan::{ClientSecret, Holder, Layout, Secrets};

const SECRETS: &str = "secrets.json";
const FLEET: &str = "fleet";
const SPEC: &str = "spec.json";

/// What a member needs to go on without the log. One with no pool has only the fleet, by which it
/// can tell a new group that the engine exists.
#[derive(Debug, PartialEq)]
pub struct Shared {
    /// As JSON, which is read only to adopt the engine.
    pub fleet: String,
    pub secrets: Option<Secrets>,
    pub spec: Option<RawSpec>,
}

impl Shared {
    pub fn name(cluster: &ClusterKey) -> String {
        format!("{}-shared", cluster.name)
    }

    pub fn secret(&self, cluster: &ClusterKey) -> Object {
        let mut data = Data::from([(FLEET, text(&self.fleet))]);
        data.extend(
            self.secrets
                .iter()
                .map(|it| (SECRETS, text(&object(it).to_string()))),
        );
        data.extend(
            self.spec
                .iter()
                .map(|it| (SPEC, text(&it.to_value().to_string()))),
        );
        secret(metadata(cluster, &Self::name(cluster)), data)
    }

    /// `None` if it is not as [`Self::secret`] wrote it.
    pub fn read(secret: &Secret) -> Option<Self> {
        let file = |name: &str| Some(secret.data.as_ref()?.get(name)?.0.as_slice());
        Some(Self {
            fleet: String::from_utf8(file(FLEET)?.to_vec()).ok()?,
            secrets: file(SECRETS).map(serde_json::from_slice).transpose().ok()?,
            spec: file(SPEC)
                .and_then(|json| serde_json::from_slice(json).ok())
                .map(RawSpec::new),
        })
    }
}

/// All that a client needs to connect. `live` finds a Secret by its namespace and name, and the
/// certificate in that is kept while it serves.
pub fn client_secret(
    cluster: &ClusterKey,
    layout: &Layout,
    wanted: &ClientSecret,
    live: impl Fn(&str, &str) -> Option<Secret>,
    now: Timestamp,
) -> Result<Object, pki::Error> {
    let ClientSecret {
        client, namespace, ..
    } = wanted;
    let (site, engine) = (
        Site::new(cluster, layout.shape),
        engine::of(layout.shape.engine),
    );
    let name = (client.as_ref()).map_or_else(
        || cluster.shared_client_secret_name(),
        |it| cluster.client_secret_name(it),
    );
    let mut data = match engine.has(Feature::Roles) {
        true => {
            let authority = layout
                .secrets
                .authority_for(Holder::Client)
                .map(|it| (credential::CLIENT_FACING.authority, it.certificate));
            engine
                .login(&site, layout, wanted)
                .into_iter()
                .chain(authority)
                .map(|(key, value)| (key, text(&value)))
                .collect()
        }
        false => with_certificate(&site, layout, wanted, live(namespace, &name).as_ref(), now)?,
    };
    if let Some(trusted) = data.get_mut(credential::CLIENT_FACING.authority) {
        trusted.0.extend(layout.secrets.chains().bytes());
    }
    // A client that knows every voter leaves a lost region at once, before any Service does.
    let voters = layout.brokers.iter().filter(|broker| broker.voter);
    let endpoints = voters.map(|broker| engine.endpoint(&site, &broker.name));
    data.insert("endpoints", text(&Vec::from_iter(endpoints).join(",")));
    let mut metadata = metadata(cluster, &name);
    metadata.namespace = Some(namespace.clone());
    let mark = client
        .clone()
        .map(|client| (labels::CLIENT.to_owned(), client));
    metadata.labels.get_or_insert_default().extend(mark);
    Ok(secret(metadata, data))
}

fn with_certificate(
    site: &Site,
    layout: &Layout,
    ClientSecret { client, user, .. }: &ClientSecret,
    live: Option<&Secret>,
    now: Timestamp,
) -> Result<Data, pki::Error> {
    let mut data = login(layout.shape.engine, user, &layout.secrets);
    // A client that signs in by password, as at etcd's JSON gateway, is refused if its certificate names anybody.
    let common_name = if client.is_some() && !data.is_empty() {
        ""
    } else {
        user
    };
    data.extend(certificate::for_client(
        common_name,
        &layout.secrets,
        live,
        now,
    )?);
    if !layout.external_addresses.is_empty() {
        let urls = (layout.external_addresses.iter()).map(|it| site.url(&it.host, it.port));
        data.insert("externalEndpoints", text(&Vec::from_iter(urls).join(",")));
    }
    Ok(data)
}

/// Whether [`client_secret`] has made it, at some time.
pub fn is_for_a_client(cluster: &ClusterKey, secret: &Object) -> bool {
    let metadata = &secret["metadata"];
    metadata["name"] == cluster.shared_client_secret_name()
        || metadata["labels"][labels::CLIENT].is_string()
}

/// Empty for a user that signs in by its certificate alone.
pub(super) fn login(engine: EngineKind, user: &str, secrets: &Secrets) -> Data {
    let superuser = engine::of(engine).workload().superuser;
    let password = secrets
        .passwords
        .get(user)
        .or(superuser.map(|_| &secrets.password));
    password.map_or_else(Data::new, |password| {
        Data::from([
            (credential::USERNAME, text(superuser.unwrap_or(user))),
            (credential::PASSWORD, text(password)),
        ])
    })
}

pub(super) fn secret(metadata: ObjectMeta, data: Data) -> Object {
    let data = data
        .into_iter()
        .map(|(file, contents)| (file.to_owned(), contents));
    object(&Secret {
        metadata,
        data: Some(data.collect()),
        ..Secret::default()
    })
}
