//! Keeps a value in little memory, for as long as it is not needed.

use serde::Serialize;
use serde::de::DeserializeOwned;

/// The fastest level that still shrinks base64, of which a Secret is made.
const LEVEL: i32 = 1;

/// A value as compressed JSON.
#[derive(Debug)]
pub struct Packed {
    bytes: Box<[u8]>,
    length_of_json: usize,
}

impl Packed {
    pub fn of(value: &impl Serialize) -> Self {
        let json = serde_json::to_vec(value).expect("our types serialize as JSON");
        let bytes = zstd::bulk::compress(&json, LEVEL).expect("any bytes can be compressed");
        Self {
            // A copy, since the allocator does not give back the spare room of a vector.
            bytes: bytes.as_slice().into(),
            length_of_json: json.len(),
        }
    }

    pub fn unpack<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        let json = zstd::bulk::decompress(&self.bytes, self.length_of_json);
        serde_json::from_slice(&json.map_err(serde_json::Error::io)?)
    }
}
