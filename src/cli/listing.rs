//! Reads objects as plain JSON, so that one written by another version is still shown.

use kube::api::{ApiResource, DynamicObject, ListParams};
use kube::core::Request;
use kube::{Client, Resource};
use serde_json::Value;

use crate::cluster::json;

/// Every object that `labels` picks, in one namespace or in all.
pub async fn list(
    client: &Client,
    resource: &ApiResource,
    namespace: Option<&str>,
    labels: &str,
) -> kube::Result<Vec<Value>> {
    let requests = Request::new(DynamicObject::url_path(resource, namespace));
    let mut objects = Vec::new();
    let keep = |mut object: Value| {
        // The items of a list of a built-in kind come without these.
        if let Value::Object(fields) = &mut object {
            fields.insert("apiVersion".into(), resource.api_version.as_str().into());
            fields.insert("kind".into(), resource.kind.as_str().into());
            objects.push(object);
        }
    };
    json::list(
        client,
        &requests,
        ListParams::default().labels(labels),
        keep,
    )
    .await?;
    Ok(objects)
}

/// The string at a JSON pointer, or an empty one.
pub fn text<'a>(object: &'a Value, pointer: &str) -> &'a str {
    let found = object.pointer(pointer).and_then(Value::as_str);
    found.unwrap_or_default()
}

/// The items of the array at a JSON pointer. Anything else has none.
pub fn items<'a>(object: &'a Value, pointer: &str) -> &'a [Value] {
    let found = object.pointer(pointer).and_then(Value::as_array);
    found.map(Vec::as_slice).unwrap_or_default()
}
