//! What a summary is made from.

use crate::api::{Reason, Spec};
use crate::plan::backup::orders::Orders;
use crate::plan::observed::{Situation, Survey};
use crate::plan::record::{Record, Restore, RotationStage};

pub struct Facts<'a> {
    pub record: &'a Record,
    pub spec: Option<&'a Spec>,
    pub survey: Option<Survey<'a>>,
    pub now: &'a Situation<'a>,
}

impl<'a> Facts<'a> {
    pub fn new(record: &'a Record, spec: Option<&'a Spec>, now: &'a Situation<'a>) -> Self {
        let survey = spec.and_then(|spec| Survey::of(record, spec, now));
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
            Some(survey) if survey.fleet.is_following() => Err((
                Reason::Following,
                "the engine takes no writes until `stretchplane promote`",
            )),
            _ => Err((Reason::Bootstrapping, "the engine has not been founded yet")),
        }
    }

    pub fn orders(&self) -> Option<Orders<'a>> {
        self.survey.as_ref().map(Survey::orders)
    }

    pub fn restore(&self) -> Option<&'a Restore> {
        self.record.fleet()?.restore.as_deref()
    }

    pub fn rotation(&self) -> Option<RotationStage> {
        Some(self.record.engine()?.secrets.rotation.as_ref()?.stage)
    }

    pub fn are_all_healthy(&self) -> bool {
        self.in_service().is_ok_and(|survey| {
            (survey.brokers.iter()).all(|broker| broker.is_healthy() || !broker.has_pod())
        })
    }
}
