//! The names of the objects in a store, and the small ones that describe the others.
//!
//! All of this is a stored format. Readers pass over fields and files that they do not know.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::api::{Numbering, Point, Timeline};

/// The first folder under the URL. A layout that this version could misread gets another.
pub const VERSION: &str = "v1";
/// A version that cannot decrypt would pass over encrypted backups, and take an older state for the
/// latest. It refuses a store that has this folder, which holds nothing else.
pub const ENCRYPTED_VERSION: &str = "v2";
const ENCRYPTED: &str = ".age";

/// Those of a snapshot's data, and of a segment.
fn endings(numbering: Numbering) -> (&'static str, &'static str) {
    match numbering {
        Numbering::Revision => (".db.zst", ".pb.zst"),
        Numbering::Lsn => (".tar.zst", ".wal.zst"),
    }
}

const NUMBERINGS: [Numbering; 2] = [Numbering::Revision, Numbering::Lsn];

/// The objects of one timeline.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Folder(String);

impl Folder {
    pub fn new(lineage: &str, timeline: &str) -> Self {
        Self(format!("{VERSION}/{lineage}/{timeline}"))
    }

    pub fn of(timeline: &Timeline) -> Self {
        Self::new(&timeline.lineage, &timeline.id)
    }

    pub fn snapshots(&self) -> String {
        format!("{}/snapshots", self.0)
    }

    /// `key` is the one that it is encrypted to, if it is.
    pub fn database(&self, snapshot: &str, numbering: Numbering, key: Option<&str>) -> String {
        let ((ending, _), sealed) = (endings(numbering), key.map_or("", |_| ENCRYPTED));
        format!("{}/{snapshot}{ending}{sealed}", self.snapshots())
    }

    /// The snapshot that a file is the database of.
    pub fn snapshot_in(file: &str) -> Option<&str> {
        let file = file.trim_end_matches(ENCRYPTED);
        NUMBERINGS
            .iter()
            .find_map(|it| file.strip_suffix(endings(*it).0))
    }

    /// The files in which a log says where it has changed its primary.
    pub fn log_histories(&self) -> String {
        format!("{}/histories", self.0)
    }

    pub fn uploads(&self) -> String {
        format!("{}/uploads", self.0)
    }

    pub fn upload(&self, snapshot: &str) -> String {
        format!("{}/{snapshot}.upload", self.uploads())
    }

    pub fn manifest(&self, snapshot: &str) -> String {
        format!("{}/{snapshot}.json", self.snapshots())
    }

    pub fn verifications(&self) -> String {
        format!("{}/trials", self.0)
    }

    pub fn verification(&self, name: &str) -> String {
        format!("{}/{name}.json", self.verifications())
    }

    /// It has a folder for each hour, so that a week of them can be listed side by side.
    pub fn changes(&self) -> String {
        format!("{}/changes", self.0)
    }

    pub fn hour(&self, hour: &str) -> String {
        format!("{}/{hour}", self.changes())
    }

    /// A name that no other segment has.
    pub fn new_segment(
        &self,
        span: &Span,
        coverage: Coverage,
        numbering: Numbering,
        key: Option<&str>,
    ) -> String {
        let hour = self.hour(&span.until.strftime("%Y%m%dT%HZ").to_string());
        let (from, until) = (span.from.as_millisecond(), span.until.as_millisecond());
        let (after, last, salt) = (span.after, span.last, rand::random::<u32>());
        let coverage = match coverage {
            Coverage::Since(since) => format!("-{}", since.as_millisecond()),
            Coverage::Late => "-late".to_owned(),
            Coverage::Unsaid => String::new(),
        };
        let (_, ending) = endings(numbering);
        let ending = key.map_or(ending.to_owned(), |key| {
            format!("-{key}{ending}{ENCRYPTED}")
        });
        format!("{hour}/{after:019}-{last:019}-{from}-{until}-{salt:08x}{coverage}{ending}")
    }
}

/// Whether the times at which a segment's changes were seen are those at which they were made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Coverage {
    /// Its agent had kept up with the engine from this moment on.
    Since(Timestamp),
    /// Its agent was catching up.
    Late,
    /// As in every segment that 0.1.0 wrote.
    Unsaid,
}

/// A segment in the store, with all that its name says.
#[derive(Clone, Debug)]
pub struct Stored {
    pub name: String,
    pub bytes: u64,
    pub span: Span,
    pub coverage: Coverage,
    pub numbering: Numbering,
    /// The one that it is encrypted to.
    pub key: Option<String>,
}

impl Stored {
    pub fn parse(folder: &str, file: &str, bytes: u64) -> Option<Self> {
        let plain = file.trim_end_matches(ENCRYPTED);
        let (stem, numbering) = NUMBERINGS
            .iter()
            .find_map(|it| Some((plain.strip_suffix(endings(*it).1)?, *it)))?;
        let fields = Vec::from_iter(stem.split('-'));
        let [after, last, from, until, _salt, ref rest @ ..] = fields[..] else {
            return None;
        };
        let time = |field: &str| Timestamp::from_millisecond(field.parse().ok()?).ok();
        let span = Span {
            after: after.parse().ok()?,
            last: last.parse().ok()?,
            from: time(from)?,
            until: time(until)?,
        };
        let coverage = match rest.first() {
            Some(field) => time(field).map_or(Coverage::Late, Coverage::Since),
            None => Coverage::Unsaid,
        };
        (span.after <= span.last).then(|| Self {
            name: format!("{folder}/{file}"),
            bytes,
            span,
            coverage,
            numbering,
            key: rest.get(1).map(|&key| key.to_owned()),
        })
    }
}

/// For a snapshot or a verification. Such names sort by time.
pub fn unique_name(time: Timestamp) -> String {
    format!(
        "{}-{:08x}",
        time.strftime("%Y%m%dT%H%M%SZ"),
        rand::random::<u32>()
    )
}

pub fn time_in(unique_name: &str) -> Option<Timestamp> {
    unique_name.split_once('-')?.0.parse().ok()
}

/// A snapshot's manifest. It is written last, so a snapshot without one does not count.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Snapshot {
    pub name: String,
    /// `NAMESPACE/NAME`.
    pub stretch_cluster: String,
    pub timeline: Timeline,
    /// The engine changes while a snapshot is taken. It has at least this revision, and the changes
    /// from here to `revision` are in the store before the manifest is.
    pub base_revision: i64,
    pub revision: i64,
    /// The engine had reached `revision` by then.
    pub time: Timestamp,
    #[serde(flatten)]
    pub contents: Contents,
    /// Counts the changes of users and roles.
    pub auth_revision: Option<u64>,
    pub database_bytes: u64,
    pub stored_bytes: u64,
    /// The start of the public key that its database is encrypted to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
}

/// What a snapshot's data is, with the version of the engine that made it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Contents {
    #[serde(rename = "etcdVersion")]
    File(String),
    /// A tar of a data directory.
    #[serde(rename = "postgresVersion")]
    Directory(String),
}

impl Snapshot {
    pub fn engine_version(&self) -> &str {
        let (Contents::File(version) | Contents::Directory(version)) = &self.contents;
        version
    }

    pub fn numbering(&self) -> Numbering {
        match self.contents {
            Contents::File(_) => Numbering::Revision,
            Contents::Directory(_) => Numbering::Lsn,
        }
    }

    pub fn database(&self) -> String {
        Folder::of(&self.timeline).database(&self.name, self.numbering(), self.key.as_deref())
    }

    /// The point that it leads to with the changes up to `revision`.
    pub fn point(&self, revision: i64) -> Point {
        Point {
            lineage: self.timeline.lineage.clone(),
            timeline: self.timeline.id.clone(),
            snapshot: self.name.clone(),
            revision,
            numbering: self.numbering(),
        }
    }
}

/// How a verification ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Verification {
    pub name: String,
    pub time: Timestamp,
    pub point: Point,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
}

impl Verification {
    /// One that has just ended.
    pub fn new(point: Point, failure: Option<String>) -> Self {
        let time = Timestamp::now();
        Self {
            name: unique_name(time),
            time,
            point,
            failure,
        }
    }
}

/// The revisions above `after` and up to `last`, which were seen between two times.
///
/// Where the two are equal it holds no change, and says that there had been none by `until`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span {
    pub after: i64,
    pub last: i64,
    pub from: Timestamp,
    pub until: Timestamp,
}

impl Span {
    /// Joins those that touch or overlap. What lies between two of the results is a gap.
    pub fn join(spans: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let mut spans = Vec::from_iter(spans);
        spans.sort();
        spans.dedup_by(|next, run| {
            let touches = next.after <= run.last;
            if touches {
                run.from = run.from.min(next.from);
                (run.last, run.until) = (run.last, run.until).max((next.last, next.until));
            }
            touches
        });
        spans.shrink_to_fit();
        spans
    }
}
