//! What a store offers and what retention leaves, for made-up histories.

use futures::TryStreamExt;
use jiff::{SignedDuration, Timestamp};

use super::*;
use crate::api::{Goal, Timeline};

const HOUR: i64 = 3600;

fn at(hours: i64) -> Timestamp {
    Timestamp::from_second(1_800_000_000 + hours * HOUR).unwrap()
}

/// An engine that makes one change an hour, so that revision 5 is seen at hour 5.
struct Writer {
    bucket: Bucket,
    name: &'static str,
    timeline: Timeline,
}

impl Writer {
    fn new(bucket: &Bucket, name: &'static str, lineage: &str) -> Self {
        let (id, lineage) = (lineage.to_owned(), lineage.to_owned());
        let timeline = Timeline {
            id,
            lineage,
            generation: 0,
            parent: None,
        };
        Self {
            bucket: bucket.clone(),
            name,
            timeline,
        }
    }

    async fn snapshot(&self, revision: i64) -> Snapshot {
        let (folder, name) = (Folder::of(&self.timeline), unique_name(at(revision)));
        self.bucket
            .write(&folder.database(&name), vec![0])
            .await
            .unwrap();
        let snapshot = Snapshot {
            name,
            stretch_cluster: self.name.to_owned(),
            timeline: self.timeline.clone(),
            base_revision: revision,
            revision,
            time: at(revision),
            etcd_version: "3.6.0".to_owned(),
            auth_revision: None,
            database_bytes: 1,
            stored_bytes: 1,
            proof: None,
        };
        let manifest = serde_json::to_vec(&snapshot).unwrap();
        self.bucket
            .write(&folder.manifest(&snapshot.name), manifest)
            .await
            .unwrap();
        snapshot
    }

    async fn changes(&self, after: i64, last: i64) {
        let change = |revision| Change {
            revision,
            seen: at(revision).as_millisecond(),
            edits: Vec::new(),
        };
        let segment = Segment {
            changes: (after + 1..=last).map(change).collect(),
            ..Segment::default()
        };
        let span = Span {
            after,
            last,
            from: at(after + 1),
            until: at(last),
        };
        segment
            .write(&self.bucket, &Folder::of(&self.timeline), &span)
            .await
            .unwrap();
    }

    /// A snapshot at each of these revisions, and every change up to ten hours after the last.
    async fn chains(&self, revisions: &[i64]) -> Vec<Snapshot> {
        let mut snapshots = Vec::new();
        for revision in revisions {
            snapshots.push(self.snapshot(*revision).await);
            self.changes(*revision, revision + 10).await;
        }
        snapshots
    }

    async fn catalogue(&self) -> Catalogue {
        Catalogue::read(&self.bucket, Some(&self.timeline.lineage))
            .await
            .unwrap()
    }

    async fn windows(&self) -> Vec<(i64, i64)> {
        self.catalogue()
            .await
            .windows()
            .map(|it| (it.first_revision, it.last_revision))
            .collect()
    }

    async fn prune(&self, hour: i64) {
        prune(&self.bucket, &self.catalogue().await, at(hour))
            .await
            .unwrap();
    }
}

#[tokio::test]
async fn overlaps_are_read_once_and_a_gap_is_never_bridged() {
    let orders = Writer::new(&Bucket::in_memory(), "data/orders", "a");
    orders.snapshot(10).await;
    for (after, last) in [(8, 13), (10, 12), (12, 16), (13, 15), (17, 25)] {
        orders.changes(after, last).await;
    }
    orders.snapshot(20).await;
    assert_eq!(orders.windows().await, [(10, 16), (20, 25)]);

    let catalogue = orders.catalogue().await;
    let segments = read_changes(&orders.bucket, &catalogue.timelines[0], 10, 16)
        .await
        .unwrap();
    let segments: Vec<_> = segments.try_collect().await.unwrap();
    assert!(
        segments
            .iter()
            .flat_map(|it| &it.changes)
            .map(|it| it.revision)
            .eq(11..=16)
    );

    let half_past = |hour| at(hour) + SignedDuration::from_mins(30);
    for (goal, expected) in [
        (Goal::Latest, Ok(25)),
        (Goal::Time(half_past(14)), Ok(14)),
        (Goal::Time(at(22)), Ok(22)),
        (Goal::Time(half_past(16)), Err("in a gap")),
        (Goal::Revision(18), Err("in a gap")),
        (Goal::Revision(9), Err("older than all")),
    ] {
        match (find(&orders.bucket, &catalogue, &goal).await, expected) {
            (Ok(point), Ok(revision)) => assert_eq!(point.revision, revision, "{goal}"),
            (Err(why), Err(words)) => assert!(why.to_string().contains(words), "{why}"),
            (found, _) => panic!("{goal} gave {found:?}"),
        }
    }
}

#[tokio::test]
async fn retention_takes_whole_chains_of_its_own_and_never_the_newest_or_the_last_proved() {
    let bucket = Bucket::in_memory();
    let (orders, copy) = (
        Writer::new(&bucket, "data/orders", "a"),
        Writer::new(&bucket, "staging/orders", "b"),
    );
    let snapshots = orders.chains(&[10, 20, 30, 40, 50]).await;
    copy.chains(&[10, 20]).await;
    orders.prune(25).await;
    assert_eq!(
        orders.windows().await,
        [(20, 60)],
        "hour 25 needs the snapshot of hour 20"
    );

    let trial = Trial {
        name: unique_name(at(35)),
        time: at(35),
        point: snapshots[2].point(35),
        failure: None,
    };
    let name = Folder::of(&orders.timeline).trial(&trial.name);
    bucket
        .write(&name, serde_json::to_vec(&trial).unwrap())
        .await
        .unwrap();
    orders.prune(1000).await;
    assert_eq!(orders.windows().await, [(30, 40), (50, 60)]);
    assert_eq!(
        bucket.files("v1/a").await.unwrap().len(),
        2 * 3 + 1,
        "nothing else is left"
    );
    assert_eq!(copy.windows().await, [(10, 30)]);
}

#[tokio::test]
async fn a_new_engine_takes_the_backups_of_its_own_name_and_otherwise_does_not_guess() {
    let bucket = Bucket::in_memory();
    let original = Writer::new(&bucket, "data/orders", "a").chains(&[10]).await;
    Writer::new(&bucket, "staging/orders", "b")
        .chains(&[90])
        .await;
    let chosen = async |name| {
        let catalogue = Catalogue::read(&bucket, None).await?;
        choose_lineage(&catalogue, name, &Goal::Latest).map(Option::unwrap_or_default)
    };
    assert_eq!(chosen("data/orders").await.unwrap(), "a");
    assert!(
        chosen("other/name")
            .await
            .unwrap_err()
            .to_string()
            .contains("set spec.source.backup.lineage")
    );

    let mut heir = Writer::new(&bucket, "data/orders", "c");
    heir.timeline.parent = Some(original[0].point(20));
    heir.chains(&[30]).await;
    assert_eq!(chosen("data/orders").await.unwrap(), "c");

    // One that was founded empty by mistake must not pass for the latest state.
    Writer::new(&bucket, "data/orders", "d").chains(&[50]).await;
    assert!(chosen("data/orders").await.is_err());

    bucket.write("v2/anything", Vec::new()).await.unwrap();
    assert!(
        chosen("data/orders")
            .await
            .unwrap_err()
            .to_string()
            .contains("a newer version")
    );
}
