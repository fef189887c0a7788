//! Finds out how this member's agents are doing, and whether it has the keys to a store.
//!
//! The asking is done in a task of its own, so that no agent can delay the news of a broker.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::agent_pod::AgentPod;
use super::beat;
use super::verifications::Wish;
use crate::api::{Digest, Reason, Store, Verdict};
use crate::backup::agent::{self, Ask, Line, Standing, Verifier};
use crate::cluster::Cache;
use crate::names::{ClusterKey, MemberName, Revision};
use crate::plan::{Archiving, Record, Report};
use crate::render::agent::{ARCHIVE, JOB, SEED, VERIFY};

const ASK_AT_REST: Duration = Duration::from_secs(4);
/// While the backups are not as they should be.
const ASK_IN_TROUBLE: Duration = Duration::from_secs(2);
/// While an agent starts, or a person waits for a snapshot.
const ASK_EAGERLY: Duration = Duration::from_millis(200);
const EAGER_FOR: Duration = Duration::from_secs(30);
/// An agent that restarts is back sooner.
const SILENCE: Duration = Duration::from_secs(10);
/// A user's Secret is not watched, since that would bring every Secret of the cluster to us.
const LOOK_FOR_A_MISSING_SECRET: Duration = Duration::from_secs(5);
const LOOK_AT_A_PRESENT_SECRET: Duration = Duration::from_secs(60);
const FIRST_NEWS: Duration = Duration::from_secs(4);

/// One StretchCluster's. It costs nothing until a spec names a store.
#[derive(Default)]
pub struct Agents {
    /// The Secrets that the spec of that revision names.
    secrets: (Option<Revision>, Vec<String>),
    asking: Option<Asking>,
}

struct Asking {
    brief: watch::Sender<Brief>,
    news: watch::Receiver<Option<News>>,
    _task: AbortOnDropHandle<()>,
}

/// What is to be found out.
#[derive(Clone, Default, PartialEq)]
struct Brief {
    secrets: Vec<String>,
    /// The archiver that runs, with the digest of its order.
    archiver: Option<(Digest, Line)>,
    asked: Option<Revision>,
    verifier: Option<Verifier>,
}

#[derive(Clone, Default, PartialEq)]
struct News {
    secrets: BTreeMap<String, bool>,
    archiving: Option<Box<(Digest, Archiving)>>,
    wish: Option<Wish>,
}

pub struct Sources<'a> {
    pub member: &'a MemberName,
    pub key: &'a ClusterKey,
    pub cache: &'a Cache,
    pub client: &'a kube::Client,
}

impl Agents {
    /// Adds what is known by now. `wake` makes what is to be called when there is more.
    pub fn fill_in<W: Fn() + Send + 'static>(
        &mut self,
        report: &mut Report,
        record: Option<(Revision, &Record)>,
        from: Sources<'_>,
        wake: impl FnOnce() -> W,
    ) {
        let Some((revision, record)) = record else {
            return *self = Self::default();
        };
        if self.secrets.0 != Some(revision) {
            self.secrets = (Some(revision), secrets_named(record));
        }
        let pods = AgentPod::all(from.cache, from.key);
        let staying = |job| {
            pods.iter()
                .filter(move |pod| pod.job == job && !pod.is_terminating)
        };
        report.seeding = (staying(SEED).next())
            .and_then(|pod| Some(Box::new((pod.order.clone(), pod.seeding()?))));
        report.jobs =
            (staying(JOB).filter_map(|pod| Some((pod.order.clone(), pod.job_state()?)))).collect();

        let archiver = staying(ARCHIVE).next();
        let verifier =
            (pods.iter().filter(|pod| pod.job == VERIFY)).min_by_key(|pod| pod.is_terminating);
        let brief = Brief {
            secrets: self.secrets.1.clone(),
            archiver: archiver.and_then(|pod| Some((pod.order.clone(), pod.line(record)?))),
            asked: record.assignment.as_ref().and_then(|it| it.asked),
            verifier: verifier.map(AgentPod::verifier),
        };
        if brief == Brief::default() {
            self.asking = None;
        } else {
            let asking = self
                .asking
                .get_or_insert_with(|| Asking::start(&from, brief.clone(), wake()));
            asking
                .brief
                .send_if_modified(|old| std::mem::replace(old, brief) != *old);
            let news = asking.news.borrow().clone().unwrap_or_default();
            (report.store_secrets, report.archiving) = (news.secrets, news.archiving);
        }
        if let Some((order, why)) =
            archiver.and_then(|pod| Some((pod.order.clone(), pod.trouble()?)))
        {
            report.archiving = Some(Box::new((order, failing(why))));
        }
    }

    pub fn wish(&self) -> Option<Wish> {
        self.asking.as_ref()?.news.borrow().as_ref()?.wish.clone()
    }

    /// Without it, a restart of the operator would clear `BackedUp` for a moment.
    pub async fn until_first_news(&mut self) {
        if let Some(asking) = &mut self.asking {
            let _ = timeout(FIRST_NEWS, asking.news.wait_for(Option::is_some)).await;
        }
    }
}

fn secrets_named(record: &Record) -> Vec<String> {
    let Some(spec) = record.spec() else {
        return Vec::new();
    };
    let is_founded = record
        .fleet()
        .is_some_and(|fleet| fleet.timeline().is_some());
    let source = spec
        .source
        .iter()
        .filter(|_| !is_founded)
        .filter_map(|source| source.store());
    let stores = spec.backup.iter().map(|backup| &backup.store).chain(source);
    stores.flat_map(Store::secrets).map(str::to_owned).collect()
}

fn failing(why: String) -> Archiving {
    Archiving {
        verdict: Verdict::no(Reason::BackupFailing, why),
        known: None,
        answered: None,
    }
}

impl Asking {
    fn start(from: &Sources<'_>, brief: Brief, wake: impl Fn() + Send + 'static) -> Self {
        let ((brief, briefs), (tell, news)) = (watch::channel(brief), watch::channel(None));
        let secrets = Api::namespaced(from.client.clone(), &from.key.namespace);
        let task = tokio::spawn(keep_asking(secrets, briefs, move |news| {
            if tell.send_if_modified(|old| old.replace(news) != *old) {
                wake();
            }
        }));
        Self {
            brief,
            news,
            _task: AbortOnDropHandle::new(task),
        }
    }
}

async fn keep_asking(
    secrets: Api<Secret>,
    mut briefs: watch::Receiver<Brief>,
    tell: impl Fn(News),
) {
    let mut news = News::default();
    loop {
        let brief = briefs.borrow_and_update().clone();
        let (briefed, mut heard, mut look_at) = (Instant::now(), Instant::now(), Instant::now());
        news.secrets.retain(|name, _| brief.secrets.contains(name));
        news.archiving.take_if(|it| {
            brief
                .archiver
                .as_ref()
                .is_none_or(|(order, _)| *order != it.0)
        });
        news.wish.take_if(|_| news.archiving.is_none());
        let mut connection = None;
        loop {
            if Instant::now() >= look_at {
                // Boxed, or the task would keep room for it while it rests.
                let are_there = Box::pin(look_for(&secrets, &brief.secrets, &mut news)).await;
                look_at = Instant::now()
                    + if are_there {
                        LOOK_AT_A_PRESENT_SECRET
                    } else {
                        LOOK_FOR_A_MISSING_SECRET
                    };
            }
            if let Some((order, line)) = &brief.archiver {
                let (asked, verifier) = (brief.asked, brief.verifier.clone());
                let ask = Ask::Status { asked, verifier };
                let answer = match Box::pin(line.ask_on(&mut connection, &ask)).await {
                    Ok(Standing {
                        archiving,
                        verification,
                    }) => {
                        heard = Instant::now();
                        news.wish = Some(Wish(verification));
                        Some(archiving)
                    }
                    Err(error) => (heard.elapsed() >= SILENCE).then(|| {
                        failing(format!(
                            "{error}; let the operator reach its port {}",
                            agent::PORT
                        ))
                    }),
                };
                news.archiving = answer
                    .map(|it| Box::new((order.clone(), it)))
                    .or(news.archiving);
            }
            tell(news.clone());

            let is_settled = |it: &Archiving| it.verdict.is_true() && it.answered >= brief.asked;
            let pause = async {
                match (&brief.archiver, &news.archiving) {
                    (None, _) => sleep_until(look_at).await,
                    (_, Some(it)) if is_settled(&it.1) => beat::pause(ASK_AT_REST).await,
                    _ if briefed.elapsed() < EAGER_FOR => sleep(ASK_EAGERLY).await,
                    _ => beat::pause(ASK_IN_TROUBLE).await,
                }
            };
            tokio::select! {
                changed = briefs.changed() => if changed.is_ok() { break } else { return },
                () = pause => {}
            }
        }
    }
}

/// Says whether all are there. Only their metadata is read, so the keys never reach the operator.
async fn look_for(secrets: &Api<Secret>, names: &[String], news: &mut News) -> bool {
    for name in names {
        if let Ok(found) = secrets.get_metadata_opt(name).await {
            news.secrets.insert(name.clone(), found.is_some());
        }
    }
    names
        .iter()
        .all(|name| news.secrets.get(name) == Some(&true))
}
