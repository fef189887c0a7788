//! What only an agent can find out, and the planner must know first: whether a store holds backups that
//! a founding would pass over, and which version an image has that does not say.

use std::collections::BTreeMap;

use crate::api::{JobResult, Lineage, Problem, Reason, Source, Task};
use crate::plan::admission::checks;
use crate::plan::observed::{Seeding, Survey};
use crate::plan::record::{Change, Changes, Inquiry, JobState, Purpose};

pub enum Finding {
    Awaited,
    Clear,
    Against(Problem),
}

/// Keeps the question in the record, where agents find it, for as long as its answer is needed.
pub fn pose(survey: &Survey<'_>) -> Option<Changes> {
    let inquiry = question(survey);
    (inquiry.as_ref() != survey.record.inquiry.as_deref()).then(|| vec![Change::Inquiry(inquiry)])
}

/// Whether an engine may be founded, or one that is open be given `spec.image`.
pub fn is_clear(survey: &Survey<'_>) -> bool {
    question(survey).is_none_or(|inquiry| matches!(inquiry.finding(survey), Finding::Clear))
}

/// An older operator could not put it.
fn question(survey: &Survey<'_>) -> Option<Inquiry> {
    let task = if survey.fleet.is_open() {
        version(survey)
    } else {
        lineages(survey)
    };
    let task = task.filter(|_| survey.now.has_newest_format())?;
    let pools = survey.spec.pools.iter().filter(|pool| pool.replicas > 0);
    let by_member = BTreeMap::from_iter(
        pools.map(|pool| (&pool.member, survey.now.key.broker_name(&pool.name, 0))),
    );
    let brokers = by_member.into_values().collect();
    Some(Inquiry { task, brokers })
}

/// Say that all is lost but the bucket, and GitOps applies the same manifest. An empty engine would
/// be `Ready`, and its clients would take it for theirs.
fn lineages(Survey { spec, fleet, .. }: &Survey<'_>) -> Option<Task> {
    let is_founding = fleet
        .pending_restore()
        .is_some_and(|it| it.purpose == Purpose::Founding)
        || (fleet.awaits_founders() && !spec.is_paused());
    Some(Task::Lineages {
        backup: spec.backup.as_ref().filter(|_| is_founding)?.clone().into(),
        ignored: spec
            .source
            .iter()
            .flat_map(Source::ignored_lineages)
            .collect(),
    })
}

/// Admission has judged an image whose tag has a version.
fn version(
    Survey {
        spec, fleet, rules, ..
    }: &Survey<'_>,
) -> Option<Task> {
    let mut targets = fleet
        .pools
        .values()
        .filter_map(|pool| fleet.templates.get(&pool.target));
    if targets.all(|target| target.image == spec.image) || rules.version_of(&spec.image).is_some() {
        return None;
    }
    let pull_secrets = spec
        .pools
        .iter()
        .filter_map(|pool| spec.pod_template_of(pool).image_pull_secrets);
    Some(Task::Version {
        image: spec.image.clone(),
        pull_secrets: pull_secrets.flatten().map(|secret| secret.name).collect(),
        command: rules
            .version_command()
            .iter()
            .map(ToString::to_string)
            .collect(),
    })
}

impl Inquiry {
    pub fn finding(&self, survey: &Survey<'_>) -> Finding {
        let judged = match (self.answer(survey), &self.task) {
            (Ok(Some(JobResult::Lineages(found))), Task::Lineages { backup, .. }) => {
                return judge_lineages(found, &backup.store.url, survey);
            }
            (Ok(Some(JobResult::Version(version))), Task::Version { image, .. }) => {
                let running = survey
                    .brokers
                    .iter()
                    .filter_map(|broker| broker.last_seen?.version.as_deref());
                let checked = checks::check_version(
                    version,
                    survey.fleet,
                    checks::lowest_version(running),
                    survey.now,
                );
                checked.map_err(|it| {
                    Problem::new(
                        it.reason,
                        format!("no broker is given {image}: {}", it.message),
                    )
                })
            }
            (Ok(_), _) => return Finding::Awaited,
            (Err(why), Task::Version { image, .. }) => Err(Problem::new(
                Reason::UnsupportedVersion,
                format!(
                    "no broker is given {image} until its version is known, and {why}. Mend that, or name the version in a tag, as in NAME:v1.2.3@DIGEST"
                ),
            )),
            (Err(why), _) => Err(Problem::new(
                Reason::BackupFailing,
                format!(
                    "no engine is founded until the store has shown that it holds no backups of this name, and {why}. Mend that, or take spec.backup out"
                ),
            )),
        };
        judged.map_or_else(Finding::Against, |()| Finding::Clear)
    }

    /// For `Progressing`.
    pub fn describe(&self) -> String {
        match &self.task {
            Task::Version { image, .. } => format!("learning the version of {image}"),
            _ => "asking the store for backups of this name".to_owned(),
        }
    }

    /// Fails once every member that is seen has tried in vain. Their agents go on trying.
    fn answer<'a>(&self, survey: &Survey<'a>) -> Result<Option<&'a JobResult>, String> {
        let mut setbacks = Vec::new();
        for (name, order) in self.orders() {
            let Some((broker, report)) = survey
                .broker(name)
                .and_then(|it| Some((it, survey.now.report(&it.pool.member)?)))
            else {
                continue;
            };
            let why = match report.jobs.get(&order.digest_for(name)) {
                Some(JobState::Done(result)) => return Ok(Some(result)),
                Some(JobState::Waiting(why) | JobState::Failed(why)) => Some(why),
                None => survey.orders().hindrance(broker.pool_name(), survey.now),
            };
            setbacks.push(why.map(|why| format!("in {}: {why}", broker.pool.member)));
        }
        let first = Option::<Vec<_>>::from_iter(setbacks).and_then(|all| all.into_iter().next());
        first.map_or(Ok(None), Err)
    }
}

/// A file has no date that we could trust, so any backup counts as newer than `source.snapshot`.
fn judge_lineages(found: &[Lineage], url: &str, survey: &Survey<'_>) -> Finding {
    let source = survey.spec.source.as_ref();
    let source_until = match survey.orders().seeding(survey.now) {
        _ if source.is_none_or(|it| it.backup.is_none()) || found.is_empty() => None,
        Some(Seeding::Done(seeded)) => seeded.lineage_until,
        _ => return Finding::Awaited,
    };
    let newer = Vec::from_iter(found.iter().filter(|it| Some(it.until) > source_until));
    let Some(newest) = newer.first() else {
        return Finding::Clear;
    };
    let passed_over = match source.and_then(Source::store) {
        Some(_) => "which spec.source lacks",
        None => "so no empty engine is founded",
    };
    let ids = Vec::from_iter(newer.iter().map(|it| format!("\"{}\"", it.id)));
    let message = format!(
        "{url} has backups of {} until {:.0}, in the lineage {}, {passed_over}. To go on from them, give \
         spec.source.backup the url and the keys of spec.backup, and no revision or time. To go on without \
         them, add [{}] to spec.source.ignoreLineages",
        survey.now.key,
        newest.until,
        newest.id,
        ids.join(", ")
    );
    Finding::Against(Problem::new(Reason::BackupsFound, message))
}
