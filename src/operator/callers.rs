//! Who has sent a request, and whether the API server vouches for that.
//!
//! An API server does not record who created an object. So the sender writes its own name into the
//! request, and the chart's admission policy refuses any name that is not the sender's.

use kube::api::PostParams;
use kube::{Api, Client};

use crate::api::{Command, OperatorRequest, OperatorRequestSpec};
use crate::names::MemberName;
use crate::plan::journal::{Asker, Basis};

/// As in the chart. The API server names a policy when it refuses something for it.
const POLICY: &str = "'stretchplane-callers'";

pub async fn identify(client: &Client, member: &MemberName, caller: Option<String>) -> Asker {
    let is_verified = caller.is_some() && refuses_a_false_name(client).await;
    Asker {
        member: member.clone(),
        name: caller,
        basis: if is_verified {
            Basis::Verified
        } else {
            Basis::Claimed
        },
    }
}

/// A policy can exist and do nothing, as when its binding is gone. So this tries it, in a dry run.
async fn refuses_a_false_name(client: &Client) -> bool {
    let spec = OperatorRequestSpec {
        caller: Some("stretchplane:not-the-sender".to_owned()),
        ..OperatorRequestSpec::from(&Command::Describe)
    };
    let dry_run = PostParams {
        dry_run: true,
        ..PostParams::default()
    };
    let requests = Api::default_namespaced(client.clone());
    let answer = requests
        .create(&dry_run, &OperatorRequest::new("trial", spec))
        .await;
    matches!(answer, Err(kube::Error::Api(status)) if status.message.contains(POLICY))
}
