//! Who may use an engine, and the CAs that say so.

pub mod authority;
pub mod clients;
pub mod custody;
pub mod rotation;
