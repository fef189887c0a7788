//! Runs the engine's programs in a container of their own, which has none of the agent's Secrets.
//!
//! The agent starts [`run_program`] as it would the program itself. That passes its arguments over a
//! socket, and ends as the program ends. If it is killed, so is the program.

use std::convert::Infallible;
use std::ffi::OsStr;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::Context;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::process::Command;
use tokio::time::sleep;

/// The variable with the socket's path. Without it, an agent runs the programs itself.
pub const PROGRAMS_SOCKET: &str = "STRETCHPLANE_PROGRAMS_SOCKET";
const LONGEST_OUTPUT: u64 = 1 << 20;

#[derive(Serialize, Deserialize)]
pub struct Ending {
    pub is_success: bool,
    pub stdout: String,
    pub stderr: String,
}

pub async fn serve_programs(socket: &Path) -> anyhow::Result<Infallible> {
    // This container may have run before.
    let _ = std::fs::remove_file(socket);
    let listener = UnixListener::bind(socket).context("cannot listen for the agent")?;
    loop {
        tokio::spawn(serve_one(listener.accept().await?.0));
    }
}

async fn serve_one(caller: UnixStream) -> anyhow::Result<()> {
    let (mut caller, mut line) = (BufReader::new(caller), String::new());
    caller.read_line(&mut line).await?;
    let words: Vec<String> = serde_json::from_str(&line)?;
    let (program, arguments) = words.split_first().context("no program")?;
    let mut command = local_command(program);
    let output = tokio::select! {
        output = command.args(arguments).output() => output,
        _ = caller.read_u8() => return Ok(()),
    };
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let ending = match output {
        Ok(output) => Ending {
            is_success: output.status.success(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        },
        Err(error) => Ending {
            is_success: false,
            stdout: String::new(),
            stderr: format!("Error: the engine's image must have it ({error})"),
        },
    };
    Ok(caller.write_all(&serde_json::to_vec(&ending)?).await?)
}

/// It waits for as long as the other container takes to start, of which the pod's status tells.
pub async fn run_program(socket: &Path, words: &[String]) -> anyhow::Result<Ending> {
    let mut runner = loop {
        match UnixStream::connect(socket).await {
            Ok(runner) => break runner,
            Err(_) => sleep(Duration::from_millis(20)).await,
        }
    };
    runner
        .write_all((serde_json::to_string(words)? + "\n").as_bytes())
        .await?;
    let mut answer = Vec::new();
    runner.take(LONGEST_OUTPUT).read_to_end(&mut answer).await?;
    serde_json::from_slice(&answer).context(
        "its container has ended, as when that uses too much memory; see the limits in spec.backup.resources, or else in spec.resources",
    )
}

/// For one of the engine's programs, wherever those are.
pub fn command(program: &str) -> Command {
    let Some(socket) = std::env::var_os(PROGRAMS_SOCKET) else {
        return local_command(program);
    };
    let mut command = local_command("/proc/self/exe");
    command
        .args(["agent", "run"])
        .arg(socket)
        .args(["--", program]);
    command
}

/// A program may take variables of the pod for flags, so it gets only its path, and what an image sets
/// in order to run on its architecture.
fn local_command(program: impl AsRef<OsStr>) -> Command {
    let kept = std::env::vars_os().filter(|(name, _)| {
        name == "PATH" || name.to_string_lossy().ends_with("_UNSUPPORTED_ARCH")
    });
    let mut command = Command::new(program);
    command
        .env_clear()
        .envs(kept)
        .stdin(Stdio::null())
        .kill_on_drop(true);
    command
}
