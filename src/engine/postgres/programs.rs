//! The server's process, and PostgreSQL's other programs, as the image has them.

use std::fs;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Output, Stdio};
use std::sync::Arc;

use anyhow::{Context, ensure};
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, WaitOptions, kill_process, wait, waitpid};
use tokio::process::Command;

use crate::text::shortened;

/// Read while a [`tool`] runs beside the manager's own task, which would otherwise take its exit status.
pub static ANOTHER_TASKS_TOOLS: tokio::sync::RwLock<()> = tokio::sync::RwLock::const_new(());

/// It is killed when its future is dropped. What the user has set for libpq must not send it elsewhere.
pub fn tool(program: &str) -> Command {
    let mut command = Command::new(program);
    for (name, _) in
        std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"PG"))
    {
        command.env_remove(name);
    }
    command
        .env("LC_ALL", "C")
        .current_dir("/")
        .stdin(Stdio::null())
        .kill_on_drop(true);
    command
}

/// Returns what it printed, or fails with its complaint.
pub async fn output(command: &mut Command) -> anyhow::Result<String> {
    let program = command
        .as_std()
        .get_program()
        .to_string_lossy()
        .into_owned();
    let output = command
        .output()
        .await
        .with_context(|| format!("cannot run {program}, which the image must have on its PATH"))?;
    check_ending(&output)?;
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

pub fn check_ending(output: &Output) -> anyhow::Result<()> {
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "{}",
        shortened(Vec::from_iter(complaint.split_whitespace()).join(" "), 600)
    );
    Ok(())
}

/// One line of `pg_controldata`'s output.
pub fn control_value<'a>(control: &'a str, title: &str) -> Option<&'a str> {
    control
        .lines()
        .find_map(|line| Some(line.strip_prefix(title)?.split_once(':')?.1.trim()))
}

pub struct Postmaster {
    pid: Pid,
    /// The last grave line of its log.
    complaint: Arc<Mutex<String>>,
}

impl Postmaster {
    pub fn spawn(data: &Path, conf: &Path) -> anyhow::Result<Self> {
        kill_strays(data);
        // In a new container, the process that it names is some other.
        let _ = fs::remove_file(data.join("postmaster.pid"));
        let mut command = std::process::Command::new("postgres");
        command
            .arg("-D")
            .arg(data)
            .arg(format!("--config-file={}", conf.display()));
        command
            .current_dir(data)
            .stdin(Stdio::null())
            .stderr(Stdio::piped())
            .process_group(0);
        let mut child = command
            .spawn()
            .context("cannot run postgres, which the image must have on its PATH")?;
        let (log, complaint) = (
            child.stderr.take().context("it has no log")?,
            Arc::<Mutex<String>>::default(),
        );
        let heard = complaint.clone();
        std::thread::spawn(move || {
            for line in BufReader::new(log).split(b'\n').map_while(Result::ok) {
                let _ = io::stderr().write_all(&[&line[..], b"\n"].concat());
                if let Some(words) = grave_words(&String::from_utf8_lossy(&line)) {
                    *heard.lock() = shortened(words, 300);
                }
            }
        });
        Ok(Self {
            pid: Pid::from_child(&child),
            complaint,
        })
    }

    pub fn signal(&self, signal: Signal) {
        // It may have just ended. Until we have waited for it, no other process has its id.
        let _ = kill_process(self.pid, signal);
    }

    pub fn complaint(&self) -> String {
        self.complaint.lock().clone()
    }

    /// Also waits for the orphans that fall to process 1. So the caller's task may have no [`tool`] running.
    pub fn has_ended(&self) -> bool {
        let alone = ANOTHER_TASKS_TOOLS.try_write();
        let wait_for_one = || match alone {
            Ok(_) => wait(WaitOptions::NOHANG),
            Err(_) => waitpid(Some(self.pid), WaitOptions::NOHANG),
        };
        let ended = Vec::from_iter(std::iter::from_fn(|| wait_for_one().ok().flatten()));
        let Some((_, status)) = ended.iter().find(|(pid, _)| *pid == self.pid) else {
            return false;
        };
        // Its log then has no last words, and an earlier line would be taken for the cause.
        if let Some(signal) = status.terminating_signal() {
            *self.complaint.lock() = format!("it was killed by signal {signal}");
        }
        true
    }
}

/// A client that is turned away is no news of the server.
pub fn grave_words(line: &str) -> Option<&str> {
    // Signal 6 follows a PANIC, which says more.
    let is_a_crash = line.contains(" was terminated by signal ") && !line.contains(" signal 6:");
    let (_, words) = (line.split_once("PANIC:"))
        .or_else(|| line.split_once("FATAL:"))
        .or_else(|| line.split_once("LOG:").filter(|_| is_a_crash))?;
    let is_of_a_client = [
        "the database system is",
        "pg_hba.conf",
        "authentication",
        "terminating",
    ]
    .iter()
    .any(|it| words.contains(it));
    (!is_of_a_client).then(|| words.trim())
}

/// A backend that is busy with a query outlives a postmaster that was killed, and keeps the next from starting.
pub fn kill_strays(data: &Path) {
    for process in fs::read_dir("/proc").into_iter().flatten().flatten() {
        let pid = process
            .file_name()
            .to_str()
            .and_then(|it| Pid::from_raw(it.parse().ok()?));
        let is_a_backend = || {
            fs::read_link(process.path().join("cwd")).is_ok_and(|it| it == data)
                && fs::read_to_string(process.path().join("comm"))
                    .is_ok_and(|it| it.trim() == "postgres")
        };
        if let Some(pid) = pid.filter(|_| is_a_backend()) {
            let _ = kill_process(pid, Signal::KILL);
        }
    }
}

/// Whether the server takes connections, by the last line of its lock file.
pub fn is_up(data: &Path) -> bool {
    fs::read_to_string(data.join("postmaster.pid"))
        .is_ok_and(|text| matches!(text.lines().nth(7).map(str::trim), Some("ready")))
}

#[cfg(test)]
mod tests {
    use super::grave_words;

    #[test]
    fn the_cause_of_a_stop_is_a_grave_line_or_a_crash_and_never_a_refused_client() {
        for (line, expected) in [
            ("[9] PANIC:  no space left", Some("no space left")),
            (
                "[1] LOG:  checkpointer process (PID 9) was terminated by signal 6: Aborted",
                None,
            ),
            (
                "[1] LOG:  client backend (PID 9) was terminated by signal 9: Killed",
                Some("client backend (PID 9) was terminated by signal 9: Killed"),
            ),
            ("[9] FATAL:  password authentication failed", None),
            ("[9] LOG:  checkpoint starting: time", None),
        ] {
            assert_eq!(grave_words(line), expected);
        }
    }
}
