//! What a store offers and what retention leaves, for made-up histories.

use futures::TryStreamExt;
use jiff::{SignedDuration, Timestamp};

use super::segment::{Change, Segment};
use super::*;
use crate::api::{Goal, Numbering, Timeline};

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
            .write(&folder.database(&name, Numbering::Revision, None), vec![0])
            .await
            .unwrap();
        let snapshot = Snapshot {
            name,
            stretch_cluster: self.name.to_owned(),
            timeline: self.timeline.clone(),
            base_revision: revision,
            revision,
            time: at(revision),
            contents: Contents::File("3.6.0".to_owned()),
            auth_revision: None,
            database_bytes: 1,
            stored_bytes: 1,
            key: None,
        };
        let manifest = serde_json::to_vec(&snapshot).unwrap();
        self.bucket
            .write(&folder.manifest(&snapshot.name), manifest)
            .await
            .unwrap();
        snapshot
    }

    async fn changes(&self, after: i64, last: i64) {
        self.segment(
            after,
            (after + 1..=last).map(at),
            Coverage::Since(at(after)),
        )
        .await;
    }

    /// With a change at each of those times.
    async fn segment(
        &self,
        after: i64,
        times: impl IntoIterator<Item = Timestamp>,
        coverage: Coverage,
    ) {
        let times = Vec::from_iter(times);
        let change = |(revision, time): (i64, &Timestamp)| Change {
            revision,
            seen: time.as_millisecond(),
        };
        let span = Span {
            after,
            last: after + times.len() as i64,
            from: times[0],
            until: times[times.len() - 1],
        };
        self.write(
            span,
            coverage,
            (after + 1..).zip(&times).map(change).collect(),
        )
        .await;
    }

    async fn mark(&self, revision: i64, time: Timestamp, coverage: Coverage) {
        let span = Span {
            after: revision,
            last: revision,
            from: time,
            until: time,
        };
        self.write(span, coverage, Vec::new()).await;
    }

    async fn write(&self, span: Span, coverage: Coverage, changes: Vec<Change>) {
        let packed = Packed::new(span, coverage, &Segment { changes }).unwrap();
        packed
            .write(&self.bucket, &Folder::of(&self.timeline))
            .await
            .unwrap();
    }

    /// Fails unless each goal comes to that revision, or is refused in those words.
    async fn assert_finds(&self, cases: impl IntoIterator<Item = (Goal, Result<i64, &str>)>) {
        let catalogue = self.catalogue().await;
        for (goal, expected) in cases {
            match (find(&self.bucket, &catalogue, &goal).await, expected) {
                (Ok(point), Ok(revision)) => assert_eq!(point.revision, revision, "{goal}"),
                (Err(why), Err(words)) => assert!(why.to_string().contains(words), "{why}"),
                (found, _) => panic!("{goal} gave {found:?}"),
            }
        }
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
    let changes = Changes::find(&orders.bucket, &catalogue.timelines[0], (10, 16), &[])
        .await
        .unwrap();
    let segments: Vec<(Segment, _)> = changes.read().try_collect().await.unwrap();
    assert!(
        segments
            .iter()
            .flat_map(|(segment, wanted)| segment
                .changes
                .iter()
                .map(|it| it.revision)
                .filter(|it| wanted.contains(it)))
            .eq(11..=16)
    );

    let half_past = |hour| at(hour) + SignedDuration::from_mins(30);
    orders
        .assert_finds([
            (Goal::Latest, Ok(25)),
            (Goal::Time(half_past(14)), Ok(14)),
            (Goal::Time(at(22)), Ok(22)),
            (Goal::Time(half_past(16)), Err("in a gap")),
            (Goal::Revision(18), Err("in a gap")),
            (Goal::Revision(9), Err("older than all")),
        ])
        .await;
}

fn after_ten(millis: i64) -> Timestamp {
    at(10) + SignedDuration::from_millis(millis)
}

#[tokio::test]
async fn a_time_at_which_no_agent_kept_up_is_refused_with_the_revisions_around_it() {
    let (orders, t) = (
        Writer::new(&Bucket::in_memory(), "data/orders", "a"),
        after_ten,
    );
    orders.snapshot(10).await;
    orders
        .segment(10, [t(1000), t(2000)], Coverage::Since(t(0)))
        .await;
    // The next agent finds three changes that it has missed.
    orders.segment(12, [t(3000); 3], Coverage::Late).await;
    orders.mark(15, t(3100), Coverage::Since(t(3100))).await;
    // The one after it finds none.
    orders
        .mark(15, t(900_000), Coverage::Since(t(900_000)))
        .await;
    orders
        .segment(15, [t(950_000)], Coverage::Since(t(900_000)))
        .await;
    orders.segment(16, [t(990_000)], Coverage::Late).await;

    let unvouched = Err("had revision 12 at 2027-01-15T18:00:02Z, and 15 at");
    let cases = [
        (1500, Ok(11)),
        (2000, Ok(12)),
        (2001, unvouched),
        (3050, unvouched),
        (500_000, Ok(15)),
        (949_999, Ok(15)),
        (970_000, Err("newer than all")),
    ];
    orders
        .assert_finds(cases.map(|(millis, expected)| (Goal::Time(t(millis)), expected)))
        .await;
    orders
        .assert_finds([(Goal::Revision(14), Ok(14)), (Goal::Latest, Ok(17))])
        .await;
    assert_eq!(orders.catalogue().await.timelines[0].unwatched.len(), 1);
}

#[tokio::test]
async fn segments_that_do_not_say_whether_their_agent_kept_up_are_believed_only_where_they_show_it()
{
    let (orders, t) = (
        Writer::new(&Bucket::in_memory(), "data/orders", "a"),
        after_ten,
    );
    orders.snapshot(10).await;
    orders
        .segment(10, [t(500), t(1500)], Coverage::Unsaid)
        .await;
    orders.segment(12, [t(2500)], Coverage::Unsaid).await;
    orders.mark(13, t(60_000), Coverage::Unsaid).await;
    orders.segment(13, [t(90_000)], Coverage::Unsaid).await;
    orders
        .segment(
            14,
            [t(91_000), t(91_000), t(91_100), t(91_100)],
            Coverage::Unsaid,
        )
        .await;

    let cases = [
        (1000, Ok(11)),
        (2000, Ok(12)),
        (30_000, Ok(13)),
        (89_000, Err("had revision 13")),
        (90_500, Err("had revision 14")),
        (91_050, Err("had revision 16")),
    ];
    orders
        .assert_finds(cases.map(|(millis, expected)| (Goal::Time(t(millis)), expected)))
        .await;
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

    let verification = Verification {
        name: unique_name(at(35)),
        time: at(35),
        point: snapshots[2].point(35),
        failure: None,
    };
    let name = Folder::of(&orders.timeline).verification(&verification.name);
    bucket
        .write(&name, serde_json::to_vec(&verification).unwrap())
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

    let mut transferee = Writer::new(&bucket, "data/orders", "c");
    transferee.timeline.parent = Some(original[0].point(20));
    transferee.chains(&[30]).await;
    assert_eq!(chosen("data/orders").await.unwrap(), "c");

    // One that was founded empty by mistake must not pass for the latest state.
    Writer::new(&bucket, "data/orders", "d").chains(&[50]).await;
    assert!(chosen("data/orders").await.is_err());

    bucket.write("v3/anything", Vec::new()).await.unwrap();
    assert!(
        chosen("data/orders")
            .await
            .unwrap_err()
            .to_string()
            .contains("a newer version")
    );
}

#[tokio::test]
async fn changes_that_await_their_snapshot_are_not_taken_for_deleted() {
    let writer = Writer::new(&Bucket::in_memory(), "data/orders", "a");
    let has_all =
        async |since, stored| writer.catalogue().await.timelines[0].has_all(since, stored);
    writer.changes(1, 3).await;
    assert!(has_all(1, 3).await && !has_all(1, 4).await);
    writer.snapshot(2).await;
    writer.changes(6, 8).await;
    assert!(has_all(6, 8).await && !has_all(1, 8).await);
    writer.changes(9, 10).await;
    assert!(!has_all(6, 10).await);
}

#[tokio::test]
async fn a_restored_engine_that_has_no_snapshot_yet_is_still_the_last() {
    let mut writer = Writer::new(&Bucket::in_memory(), "data/orders", "a");
    writer.chains(&[10]).await;
    writer.timeline.id = "b".to_owned();
    writer.changes(30, 32).await;
    let catalogue = writer.catalogue().await;
    assert_eq!(catalogue.end_of("a"), Some(at(32)));
    assert_eq!(catalogue.end_of_unrestorable_successor("a"), Some(at(32)));
    writer.snapshot(31).await;
    assert_eq!(
        writer.catalogue().await.end_of_unrestorable_successor("b"),
        None
    );
}
