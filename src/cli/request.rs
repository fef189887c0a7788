//! Asks a member's active replica to carry out a command, and waits for its answer.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use jiff::Timestamp;
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use k8s_openapi::api::coordination::v1::Lease;
use kube::api::{DeleteParams, PostParams};
use kube::{Api, ResourceExt};
use serde::de::DeserializeOwned;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::screen::age;
use super::waiting::announced;
use crate::api::{
    Command, Form, OperatorQuery, OperatorRequest, OperatorRequestSpec, OperatorRequestStatus,
    RequestPhase,
};
use crate::cluster::LEASE_NAME;
use crate::cluster::client::{describe, remedy};

/// Long enough for a standby to take over.
const PICK_UP_TIMEOUT: Duration = Duration::from_secs(20);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(100);
const PROGRESS_AFTER: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
#[error("cannot send the request: {cause}; this command needs {right}")]
pub struct Forbidden {
    cause: String,
    right: &'static str,
}

const TO_CHANGE: &str = "create, get and delete on operatorrequests.stretchplane.dev";
const TO_LOOK: &str = "the ClusterRole stretchplane-view";

/// Fails unless the command succeeded.
///
/// One that only looks goes as an OperatorQuery, unless the caller has only the right to change.
pub async fn ask(
    client: &kube::Client,
    command: &Command,
) -> anyhow::Result<OperatorRequestStatus> {
    let mut spec = OperatorRequestSpec::from(command);
    let mut needed = TO_CHANGE;
    if command.only_looks() {
        needed = TO_LOOK;
        match send::<OperatorQuery>(client, &spec).await {
            Ok(answer) => return answer,
            Err(error) if !is_forbidden(&error) => return Err(unsent(&error, needed)),
            Err(_) => {}
        }
    }
    spec.caller = announced("the API server", own_name(client)).await;
    let sent = send::<OperatorRequest>(client, &spec).await;
    sent.map_err(|error| unsent(&error, needed))?
}

/// The chart's admission policy refuses a request without it.
async fn own_name(client: &kube::Client) -> Option<String> {
    let reviews = Api::all(client.clone());
    let review = reviews
        .create(&PostParams::default(), &SelfSubjectReview::default())
        .await;
    review.ok()?.status?.user_info?.username
}

/// The outer error is for a request that was not created. However it ends, it is withdrawn.
async fn send<F: Form>(
    client: &kube::Client,
    spec: &OperatorRequestSpec,
) -> kube::Result<anyhow::Result<OperatorRequestStatus>> {
    let requests = Api::<F>::default_namespaced(client.clone());
    let request = serde_json::from_value(json!({
        "metadata": {"generateName": format!("{}-", spec.command.to_lowercase())},
        "spec": spec,
    }));
    let (request, params) = (
        request.map_err(kube::Error::SerdeError)?,
        PostParams::default(),
    );
    let name = announced("the API server", requests.create(&params, &request))
        .await?
        .name_any();

    let answer = tokio::select! {
        answer = wait(client, &requests, &name) => answer,
        Ok(()) = tokio::signal::ctrl_c() => Err(anyhow!("interrupted; a command that had begun goes on")),
    };
    // The operator clears away what we cannot.
    let _ = requests.delete(&name, &DeleteParams::default()).await;
    Ok(answer)
}

/// The result of a command that looks for something.
pub async fn look_up<T: DeserializeOwned>(
    client: &kube::Client,
    command: &Command,
) -> anyhow::Result<T> {
    let answer = ask(client, command).await?;
    serde_json::from_value(answer.result.unwrap_or_default())
        .context("cannot read the operator's answer; use the command of the same version")
}

async fn wait(
    client: &kube::Client,
    requests: &Api<impl Form>,
    name: &str,
) -> anyhow::Result<OperatorRequestStatus> {
    let start = Instant::now();
    let mut shown = "";
    let mut running = false;
    loop {
        sleep(POLL_INTERVAL).await;
        match requests
            .get(name)
            .await
            .map(|request| request.answer().cloned())
        {
            Ok(Some(status)) => match status.phase {
                RequestPhase::Succeeded => return Ok(status),
                RequestPhase::Failed => bail!(status.message),
                RequestPhase::Running => running = true,
            },
            Ok(None) if start.elapsed() > PICK_UP_TIMEOUT => bail!(
                "no operator took the request within {PICK_UP_TIMEOUT:?}; check --namespace, \
                 and that a replica runs there"
            ),
            Err(error) if remedy(&error).is_some() => {
                bail!("cannot read the answer: {}", describe(&error))
            }
            Ok(None) | Err(_) => {}
        }
        if start.elapsed() > ANSWER_TIMEOUT {
            bail!(
                "no answer within {ANSWER_TIMEOUT:?}, so the command may or may not have been \
                 carried out; it is safe to run again"
            );
        }
        let progress = if running {
            "The operator is working on it..."
        } else {
            "Waiting for the operator..."
        };
        if start.elapsed() > PROGRESS_AFTER && shown != progress {
            if !running && let Some(cause) = vacancy(client).await {
                bail!(cause);
            }
            shown = progress;
            let _ = writeln!(io::stderr(), "{progress}");
        }
    }
}

/// Why nobody will answer, if the Lease shows it. That saves a long wait.
async fn vacancy(client: &kube::Client) -> Option<String> {
    let namespace = client.default_namespace();
    let leases = Api::<Lease>::default_namespaced(client.clone());
    let Some(lease) = leases.get_opt(LEASE_NAME).await.ok()? else {
        return Some(format!(
            "no operator has run in the namespace {namespace}; check --namespace, which is the \
             operator's and not a StretchCluster's"
        ));
    };
    let silence = Timestamp::now().duration_since(lease.spec?.renew_time?.0);
    (silence > PICK_UP_TIMEOUT.try_into().ok()?).then(|| {
        format!(
            "no operator has been active in the namespace {namespace} for {}; look at its pods, \
             or try another member's --context",
            age(silence)
        )
    })
}

fn is_forbidden(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status) if status.is_forbidden())
}

fn unsent(error: &kube::Error, right: &'static str) -> anyhow::Error {
    let cause = describe(error).trim().to_owned();
    if is_forbidden(error) {
        return Forbidden { cause, right }.into();
    }
    let remedy = remedy(error).unwrap_or("try the --context of a member that is up");
    anyhow!("cannot send the request: {cause}; {remedy}")
}
