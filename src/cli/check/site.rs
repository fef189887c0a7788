//! The facts of one cluster. Each is read by itself, so that one refusal hides no other.
//!
//! Nothing here needs a running operator, since a set-up fault often keeps it from starting.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{Pod, Secret};
use k8s_openapi::api::storage::v1::StorageClass;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::ApiResource;
use kube::{Api, Client, ResourceExt};
use serde::Deserialize;
use serde_json::Value;

use super::rights::{self, Right};
use crate::api::{self, Command, NamespaceConsent, Spec};
use crate::backup::store::{KEY_FILE, Keyring};
use crate::cli::contexts::{Presence, Reached};
use crate::cli::listing::{items, list, text};
use crate::cli::request::{self, Forbidden};
use crate::cli::{OPERATOR_LABEL, status, values};
use crate::cluster::Kind;
use crate::cluster::client::describe;
use crate::names::{ClusterKey, MemberName};
use crate::operator::GroupView;
use crate::pki::Certificate;
use crate::transport::Peer;

const STORE_SECRET: &str = "/spec/backup/secretName";
const ENCRYPTION_SECRET: &str = "/spec/backup/encryptionSecretName";

/// A fact, or why it could not be read.
pub type Fact<T> = Result<T, String>;

pub struct Site {
    pub context: String,
    /// The operator's.
    pub namespace: String,
    pub lacks_namespace: bool,
    /// Those of ours that are installed, by name.
    pub crds: Fact<BTreeMap<String, CustomResourceDefinition>>,
    pub installation: Fact<Option<Installation>>,
    /// Why the operator's pods are not running, as far as they say.
    pub pod_troubles: BTreeSet<String>,
    pub view: Fact<GroupView>,
    /// The group could not be seen for want of the caller's rights, so the operator may be fine.
    pub is_forbidden_to_ask: bool,
    pub tls_secret_name: String,
    pub tls_secret: Fact<Option<Secret>>,
    pub missing_rights: Fact<Vec<Right>>,
    pub copies: Fact<Vec<Value>>,
    pub namespaces: Fact<BTreeMap<String, NamespaceConsent>>,
    pub storage_classes: Fact<Vec<Value>>,
    /// Those that a `spec.backup` names, each with its namespace.
    pub missing_store_secrets: Fact<BTreeSet<(String, String)>>,
    /// What is in those of them that hold age identities.
    pub keyrings: Fact<BTreeMap<(String, String), anyhow::Result<Keyring>>>,
}

/// What the operator's Deployment says.
pub struct Installation {
    pub member: Option<MemberName>,
    pub peers: Vec<Peer>,
    pub service_account: String,
    /// The namespaces that it manages, its own among them. Empty for all.
    pub watched: BTreeSet<String>,
    tls_secret: Option<String>,
}

impl Site {
    pub async fn examine(reached: &Reached) -> Self {
        let client = &reached.client;
        let namespace = client.default_namespace();
        let deployments = ours::<Deployment>(client).await;
        let installation = deployments.map(|all| all.first().map(Installation::read));
        let installed = installation.as_ref().ok().and_then(Option::as_ref);
        let tls_secret_name = installed.and_then(|it| it.tls_secret.as_deref());
        let tls_secret_name = tls_secret_name.unwrap_or("stretchplane-tls").to_owned();

        let secrets = Api::<Secret>::default_namespaced(client.clone());
        let missing_rights = async {
            let installed = installed.ok_or("found no Deployment that names a service account")?;
            let missing =
                rights::missing(client, &installed.service_account, &installed.watched).await;
            missing.map_err(cause)
        };
        let (namespaces, classes) = (
            Kind::Namespace.resource(),
            ApiResource::erase::<StorageClass>(&()),
        );
        let (crds, pods, view, tls_secret, missing_rights, copies, namespaces, classes) = tokio::join!(
            crds(client),
            ours::<Pod>(client),
            request::look_up::<GroupView>(client, &Command::DescribeGroup),
            secrets.get_opt(&tls_secret_name),
            missing_rights,
            status::copies(client),
            list(client, &namespaces, None, ""),
            list(client, &classes, None, ""),
        );
        let known = copies.as_deref().unwrap_or_default();
        let consent = |it: &Value| {
            (
                text(it, "/metadata/name").to_owned(),
                NamespaceConsent::of(it),
            )
        };
        Self {
            context: reached.context.clone(),
            namespace: namespace.to_owned(),
            lacks_namespace: reached.presence == Presence::Missing,
            crds: crds.map_err(cause),
            installation,
            pod_troubles: pods.iter().flatten().filter_map(trouble).collect(),
            is_forbidden_to_ask: view.as_ref().is_err_and(anyhow::Error::is::<Forbidden>),
            view: view.map_err(|error| format!("{error:#}")),
            tls_secret: tls_secret.map_err(cause),
            tls_secret_name,
            missing_rights,
            missing_store_secrets: missing_store_secrets(client, known).await.map_err(cause),
            keyrings: keyrings(client, known).await.map_err(cause),
            copies,
            namespaces: (namespaces.map(|all| all.iter().map(consent).collect())).map_err(cause),
            storage_classes: classes.map_err(cause),
        }
    }

    pub fn installed(&self) -> Option<&Installation> {
        self.installation.as_ref().ok()?.as_ref()
    }

    /// The name under which the operator runs, or would.
    pub fn member(&self) -> Option<&MemberName> {
        let running = self.view.as_ref().ok().map(|view| &view.here.member);
        running.or_else(|| self.installed()?.member.as_ref())
    }

    pub fn is(&self, member: &MemberName) -> bool {
        self.member() == Some(member)
    }

    /// What its own copy says.
    pub fn spec_of(&self, key: &ClusterKey) -> Option<Spec> {
        let is_it = |copy: &&Value| {
            *text(copy, "/metadata/namespace") == *key.namespace
                && *text(copy, "/metadata/name") == *key.name
        };
        Spec::deserialize(&self.copies.iter().flatten().find(is_it)?["spec"]).ok()
    }

    pub fn watches(&self, namespace: &str) -> bool {
        self.installed()
            .is_none_or(|it| it.watched.is_empty() || it.watched.contains(namespace))
    }

    pub fn tls_file(&self, key: &str) -> Option<&[u8]> {
        let data = self.tls_secret.as_ref().ok()?.as_ref()?.data.as_ref()?;
        Some(&data.get(key)?.0)
    }

    pub fn certificate(&self) -> Option<Certificate> {
        Certificate::from_pem(self.tls_file("tls.crt")?).ok()
    }
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.member() {
            Some(member) if member.as_str() != self.context => {
                write!(f, "{member} (context {})", self.context)
            }
            _ => f.write_str(&self.context),
        }
    }
}

impl Installation {
    fn read(deployment: &Value) -> Self {
        let pod = &deployment["spec"]["template"]["spec"];
        let arguments = items(pod, "/containers").iter();
        let arguments = arguments.flat_map(|container| items(container, "/args"));
        let arguments: Vec<_> = arguments.filter_map(Value::as_str).collect();
        let flag = |name: &'static str| {
            let joined = arguments.iter();
            let joined = joined.filter_map(move |it| it.strip_prefix(name)?.strip_prefix('='));
            let apart = arguments.windows(2).filter(move |pair| pair[0] == name);
            joined.chain(apart.map(|pair| pair[1]))
        };
        let peers = flag("--peer").filter_map(|text| values::peers(text).ok());
        let listed = flag("--watch-namespace")
            .flat_map(|names| names.split(','))
            .map(str::trim);
        let mut watched =
            BTreeSet::from_iter(listed.filter(|name| !name.is_empty()).map(str::to_owned));
        if !watched.is_empty() {
            watched.insert(text(deployment, "/metadata/namespace").to_owned());
        }
        let mut volumes = items(pod, "/volumes").iter();
        let tls = volumes.find(|volume| volume["name"] == "tls");
        Self {
            member: flag("--member").find_map(|text| values::member(text).ok()),
            peers: peers.flat_map(|flag| flag.0).collect(),
            watched,
            service_account: (pod["serviceAccountName"].as_str())
                .unwrap_or("default")
                .to_owned(),
            tls_secret: tls.and_then(|tls| Some(tls["secret"]["secretName"].as_str()?.to_owned())),
        }
    }
}

async fn ours<K: kube::Resource<DynamicType = ()>>(client: &Client) -> Fact<Vec<Value>> {
    let (resource, namespace) = (ApiResource::erase::<K>(&()), client.default_namespace());
    let listed = list(client, &resource, Some(namespace), OPERATOR_LABEL).await;
    listed.map_err(cause)
}

/// The Secrets that a field names, each with its namespace.
fn named<'a>(copies: &'a [Value], field: &str) -> BTreeSet<(&'a str, &'a str)> {
    let named = (copies.iter()).map(|copy| (text(copy, "/metadata/namespace"), text(copy, field)));
    named.filter(|(_, name)| !name.is_empty()).collect()
}

async fn missing_store_secrets(
    client: &Client,
    copies: &[Value],
) -> kube::Result<BTreeSet<(String, String)>> {
    let mut missing = BTreeSet::new();
    for (namespace, name) in &named(copies, STORE_SECRET) | &named(copies, ENCRYPTION_SECRET) {
        let secrets = Api::<Secret>::namespaced(client.clone(), namespace);
        if secrets.get_metadata_opt(name).await?.is_none() {
            missing.insert((namespace.to_owned(), name.to_owned()));
        }
    }
    Ok(missing)
}

async fn keyrings(
    client: &Client,
    copies: &[Value],
) -> kube::Result<BTreeMap<(String, String), anyhow::Result<Keyring>>> {
    let mut keyrings = BTreeMap::new();
    for (namespace, name) in named(copies, ENCRYPTION_SECRET) {
        let secrets = Api::<Secret>::namespaced(client.clone(), namespace);
        if let Some(secret) = secrets.get_opt(name).await? {
            let file = secret.data.and_then(|mut data| data.remove(KEY_FILE));
            let place = format!("{KEY_FILE} in the Secret {namespace}/{name}");
            let keyring = Keyring::parse(&file.unwrap_or_default().0, place);
            keyrings.insert((namespace.to_owned(), name.to_owned()), keyring);
        }
    }
    Ok(keyrings)
}

async fn crds(client: &Client) -> kube::Result<BTreeMap<String, CustomResourceDefinition>> {
    let api = Api::<CustomResourceDefinition>::all(client.clone());
    let mut found = BTreeMap::new();
    for name in api::crds(crate::engine::check_feature)
        .iter()
        .map(|crd| text(crd, "/metadata/name"))
    {
        found.extend(api.get_opt(name).await?.map(|crd| (crd.name_any(), crd)));
    }
    Ok(found)
}

fn trouble(pod: &Value) -> Option<String> {
    let mut conditions = items(pod, "/status/conditions").iter();
    let unscheduled = conditions.find(|it| it["type"] == "PodScheduled" && it["status"] == "False");
    if let Some(condition) = unscheduled {
        return Some(text(condition, "/message").to_owned());
    }
    items(pod, "/status/containerStatuses")
        .iter()
        .find_map(|container| {
            let reason = container["state"]["waiting"]["reason"].as_str()?;
            let last_words = text(container, "/lastState/terminated/message")
                .lines()
                .last();
            let detail = last_words.unwrap_or(text(container, "/state/waiting/message"));
            Some(
                format!("{reason}: {detail}")
                    .trim_end_matches([':', ' '])
                    .to_owned(),
            )
        })
}

fn cause(error: kube::Error) -> String {
    describe(&error)
}
