//! Takes a manifest through all that applying it here would: the API server's checks in a dry run,
//! this member's report, and the leader's plan.

use anyhow::{Context, anyhow, ensure};
use http::Request;
use http::header::CONTENT_TYPE;
use kube::{Client, Resource};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::relay::{Question, Receipt, Relay};
use crate::api::{Command, StretchCluster};
use crate::cluster::Scope;
use crate::cluster::client::{describe, is_not_found, remedy};
use crate::cluster::dry_run::DryRunner;
use crate::controllers::{self, Forecaster};
use crate::names::{ClusterKey, MemberName};
use crate::plan::{Preview, Proposal, Records};

/// kubectl asks for strict validation too, so a misspelt field is refused and not dropped.
const DRY_RUN: &str = "?dryRun=All&fieldValidation=Strict&fieldManager=stretchplane-plan";

#[derive(Clone)]
pub struct Previews {
    pub client: Client,
    pub scope: Scope,
    pub relay: Relay,
    pub records: Records,
    pub forecaster: Forecaster,
}

/// A manifest, without what an API server adds to one.
#[derive(Deserialize)]
struct Manifest {
    metadata: Metadata,
    #[serde(flatten)]
    fields: Map<String, Value>,
}

#[derive(Deserialize)]
struct Metadata {
    namespace: String,
    name: String,
    #[serde(default)]
    labels: Value,
    #[serde(default)]
    annotations: Value,
}

/// What the API server would have stored.
#[derive(Deserialize)]
struct Admitted {
    spec: Value,
}

impl Previews {
    pub async fn of(&self, manifest: &str) -> anyhow::Result<Preview> {
        ensure!(
            manifest.len() <= Command::MAX_MANIFEST_BYTES,
            "the manifest is too large"
        );
        let mut manifest: Manifest =
            serde_json::from_str(manifest).context("cannot read the manifest")?;
        manifest.fields.remove("status");
        let Metadata {
            namespace, name, ..
        } = &manifest.metadata;
        // They become a part of a URL.
        for (field, text) in [("namespace", namespace), ("name", name)] {
            if !text
                .parse::<MemberName>()
                .is_ok_and(|label| label.to_string() == *text)
            {
                return Ok(Preview::refused(format!(
                    "metadata.{field} must have 1 to 63 lower-case letters, digits and '-'"
                )));
            }
        }
        let (key, here) = (ClusterKey::new(namespace, name), &self.relay.member);

        if !self.scope.has(namespace) {
            return Ok(Preview::refused(format!(
                "the operator in {here} does not watch the namespace {namespace}; add it to watchNamespaces"
            )));
        }
        let mut tried_in = namespace.as_str();
        let mut admitted = self.update(&manifest).await;
        if admitted.as_ref().is_err_and(is_not_found) {
            admitted = self.create(&manifest, tried_in).await;
        }
        // The same file may well create the namespace.
        if admitted.as_ref().is_err_and(is_not_found) {
            tried_in = self.client.default_namespace();
            admitted = self.create(&manifest, tried_in).await;
        }
        let spec = match admitted {
            Ok(admitted) => admitted.spec,
            Err(error) => return refusal(&error).map(Preview::refused),
        };

        let stored = self.records.get(&key);
        let record = stored.as_ref().and_then(|stored| stored.record().ok());
        let (dry_runner, tried_as) = (
            DryRunner(self.client.clone()),
            ClusterKey::new(tried_in, name),
        );
        let copy = controllers::propose(&dry_runner, &tried_as, spec, record).await?;
        let proposal = Proposal {
            key,
            member: here.clone(),
            copy,
        };
        let question = Question::Preview(proposal.clone());
        let mut preview = self
            .relay
            .ask_leader(question, || self.foresee(here, &proposal))
            .await?;
        if let Some(spec) = proposal
            .copy
            .spec
            .as_ref()
            .and_then(|it| it.parse().ok())
            .filter(|_| preview.refusal.is_none())
        {
            let unusable =
                controllers::foresee_authority(&self.client, &proposal.key, &spec, &self.records)
                    .await;
            preview.dead_end = preview.dead_end.or(unusable);
        }
        if tried_in != namespace {
            preview
                .notes
                .push(format!("{here} has no namespace {namespace} yet"));
        }
        Ok(preview)
    }

    /// The leader's part.
    pub async fn foresee(&self, from: &MemberName, proposal: &Proposal) -> Receipt<Preview> {
        match self.relay.check_is_member(from) {
            Ok(()) => Receipt::of(self.forecaster.foresee(proposal.clone()).await),
            Err(error) => Receipt::Failed(error.to_string()),
        }
    }

    /// A patch needs no resource version, so it cannot lose a race with a write of the status.
    async fn update(&self, manifest: &Manifest) -> kube::Result<Admitted> {
        let Metadata {
            namespace, name, ..
        } = &manifest.metadata;
        let mut fields = manifest.fields.clone();
        fields.entry("spec").or_insert(Value::Null);
        let set = |(field, value): (String, Value)| {
            let path = format!("/{}", field.replace('~', "~0").replace('/', "~1"));
            json!({"op": "add", "path": path, "value": value})
        };
        let url = format!(
            "{}/{name}{DRY_RUN}",
            StretchCluster::url_path(&(), Some(namespace))
        );
        let request = Request::patch(url).header(CONTENT_TYPE, "application/json-patch+json");
        self.send(request, fields.into_iter().map(set).collect())
            .await
    }

    async fn create(&self, manifest: &Manifest, namespace: &str) -> kube::Result<Admitted> {
        let Metadata {
            name,
            labels,
            annotations,
            ..
        } = &manifest.metadata;
        let mut object = Value::Object(manifest.fields.clone());
        object["metadata"] = json!({"name": name, "labels": labels, "annotations": annotations});
        let url = format!(
            "{}{DRY_RUN}",
            StretchCluster::url_path(&(), Some(namespace))
        );
        self.send(
            Request::post(url).header(CONTENT_TYPE, "application/json"),
            object,
        )
        .await
    }

    async fn send(&self, request: http::request::Builder, body: Value) -> kube::Result<Admitted> {
        let request = request.body(body.to_string().into());
        self.client
            .request(request.map_err(kube::Error::HttpError)?)
            .await
    }
}

/// The API server's words against the manifest. Any other failure is ours.
fn refusal(error: &kube::Error) -> anyhow::Result<String> {
    match error {
        kube::Error::Api(status)
            if matches!(status.code, 400 | 403 | 413 | 422)
                && !status.message.contains(" resource \"stretchclusters\"") =>
        {
            // For an unknown field in a patch, it quotes the whole object before it names the field.
            let unknown = status.message.rfind("strict decoding error");
            Ok(status.message[unknown.unwrap_or(0)..].to_owned())
        }
        _ => {
            let remedy = remedy(error).unwrap_or("try again");
            Err(anyhow!(
                "the operator cannot try the manifest on its API server: {}; {remedy}",
                describe(error)
            ))
        }
    }
}
