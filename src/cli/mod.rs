//! The command line, one file a subcommand.
//!
//! The exit status is 0 for success, 1 for failure and 2 for wrong usage.

mod agent;
mod backup;
mod bootstrap;
mod broker;
mod bundle;
mod check;
mod completions;
mod contexts;
mod crds;
mod history;
mod kubeconfig;
mod leader;
mod listing;
mod member;
mod plan;
mod promote;
mod prune;
mod recover;
mod request;
mod restore;
mod rotate;
mod run;
mod screen;
mod status;
mod subject;
mod switchover;
mod values;
mod waiting;

use std::ffi::OsString;
use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, ensure};
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

/// Picks the objects that the chart makes.
const OPERATOR_LABEL: &str = "app.kubernetes.io/name=stretchplane";

const EXAMPLES: &str = "\
Examples:
  stretchplane bootstrap --member east=prod-east --member west=prod-west \\
    --member north=prod-north --output-dir pki     # certificates for a new group
  stretchplane check                               # is it set up right?
  stretchplane status --context prod-west          # how is it now?
  stretchplane plan -f orders.yaml                 # what would this change do?

Linked as kubectl-stretchplane on PATH, it also runs as `kubectl stretchplane`.";

/// Runs one stateful system across several Kubernetes clusters, and goes on managing it when any
/// one of them is lost.
#[derive(Parser)]
#[command(name = "stretchplane", version, propagate_version = true, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Status(status::Args),
    Plan(plan::Args),
    History(history::Args),
    #[command(subcommand)]
    Backup(backup::Args),
    Restore(restore::Args),
    Recover(recover::Args),
    Promote(promote::Args),
    Prune(prune::Args),
    Rotate(rotate::Args),
    Switchover(switchover::Args),
    Check(check::Args),
    Bundle(bundle::Args),
    Run(run::Args),
    /// Print the CustomResourceDefinitions
    #[command(after_help = "Example:\n  stretchplane crds | kubectl apply --server-side -f -")]
    Crds,
    Bootstrap(bootstrap::Args),
    #[command(subcommand)]
    Member(member::Args),
    #[command(subcommand)]
    Leader(leader::Args),
    #[command(subcommand)]
    Broker(broker::Args),
    Completions(completions::Args),
    #[command(subcommand, hide = true)]
    Agent(agent::Args),
}

/// Arguments that each parse, but make no sense together.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct WrongUsage(String);

/// A failure that the command has already told of in its own way.
#[derive(Debug, thiserror::Error)]
#[error("see above")]
struct Reported;

/// The binary's entry point. It is no part of the library's interface.
#[doc(hidden)]
pub fn main() -> ExitCode {
    let Err(error) = execute(parse(std::env::args_os().collect()).command) else {
        return ExitCode::SUCCESS;
    };
    if !error.is::<Reported>() {
        // With nowhere left to complain, the exit status must do.
        let _ = writeln!(io::stderr(), "error: {error:#}");
    }
    ExitCode::from(match error.downcast_ref() {
        Some(agent::Ended(exit, _)) => *exit as u8,
        None if error.is::<WrongUsage>() => 2,
        None => 1,
    })
}

/// Ends the process if the arguments are wrong, or ask for help.
fn parse(mut arguments: Vec<OsString>) -> Cli {
    let program = arguments
        .first()
        .and_then(|path| Path::new(path).file_stem());
    let mut cli = Cli::command();
    if program.is_some_and(|name| name == "kubectl-stretchplane") {
        cli = cli.bin_name("kubectl stretchplane");
    }
    if let Some((_, arguments)) = arguments.split_first_mut() {
        let leading = leading_cluster_flags(arguments);
        arguments.rotate_left(leading);
    }
    Cli::from_arg_matches(&cli.get_matches_from(arguments)).unwrap_or_else(|error| error.exit())
}

/// How many arguments choose the cluster before the command is named, as kubectl allows.
fn leading_cluster_flags(arguments: &[OsString]) -> usize {
    let is_flag = |name: &str| matches!(name, "--kubeconfig" | "--context" | "--namespace" | "-n");
    let mut count = 0;
    while let Some(argument) = arguments.get(count).map(|it| it.to_string_lossy()) {
        count += match argument.split_once('=') {
            Some((name, _)) if is_flag(name) => 1,
            None if is_flag(&argument) => 2,
            _ => return count,
        };
    }
    0
}

fn execute(command: Command) -> anyhow::Result<()> {
    // At least two, so that a long plan holds up no heartbeat. More than four only cost memory.
    let workers = std::thread::available_parallelism().map_or(2, |cores| cores.get().clamp(2, 4));
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(workers)
        .enable_all()
        .build()
        .context("cannot start threads")?;
    let result = runtime.block_on(async {
        match command {
            Command::Status(args) => status::execute(args).await,
            Command::Plan(args) => plan::execute(args).await,
            Command::History(args) => history::execute(args).await,
            Command::Backup(args) => backup::execute(args).await,
            Command::Restore(args) => restore::execute(args).await,
            Command::Recover(args) => recover::execute(args).await,
            Command::Promote(args) => promote::execute(args).await,
            Command::Prune(args) => prune::execute(args).await,
            Command::Rotate(args) => rotate::execute(args).await,
            Command::Switchover(args) => switchover::execute(args).await,
            Command::Agent(args) => agent::execute(args).await,
            Command::Check(args) => check::execute(args).await,
            Command::Bundle(args) => bundle::execute(args).await,
            Command::Completions(args) => completions::execute(args),
            Command::Run(args) => run::execute(args).await,
            Command::Crds => crds::execute(),
            Command::Bootstrap(args) => bootstrap::execute(args).await,
            Command::Member(args) => member::execute(args).await,
            Command::Leader(args) => leader::execute(args).await,
            Command::Broker(args) => broker::execute(args).await,
        }
    });
    // A DNS lookup or a read of the terminal may never return.
    runtime.shutdown_background();
    result
}

/// Prints a line. A reader that has gone, such as `head`, is no failure.
fn say(line: impl Display) -> anyhow::Result<()> {
    match writeln!(io::stdout(), "{line}") {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write to standard output"),
    }
}

/// Fails unless the person types `word`, which `what` describes.
async fn confirm(word: &str, what: &str) -> anyhow::Result<()> {
    write!(io::stderr(), "Type {word} to go on: ")?;
    let read = tokio::task::spawn_blocking(|| io::stdin().lines().next());
    let line = tokio::select! {
        line = read => line?.transpose()?,
        _ = tokio::signal::ctrl_c() => None,
    };
    ensure!(
        line.is_some_and(|line| line.trim() == word),
        "not confirmed, so nothing was done; type {what}, or pass --yes"
    );
    Ok(())
}
