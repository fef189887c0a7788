//! Reads a broker's page of metrics.

use prometheus_parse::{Labels, Scrape, Value};

pub struct Sample {
    pub name: String,
    pub labels: Labels,
    pub value: f64,
}

/// A page has thousands of lines, so only those of these names are parsed.
pub fn samples(page: &str, names: &[&str]) -> Vec<Sample> {
    let lines = page
        .lines()
        .filter(|line| names.iter().any(|name| line.starts_with(name)));
    let scrape = Scrape::parse(lines.map(|line| Ok(line.to_owned())));
    let samples = scrape.into_iter().flat_map(|scrape| scrape.samples);
    Vec::from_iter(samples.filter_map(|sample| match sample.value {
        Value::Untyped(value) if names.contains(&&*sample.metric) => Some(Sample {
            name: sample.metric,
            labels: sample.labels,
            value,
        }),
        _ => None,
    }))
}
