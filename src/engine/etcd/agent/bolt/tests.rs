//! Real etcds open what the writer makes in `tests/light/agent/`.

use std::io::{Seek, Write};

use super::{Reader, Writer};

#[test]
fn what_is_written_is_read_back_and_wastes_little_room() {
    // Around each count of leaves at which a tree gets another branch or another level.
    for (count, size) in [
        (0, 0),
        (1, 0),
        (5000, 3),
        (101, 4000),
        (102, 4000),
        (201, 4100),
        (10_203, 4000),
        (9, 300_000),
    ] {
        let entries =
            (0..count).map(|key: u32| (key.to_be_bytes().to_vec(), vec![key as u8; size]));
        let mut writer = Writer::new(tempfile::tempfile().unwrap()).unwrap();
        let mut bucket = writer.bucket("key");
        entries
            .clone()
            .try_for_each(|(key, value)| bucket.push(key, value))
            .unwrap();
        bucket.finish().unwrap();

        let reader = Reader::open(writer.finish().unwrap()).unwrap();
        let [(name, bucket)] = &reader.buckets().unwrap()[..] else {
            panic!("it has another count of buckets");
        };
        assert_eq!(name, "key");
        let read = reader.entries(bucket).map(|entry| {
            entry
                .map(|(key, value)| (key.to_vec(), value.to_vec()))
                .unwrap()
        });
        assert!(read.eq(entries.clone()), "{count} of {size} bytes");
        assert_eq!(
            reader.last_key(bucket).unwrap().map(Vec::from),
            entries.map(|(key, _)| key).next_back()
        );
        let needed = u64::from(count) * (size as u64 + 20);
        assert!(
            reader.bytes() <= needed + needed / 10 + 6 * 4096,
            "{count} of {size} bytes"
        );
    }
}

#[test]
fn keys_out_of_order_are_refused() {
    let mut writer = Writer::new(tempfile::tempfile().unwrap()).unwrap();
    let mut bucket = writer.bucket("key");
    bucket.push("b", "").unwrap();
    assert!(bucket.push("b", "").is_err());
}

#[test]
fn no_damage_to_a_real_database_makes_the_reader_panic() {
    let packed = include_bytes!(concat!(
        "../../../../../tests/samples/backup-format-1/v1/cdf818194e3a8c32/cdf818194e3a8c32",
        "/snapshots/20261229T173401Z-0db8418f.db.zst"
    ));
    let whole = zstd::decode_all(&packed[..]).unwrap();
    let mut file = tempfile::tempfile().unwrap();
    let mut count_entries = |bytes: &[u8]| {
        file.set_len(0)
            .and_then(|()| file.rewind())
            .and_then(|()| file.write_all(bytes))
            .unwrap();
        let reader = Reader::open(file.try_clone().unwrap())?;
        let buckets = reader.buckets()?;
        let mut entries = buckets
            .iter()
            .flat_map(|(_, bucket)| reader.entries(bucket));
        entries.try_fold(0, |count, entry| entry.map(|_| count + 1))
    };
    assert!(count_entries(&whole).unwrap() > 2);
    assert!(count_entries(b"hello").is_err() && count_entries(&whole[..8192]).is_err());
    // Offsets, sizes and counts are all near the start of a page.
    for at in (0..whole.len()).filter(|at| at % 4096 < 200) {
        let mut damaged = whole.clone();
        damaged[at] ^= 0xFF;
        let _ = count_entries(&damaged);
    }
}
