//! Which keys are due, running or waiting for a timer. It is handed the time, and never waits.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::hash::Hash;
use std::time::Duration;

use tokio::time::Instant;

use super::Settings;
use crate::backoff::backoff;
use crate::observability::metrics::{QueueSample, QueueSeries};

/// Short, because most first failures are write conflicts that a fresh read settles.
const FIRST_RETRY: Duration = Duration::from_millis(100);

pub struct Schedule<K> {
    settings: Settings,
    series: QueueSeries,
    keys: HashMap<K, Entry>,
    /// The keys that are due and not running, oldest first.
    ready: VecDeque<K>,
    timers: Timers<K>,
}

#[derive(Default)]
struct Entry {
    due_since: Option<Instant>,
    running_since: Option<Instant>,
    /// Set by the last pass, and void once another begins.
    requeue: Option<Timer>,
    failures: u32,
}

impl<K: Clone + Eq + Hash> Schedule<K> {
    pub fn new(settings: Settings, series: QueueSeries) -> Self {
        Self {
            settings,
            series,
            keys: HashMap::new(),
            ready: VecDeque::new(),
            timers: Timers {
                pending: BTreeMap::new(),
                issued: 0,
            },
        }
    }

    pub fn add(&mut self, key: K, now: Instant) {
        let entry = self.keys.entry(key.clone()).or_default();
        if entry.due_since.is_none() {
            entry.due_since = Some(now);
            self.series.adds.inc();
            if entry.running_since.is_none() {
                self.ready.push_back(key);
            }
        }
    }

    /// Makes every key due as of now, and forgets how an earlier run fared with it.
    pub fn restart(&mut self, now: Instant) {
        for (key, entry) in &mut self.keys {
            if entry.running_since.is_some() || entry.due_since.is_none() {
                self.ready.push_back(key.clone());
                self.series.adds.inc();
            }
            *entry = Entry {
                due_since: Some(now),
                ..Entry::default()
            };
        }
        self.timers.pending.clear();
    }

    pub fn next_timer(&self) -> Option<Instant> {
        self.timers.pending.keys().next().map(|timer| timer.at)
    }

    pub fn fire_timers(&mut self, now: Instant) {
        while let Some(first) = self.timers.pending.first_entry()
            && first.key().at <= now
        {
            let key = first.remove();
            entry(&mut self.keys, &key).requeue = None;
            self.add(key, now);
        }
    }

    /// Takes the key that has been due the longest. Its pass must end in `succeeded` or `failed`.
    pub fn begin(&mut self, now: Instant) -> Option<K> {
        let key = self.ready.pop_front()?;
        let entry = entry(&mut self.keys, &key);
        if let Some(since) = entry.due_since.take() {
            self.series.waited.observe((now - since).as_secs_f64());
        }
        entry.running_since = Some(now);
        self.timers.cancel(entry.requeue.take());
        Some(key)
    }

    /// With no `next_pass` the object is gone.
    pub fn succeeded(&mut self, key: &K, next_pass: Option<Duration>, now: Instant) {
        entry(&mut self.keys, key).failures = 0;
        self.end(key, next_pass, now);
    }

    /// Returns the back-off.
    pub fn failed(&mut self, key: &K, now: Instant) -> Duration {
        let entry = entry(&mut self.keys, key);
        let backoff = backoff(FIRST_RETRY, self.settings.period, entry.failures);
        entry.failures = entry.failures.saturating_add(1);
        self.series.retries.inc();
        self.end(key, Some(backoff), now);
        backoff
    }

    fn end(&mut self, key: &K, next_pass: Option<Duration>, now: Instant) {
        let entry = entry(&mut self.keys, key);
        if let Some(since) = entry.running_since.take() {
            self.series.worked.observe((now - since).as_secs_f64());
        }
        if entry.due_since.is_some() {
            self.ready.push_back(key.clone());
        } else if let Some(delay) = next_pass {
            entry.requeue = Some(self.timers.set(key.clone(), now + delay));
        } else {
            self.keys.remove(key);
        }
    }

    pub fn sample(&self, now: Instant) -> QueueSample {
        let entries = || self.keys.values();
        let ages = || entries().filter_map(|entry| Some(now - entry.running_since?));
        QueueSample {
            workers: self.settings.workers,
            objects: self.keys.len(),
            failing_objects: entries().filter(|entry| entry.failures > 0).count(),
            depth: entries().filter(|entry| entry.due_since.is_some()).count(),
            unfinished_work: ages().sum(),
            longest_pass: ages().max().unwrap_or_default(),
        }
    }
}

fn entry<'a, K: Eq + Hash>(keys: &'a mut HashMap<K, Entry>, key: &K) -> &'a mut Entry {
    keys.get_mut(key)
        .expect("a key is kept while it is due, running or has a timer")
}

struct Timers<K> {
    pending: BTreeMap<Timer, K>,
    issued: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Timer {
    at: Instant,
    /// Tells apart timers of the same instant.
    serial: u64,
}

impl<K> Timers<K> {
    fn set(&mut self, key: K, at: Instant) -> Timer {
        self.issued += 1;
        let timer = Timer {
            at,
            serial: self.issued,
        };
        self.pending.insert(timer, key);
        timer
    }

    fn cancel(&mut self, timer: Option<Timer>) {
        if let Some(timer) = timer {
            self.pending.remove(&timer);
        }
    }
}
