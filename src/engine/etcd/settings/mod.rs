//! Turns a setting as people write it into what etcd's configuration file takes.
//!
//! The file is stricter than etcd's flags: `--grpc-keepalive-timeout=5s` works, and the same `5s`
//! in the file stops etcd from starting. It also ignores a key that it does not know, in silence.

mod table;
#[cfg(test)]
mod tests;

use std::time::Duration;

use serde_json::{Value, json};

use self::table::SETTINGS;
use crate::api::Quantity;
use crate::engine::version::Version;
use crate::plan::rules::Setting;

#[derive(Clone, Copy, Debug)]
enum Type {
    Flag,
    /// A flag that works only with a log file, which brokers do not have.
    Off,
    Count,
    Bytes,
    Milliseconds,
    Nanoseconds,
    /// Hours, revisions or a duration, and always as text.
    Retention,
    Text,
    OneOf(&'static [&'static str]),
    List,
}

/// What becomes of a setting under an image of that version, or of any if its tag names none.
pub fn judge(version: Option<Version>, written: &str, value: &Value) -> Setting {
    let key = written.to_ascii_lowercase();
    let Some((_, type_)) = known_to(version).find(|(known, _)| *known == key) else {
        let etcd = version.map_or("etcd".to_owned(), |version| format!("etcd {version}"));
        return Setting::Unknown(format!(
            "spec.config.{written} is not a setting of {etcd}, which would ignore it; the nearest \
             is {}. To pass it on as it is, list it in spec.uncheckedConfig",
            nearest(version, &key)
        ));
    };
    match type_.convert(value) {
        None => Setting::Wrong(format!(
            "spec.config.{written} is {value}; etcd needs {} there",
            type_.describe()
        )),
        Some(_) => Setting::Plain,
    }
}

/// The value for the file. One that we do not understand is passed on as it is.
pub fn in_file(written: &str, value: &Value) -> Value {
    let mut known = known_to(None).filter(|(key, _)| key.eq_ignore_ascii_case(written));
    let converted = known.next().and_then(|(_, type_)| type_.convert(value));
    converted.unwrap_or_else(|| whole(value))
}

pub fn is_known(key: &str) -> bool {
    known_to(None).any(|(known, _)| known == key)
}

/// Takes in the names of Go's fields, such as `PeerTLSInfo`, which the file accepts too.
pub fn is_ours(key: &str) -> bool {
    const NAMES: [&str; 9] = [
        "client-cert-auth",
        "config-file",
        "data-dir",
        "force-new-cluster",
        "log-outputs",
        "name",
        "strict-reconfig-check",
        "unsafe-no-fsync",
        "wal-dir",
    ];
    const STARTS: [&str; 4] = ["discovery", "initial-cluster", "peer-", "proxy"];
    const ENDS: [&str; 8] = [
        "ca-file",
        "cert-file",
        "crl-file",
        "key-file",
        "tls",
        "tlsinfo",
        "transport-security",
        "urls",
    ];
    NAMES.contains(&key)
        || STARTS.iter().any(|start| key.starts_with(start))
        || ENDS.iter().any(|end| key.ends_with(end))
}

fn known_to(version: Option<Version>) -> impl Iterator<Item = (&'static str, Type)> {
    (SETTINGS.iter())
        .filter(move |(_, _, versions)| version.is_none_or(|it| versions.contains(&it)))
        .map(|(key, type_, _)| (*key, *type_))
}

/// Settings are renamed by losing this prefix, so it does not count.
fn nearest(version: Option<Version>, key: &str) -> &'static str {
    const LONGEST_KEY: usize = 64;
    let stem =
        |key: &str| String::from_iter(key.replace("experimental-", "").chars().take(LONGEST_KEY));
    let (known, key) = (known_to(version).map(|(known, _)| known), stem(key));
    let nearest = known.min_by_key(|known| strsim::levenshtein(&stem(known), &key));
    nearest.unwrap_or_default()
}

impl Type {
    fn convert(self, value: &Value) -> Option<Value> {
        let value = whole(value);
        let text = value.as_str().map(str::trim);
        let integer = value.as_i64().or_else(|| text?.parse().ok());
        let count = integer.filter(|count| *count >= 0);
        let duration = || humantime::parse_duration(text?).ok();
        let in_units = |unit: Duration| {
            let (nanos, unit) = (duration()?.as_nanos(), unit.as_nanos());
            i64::try_from(nanos / unit)
                .ok()
                .filter(|_| nanos % unit == 0)
        };
        let flag = || (value.as_bool()).or_else(|| text?.to_ascii_lowercase().parse().ok());
        Some(match self {
            // Go leaves the default in place.
            _ if value.is_null() => Value::Null,
            Self::Flag => json!(flag()?),
            Self::Off => json!(flag().filter(|is_on| !is_on)?),
            Self::Count => json!(u32::try_from(count?).ok()?),
            // A negative quota is etcd's way to have none.
            Self::Bytes => json!(integer.or_else(|| bytes(text?))?),
            Self::Milliseconds => json!(count.or_else(|| in_units(Duration::from_millis(1)))?),
            // etcd takes a bare 5 for five nanoseconds, which nobody means.
            Self::Nanoseconds => json!(match count {
                Some(count) => Some(count).filter(|it| !(1..1_000_000).contains(it))?,
                None => in_units(Duration::from_nanos(1))?,
            }),
            Self::Retention => match count {
                Some(count) => json!(count.to_string()),
                None if text.is_some_and(is_go_duration) && duration().is_some() => json!(text),
                None => json!(format!("{}s", in_units(Duration::from_secs(1))?)),
            },
            Self::Text => json!(value.as_str()?),
            Self::OneOf(choices) => {
                let text = text?;
                json!(choices.iter().find(|it| it.eq_ignore_ascii_case(text))?)
            }
            Self::List => match text {
                Some(text) => (text.split(',').map(str::trim))
                    .filter(|item| !item.is_empty())
                    .collect(),
                None => json!(
                    value
                        .as_array()
                        .filter(|it| it.iter().all(Value::is_string))?
                ),
            },
        })
    }

    fn describe(self) -> String {
        match self {
            Self::Flag => "true or false",
            Self::Off => "false, as brokers log to no file,",
            Self::Count => "a whole number from 0 to 4294967295",
            Self::Bytes => "a whole number of bytes, or a size such as 8Gi,",
            Self::Milliseconds => "a whole number of milliseconds, or a duration such as 150ms,",
            Self::Nanoseconds => "a duration with its unit, such as 5s,",
            Self::Retention => "a whole number, or a duration such as 1h or 7d,",
            Self::Text => "text",
            Self::List => "a list of names",
            Self::OneOf(choices) => return format!("one of {choices:?}"),
        }
        .to_owned()
    }
}

fn bytes(text: &str) -> Option<i64> {
    let millis = text.parse::<Quantity>().ok()?.millis();
    i64::try_from(millis / 1000)
        .ok()
        .filter(|_| millis % 1000 == 0)
}

/// Go knows no unit above the hour, and no spaces.
fn is_go_duration(text: &str) -> bool {
    let mut units = text.split(|c: char| c.is_ascii_digit() || c == '.');
    units.all(|unit| ["", "h", "m", "s", "ms"].contains(&unit))
}

/// Tools turn a large number into one such as `8e9`, which Go does not take for an integer.
fn whole(value: &Value) -> Value {
    let written_out = value.as_f64().filter(|_| value.is_f64());
    let integer = written_out.and_then(|number| number.to_string().parse::<i64>().ok());
    integer.map_or_else(|| value.clone(), Value::from)
}
