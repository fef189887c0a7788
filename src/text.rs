//! Pieces of messages for people.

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
