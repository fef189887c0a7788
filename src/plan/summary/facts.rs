//! What a summary is made from.

use crate::api::{Outcome, Reason, Spec};
use crate::plan::orders::Orders;
use crate::plan::record::Record;
use crate::plan::record::restore::Restore;
use crate::plan::secrets::RotationStage;
use crate::plan::situation::Situation;
use crate::plan::steps;
use crate::plan::survey::Survey;

pub struct Facts<'a> {
    pub record: &'a Record,
    pub spec: Option<&'a Spec>,
    pub survey: Option<Survey<'a>>,
    pub now: &'a Situation<'a>,
}

impl<'a> Facts<'a> {
    pub fn new(record: &'a Record, spec: Option<&'a Spec>, now: &'a Situation<'a>) -> Self {
        let survey = Survey::of(record, now);
        Self {
            record,
            spec,
            survey,
            now,
        }
    }

    /// The engine, from when clients are let in until its teardown.
    pub fn in_service(&self) -> Result<&Survey<'a>, (Reason, &'static str)> {
        match &self.survey {
            _ if self.record.teardown().is_some() => {
                Err((Reason::Deleting, "the engine is being deleted"))
            }
            Some(survey) if survey.fleet.is_open() && !survey.fleet.is_stopped() => Ok(survey),
            _ if let Some(restore) = self.restore() => Err((
                restore.reason(),
                "the restored engine has not been started yet",
            )),
            _ => Err((Reason::Bootstrapping, "the engine has not been founded yet")),
        }
    }

    pub fn orders(&self) -> Option<Orders<'a>> {
        Some(Orders::of(self.record.engine()?, self.spec?))
    }

    pub fn restore(&self) -> Option<&'a Restore> {
        self.record.fleet()?.restore.as_deref()
    }

    pub fn rotation(&self) -> Option<RotationStage> {
        Some(self.record.engine()?.secrets.rotation.as_ref()?.stage)
    }

    pub fn are_all_healthy(&self) -> bool {
        self.in_service().is_ok_and(|survey| {
            (survey.brokers.iter()).all(|look| look.is_healthy() || !look.broker.has_pod())
        })
    }

    pub fn step_outcome(&self) -> Option<&'a Outcome> {
        steps::outcome(self.record.step.as_ref()?, self.record.fleet()?, self.now)
    }
}
