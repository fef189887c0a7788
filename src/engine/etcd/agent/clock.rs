//! Whether a watch keeps up with its engine, so that the time at which it sees a change is that change's.
//!
//! A watch that has stalled looks like a quiet engine. So the engine is also asked for its revision
//! several times a second. Once the watch has reached that, it has all that was made before the question.

use std::collections::VecDeque;

use jiff::{SignedDuration, Timestamp};

use crate::backup::store::Coverage;

/// How late a change may be seen, beyond two round trips of such a question.
const TOLERANCE: SignedDuration = SignedDuration::from_secs(1);

#[derive(Default)]
pub struct Clock {
    /// The revisions that the watch has yet to reach, each with when it was asked for.
    awaited: VecDeque<(i64, Timestamp)>,
    fastest_answer: Option<SignedDuration>,
    /// The watch has seen all that was made before this, and the engine then had that revision.
    confirmed: Option<(Timestamp, i64)>,
    /// It has kept up from this moment on.
    since: Option<Timestamp>,
}

impl Clock {
    pub fn note_answer(&mut self, revision: i64, asked: Timestamp, now: Timestamp) {
        let took = now.duration_since(asked);
        self.fastest_answer = Some(
            self.fastest_answer
                .map_or(took, |fastest| fastest.min(took)),
        );
        self.awaited.push_back((revision, asked));
    }

    /// Says whether it has just begun to keep up.
    pub fn note_reached(&mut self, reached: i64, now: Timestamp) -> bool {
        while let Some((revision, asked)) = self
            .awaited
            .pop_front_if(|(revision, _)| *revision <= reached)
        {
            self.confirmed = Some((asked, revision));
        }
        let begins = self.since.is_none() && self.is_current(now);
        if begins {
            self.since = Some(now);
        }
        begins
    }

    /// Whether it kept up until a moment ago, and no longer does.
    pub fn has_fallen_behind(&self, now: Timestamp) -> bool {
        self.since.is_some() && !self.is_current(now)
    }

    pub fn stop(&mut self) {
        self.since = None;
    }

    pub fn coverage(&self) -> Coverage {
        self.since.map_or(Coverage::Late, Coverage::Since)
    }

    /// The last moment at which the engine is known to have had no revision above `reached`, if it
    /// had that one by then.
    pub fn last_at(&self, reached: i64) -> Option<Timestamp> {
        let (time, revision) = self.confirmed?;
        (revision == reached && self.since? <= time).then_some(time)
    }

    /// Since when the watch has lacked a revision that the engine has.
    pub fn behind_since(&self) -> Option<Timestamp> {
        self.awaited.front().map(|(_, asked)| *asked)
    }

    /// A clock that is set back counts as a break too.
    fn is_current(&self, now: Timestamp) -> bool {
        let tolerance = TOLERANCE + 2 * self.fastest_answer.unwrap_or_default();
        let age = self.confirmed.map(|(time, _)| now.duration_since(time));
        age.is_some_and(|age| (SignedDuration::ZERO..=tolerance).contains(&age))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_vouches_only_while_the_watch_has_what_the_engine_had_a_second_ago() {
        let at = |millis| Timestamp::from_millisecond(millis).unwrap();
        let mut clock = Clock::default();
        clock.note_answer(983, at(0), at(1));
        assert!(!clock.note_reached(1, at(1)), "it has a backlog");
        assert!(!clock.note_reached(983, at(5000)), "that answer is old");
        clock.note_answer(983, at(5100), at(5101));
        assert!(clock.note_reached(983, at(5101)));
        assert_eq!(clock.coverage(), Coverage::Since(at(5101)));

        clock.note_answer(983, at(5350), at(5351));
        clock.note_reached(983, at(5351));
        clock.note_answer(990, at(5600), at(5601));
        clock.note_reached(983, at(5601));
        assert!(!clock.has_fallen_behind(at(6300)));
        assert!(clock.has_fallen_behind(at(6400)));
        assert_eq!(clock.last_at(983), Some(at(5350)));
    }
}
