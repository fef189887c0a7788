//! From following `spec.source.server` to choosing the first primary.

use super::draft::{Draft, FIRST_TIMELINE};
use crate::plan::observed::{SourceEnd, SourceView};
use crate::plan::record::{Change, Position, Promotion, Transition};

impl Draft<'_, '_> {
    /// Until some broker has data, a change of mind costs nothing.
    pub fn follow_source(&mut self) {
        let survey = self.survey;
        let is_untouched = survey.fleet.cluster_id().is_none()
            && survey.fleet.ancestry.is_none()
            && self.next.timeline == FIRST_TIMELINE
            && !survey.any(|it| it.replica().is_some_and(|it| it.has_data()));
        match (&self.next.transition, survey.spec.source_secret()) {
            (Some(Transition::Founding { founder: None }), Some(_)) if is_untouched => {
                self.next.transition = Some(Transition::Following(Promotion::Unasked));
            }
            (Some(Transition::Following(_)), None)
                if is_untouched && survey.brokers.iter().all(|it| it.is_fresh()) =>
            {
                self.next.transition = Some(Transition::Founding { founder: None });
            }
            (&Some(Transition::Following(Promotion::Asked { id, is_forced })), _) => {
                let views = Vec::from_iter(
                    survey
                        .brokers
                        .iter()
                        .filter_map(|it| it.replica()?.source.as_ref()),
                );
                let end_of = |view: &SourceView| {
                    view.end
                        .clone()
                        .filter(|(answered, _)| *answered == id)
                        .map(|(_, end)| end)
                };
                let ends = Vec::from_iter(views.iter().map(|it| end_of(it)));
                let proved = ends.iter().find_map(|end| match end {
                    Some(SourceEnd::At(position)) => Some(*position),
                    _ => None,
                });
                match views.iter().map(|it| it.timeline).max() {
                    Some(timeline) if is_forced || proved.is_some() => {
                        self.end_following(timeline, proved)
                    }
                    _ if ends.contains(&None) => {}
                    _ => {
                        let why = match ends.into_iter().flatten().next() {
                            Some(SourceEnd::Unproved(why)) => why,
                            _ => "no broker that can be seen has a copy".to_owned(),
                        };
                        self.changes.push(Change::Note(
                            survey
                                .now
                                .decision("going on following the server")
                                .because(&why),
                        ));
                        self.next.transition = Some(Transition::Following(Promotion::Refused(why)));
                    }
                }
            }
            _ => {}
        }
        let is_following = matches!(self.next.transition, Some(Transition::Following(_)));
        self.next.awaits_shared_client = is_following && survey.spec.has_shared_client();
    }

    /// Rule 2 holds against the server's timelines too, and rule 8 with its last commit for the floor.
    fn end_following(&mut self, highest_timeline: u32, proved: Option<Position>) {
        self.next.timeline = self.next.timeline.max(highest_timeline).saturating_add(1);
        self.next.floor = proved.unwrap_or_default();
        self.next.transition = Some(Transition::Founding { founder: None });
        let why = match proved {
            Some(position) => {
                format!("it commits no more, and its WAL has arrived up to {position}")
            }
            None => "a person has accepted the loss of any commit that has not arrived".to_owned(),
        };
        self.changes.push(Change::Decide(
            self.survey
                .now
                .decision("leaving the server of spec.source")
                .because(why),
        ));
    }
}
