//! The folder and the network of one full tier, and the script that runs it.

use std::fs::{File, Permissions};
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;

use anyhow::{Context, anyhow, ensure};

use super::MEMBERS;
use crate::lab::{Result, process, skip, tools};

const SCRIPTS: [(&str, &str); 3] = [
    ("lab.sh", include_str!("lab.sh")),
    ("node.sh", include_str!("node.sh")),
    ("provisioner.sh", include_str!("provisioner.sh")),
];

/// Names the folder of a lab to keep running, and to use again if it is there.
const KEPT: &str = "STRETCHPLANE_LAB";

static SITE: OnceLock<Result<Site, Obstacle>> = OnceLock::new();

/// Where this process's full tier lives.
pub struct Site {
    dir: PathBuf,
}

/// Why there is no full tier.
#[derive(Debug)]
pub enum Obstacle {
    /// This machine cannot run pods, for this reason.
    Machine(String),
    /// It should be able to, and something went wrong.
    Failure(String),
}

/// Moves this thread into the lab's network, from which nothing but the lab can be reached.
///
/// Call it first in `main`, since only threads and processes that start later follow.
pub fn enter_network() -> Result<&'static Site, &'static Obstacle> {
    let enter = || {
        can_run_pods().map_err(|reason| Obstacle::Machine(reason.to_string()))?;
        Site::enter().map_err(|error| Obstacle::Failure(format!("{error:#}")))
    };
    SITE.get_or_init(enter).as_ref()
}

impl Site {
    pub(super) fn current() -> Result<&'static Self> {
        match SITE.get().context("main must call enter_network")? {
            Ok(site) => Ok(site),
            Err(Obstacle::Machine(reason)) => Err(skip(reason)),
            Err(Obstacle::Failure(error)) => Err(anyhow!("cannot make the lab's network: {error}")),
        }
    }

    fn enter() -> Result<Self> {
        let dir = match std::env::var_os(KEPT).filter(|dir| !dir.is_empty()) {
            Some(dir) => std::path::absolute(dir)?,
            None => std::env::temp_dir().join(unique_name()),
        };
        let site = Self { dir };
        if !site.dir.join("keep").exists() {
            site.create()?;
        }
        let name = std::fs::read_to_string(site.dir.join("name"))?;
        let hub = File::open(format!("/run/netns/{name}-hub")).with_context(|| {
            format!(
                "the lab has stopped; run `{} destroy`",
                site.script_path().display()
            )
        })?;
        move_into_network(&hub)?;
        Ok(site)
    }

    fn create(&self) -> Result {
        // It must be new, since it will be removed with all that is in it.
        std::fs::create_dir(&self.dir)
            .with_context(|| format!("cannot make the folder {}", self.dir.display()))?;
        let name = unique_name();
        let path = tools::path().to_string_lossy().replace('\'', r"'\''");
        let settings = format!(
            "lab={name}\nmembers=({})\nPATH='{path}'\n",
            MEMBERS.join(" ")
        );
        std::fs::write(self.dir.join("settings"), settings)?;
        std::fs::write(self.dir.join("name"), name)?;
        for (name, script) in SCRIPTS {
            std::fs::write(self.dir.join(name), script)?;
        }
        std::fs::set_permissions(self.script_path(), Permissions::from_mode(0o755))?;
        process::at_exit(self.script().arg("abandon"))?;
        let created = self.script().arg("create-hub").output()?;
        ensure!(
            created.status.success(),
            "{}",
            String::from_utf8_lossy(&created.stderr)
        );
        Ok(())
    }

    /// The folder with all its state.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub(super) fn network_of(&self, member: &str) -> Result<File> {
        let name = std::fs::read_to_string(self.dir.join("name"))?;
        Ok(File::open(format!("/run/netns/{}-{member}", name.trim()))?)
    }

    /// The script by which a person enters or destroys it.
    pub fn script_path(&self) -> PathBuf {
        self.dir.join("lab.sh")
    }

    /// That script, awaiting its arguments.
    pub fn script(&self) -> Command {
        let mut command = tools::command("bash", &self.dir);
        command.arg(self.script_path());
        command
    }

    /// Lets it outlive this process.
    pub fn keep(&self) -> Result {
        Ok(std::fs::write(self.dir.join("keep"), "")?)
    }

    pub(super) fn keep_if_asked(&self) -> Result {
        match std::env::var_os(KEPT) {
            Some(dir) if !dir.is_empty() => self.keep(),
            _ => Ok(()),
        }
    }

    /// `1` or `2`: the version of control groups under its nodes.
    pub fn cgroup_version(&self) -> u8 {
        if has_cgroup_v2() { 2 } else { 1 }
    }
}

fn unique_name() -> String {
    format!("stretchplane-{:08x}", rand::random::<u32>())
}

fn has_cgroup_v2() -> bool {
    Path::new("/sys/fs/cgroup/cgroup.controllers").exists()
}

fn can_run_pods() -> Result {
    ensure!(cfg!(target_os = "linux"), "pods need Linux");
    ensure!(rustix::process::geteuid().is_root(), "pods need root");
    let mut unshare = Command::new("unshare");
    unshare.args(["--net", "--mount", "--pid", "--cgroup", "--fork", "true"]);
    let allowed = unshare.stderr(Stdio::null()).status();
    ensure!(
        allowed.is_ok_and(|status| status.success()),
        "pods need new namespaces, and `unshare` cannot make them here"
    );
    let groups = if has_cgroup_v2() {
        "/sys/fs/cgroup"
    } else {
        "/sys/fs/cgroup/memory"
    };
    ensure!(
        rustix::fs::access(groups, rustix::fs::Access::WRITE_OK).is_ok(),
        "pods need control groups, and {groups} cannot be written"
    );
    Ok(())
}

#[cfg(target_os = "linux")]
pub(super) fn move_into_network(namespace: &File) -> Result {
    use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
    Ok(move_into_link_name_space(
        namespace.as_fd(),
        Some(LinkNameSpaceType::Network),
    )?)
}

#[cfg(not(target_os = "linux"))]
pub(super) fn move_into_network(namespace: &File) -> Result {
    anyhow::bail!("only Linux can enter {:?}", namespace.as_fd())
}
