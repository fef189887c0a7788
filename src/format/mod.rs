//! Keeps members of different versions from writing what another cannot read.
//!
//! Consensus finds the newest [`Format`] that every member reads. [`ADDITIONS`] lists each field
//! and each variant that the last release lacks, and what to do about it until the group has reached
//! its format. A test fails if a type that members exchange or store has a word that is neither
//! the release's nor listed.

mod words;

use std::any::TypeId;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use aho_corasick::AhoCorasick;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub use self::words::{Word, words};
use crate::consensus::Format;

/// One line for each word that is new since the last release.
///
/// A word that stands only inside a field of this list shares that field's fate, and needs no line.
pub const ADDITIONS: &[Addition] = &[
    added(3, "Access::Owner", Until::Wait),
    added(3, "Accounts.sharedKey", Until::Wait),
    added(3, "Action.checkpoint", Until::Wait),
    added(3, "Ancestry.directories", Until::Omit),
    added(3, "Assignment.outgoing", Until::Omit),
    added(3, "Authority.chain", Until::Wait),
    added(3, "Backup.encryptionSecretName", Until::Wait),
    added(3, "Backup.proxy", Until::Wait),
    added(3, "Backup.resources", Until::Wait),
    added(3, "BackupSource.encryptionSecretName", Until::Wait),
    added(3, "BackupSource.lsn", Until::Wait),
    added(3, "BackupSource.proxy", Until::Wait),
    added(3, "Batch.consents", Until::Omit),
    added(3, "BrokerStatus.isSynchronous", Until::Omit),
    added(3, "BrokerStatus.lagBytes", Until::Omit),
    added(3, "BrokerTemplate.sourceSecret", Until::Wait),
    added(3, "BrokerView.cannot_dial", Until::Omit),
    added(3, "BrokerView.cannot_read", Until::Omit),
    added(3, "BrokerView.fragile_partition", Until::Omit),
    added(3, "BrokerView.has_unsafe_defaults", Until::Omit),
    added(3, "BrokerView.replica", Until::Wait),
    added(3, "Client.namespace", Until::Wait),
    added(3, "Client.password", Until::Wait),
    added(3, "Clients.isRevoking", Until::Omit),
    added(3, "Clients.isSharedRetired", Until::Omit),
    added(3, "Clients.issuedSharedKey", Until::Wait),
    added(3, "Clients.revoked", Until::Omit),
    added(3, "Clients.sharedKey", Until::Wait),
    added(3, "CopyReport.labels", Until::Omit),
    added(3, "CopyReport.largestField", Until::Omit),
    added(3, "CopyReport.version", Until::Omit),
    added(3, "CopyState.labels", Until::Omit),
    added(3, "CopyState.version", Until::Omit),
    added(3, "EndedRestore.notes", Until::Omit),
    added(3, "EngineKind::postgres", Until::Wait),
    added(3, "Fleet.custody", Until::Omit),
    added(3, "Fleet.entriesSinceChange", Until::Omit),
    added(3, "Fleet.grandfathered", Until::Omit),
    added(3, "Fleet.groupRecovery", Until::Omit),
    added(3, "Fleet.prefixRestore", Until::Omit),
    added(3, "Fleet.replication", Until::Wait),
    added(3, "Goal.Lsn", Until::Wait),
    added(3, "Grant.database", Until::Wait),
    added(3, "Holdings.earlierSpec", Until::Omit),
    added(3, "NodePoolSpec.jobs", Until::Omit),
    added(3, "Phase.Joining.isFounder", Until::Omit),
    added(3, "PodReport.isNodeLeaving", Until::Omit),
    added(3, "Point.numbering", Until::Wait),
    added(3, "PoolBroker.isStandby", Until::Wait),
    added(3, "Reason::AuthorityUnusable", Until::Say("InvalidSpec")),
    added(3, "Reason::BackupsFound", Until::Say("SourceUnusable")),
    added(3, "Reason::FailingOver", Until::Say("Reconfiguring")),
    added(3, "Reason::Following", Until::Say("Bootstrapping")),
    added(3, "Reason::KeysExposed", Until::Say("Converged")),
    added(3, "Reason::NoConsent", Until::Say("InvalidSpec")),
    added(3, "Reason::SwitchingOver", Until::Say("Reconfiguring")),
    added(3, "Record.allowance", Until::Omit),
    added(3, "Record.inquiry", Until::Omit),
    added(3, "Record.job", Until::Omit),
    added(3, "Report.authority", Until::Omit),
    added(3, "Report.isBudgetClosed", Until::Omit),
    added(3, "Report.jobs", Until::Omit),
    added(3, "Report.settingDigests", Until::Omit),
    added(3, "Report.unwatched", Until::Omit),
    added(3, "Restore.accounts", Until::Omit),
    added(3, "Restore.notes", Until::Omit),
    added(3, "Restore.passedOver", Until::Omit),
    added(3, "Secrets.operatorPasswords", Until::Omit),
    added(3, "Secrets.passwords", Until::Wait),
    added(3, "SeedOrder.accounts", Until::Omit),
    added(3, "Seeded.lineageUntil", Until::Omit),
    added(3, "Seeded.log", Until::Wait),
    added(3, "Seeded.notes", Until::Omit),
    added(3, "Seeding.Interrupted", Until::Say("Waiting")),
    added(3, "Seeding.NoRoom", Until::Say("Failed")),
    added(3, "SnapshotSource.encryptionSecretName", Until::Wait),
    added(3, "SnapshotSource.proxy", Until::Wait),
    added(3, "Source.ignoreLineages", Until::Wait),
    added(3, "Source.server", Until::Wait),
    added(3, "Spec.clientMembers", Until::Wait),
    added(3, "Spec.durability", Until::Wait),
    added(3, "Stock.Directory", Until::Wait),
    added(3, "Stock.Backup.ignored", Until::Wait),
    added(3, "Store.encryptionSecretName", Until::Wait),
    added(3, "Store.proxy", Until::Wait),
    added(3, "Succession.isAsked", Until::Wait),
    added(3, "Tls.authoritySecretName", Until::Wait),
    added(3, "Upkeep.fullVolumes", Until::Omit),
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
    /// This older variant is written instead, with the same contents.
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
    beyond(value, format).is_empty()
}

/// The newest word in `value` that `format` lacks, and that nothing can take the place of.
pub fn needed_beyond<T: Shared>(value: &T, format: Format) -> Option<&'static Addition> {
    let needed = beyond(value, format)
        .into_iter()
        .filter(|it| it.until == Until::Wait);
    needed.max_by_key(|addition| addition.format)
}

/// `value` in the words of `format`, but for those that [`needed_beyond`] finds.
pub fn lower<T: Shared>(value: T, format: Format) -> T {
    match is_readable(&value, format) {
        true => value,
        false => reword(value, format),
    }
}

fn reword<T: Shared>(value: T, format: Format) -> T {
    let json = lower_json::<T>(to_json(&value), format);
    serde_json::from_value(json).unwrap_or(value)
}

/// [`lower`], for the JSON of a `T`.
pub fn lower_json<T: Shared>(mut json: Value, format: Format) -> Value {
    for (addition, word) in &additions_of::<T>().words {
        match addition.until {
            _ if addition.format <= format => {}
            Until::Wait => {}
            Until::Omit => word.remove(&mut json),
            Until::Say(older) => word.replace(&mut json, older),
        }
    }
    json
}

/// As [`lower`], but `value` stays whole if `format` could not read it even then.
///
/// Say that a member goes back to its earlier version in the middle of a restore. It cannot read the
/// record whatever is left out, and the others need all of it to finish.
pub fn lower_if_enough<T: Shared>(value: T, format: Format) -> T {
    let found = beyond(&value, format);
    match found.is_empty() || found.iter().any(|it| it.until == Until::Wait) {
        true => value,
        false => reword(value, format),
    }
}

/// The words in `value` that `format` lacks.
fn beyond<T: Shared>(value: &T, format: Format) -> Vec<&'static Addition> {
    // A group of one version, which is the usual state, pays nothing.
    if format >= Format::NEWEST {
        return Vec::new();
    }
    // Text is several times cheaper to make than a tree, and mostly shows that no word is there.
    let text = serde_json::to_string(value).unwrap_or_default();
    let mut json = None;
    let places = additions_of::<T>();
    let suspects = BTreeSet::from_iter(
        places
            .finder
            .find_overlapping_iter(&text)
            .map(|found| found.pattern()),
    );
    suspects
        .into_iter()
        .map(|suspect| &places.words[suspect])
        .filter(|(addition, _)| addition.format > format)
        .filter(|(_, word)| word.is_in(json.get_or_insert_with(|| to_json(value))))
        .map(|(addition, _)| *addition)
        .collect()
}

fn to_json(value: &impl Serialize) -> Value {
    // This fails only for a spec that is nested too deeply, which is refused for that.
    serde_json::to_value(value).unwrap_or_default()
}

/// Each place in one type where an addition can stand.
struct Places {
    words: Vec<(&'static Addition, Word)>,
    /// Has a pattern for each of those.
    finder: AhoCorasick,
}

fn additions_of<T: Shared>() -> Arc<Places> {
    static KNOWN: Mutex<BTreeMap<TypeId, Arc<Places>>> = Mutex::new(BTreeMap::new());
    let place = |word: Word| Some((ADDITIONS.iter().find(|it| it.word == word.name)?, word));
    let find = || {
        let words = Vec::from_iter(words::<T>().into_iter().filter_map(place));
        let finder = AhoCorasick::new(words.iter().map(|(_, word)| word.quoted()))
            .expect("our own words are few and short");
        Arc::new(Places { words, finder })
    };
    let mut known = KNOWN.lock();
    known.entry(TypeId::of::<T>()).or_insert_with(find).clone()
}
