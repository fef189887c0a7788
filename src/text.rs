//! Text for people, and from them.

use std::fmt::Display;

pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(", ")
}

/// Cuts a text that is longer than so many bytes, and marks the cut.
pub fn shortened(text: impl Display, longest: usize) -> String {
    let text = text.to_string();
    match text.len() > longest {
        true => format!("{}…", &text[..text.floor_char_boundary(longest)]),
        false => text,
    }
}

/// Such as `512 B` or `1.5 GiB`.
pub fn size(bytes: u64) -> String {
    match bytes.max(1).ilog2() / 10 {
        0 => format!("{bytes} B"),
        1 => format!("{} KiB", bytes >> 10),
        2 => format!("{} MiB", bytes >> 20),
        _ => format!("{:.1} GiB", bytes as f64 / f64::from(1 << 30)),
    }
}

/// A user's file as text, in UTF-8 or whatever its byte order mark says.
pub fn decode(bytes: &[u8]) -> std::borrow::Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}
