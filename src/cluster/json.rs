//! Reads what an API server sends, however deeply it is nested.
//!
//! An API server stores a free-form field that is nested ten thousand deep, and `serde_json` gives
//! up at 128. One such object must not fail the list or the watch that it is a part of.

use std::collections::BTreeMap;

use kube::Client;
use kube::api::{ListMeta, ListParams};
use kube::core::Request;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::api::{Digest, RawSpec};

/// Past the limit of a spec, so that one which was cut short is still refused.
const DEPTH_KEPT: usize = RawSpec::MAX_DEPTH + 16;
/// Small enough that a list never holds much more in memory than the cache does.
const PAGE: u32 = 50;

/// Hands over each object that `params` picks, a page at a time, and returns the list's version.
pub async fn list(
    client: &Client,
    requests: &Request,
    params: ListParams,
    mut each: impl FnMut(Value),
) -> kube::Result<String> {
    #[derive(Deserialize)]
    struct Page {
        metadata: ListMeta,
        items: Option<Vec<Box<RawValue>>>,
    }

    let mut params = params.limit(PAGE);
    loop {
        let request = requests.list(&params).map_err(kube::Error::BuildRequest)?;
        let page: Page = client.request(request).await?;
        for item in page.items.into_iter().flatten() {
            each(read(&item));
        }
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(page.metadata.resource_version.unwrap_or_default());
        }
    }
}

/// If `raw` is too deep to read, its deepest parts are replaced by their digests.
pub fn read(raw: &RawValue) -> Value {
    serde_json::from_str(raw.get()).unwrap_or_else(|_| cut_short(raw, DEPTH_KEPT))
}

fn cut_short(raw: &RawValue, depth: usize) -> Value {
    let text = raw.get();
    let Some(depth) = depth.checked_sub(1) else {
        // In this form it is valid among an object's managed fields too.
        return json!({format!("f:{}", Digest::of(&text)): {}});
    };
    if let Ok(fields) = serde_json::from_str::<BTreeMap<String, &RawValue>>(text) {
        let field = |(name, raw)| (name, cut_short(raw, depth));
        Value::Object(fields.into_iter().map(field).collect())
    } else if let Ok(items) = serde_json::from_str::<Vec<&RawValue>>(text) {
        items.into_iter().map(|raw| cut_short(raw, depth)).collect()
    } else {
        serde_json::from_str(text).unwrap_or_default()
    }
}

/// Go leaves an empty list out, so one that is absent has no items.
pub fn items(list: &serde_json::Value) -> impl Iterator<Item = &serde_json::Value> {
    list.as_array().into_iter().flatten()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn object(depth: usize, innermost: u8) -> Value {
        let (open, close) = (r#"{"a":["#.repeat(depth), "]}".repeat(depth));
        let text = format!(r#"{{"name":"orders","spec":{open}{innermost}{close}}}"#);
        read(&RawValue::from_string(text).unwrap())
    }

    #[test]
    fn a_deep_object_keeps_its_other_fields_and_shows_an_edit() {
        let deep = object(5000, 1);
        assert_eq!(deep["name"], "orders");
        assert!(RawSpec::new(deep["spec"].clone()).is_too_deep());
        assert_ne!(deep, object(5000, 2));
        assert_eq!(
            serde_json::from_str::<Value>(&deep.to_string()).unwrap(),
            deep
        );
    }
}
