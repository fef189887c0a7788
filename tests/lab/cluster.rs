//! An administrator's view of one Kubernetes cluster, in either tier.
//!
//! Reads go straight to the API server, since they are polled. Applying goes through the real
//! `kubectl`, since what it adds to an object is part of what we must get along with.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use http::{Method, Request, header};
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use serde_json::{Value, json};

use super::{Lab, PATIENCE, Result, Run, eventually};

const REQUEST_DEADLINE: Duration = Duration::from_secs(20);

/// Where each resource is served, by its plural. Any other is named `GROUP/VERSION/PLURAL`.
const GROUPS: &[(&str, &[&str])] = &[
    (
        "stretchplane.dev/v1alpha1",
        &["stretchclusters", "nodepools"],
    ),
    (
        "admissionregistration.k8s.io/v1",
        &[
            "mutatingwebhookconfigurations",
            "validatingadmissionpolicies",
            "validatingadmissionpolicybindings",
            "validatingwebhookconfigurations",
        ],
    ),
    ("apps/v1", &["deployments", "replicasets", "statefulsets"]),
    ("apiextensions.k8s.io/v1", &["customresourcedefinitions"]),
    ("coordination.k8s.io/v1", &["leases"]),
    ("discovery.k8s.io/v1", &["endpointslices"]),
    ("policy/v1", &["poddisruptionbudgets"]),
    ("storage.k8s.io/v1", &["storageclasses"]),
];

/// One cluster. Objects are JSON, and are addressed by a plural such as `"secrets"`, a namespace
/// (empty for all of them, or none) and a name.
#[derive(Clone)]
pub struct Cluster {
    /// The member's name, which is also its kubeconfig's context.
    pub name: Arc<str>,
    kubeconfig: PathBuf,
    client: Client,
    pub(super) lab: Lab,
}

impl Cluster {
    pub(super) async fn connect(lab: &Lab, name: &str, kubeconfig: PathBuf) -> Result<Self> {
        Ok(Self {
            name: name.into(),
            client: client(Kubeconfig::read_from(&kubeconfig)?).await?,
            kubeconfig,
            lab: lab.clone(),
        })
    }

    /// The administrator's kubeconfig.
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// A kubeconfig with only the rights of the chart's service account.
    pub fn operators_kubeconfig(&self) -> Result<PathBuf> {
        self.kubeconfig_of("system:serviceaccount:stretchplane:stretchplane")
    }

    /// A kubeconfig with only the rights of that user.
    pub fn kubeconfig_of(&self, user: &str) -> Result<PathBuf> {
        let mut config: Value = serde_json::from_slice(&std::fs::read(&self.kubeconfig)?)?;
        config["users"][0]["user"]["as"] = user.into();
        let name = format!("{}-{}.kubeconfig", self.name, user.replace(':', "-"));
        self.lab.write(&name, config.to_string())
    }

    /// Its minor version: 34 for Kubernetes 1.34.
    pub async fn minor_version(&self) -> Result<u32> {
        let version = self.request(Method::GET, "/version", None).await?;
        Ok(version["minor"]
            .as_str()
            .context("it has no version")?
            .parse()?)
    }

    /// A client with the administrator's rights, which retries nothing.
    pub fn client(&self) -> Client {
        self.client.clone()
    }

    /// A program of the lab's, such as `kubectl` or `helm`, with `KUBECONFIG` set to this cluster.
    pub fn tool(&self, name: &str) -> Result<Command> {
        let mut command = self.lab.tool(name)?;
        command.env("KUBECONFIG", &self.kubeconfig);
        Ok(command)
    }

    /// The binary under test, with `KUBECONFIG` set to this cluster.
    pub fn stretchplane(&self) -> Command {
        let mut command = self.lab.stretchplane();
        command.env("KUBECONFIG", &self.kubeconfig);
        command
    }

    /// What a `kubectl` command that must succeed prints.
    pub async fn kubectl(&self, arguments: &[&str]) -> Result<String> {
        self.tool("kubectl")?.args(arguments).run().await
    }

    /// `kubectl apply`. The error of a refusal holds the API server's message.
    pub async fn apply(&self, yaml: &str) -> Result {
        let mut kubectl = self.tool("kubectl")?;
        kubectl.args(["apply", "-f", "-"]).run_with(yaml).await?;
        Ok(())
    }

    /// One object.
    pub async fn get(&self, plural: &str, namespace: &str, name: &str) -> Result<Value> {
        let found = self.find(plural, namespace, name).await?;
        found.with_context(|| format!("{} has no {plural} {namespace}/{name}", self.name))
    }

    /// One object, if it exists.
    pub async fn find(&self, plural: &str, namespace: &str, name: &str) -> Result<Option<Value>> {
        let path = format!("{}/{name}", collection(plural, namespace));
        unless_missing(self.request(Method::GET, &path, None).await)
    }

    /// The objects that a label selector picks. An empty one picks all.
    pub async fn list(&self, plural: &str, namespace: &str, labels: &str) -> Result<Vec<Value>> {
        let path = format!("{}?labelSelector={labels}", collection(plural, namespace));
        let mut list = self.request(Method::GET, &path, None).await?;
        Ok(serde_json::from_value(list["items"].take())?)
    }

    /// Creates an object, without the cost of starting `kubectl`.
    pub async fn create(&self, plural: &str, namespace: &str, object: &Value) -> Result<Value> {
        let path = collection(plural, namespace);
        self.request(Method::POST, &path, Some(object)).await
    }

    /// Applies a JSON merge patch. To patch a subresource, name it too: `"orders/status"`.
    pub async fn patch(
        &self,
        plural: &str,
        namespace: &str,
        name: &str,
        patch: &Value,
    ) -> Result<Value> {
        let path = format!("{}/{name}", collection(plural, namespace));
        self.request(Method::PATCH, &path, Some(patch)).await
    }

    /// Asks for an object's deletion, and does not wait for it. One that is missing is fine.
    pub async fn delete(&self, plural: &str, namespace: &str, name: &str) -> Result {
        let path = format!("{}/{name}", collection(plural, namespace));
        unless_missing(self.request(Method::DELETE, &path, None).await)?;
        Ok(())
    }

    /// Creates a namespace, unless it exists.
    pub async fn create_namespace(&self, name: &str) -> Result {
        if self.find("namespaces", "", name).await?.is_none() {
            let namespace = json!({"metadata": {"name": name}});
            self.create("namespaces", "", &namespace).await?;
        }
        Ok(())
    }

    /// Applies CustomResourceDefinitions, and waits until they are served.
    pub async fn install_crds(&self, yaml: &str) -> Result {
        let mut kubectl = self.tool("kubectl")?;
        // On the client's side the larger ones overflow the last-applied annotation.
        kubectl.args([
            "apply",
            "--server-side",
            "--force-conflicts",
            "--validate=false",
        ]);
        let names = kubectl.args(["-o=name", "-f=-"]).run_with(yaml).await?;
        for (_, name) in names.lines().filter_map(|line| line.split_once('/')) {
            eventually(&format!("{name} to be served"), PATIENCE, async || {
                let crd = self.get("customresourcedefinitions", "", name).await?;
                ensure!(condition(&crd, "Established")["status"] == "True");
                Ok(())
            })
            .await?;
        }
        Ok(())
    }

    /// The body of any page of the API server's, such as `/metrics`.
    pub async fn text(&self, path: &str) -> Result<String> {
        self.send(Request::get(path).body(Vec::new())?).await
    }

    /// Any request, with JSON both ways.
    pub async fn request(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Value> {
        let format = match method {
            Method::PATCH => "application/merge-patch+json",
            _ => "application/json",
        };
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header(header::CONTENT_TYPE, format)
            .body(body.map(Value::to_string).unwrap_or_default().into())?;
        // An API server says this for a moment after it starts, or gains a CRD.
        let answer = eventually("the API server's storage", PATIENCE, async || {
            match self.send(Request::clone(&request)).await {
                Err(error) if format!("{error:#}").contains("(re)initializing") => Err(error),
                answer => Ok(answer),
            }
        });
        Ok(serde_json::from_str(&answer.await??)?)
    }

    async fn send(&self, request: Request<Vec<u8>>) -> Result<String> {
        let what = format!("{} {} in {}", request.method(), request.uri(), self.name);
        let answer = tokio::time::timeout(REQUEST_DEADLINE, self.client.request_text(request));
        answer.await.context(what.clone())?.context(what)
    }
}

/// An object's status condition of this type, or null.
pub fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    condition_in(&object["status"], kind)
}

/// Whether a status has every condition in a list such as `"Ready=False Stalled=True/DataLost"`,
/// where a reason may follow the slash.
///
/// # Panics
/// If the list is malformed.
pub fn is_in_state(status: &Value, state: &str) -> bool {
    state.split_whitespace().all(|term| {
        let (kind, wanted) = term.split_once('=').expect("TYPE=STATUS[/REASON]");
        let condition = condition_in(status, kind);
        match wanted.split_once('/') {
            Some((wanted, reason)) => {
                condition["status"] == wanted && condition["reason"] == reason
            }
            None => condition["status"] == wanted,
        }
    })
}

fn condition_in<'a>(status: &'a Value, kind: &str) -> &'a Value {
    let mut conditions = status["conditions"].as_array().into_iter().flatten();
    let found = conditions.find(|condition| condition["type"] == kind);
    found.unwrap_or(&Value::Null)
}

async fn client(kubeconfig: Kubeconfig) -> Result<Client> {
    let options = KubeConfigOptions::default();
    let mut config = Config::from_custom_kubeconfig(kubeconfig, &options).await?;
    config.default_retry = false;
    config.proxy_url = None;
    Ok(config.try_into()?)
}

pub(super) fn collection(resource: &str, namespace: &str) -> String {
    let known = || {
        let (group, _) = GROUPS.iter().find(|(_, all)| all.contains(&resource))?;
        Some((*group, resource))
    };
    let (root, plural) = match resource.rsplit_once('/').or_else(known) {
        Some((group, plural)) => (format!("/apis/{group}"), plural),
        None => ("/api/v1".into(), resource),
    };
    match namespace {
        "" => format!("{root}/{plural}"),
        _ => format!("{root}/namespaces/{namespace}/{plural}"),
    }
}

fn unless_missing(answer: Result<Value>) -> Result<Option<Value>> {
    match answer {
        Ok(object) => Ok(Some(object)),
        Err(error) => match error.downcast_ref() {
            Some(kube::Error::Api(status)) if status.code == 404 => Ok(None),
            _ => Err(error),
        },
    }
}
