//! Keeps members of different versions from writing what another cannot read.
//!
//! Consensus finds the newest [`Format`] that every member reads. [`ADDITIONS`] lists each field
//! and each variant that came after format 1, and what to do about it until the group has reached
//! its format. A test fails if a type that members exchange or store has a word that is neither of
//! format 1 nor listed.

mod words;

use std::any::TypeId;
use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub use self::words::{Word, words};
use crate::consensus::Format;

/// One line for each word that is new since format 1.
///
/// A word that stands only inside a field of this list shares that field's fate. It is listed in
/// `inner-words.txt` instead, which only the test reads.
pub const ADDITIONS: &[Addition] = &[
    added(2, "Absence::Defragmenting", Until::Say("Starting")),
    added(2, "Action.authorize", Until::Wait),
    added(2, "Action.compact", Until::Wait),
    added(2, "Action.defragment", Until::Wait),
    added(2, "Action.disarm", Until::Wait),
    added(2, "Action.lead", Until::Wait),
    added(2, "BrokerView.database", Until::Omit),
    added(2, "CopyReport.manager", Until::Omit),
    added(2, "CopyReport.refusal", Until::Omit),
    added(2, "CopyReport.withheld", Until::Omit),
    added(2, "Fleet.ancestry", Until::Omit),
    added(2, "Fleet.clients", Until::Omit),
    added(2, "Fleet.lastRestore", Until::Omit),
    added(2, "Fleet.restore", Until::Wait),
    added(2, "Holdings.restoredFrom", Until::Omit),
    added(2, "NodePoolSpec.archive", Until::Wait),
    added(2, "NodePoolSpec.rotation", Until::Wait),
    added(2, "NodePoolSpec.seed", Until::Wait),
    added(2, "NodePoolStatus.agentProblem", Until::Omit),
    added(2, "PodReport.denial", Until::Omit),
    added(2, "PodReport.disruption", Until::Omit),
    added(2, "PodReport.fault", Until::Omit),
    added(2, "PodReport.restartAsked", Until::Omit),
    added(2, "PodTemplate.runtimeClassName", Until::Wait),
    added(2, "PodTemplate.serviceAccountName", Until::Wait),
    added(2, "PodTemplate.terminationGracePeriodSeconds", Until::Wait),
    added(2, "Pool.externalService", Until::Wait),
    added(2, "PoolBroker.awaitsVolume", Until::Omit),
    added(2, "PoolState.outgoing", Until::Omit),
    added(2, "Reason::BackupFailing", Until::Wait),
    added(2, "Reason::BackupPending", Until::Wait),
    added(2, "Reason::Defragmenting", Until::Say("RollingUpdate")),
    added(2, "Reason::NoAuthor", Until::Say("NotManaged")),
    added(2, "Reason::Recovering", Until::Say("Bootstrapping")),
    added(2, "Reason::RestoredCopy", Until::Say("LeftoversFound")),
    added(2, "Reason::Restoring", Until::Say("Bootstrapping")),
    added(2, "Reason::RotatingCertificates", Until::Wait),
    added(2, "Reason::SourceUnusable", Until::Wait),
    added(2, "Reason::TrialFailed", Until::Wait),
    added(2, "Reason::VolumeMissing", Until::Say("DataLost")),
    added(2, "Record.assignment", Until::Omit),
    added(2, "Record.entrances", Until::Omit),
    added(2, "Record.upkeep", Until::Omit),
    added(2, "Report.archiving", Until::Omit),
    added(2, "Report.entrances", Until::Omit),
    added(2, "Report.expired", Until::Omit),
    added(2, "Report.seeding", Until::Omit),
    added(2, "Report.storeSecrets", Until::Omit),
    added(2, "Report.strayed", Until::Omit),
    added(2, "Report.strayedAccounts", Until::Omit),
    added(2, "Report.unread", Until::Omit),
    added(2, "Secrets.rotation", Until::Wait),
    added(2, "Sighting.wasTaken", Until::Omit),
    added(2, "Spec.backup", Until::Wait),
    added(2, "Spec.clients", Until::Wait),
    added(2, "Spec.externalService", Until::Wait),
    added(2, "Spec.maintenance", Until::Wait),
    added(2, "Spec.preferredLeaders", Until::Wait),
    added(2, "Spec.sharedClient", Until::Wait),
    added(2, "Spec.source", Until::Wait),
    added(2, "Spec.uncheckedConfig", Until::Wait),
    added(2, "Status.alarms", Until::Omit),
    added(2, "Status.backup", Until::Omit),
    added(2, "Status.database", Until::Omit),
    added(2, "Status.history", Until::Omit),
    added(2, "Step.heirs", Until::Omit),
    added(2, "Summary.verdicts.BackedUp", Until::Omit),
    added(2, "Withheld::MayBeGoing", Until::Wait),
    added(2, "Withheld::TooDeep", Until::Wait),
];

#[derive(Debug)]
pub struct Addition {
    pub format: Format,
    /// `Type.field` or `Type::Variant`, as JSON spells them.
    pub word: &'static str,
    pub until: Until,
}

/// What becomes of a word until every member reads it.
#[derive(Debug, PartialEq, Eq)]
pub enum Until {
    /// Nothing can take its place, so whatever needs it waits.
    Wait,
    /// The field is left out, and its readers take its default.
    Omit,
    /// This older variant is written instead.
    Say(&'static str),
}

const fn added(format: u32, word: &'static str, until: Until) -> Addition {
    let format = Format(format);
    Addition {
        format,
        word,
        until,
    }
}

/// A type that members exchange or store.
pub trait Shared: Serialize + DeserializeOwned + JsonSchema + 'static {}

impl<T: Serialize + DeserializeOwned + JsonSchema + 'static> Shared for T {}

/// Whether a member that reads `format` understands all of `value`.
pub fn is_readable<T: Shared>(value: &T, format: Format) -> bool {
    newest_beyond(value, format, |_| true).is_none()
}

/// The newest word in `value` that `format` lacks, and that nothing can take the place of.
pub fn needed_beyond<T: Shared>(value: &T, format: Format) -> Option<&'static Addition> {
    newest_beyond(value, format, |until| *until == Until::Wait)
}

/// `value` in the words of `format`, but for those that [`needed_beyond`] finds.
pub fn lower<T: Shared>(value: T, format: Format) -> T {
    if is_readable(&value, format) {
        return value;
    }
    let mut json = to_json(&value);
    for (addition, word) in additions_of::<T>().iter() {
        match addition.until {
            _ if addition.format <= format => {}
            Until::Wait => {}
            Until::Omit => word.remove(&mut json),
            Until::Say(older) => word.replace(&mut json, older),
        }
    }
    serde_json::from_value(json).unwrap_or(value)
}

/// As [`lower`], but `value` stays whole if `format` could not read it even then.
///
/// Say that a member goes back to its earlier version in the middle of a restore. It cannot read the
/// record whatever is left out, and the others need all of it to finish.
pub fn lower_if_enough<T: Shared>(value: T, format: Format) -> T {
    match needed_beyond(&value, format) {
        Some(_) => value,
        None => lower(value, format),
    }
}

fn newest_beyond<T: Shared>(
    value: &T,
    format: Format,
    counts: fn(&Until) -> bool,
) -> Option<&'static Addition> {
    // A group of one version, which is the usual state, pays nothing.
    if format >= Format::NEWEST {
        return None;
    }
    // Text is several times cheaper to make than a tree, and mostly shows that no word is there.
    let text = serde_json::to_string(value).unwrap_or_default();
    let mut json = None;
    (additions_of::<T>().iter())
        .filter(|(addition, _)| addition.format > format && counts(&addition.until))
        .filter(|(_, word)| word.may_be_in(&text))
        .filter(|(_, word)| word.is_in(json.get_or_insert_with(|| to_json(value))))
        .map(|(addition, _)| *addition)
        .max_by_key(|addition| addition.format)
}

fn to_json(value: &impl Serialize) -> Value {
    // This fails only for a spec that is nested too deeply, which is refused for that.
    serde_json::to_value(value).unwrap_or_default()
}

type Places = Arc<[(&'static Addition, Word)]>;

/// Each place in a `T` where an addition can stand.
fn additions_of<T: Shared>() -> Places {
    static KNOWN: Mutex<BTreeMap<TypeId, Places>> = Mutex::new(BTreeMap::new());
    let place = |word: Word| Some((ADDITIONS.iter().find(|it| it.word == word.name)?, word));
    let find = || words::<T>().into_iter().filter_map(place).collect();
    let mut known = KNOWN.lock();
    known.entry(TypeId::of::<T>()).or_insert_with(find).clone()
}
