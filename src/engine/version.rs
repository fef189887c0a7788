//! The version in an image's tag, or in what a broker says of itself.

use std::fmt;

use anyhow::{Context, ensure};

use crate::backup::agent::runner::command;
use crate::text::shortened;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    pub major: u32,
    pub minor: u32,
    /// Zero where only a minor version is named.
    pub patch: u32,
}

impl Version {
    pub const fn new(major: u32, minor: u32, patch: u32) -> Self {
        Self {
            major,
            minor,
            patch,
        }
    }

    /// Reads `v3.6.11`, `3.5.21-0` and `v25.1.1 - 8c1f0e2` alike.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.strip_prefix('v').unwrap_or(text);
        let digits = text.split(|c: char| !c.is_ascii_digit() && c != '.').next();
        let mut parts = digits?.split('.').map(|part| part.parse().ok());
        let (major, minor) = (parts.next()??, parts.next()??);
        Some(Self::new(major, minor, parts.next().unwrap_or(Some(0))?))
    }

    /// `None` for a tag such as `latest`, or a digest alone.
    pub fn of_image(image: &str) -> Option<Self> {
        let name = image.split('@').next()?.rsplit('/').next()?;
        Self::parse(name.split_once(':')?.1)
    }

    /// The first version in what a program of the engine's image prints.
    pub async fn printed_by(words: &[String]) -> anyhow::Result<Self> {
        let (program, arguments) = words.split_first().context("no program")?;
        let output = command(program).args(arguments).output().await;
        let output = output
            .with_context(|| format!("cannot run {program}, which the engine's image must have"))?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        ensure!(
            output.status.success(),
            "{program} failed: {}",
            shortened(complaint.trim(), 400)
        );
        let about = String::from_utf8_lossy(&output.stdout);
        let version = about.split_whitespace().find_map(Self::parse);
        version.with_context(|| {
            format!(
                "{program} gives its version as {:?}",
                shortened(&about, 200)
            )
        })
    }

    /// What brokers must have in common, but for the length of a roll.
    pub fn series(self) -> (u32, u32) {
        (self.major, self.minor)
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.major, self.minor, self.patch)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_version_in_an_image_only_where_a_tag_names_one() {
        for (image, expected) in [
            ("etcd:v3.6.11", Some("3.6.11")),
            ("registry:5000/etcd:3.5.21-0", Some("3.5.21")),
            ("etcd:v3.6.11-arm64@sha256:0123", Some("3.6.11")),
            ("etcd:3.6", Some("3.6.0")),
            ("10.0.0.1:5000/etcd", None),
            ("etcd@sha256:3.6", None),
            ("etcd:latest", None),
            ("etcd:3", None),
            ("etcd:3.99999999999.1", None),
        ] {
            let found = Version::of_image(image).map(|version| version.to_string());
            assert_eq!(found.as_deref(), expected, "{image}");
        }
    }
}
