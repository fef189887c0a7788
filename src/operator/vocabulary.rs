//! Checks that no word has entered what members exchange or store without a line in `ADDITIONS`.

use std::collections::BTreeSet;

use serde_json::json;

use super::relay::{Question, Receipt, Whereabouts};
use crate::api::{NodePoolSpec, RawSpec};
use crate::consensus::Format;
use crate::controllers::{Batch, Reply};
use crate::format::{self, ADDITIONS, Until, Word, words};
use crate::plan::{Command, Life, Record, Report, Seeding};

const RELEASED: &str = include_str!("../../tests/samples/plan-format-2/words.txt");

/// What is put in an older member's words on its way out. The shared Secret is a part of the record.
fn contents() -> Vec<Word> {
    [
        words::<Record>(),
        words::<Report>(),
        words::<NodePoolSpec>(),
        words::<Batch>(),
    ]
    .concat()
}

/// What carries those, and is sent as it is.
fn envelopes() -> Vec<Word> {
    [words::<Command>(), words::<Reply>()].concat()
}

/// These may gain words, since a member says so when it does not understand a question.
fn questions() -> Vec<Word> {
    [words::<Question>(), words::<Receipt<Whereabouts>>()].concat()
}

fn names(words: Vec<Word>) -> BTreeSet<String> {
    words.into_iter().map(|word| word.name).collect()
}

fn released() -> BTreeSet<String> {
    RELEASED.lines().map(String::from).collect()
}

#[test]
fn every_word_is_the_releases_or_an_addition_or_inside_one() {
    let (contents, released) = (contents(), released());
    let is_added = |word: &&Word| ADDITIONS.iter().any(|it| it.word == word.name);
    let added = Vec::from_iter(contents.iter().filter(is_added));
    let unlisted = contents.iter().filter(|word| {
        let is_inside = added.iter().any(|field| word.is_inside(field));
        !released.contains(&word.name) && !is_added(word) && !is_inside
    });
    let unlisted = names(unlisted.cloned().collect());
    assert!(
        unlisted.is_empty(),
        "add to format::ADDITIONS: {unlisted:?}"
    );
}

#[test]
fn every_word_that_was_released_can_still_be_read() {
    let lost = &released() - &names([contents(), envelopes(), questions()].concat());
    assert!(lost.is_empty(), "these can no longer be read: {lost:?}");
}

#[test]
fn no_envelope_has_a_word_that_the_release_lacks() {
    let new = &names(envelopes()) - &released();
    assert!(
        new.is_empty(),
        "nothing lowers {new:?}; put it in a record or a report"
    );
}

#[test]
fn every_addition_can_be_kept_from_the_release() {
    let (contents, released) = (contents(), released());
    for addition in ADDITIONS {
        let name = addition.word;
        assert_eq!(addition.format, Format::NEWEST, "{name}");
        let word = contents.iter().find(|word| word.name == name).expect(name);
        assert!(!word.is_always_written, "{name} needs skip_serializing_if");
        match addition.until {
            Until::Wait => {}
            Until::Omit => assert!(!name.contains("::"), "{name} is no field"),
            Until::Say(variant) => {
                let owner = name.trim_end_matches(char::is_alphanumeric);
                assert!(released.contains(&format!("{owner}{variant}")), "{name}");
            }
        }
    }
}

#[test]
fn a_newer_variant_is_lowered_with_its_contents() {
    let report = |seeding| Report {
        seeding: Some(Box::new(("order".into(), seeding))),
        ..Report::default()
    };
    let newer = report(Seeding::NoRoom("NoRoom".to_owned()));
    assert!(!format::is_readable(&newer, Format::RELEASED));
    assert!(format::needed_beyond(&newer, Format::RELEASED).is_none());
    assert_eq!(format::lower(newer.clone(), Format::NEWEST), newer);
    assert_eq!(
        format::lower(newer, Format::RELEASED),
        report(Seeding::Failed("NoRoom".to_owned()))
    );
}

#[test]
fn a_users_word_is_never_taken_for_ours() {
    let needed = |labels, backup| {
        let spec = json!({
            "engine": "etcd", "image": "etcd", "pools": [],
            "podTemplate": {"labels": labels}, "backup": backup,
        });
        let record = Record {
            life: Life::Accepted(RawSpec::new(spec)),
            ..Record::default()
        };
        format::needed_beyond(&record, Format::RELEASED).map(|it| it.word)
    };
    let (proxy, plain) = (json!({"proxy": "http://proxy"}), json!({"url": "s3://b"}));
    assert_eq!(needed(&proxy, &plain), None);
    assert_eq!(needed(&plain, &proxy), Some("Backup.proxy"));
}
