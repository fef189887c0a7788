//! Carries to another member what a person's command needs of it, so that any one context will do.
//!
//! Questions share the reports' connection, and are taken out of the inbox before the controllers
//! see it. A question is sent once: only its asker knows whether it is safe to repeat.

use anyhow::Context;
use bytes::Bytes;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::brokers::{Brokers, Order};
use super::description::Describer;
use crate::names::MemberName;
use crate::transport::{InboundReport, Reports};

/// Each comes from a person, and a member carries out one command at a time.
const MAX_OPEN_QUESTIONS: usize = 32;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(tag = "question", content = "arguments")]
pub enum Question {
    /// Answered with a `Description`.
    Describe,
    /// Answered with an `Outcome`.
    NoteOrder(Order),
}

/// How a question begins, and no report does.
const OPENING: &[u8] = br#"{"question":"#;

pub async fn ask<T: DeserializeOwned>(
    peers: &Reports,
    member: &MemberName,
    question: &Question,
) -> anyhow::Result<T> {
    let reply = peers.send(member, serde_json::to_vec(question)?.into());
    serde_json::from_slice(&reply.await?)
        .with_context(|| format!("{member} runs a version that does not understand the question"))
}

#[derive(Clone)]
pub struct Answerer {
    pub describer: Describer,
    pub brokers: Brokers,
}

impl Answerer {
    /// Answers the questions in `inbox`, and passes all else on to `reports` in its order.
    pub async fn serve(
        self,
        mut inbox: mpsc::Receiver<InboundReport>,
        reports: mpsc::Sender<InboundReport>,
    ) -> anyhow::Result<()> {
        let mut open = JoinSet::new();
        while let Some(inbound) = inbox.recv().await {
            if !inbound.body.starts_with(OPENING) {
                let passed = reports.send(inbound).await;
                passed.context("the controllers have ended")?;
                continue;
            }
            while let Some(ended) = open.try_join_next() {
                ended?;
            }
            if open.len() < MAX_OPEN_QUESTIONS {
                let answerer = self.clone();
                open.spawn(async move {
                    let answer = answerer.answer(&inbound.from, &inbound.body).await;
                    // The asker may have given up waiting.
                    drop(inbound.reply.send(Bytes::from(answer.to_string())));
                });
            }
        }
        // A group of one has nobody to hear from.
        std::future::pending().await
    }

    async fn answer(&self, from: &MemberName, body: &[u8]) -> Value {
        match serde_json::from_slice(body) {
            Ok(Question::Describe) => json!(self.describer.describe().await),
            Ok(Question::NoteOrder(order)) => json!(self.brokers.note(from, &order).await),
            Err(_) => Value::Null,
        }
    }
}
