//! Gauges that are read at scrape time.
//!
//! Every scrape starts from empty families, so a series exists only while somebody vouches for it.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use prometheus::core::{Collector, Desc};
use prometheus::proto::{self, LabelPair, Metric, MetricFamily, MetricType};

/// The name, help text and label names of one gauge.
pub(super) type Definition = (&'static str, &'static str, &'static [&'static str]);

/// A collector of `N` gauges, which `fill` sets anew for every scrape.
pub(super) struct Sampled<F, const N: usize> {
    descriptions: [Desc; N],
    fill: F,
}

/// One gauge's series in one scrape. A `GaugeVec` would keep a copy of the help text and more for
/// each, which with many StretchClusters is a good part of all our memory.
pub(super) struct Gauge<'a> {
    description: &'a Desc,
    series: Vec<Metric>,
}

impl<F: Fn(&mut [Gauge<'_>; N]), const N: usize> Sampled<F, N> {
    pub fn new(definitions: [Definition; N], fill: F) -> Self {
        let describe = |(name, help, labels): Definition| {
            let labels = labels.iter().map(ToString::to_string).collect();
            Desc::new(name.into(), help.into(), labels, HashMap::new())
                .expect("our metric and label names are valid")
        };
        Self {
            descriptions: definitions.map(describe),
            fill,
        }
    }
}

impl<F: Fn(&mut [Gauge<'_>; N]) + Send + Sync, const N: usize> Collector for Sampled<F, N> {
    fn desc(&self) -> Vec<&Desc> {
        self.descriptions.iter().collect()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        let mut gauges = self.descriptions.each_ref().map(|description| Gauge {
            description,
            series: Vec::new(),
        });
        (self.fill)(&mut gauges);
        gauges.map(Gauge::into_family).into()
    }
}

impl Gauge<'_> {
    /// Adds the series with these values for the gauge's labels. Each is to be set once.
    pub fn set(&mut self, values: &[&str], value: impl Into<f64>) {
        let pair = |(name, value): (&String, &&str)| {
            let mut pair = LabelPair::default();
            pair.set_name(name.clone());
            pair.set_value((*value).to_owned());
            pair
        };
        let names = &self.description.variable_labels;
        let mut labels = Vec::from_iter(names.iter().zip(values).map(pair));
        labels.sort();
        let mut gauge = proto::Gauge::default();
        gauge.set_value(value.into());
        let mut series = Metric::from_gauge(gauge);
        series.set_label(labels);
        self.series.push(series);
    }

    fn into_family(self) -> MetricFamily {
        let mut family = MetricFamily::default();
        family.set_name(self.description.fq_name.clone());
        family.set_help(self.description.help.clone());
        family.set_field_type(MetricType::GAUGE);
        family.set_metric(self.series);
        family
    }
}

/// Named sources of gauges. A source is listed for as long as its owners keep it alive.
#[derive(Debug)]
pub(super) struct Sources<T: ?Sized>(Mutex<BTreeMap<String, Weak<T>>>);

impl<T: ?Sized> Sources<T> {
    pub fn new() -> Arc<Self> {
        Arc::new(Self(Mutex::default()))
    }

    /// The living source of that name, or else a new one.
    pub fn get_or_insert(&self, name: &str, create: impl FnOnce() -> Arc<T>) -> Arc<T> {
        let mut sources = self.lock();
        sources
            .get(name)
            .and_then(Weak::upgrade)
            .unwrap_or_else(|| {
                let source = create();
                sources.insert(name.to_owned(), Arc::downgrade(&source));
                source
            })
    }

    /// Visits the sources under the lock, so that a scrape cannot keep a stopped source alive
    /// long enough for its successor to inherit it.
    pub fn for_each(&self, mut visit: impl FnMut(&str, &T)) {
        self.lock().retain(|name, source| {
            let source = source.upgrade();
            source.inspect(|source| visit(name, source)).is_some()
        });
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<String, Weak<T>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
