//! What only an agent can find out, and the planner must know first: whether a store holds backups that
//! a founding would pass over, and which version an image has that does not say.

use std::collections::BTreeMap;

use super::editor::Editor;
use super::orders::Orders;
use super::record::job::{Inquiry, JobState};
use super::report::Seeding;
use super::survey::Survey;
use super::{admission, mixed};
use crate::api::{JobResult, Lineage, Problem, Reason, Source, Task};

pub enum Finding {
    Awaited,
    Clear,
    Against(Problem),
}

impl Editor<'_> {
    /// Say that all is lost but the bucket, and GitOps applies the same manifest. An empty engine would
    /// be `Ready`, and its clients would take it for theirs.
    pub fn store_allows_founding(&mut self) -> bool {
        let Some(backup) = &self.spec.backup else {
            return true;
        };
        self.inquire(Task::Lineages {
            backup: backup.clone().into(),
            ignored: self
                .spec
                .source
                .iter()
                .flat_map(Source::ignored_lineages)
                .collect(),
        })
    }

    /// Whether brokers with data may be given `spec.image`. Admission has judged one whose tag has a version.
    pub fn may_take_image(&mut self) -> bool {
        let (spec, fleet, rules) = (self.spec, &*self.fleet, (self.now.rules)(self.spec.engine));
        let mut targets = fleet
            .pools
            .values()
            .filter_map(|pool| fleet.templates.get(&pool.target));
        if !fleet.is_open()
            || targets.all(|it| it.image == spec.image)
            || rules.version_of(&spec.image).is_some()
        {
            return true;
        }
        let pull_secrets = spec
            .pools
            .iter()
            .filter_map(|pool| spec.pod_template_of(pool).image_pull_secrets);
        self.inquire(Task::Version {
            image: spec.image.clone(),
            pull_secrets: pull_secrets.flatten().map(|it| it.name).collect(),
            command: rules
                .version_command()
                .iter()
                .map(|it| it.to_string())
                .collect(),
        })
    }

    /// The question stands in the record until its answer is clear. An older operator could not put it.
    fn inquire(&mut self, task: Task) -> bool {
        if !mixed::has_newest_format(self.now) {
            return true;
        }
        let pools = self.spec.pools.iter().filter(|pool| pool.replicas > 0);
        let by_member = BTreeMap::from_iter(
            pools.map(|it| (&it.member, self.now.key.broker_name(&it.name, 0))),
        );
        let inquiry = Inquiry {
            task,
            brokers: by_member.into_values().collect(),
        };
        let is_clear = matches!(
            inquiry.finding(&self.survey(), &self.orders()),
            Finding::Clear
        );
        *self.inquiry = (!is_clear).then(|| inquiry.into());
        is_clear
    }
}

impl Inquiry {
    pub fn finding(&self, survey: &Survey<'_>, orders: &Orders<'_>) -> Finding {
        let judged = match (self.answer(survey, orders), &self.task) {
            (Ok(Some(JobResult::Lineages(found))), Task::Lineages { backup, .. }) => {
                return judge_lineages(found, &backup.store.url, survey, orders);
            }
            (Ok(Some(JobResult::Version(version))), Task::Version { image, .. }) => {
                let running = survey
                    .brokers
                    .iter()
                    .filter_map(|it| it.sighting?.version.as_deref());
                let checked = admission::check_version(
                    version,
                    survey.fleet,
                    admission::lowest_version(running),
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
    fn answer<'a>(
        &self,
        survey: &Survey<'a>,
        orders: &Orders<'_>,
    ) -> Result<Option<&'a JobResult>, String> {
        let mut setbacks = Vec::new();
        for (broker, order) in self.orders() {
            let Some((look, report)) = survey
                .look(broker)
                .and_then(|it| Some((it, survey.now.report(&it.pool.member)?)))
            else {
                continue;
            };
            let why = match report.jobs.get(&order.digest_for(broker)) {
                Some(JobState::Done(result)) => return Ok(Some(result)),
                Some(JobState::Waiting(why) | JobState::Failed(why)) => Some(why),
                None => orders.hindrance(&look.broker.pool, survey.now),
            };
            setbacks.push(why.map(|why| format!("in {}: {why}", look.pool.member)));
        }
        let first = Option::<Vec<_>>::from_iter(setbacks).and_then(|all| all.into_iter().next());
        first.map_or(Ok(None), Err)
    }
}

/// A file has no date that we could trust, so any backup counts as newer than `source.snapshot`.
fn judge_lineages(
    found: &[Lineage],
    url: &str,
    survey: &Survey<'_>,
    orders: &Orders<'_>,
) -> Finding {
    let source = orders.spec.source.as_ref();
    let source_until = match orders.seeding(survey.now) {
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
