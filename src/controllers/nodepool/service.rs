//! Decides whether the client Service may send connections to a pod.
//!
//! An etcd that restarts without a quorum is ready, and yet every call to it hangs. So a broker gets
//! in only when it has answered since its container started. Later silence does not take it out: that
//! may be a NetworkPolicy against the operator alone, and the Service would be left empty.

use std::time::Duration;

use serde_json::{Value, json};

use super::pod::Pod;
use crate::api::labels;
use crate::engine::{self, Error};
use crate::render;

/// On a pod: its container's count of restarts when it was first heard to answer.
const ANSWERED: &str = "stretchplane.dev/answered";
const TIME_TO_ANSWER: Duration = Duration::from_secs(1);

pub struct Admission {
    /// The pod's labels and annotations that say so.
    pub marks: Value,
    /// It is ready and silent, and no watch will tell when that changes.
    pub is_awaited: bool,
}

pub async fn admit(pool: &render::Pool<'_>, pod: &Pod) -> anyhow::Result<Admission> {
    let metadata = &pod.value["metadata"];
    let broker = pool
        .spec
        .brokers
        .iter()
        .find(|it| it.name == *pod.object.name);
    let (may_serve, is_standby) = broker.map_or((false, false), |it| (it.serving, it.is_standby));
    // A manager's readiness says whether its broker can take clients.
    if engine::of(pool.site.shape.engine).workload().has_manager {
        let marks = json!({"labels": {labels::SERVING: may_serve.to_string(), labels::STANDBY: is_standby.to_string()}});
        return Ok(Admission {
            marks,
            is_awaited: false,
        });
    }
    let restarts = pod.container()["restartCount"].to_string();
    let answered = metadata["annotations"][ANSWERED].as_str();
    // An earlier version let it in without asking.
    let is_in = answered.is_none() && metadata["labels"][labels::SERVING] == "true";

    let mut has_answered = answered == Some(&restarts) || is_in;
    let is_due = may_serve && !has_answered && pod.is_ready();
    if is_due {
        let answer = pod.probe(pool, TIME_TO_ANSWER).await?;
        has_answered = matches!(answer, Some(Ok(_) | Err(Error::Denied(_))));
    }
    let mut marks = json!({"labels": {labels::SERVING: (may_serve && has_answered).to_string()}});
    if has_answered {
        marks["annotations"][ANSWERED] = json!(restarts);
    }
    Ok(Admission {
        marks,
        is_awaited: is_due && !has_answered,
    })
}
