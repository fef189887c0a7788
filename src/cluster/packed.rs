//! Keeps a value in little memory, for as long as it is not needed.
//!
//! Two Services of ours differ in a name and an address, and in little else. So each is compressed
//! against an earlier one, the *model*, and takes only the room of what differs.

use std::cell::RefCell;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::Serialize;
use serde::de::{DeserializeOwned, Error};
use zstd::zstd_safe::{self, CCtx, DCtx};

const LEVEL: i32 = 3;
/// Every call reads the whole model, so a large one would make small values slow.
const MOST_MODEL_BYTES: usize = 8 << 10;

// A new context asks the CPU for its features. In a virtual machine that takes longer than the work itself.
thread_local! {
    static COMPRESSOR: RefCell<CCtx<'static>> = RefCell::default();
    static DECOMPRESSOR: RefCell<DCtx<'static>> = RefCell::default();
}

/// Packs values of one sort.
pub struct Packer {
    model: Mutex<Option<Arc<[u8]>>>,
}

/// A value as compressed JSON.
#[derive(Debug)]
pub struct Packed {
    bytes: Box<[u8]>,
    length_of_json: usize,
    model: Arc<[u8]>,
}

impl Packer {
    pub const fn new() -> Self {
        let model = Mutex::new(None);
        Self { model }
    }

    pub fn pack(&self, value: &impl Serialize) -> Packed {
        let json = serde_json::to_vec(value).expect("our types serialize as JSON");
        let model = self.model_for(&json);
        let mut bytes = Vec::with_capacity(zstd_safe::compress_bound(json.len()));
        COMPRESSOR
            .with_borrow_mut(|it| it.compress_using_dict(&mut bytes, &json, &model, LEVEL))
            .expect("any bytes can be compressed into their bound");
        Packed {
            // A copy, since the allocator does not give back the spare room of a vector.
            bytes: bytes.as_slice().into(),
            length_of_json: json.len(),
            model,
        }
    }

    /// A longer value makes a better model, as a Pod does once it has a status. It must be an eighth
    /// longer, so that there are few models: each stays while a value that was packed with it does.
    fn model_for(&self, json: &[u8]) -> Arc<[u8]> {
        let offered = &json[..json.len().min(MOST_MODEL_BYTES)];
        let mut model = self.model.lock();
        model.take_if(|model| offered.len() > model.len() + model.len() / 8);
        model.get_or_insert_with(|| offered.into()).clone()
    }
}

impl Packed {
    pub fn unpack<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        let mut json = Vec::with_capacity(self.length_of_json);
        DECOMPRESSOR
            .with_borrow_mut(|it| it.decompress_using_dict(&mut json, &self.bytes, &self.model))
            .map_err(|code| serde_json::Error::custom(zstd_safe::get_error_name(code)))?;
        serde_json::from_slice(&json)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use serde_json::{Value, json};

    use super::*;
    use crate::api::Digest;

    /// Digests, which alone compress by no more than half.
    fn value(name: &str, fields: usize) -> Value {
        let fields = Vec::from_iter((0..fields).map(|field| Digest::of(&field)));
        json!({"name": name, "fields": fields})
    }

    #[test]
    fn values_of_any_length_come_back_and_need_few_models() {
        let packer = Packer::new();
        let growing = (0..1000).map(|fields| value("orders", fields));
        let values = Vec::from_iter([Value::Null].into_iter().chain(growing).chain([json!({})]));
        let packed = Vec::from_iter(values.iter().map(|value| packer.pack(value)));
        for (packed, value) in packed.iter().zip(&values) {
            assert_eq!(packed.unpack::<Value>().unwrap(), *value);
        }
        let models = BTreeSet::from_iter(packed.iter().map(|it| it.model.len()));
        assert!(models.len() < 50, "{models:?}");
        assert!(models.last() <= Some(&MOST_MODEL_BYTES));
    }

    #[test]
    fn a_value_takes_only_the_room_of_what_sets_it_apart() {
        let packer = Packer::new();
        packer.pack(&value("orders", 100));
        let second = packer.pack(&value("billing", 100));
        assert!(second.bytes.len() < second.length_of_json / 10);
    }
}
