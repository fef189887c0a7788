//! Answers the questions of the other members.

use bytes::Bytes;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::agents::Agents;
use super::brokers::Brokers;
use super::cluster_commands::ClusterCommands;
use super::description::Describer;
use super::previews::Previews;
use super::relay::Question;
use crate::names::MemberName;
use crate::transport::InboundReport;

/// Each comes from a person, and a member carries out few commands at a time.
const MAX_OPEN_QUESTIONS: usize = 32;

#[derive(Clone)]
pub struct Answerer {
    pub describer: Describer,
    pub brokers: Brokers,
    pub previews: Previews,
    pub cluster_commands: ClusterCommands,
    pub agents: Agents,
}

impl Answerer {
    pub async fn serve(self, mut questions: mpsc::Receiver<InboundReport>) -> anyhow::Result<()> {
        let mut open = JoinSet::new();
        while let Some(inbound) = questions.recv().await {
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
            Ok(Question::Note(request)) => json!(self.brokers.note(from, &request).await),
            Ok(Question::Preview(proposal)) => json!(self.previews.foresee(from, &proposal).await),
            Ok(Question::Submit(request)) => {
                json!(self.cluster_commands.note(from, &request).await)
            }
            Ok(Question::Consult(key, ask)) => {
                json!(self.agents.ask_archiver(from, &key, &ask).await)
            }
            Ok(Question::Revisions(key)) => json!(self.agents.revisions(from, &key).await),
            Err(_) => Value::Null,
        }
    }
}
