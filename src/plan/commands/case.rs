//! A command that is being judged. It goes by the record's summary, which is what that person has been shown.

use crate::api::Spec;
use crate::consensus::Format;
use crate::plan::record::journal::{Asker, Entry, Kind, Moment};
use crate::plan::record::{Authorities, Fleet, Record};
use crate::plan::rules::{Engines, Rules};

/// What a command is judged by, beside its record.
pub struct Circumstances {
    pub rules: Engines,
    /// The newest that every member reads.
    pub format: Format,
    /// CAs that nobody has seen yet. `None` without TLS.
    pub fresh: Option<Authorities>,
    pub asker: Asker,
    /// Its revision becomes the command's id.
    pub moment: Moment,
}

pub struct Case<'a> {
    pub record: &'a Record,
    pub spec: &'a Spec,
    pub fleet: &'a Fleet,
    pub rules: &'static dyn Rules,
    pub now: &'a Circumstances,
}

impl Case<'_> {
    pub fn entry(&self, command: &str) -> Entry {
        Entry::new(self.now.moment, Kind::Command, command).asked_by(self.now.asker.clone())
    }
}
