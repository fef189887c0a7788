//! Storage calls, made one at a time and repeated until they are answered.

use std::time::Duration;

use crate::consensus::env::{Env, Output, Time};
use crate::consensus::storage::{Completion, StorageCall};

#[derive(Default)]
pub struct Lane(Option<Attempt>);

struct Attempt {
    operation: StorageCall,
    since: Time,
    /// Absent while the operation is under way.
    retry_at: Option<Time>,
    first_error: Option<String>,
}

impl Lane {
    pub fn is_idle(&self) -> bool {
        self.0.is_none()
    }

    pub fn start(&mut self, env: &mut Env, operation: StorageCall) {
        assert!(self.is_idle(), "a lane makes one call at a time");
        env.emit(Output::Store(operation.clone()));
        self.0 = Some(Attempt {
            operation,
            since: env.now,
            retry_at: None,
            first_error: None,
        });
    }

    /// Passes an answer on, and keeps a failure to try again.
    pub fn finish(&mut self, env: &Env, outcome: Completion) -> Option<Completion> {
        let Completion::Failed(error) = outcome else {
            self.0 = None;
            return Some(outcome);
        };
        let attempt = self.0.as_mut()?;
        let pause = ((env.now - attempt.since) / 4).min(env.config.election_timeout);
        attempt.retry_at = Some(env.now + pause);
        attempt.first_error.get_or_insert(error);
        None
    }

    /// Called on each tick, which also spaces the retries.
    pub fn retry(&mut self, env: &mut Env) {
        if let Some(attempt) = &mut self.0
            && attempt.retry_at.take_if(|at| *at <= env.now).is_some()
        {
            env.emit(Output::Store(attempt.operation.clone()));
        }
    }

    /// How long the present operation has gone without success.
    pub fn stalled_for(&self, now: Time) -> Duration {
        self.0.as_ref().map_or(Duration::ZERO, |it| now - it.since)
    }

    pub fn trouble(&self) -> &str {
        let error = self.0.as_ref().and_then(|it| it.first_error.as_deref());
        error.unwrap_or("its API server does not answer")
    }
}
