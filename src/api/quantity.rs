//! Kubernetes quantities, as people write them: `1`, `500m`, `10Gi`, `1e3`.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use k8s_openapi::api::core::v1::ResourceRequirements;
use k8s_openapi::apimachinery::pkg::api::resource;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

/// An amount that is not negative. It keeps its spelling; compare amounts by [`Quantity::millis`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "Written")]
pub struct Quantity {
    text: String,
    millis: u128,
}

impl Quantity {
    /// Thousandths of the unit, rounded up as Kubernetes rounds them.
    pub fn millis(&self) -> u128 {
        self.millis
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a quantity such as 1, 500m or 10Gi")]
pub struct InvalidQuantity(String);

impl FromStr for Quantity {
    type Err = InvalidQuantity;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let millis = parse_millis(text).ok_or_else(|| InvalidQuantity(text.to_owned()))?;
        Ok(Self {
            text: text.to_owned(),
            millis,
        })
    }
}

fn parse_millis(text: &str) -> Option<u128> {
    let text = text.strip_prefix('+').unwrap_or(text);
    let digits_end = text
        .find(|c: char| !c.is_ascii_digit() && c != '.')
        .unwrap_or(text.len());
    let (number, suffix) = text.split_at(digits_end);
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;

    let position = |suffixes: &[&str]| {
        let found = suffixes.iter().position(|known| *known == suffix)?;
        u8::try_from(found).ok()
    };
    let (twos, tens) = if let Some(step) = position(&["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]) {
        (10 * (u32::from(step) + 1), 0)
    } else if let Some(step) = position(&["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]) {
        (0, 3 * (i32::from(step) - 3))
    } else {
        let exponent: i8 = suffix.strip_prefix(['e', 'E'])?.parse().ok()?;
        (0, exponent.into())
    };

    let scaled = digits.checked_mul(1 << twos)?;
    let tens = tens + 3 - i32::try_from(fraction.len()).ok()?;
    let power = 10_u128.checked_pow(tens.unsigned_abs())?;
    if tens < 0 {
        Some(scaled.div_ceil(power))
    } else {
        scaled.checked_mul(power)
    }
}

#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = "a quantity is a number or text, such as 1, 500m or 10Gi"
)]
enum Written {
    Text(String),
    Number(serde_json::Number),
}

impl TryFrom<Written> for Quantity {
    type Error = InvalidQuantity;

    fn try_from(written: Written) -> Result<Self, Self::Error> {
        match written {
            Written::Text(text) => text.parse(),
            Written::Number(number) => number.to_string().parse(),
        }
    }
}

impl From<Quantity> for String {
    fn from(quantity: Quantity) -> Self {
        quantity.text
    }
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}

impl JsonSchema for Quantity {
    fn schema_name() -> Cow<'static, str> {
        "Quantity".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "x-kubernetes-int-or-string": true,
            "minimum": 0,
            "maxLength": 32,
            "pattern": r"^\+?([0-9]+(\.[0-9]*)?|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][+-]?[0-9]{1,2})?$",
        })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Resources {
    /// As in a container.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub requests: BTreeMap<String, Quantity>,
    /// As in a container.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub limits: BTreeMap<String, Quantity>,
}

impl From<&Resources> for ResourceRequirements {
    fn from(resources: &Resources) -> Self {
        let amounts = |asked: &BTreeMap<String, Quantity>| {
            let amounts = asked
                .iter()
                .map(|(name, amount)| (name.clone(), amount.into()));
            Some(BTreeMap::from_iter(amounts)).filter(|amounts| !amounts.is_empty())
        };
        Self {
            requests: amounts(&resources.requests),
            limits: amounts(&resources.limits),
            claims: None,
        }
    }
}

impl From<&Quantity> for resource::Quantity {
    fn from(quantity: &Quantity) -> Self {
        Self(quantity.to_string())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn reads_every_spelling_of_an_amount() {
        for (written, millis) in [
            (json!(1), Some(1000)),
            (json!("1"), Some(1000)),
            (json!("500m"), Some(500)),
            (json!("0.5"), Some(500)),
            (json!(0.5), Some(500)),
            (json!(".5"), Some(500)),
            (json!("1n"), Some(1)),
            (json!("1k"), Some(1_000_000)),
            (json!("1e3"), Some(1_000_000)),
            (json!("1E"), Some(10_u128.pow(21))),
            (json!("1.5Ki"), Some(1_536_000)),
            (json!("10Gi"), Some((10 << 30) * 1000)),
            (json!(""), None),
            (json!(-1), None),
            (json!(true), None),
            (json!("10GB"), None),
            (json!("1.2.3"), None),
            (json!("1e99"), None),
        ] {
            let quantity = serde_json::from_value::<Quantity>(written.clone()).ok();
            assert_eq!(quantity.map(|q| q.millis()), millis, "{written}");
        }
    }
}
