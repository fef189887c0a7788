//! What an engine needs of its pod, and where the pod keeps what the engine needs.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Probe;

/// Holds [`super::Adapter::files`]. It is a whole ConfigMap, so that a running pod sees edits.
pub const CONFIG_DIRECTORY: &str = "/etc/stretchplane/config";
/// The same files are mounted again at `NAMESPACE` under this, and a broker's command finds them by
/// the namespace that its pod is in now. So a pod that a backup tool restores into `data-copy`
/// looks in `data-copy`, finds only `data`, and cannot join the engine that it was copied from.
pub const GUARD_DIRECTORY: &str = "/etc/stretchplane/only-in";
/// Holds the files named in [`crate::credentials::credential`].
pub const CREDENTIALS_DIRECTORY: &str = "/etc/stretchplane/credentials";

/// Holds the Secret of `spec.source.server`.
pub const SOURCE_DIRECTORY: &str = "/etc/stretchplane/source";

/// Holds a copy of our own binary, in a container of the engine's image.
pub const TOOLS_DIRECTORY: &str = "/opt/stretchplane";

/// Text by file name.
pub type Files = BTreeMap<String, String>;

/// The same for every broker of an engine, whatever its membership.
pub struct Workload {
    /// May refer to `$(POD_NAME)` and `$(STRETCHPLANE_NAMESPACE)`.
    pub command: &'static [&'static str],
    pub client_port: u16,
    /// If it is not the client port.
    pub peer_port: Option<u16>,
    /// Serves `/metrics` in plain HTTP.
    pub metrics_port: u16,
    /// If it is not the client port.
    pub admin_port: Option<u16>,
    /// Looks at this broker alone, so that the loss of a quorum leaves it ready.
    pub readiness: fn() -> Probe,
    /// The numeric user and group.
    pub user: u32,
    /// Where its volume is mounted.
    pub volume: &'static str,
    /// A directory that must be writable, and need not last.
    pub scratch: Option<&'static str>,
    pub seconds_to_stop: u32,
    /// The user whose password is in the shared secrets, for an engine that has one.
    pub superuser: Option<&'static str>,
    /// Its command is our own binary, which is copied to [`TOOLS_DIRECTORY`].
    pub has_manager: bool,
}

impl Workload {
    pub fn ports(&self) -> impl Iterator<Item = (&'static str, u16)> {
        let ports = [
            ("client", Some(self.client_port)),
            ("peer", self.peer_port),
            ("metrics", Some(self.metrics_port)),
            ("admin", self.admin_port),
        ];
        ports
            .into_iter()
            .filter_map(|(name, port)| Some((name, port?)))
    }
}

pub(super) fn credential_path(file: &str) -> String {
    format!("{CREDENTIALS_DIRECTORY}/{file}")
}
