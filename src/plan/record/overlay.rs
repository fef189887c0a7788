//! A record as the log holds it: in the last release's words, with an overlay of what that would leave out.
//!
//! A whole group may go back to that release at once, with no leader of this version left to rewrite
//! its records. The overlay is in the one place where a release passes over a field that it does not know.

use serde::Deserialize;
use serde_json::Value;

use super::Record;
use crate::consensus::Format;
use crate::format;

const PLACE: &str = "/summary/status";
const OVERLAY: &str = "overlay";

impl Record {
    pub fn to_stored(&self) -> serde_json::Result<Value> {
        let whole = serde_json::to_value(self)?;
        let mut stored = format::lower_json::<Self>(whole.clone(), Format::RELEASED);
        if let Some((overlay, place)) = difference(&stored, whole).zip(stored.pointer_mut(PLACE)) {
            place[OVERLAY] = overlay;
        }
        Ok(stored)
    }

    pub fn from_stored(json: &str) -> serde_json::Result<Self> {
        let mut stored: Value = serde_json::from_str(json)?;
        let place = stored.pointer_mut(PLACE).and_then(Value::as_object_mut);
        if let Some(overlay) = place.and_then(|it| it.remove(OVERLAY)) {
            lay(overlay, &mut stored);
        }
        Self::deserialize(stored)
    }
}

fn difference(lowered: &Value, whole: Value) -> Option<Value> {
    match whole {
        _ if *lowered == whole => None,
        Value::Object(fields) if lowered.is_object() => {
            let differing = fields.into_iter().filter_map(|(key, value)| {
                let difference = difference(&lowered[&key], value)?;
                Some((key, difference))
            });
            Some(differing.collect())
        }
        whole => Some(whole),
    }
}

fn lay(overlay: Value, over: &mut Value) {
    match overlay {
        Value::Object(fields) if over.is_object() => {
            fields
                .into_iter()
                .for_each(|(key, value)| lay(value, &mut over[key]));
        }
        overlay => *over = overlay,
    }
}
