//! What happened in a run, for a person to read.

use std::collections::BTreeMap;

use jiff::Timestamp;
use parking_lot::Mutex;

use crate::lab::full::Timeline;
use crate::lab::monitoring::items;
use crate::lab::{Lab, Result};

#[derive(Default)]
pub struct Story {
    lines: Mutex<Vec<(Timestamp, String)>>,
    counts: Mutex<BTreeMap<&'static str, u32>>,
}

impl Story {
    pub fn tell(&self, what: impl Into<String>) {
        self.lines.lock().push((Timestamp::now(), what.into()));
    }

    /// Tells of one of a kind.
    pub fn count(&self, kind: &'static str, detail: &str) {
        *self.counts.lock().entry(kind).or_default() += 1;
        self.tell(format!("{kind}: {detail}"));
    }

    /// Tells of a person's change, which counts only if it was made.
    pub fn count_change(&self, kind: &'static str, made: Result<String>) {
        match made {
            Ok(detail) => self.count(kind, &detail),
            Err(error) => self.tell(format!("a {kind} came to nothing: {error:#}")),
        }
    }

    pub fn tally(&self) -> String {
        let counts = self.counts.lock();
        Vec::from_iter(counts.iter().map(|(kind, count)| format!("{kind} {count}"))).join(", ")
    }

    /// With what each member's status said in between.
    pub fn write(&self, lab: &Lab, timeline: &Timeline) -> Result {
        let (mut lines, mut last) = (self.lines.lock().clone(), BTreeMap::new());
        for change in timeline.changes() {
            let ready = items(&change.status["conditions"]).find(|it| it["type"] == "Ready");
            let parts = ["status", "reason", "message"]
                .map(|it| ready.and_then(|ready| ready[it].as_str()));
            let [status, reason, message] = parts.map(Option::unwrap_or_default);
            let line = format!(
                "    {} says Ready={status}, {reason}: {message}",
                change.member
            );
            if last.insert(change.member.clone(), line.clone()).as_ref() != Some(&line) {
                lines.push((change.time, line));
            }
        }
        lines.sort();
        let line =
            |(time, what): &(Timestamp, String)| format!("{} {what}\n", time.strftime("%T%.3f"));
        lab.write("story.txt", String::from_iter(lines.iter().map(line)))
            .map(drop)
    }
}
