//! Restarts, and all else that takes turns among healthy brokers.

pub mod canary;
pub mod evictions;
pub mod leadership;
pub mod restarts;
pub mod template;
