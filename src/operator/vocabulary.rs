//! Checks that no word has entered what members exchange or store without a line in `ADDITIONS`.

use std::collections::BTreeSet;

use serde_json::json;

use super::relay::{Question, Receipt, Whereabouts};
use crate::api::{ConditionType, NodePoolSpec, RawSpec, Reason, Verdict};
use crate::consensus::Format;
use crate::controllers::{Batch, Reply};
use crate::format::{self, ADDITIONS, Until, Word, words};
use crate::plan::{Command, Life, Record, Report};

const FORMAT_1: &str = include_str!("../../tests/samples/plan-format-1/words.txt");
/// On each line a format, and a word that came with it.
const INNER: &str = include_str!("../format/inner-words.txt");

/// What passes through `format::lower` on its way out. The shared Secret is a part of the record.
fn contents() -> Vec<Word> {
    [
        words::<Record>(),
        words::<Report>(),
        words::<NodePoolSpec>(),
    ]
    .concat()
}

/// What carries those, and is sent as it is.
fn envelopes() -> Vec<Word> {
    [words::<Command>(), words::<Batch>(), words::<Reply>()].concat()
}

/// These may gain words, since a member says so when it does not understand a question.
fn questions() -> Vec<Word> {
    [words::<Question>(), words::<Receipt<Whereabouts>>()].concat()
}

fn names(words: Vec<Word>) -> BTreeSet<String> {
    words.into_iter().map(|word| word.name).collect()
}

fn of_format_1() -> BTreeSet<String> {
    FORMAT_1.lines().map(String::from).collect()
}

fn inner_words() -> impl Iterator<Item = (Format, &'static str)> {
    let lines = INNER.lines().map(|line| line.split_once(' ').unwrap());
    lines.map(|(format, word)| (Format(format.parse().unwrap()), word))
}

#[test]
fn every_word_is_of_format_1_or_listed_as_an_addition() {
    let mut known = of_format_1();
    known.extend(ADDITIONS.iter().map(|addition| addition.word.to_owned()));
    known.extend(inner_words().map(|(_, word)| word.to_owned()));
    let in_use = names([contents(), envelopes()].concat());

    let unlisted = Vec::from_iter(in_use.difference(&known));
    assert!(
        unlisted.is_empty(),
        "add to format::ADDITIONS or its inner words: {unlisted:?}"
    );
    let readable = &in_use | &names(questions());
    let lost = Vec::from_iter(known.difference(&readable));
    assert!(lost.is_empty(), "these can no longer be read: {lost:?}");
}

#[test]
fn no_envelope_has_a_word_that_format_1_lacks() {
    let new = &names(envelopes()) - &of_format_1();
    assert!(
        new.is_empty(),
        "nothing lowers {new:?}; put it in a record or a report"
    );
}

#[test]
fn every_addition_can_be_kept_from_an_older_member() {
    let (contents, older) = (contents(), of_format_1());
    for addition in ADDITIONS {
        let name = addition.word;
        assert!(
            Format::FIRST < addition.format && addition.format <= Format::NEWEST,
            "{name}"
        );
        let word = contents.iter().find(|word| word.name == name).unwrap();
        assert!(!word.is_always_written, "{name} needs skip_serializing_if");
        match (&addition.until, name.split_once("::")) {
            (Until::Wait, _) | (Until::Omit, None) => {}
            (Until::Say(variant), Some((owner, _))) => {
                assert!(older.contains(&format!("{owner}::{variant}")), "{name}");
            }
            (until, _) => panic!("{until:?} cannot be done with {name}"),
        }
    }
}

#[test]
fn an_inner_word_stands_only_inside_fields_that_are_as_new() {
    let contents = contents();
    for (format, name) in inner_words() {
        let is_as_new = |field: &&Word| {
            ADDITIONS
                .iter()
                .any(|it| it.word == field.name && it.format >= format)
        };
        let covers = Vec::from_iter(contents.iter().filter(is_as_new));
        let mut places = contents.iter().filter(|word| word.name == name);
        assert!(
            places.all(|place| covers.iter().any(|field| place.is_inside(field))),
            "{name}"
        );
    }
}

#[test]
fn lowering_changes_our_words_and_never_a_users() {
    let record = |reason, pod_template| {
        let spec = json!({
            "engine": "etcd", "image": "etcd", "config": {"reason": "NoAuthor"},
            "pools": [{"name": "a", "member": "east", "replicas": 1, "podTemplate": pod_template}],
        });
        let mut record = Record {
            life: Life::Accepted(RawSpec::new(spec)),
            ..Record::default()
        };
        let verdict = Verdict::no(reason, "NoAuthor");
        record.summary.verdicts = [(ConditionType::SpecSynced, verdict)].into();
        record
    };
    let labels = json!({"labels": {"reason": "NoAuthor", "serviceAccountName": "etcd"}});
    let newer = record(Reason::NoAuthor, &labels);
    assert!(!format::is_readable(&newer, Format::FIRST));
    assert!(format::needed_beyond(&newer, Format::FIRST).is_none());
    assert_eq!(format::lower(newer.clone(), Format::NEWEST), newer);
    let lowered = format::lower(newer, Format::FIRST);
    assert_eq!(lowered, record(Reason::NotManaged, &labels));
    assert!(format::is_readable(&lowered, Format::FIRST));

    let account = json!({"serviceAccountName": "etcd"});
    let needed = format::needed_beyond(&record(Reason::Synced, &account), Format::FIRST);
    assert_eq!(needed.unwrap().word, "PodTemplate.serviceAccountName");
}
