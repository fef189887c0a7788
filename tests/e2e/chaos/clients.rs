//! Applications that write, read, compare-and-swap, hold a lease and watch, and note all that they see.
//!
//! They are outside the clusters and reach every broker, also one that is cut off from the others.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use futures::StreamExt;
use futures::future::{join_all, try_join_all};
use parking_lot::Mutex;
use rand::seq::IteratorRandom;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::Chaos;
use super::judge::{Call, Deed, History};
use super::messages::{Create, Event, Put};
use super::wire::Connection;
use crate::lab::{PATIENCE, Result, eventually};

/// The range of keys that is judged.
const KEYS: (&str, &str) = ("/k/", "/k0");
const WRITERS: usize = 3;
const PAUSE: Duration = Duration::from_millis(100);
const LEASE: Duration = Duration::from_secs(60);

pub struct Clients<'a> {
    chaos: &'a Chaos<'a>,
    calls: Mutex<Vec<Call>>,
    /// What each of two watchers has been told.
    watched: [Mutex<Vec<Event>>; 2],
}

impl<'a> Clients<'a> {
    pub fn new(chaos: &'a Chaos<'a>) -> Self {
        Self {
            chaos,
            calls: Mutex::default(),
            watched: Default::default(),
        }
    }

    pub async fn run(&self, stop: &CancellationToken) -> Result<History> {
        let work = async {
            let writers = join_all((0..WRITERS).map(|_| self.write(stop)));
            tokio::join!(writers, self.hold_a_lease(stop)).1?;
            // A last write, so that the watchers can tell when they have heard of all.
            eventually("the watchers to catch up", PATIENCE, async || {
                let mut connection = self.connect()?;
                let revision = self.put(&mut connection, "/k/last", None).await?;
                sleep(PAUSE * 5).await;
                ensure!(self.watched_up_to() == revision);
                Ok(connection.read(KEYS.0, KEYS.1).await?.pairs)
            })
            .await
        };
        let last = tokio::select! {
            last = work => last?,
            Err(error) = try_join_all(self.watched.iter().map(|events| self.watch(events))) => return Err(error),
        };
        let watched = self.watched.each_ref().map(|events| events.lock().clone());
        Ok(History {
            calls: self.calls.lock().clone(),
            watched,
            last,
        })
    }

    /// Fills a fifth of the quota, and compacts that away.
    pub async fn leave_free_space(&self) -> Result<String> {
        let mut connection = self.connect()?;
        for length in [vec![512 << 10; 24], vec![1]].concat() {
            let put = Put {
                key: "/big".to_owned(),
                value: "x".repeat(length),
                lease: 0,
            };
            connection.write(put, None).await?;
        }
        sleep(PAUSE * 10).await;
        let revision = self.watched_up_to();
        connection.compact(revision).await?;
        Ok(format!("compacted up to {revision}"))
    }

    fn watched_up_to(&self) -> i64 {
        let last =
            |events: &Mutex<Vec<Event>>| events.lock().last().map_or(0, |it| it.pair.mod_revision);
        self.watched.iter().map(last).min().unwrap_or(0)
    }

    fn connect(&self) -> Result<Connection> {
        let sight = self.chaos.sight.lock();
        let addresses = sight.brokers.values().filter_map(|it| it.address);
        Connection::to(
            addresses
                .choose(&mut rand::rng())
                .context("no broker is known")?,
            &sight.files,
        )
    }

    async fn write(&self, stop: &CancellationToken) {
        while !stop.is_cancelled() {
            // A call that fails is a part of the history too, and the next goes to another broker.
            let _ = self.write_through_one_broker(stop).await;
            sleep(PAUSE).await;
        }
    }

    async fn write_through_one_broker(&self, stop: &CancellationToken) -> Result {
        let mut connection = self.connect()?;
        for _ in (0..30).take_while(|_| !stop.is_cancelled()) {
            let (key, began) = (
                format!("{}{}", KEYS.0, rand::random_range(0..4)),
                Instant::now(),
            );
            let found = connection.read(&key, "").await?;
            let pair = found.pairs.into_iter().next();
            let expected =
                rand::random_bool(0.7).then(|| pair.as_ref().map_or(0, |it| it.mod_revision));
            let answer = Some((Instant::now(), found.header.revision));
            self.calls.lock().push(Call {
                key: key.clone(),
                began,
                answer,
                deed: Deed::Read(pair),
            });
            sleep(PAUSE).await;
            self.put(&mut connection, &key, expected).await?;
        }
        Ok(())
    }

    async fn put(
        &self,
        connection: &mut Connection,
        key: &str,
        expected: Option<i64>,
    ) -> Result<i64> {
        let (key, value) = (key.to_owned(), format!("{:016x}", rand::random::<u64>()));
        let (began, put) = (
            Instant::now(),
            Put {
                key: key.clone(),
                value: value.clone(),
                lease: 0,
            },
        );
        let outcome = connection
            .write(put, expected)
            .await
            .map(|it| (it.succeeded, it.header.revision));
        let known = outcome.as_ref().ok();
        let deed = Deed::Write {
            value,
            expected,
            is_declined: known.is_some_and(|it| !it.0),
        };
        let answer = known.map(|(_, revision)| (Instant::now(), *revision));
        self.calls.lock().push(Call {
            key,
            began,
            answer,
            deed,
        });
        outcome.map(|(_, revision)| revision)
    }

    /// A lease may end only when its holder has long been unable to renew it.
    async fn hold_a_lease(&self, stop: &CancellationToken) -> Result {
        let mut held: Option<(i64, Instant)> = None;
        while !stop.is_cancelled() {
            let began = Instant::now();
            let attempt = async {
                let mut connection = self.connect()?;
                if let Some((lease, _)) = held {
                    let is_there = connection.renew(lease).await?
                        && !connection.read("/lock", "").await?.pairs.is_empty();
                    return anyhow::Ok(is_there.then_some(lease));
                }
                let lease = connection.grant(LEASE.as_secs().try_into()?).await?.id;
                let put = Put {
                    key: "/lock".to_owned(),
                    value: "held".to_owned(),
                    lease,
                };
                connection.write(put, None).await.map(|_| Some(lease))
            };
            if let Ok(lease) = attempt.await {
                let age = held
                    .filter(|_| lease.is_none())
                    .map(|(_, renewed)| renewed.elapsed());
                // A leader that is cut off acknowledges renewals for a moment, and its successor never
                // hears of them.
                ensure!(
                    age.is_none_or(|age| age > LEASE / 2),
                    "a lease was lost {age:?} after its renewal"
                );
                held = lease.map(|lease| (lease, began));
            }
            sleep(PAUSE * 20).await;
        }
        let (lease, _) = held.context("no lease is held at the end")?;
        eventually("the lease to be revoked", PATIENCE, async || {
            self.connect()?.revoke(lease).await
        })
        .await
    }

    /// Moves to another broker whenever this one has no news. It returns only if it fails.
    async fn watch(&self, events: &Mutex<Vec<Event>>) -> Result {
        loop {
            let start = events
                .lock()
                .last()
                .map_or(1, |it| it.pair.mod_revision + 1);
            let create = Create {
                key: KEYS.0.to_owned(),
                end: KEYS.1.to_owned(),
                start,
            };
            if let Ok(mut stream) = async { self.connect()?.watch(create).await }.await {
                while let Ok(Some(Ok(news))) = timeout(PAUSE * 20, stream.next()).await {
                    if news.compacted > 0 {
                        bail!(
                            "the history was compacted up to {}, ahead of a watcher at {start}",
                            news.compacted
                        );
                    }
                    events.lock().extend(news.events);
                }
            }
            sleep(PAUSE).await;
        }
    }
}
