//! `stretchplane agent`: what runs in an agent's pod. The operator writes its arguments.

use std::io::Write;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use anyhow::Context;
use rustix::process::{getgid, getuid};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::api::{ArchiveOrder, EngineKind, JobOrder, SeedOrder};
use crate::backup::agent::{self, Exit, Placement, Setup};
use crate::engine::{self, Agent};

#[derive(clap::Subcommand)]
pub enum Args {
    /// Copy this program, for a container of the engine's image to run
    Install {
        to: PathBuf,
        /// Also write a passwd file there, which has the present user
        #[arg(long)]
        passwd: Option<PathBuf>,
    },
    /// Run a broker, and carry out its orders
    Manage {
        #[arg(long, value_parser = str::parse::<EngineKind>)]
        engine: EngineKind,
        file: PathBuf,
    },
    /// Run that image's programs, for the agent that calls at the socket
    Programs { socket: PathBuf },
    /// Have one of them run
    Run { socket: PathBuf, words: Vec<String> },
    /// Take snapshots, and archive changes
    Archive {
        #[arg(long, value_parser = json::<ArchiveOrder>)]
        order: Box<ArchiveOrder>,
        /// Where to listen
        #[arg(long)]
        address: IpAddr,
        #[arg(long, default_value_t = agent::PORT)]
        port: u16,
        #[command(flatten)]
        places: Places,
    },
    /// Prove that the newest backup comes back
    Verify {
        #[arg(long, value_parser = json::<ArchiveOrder>)]
        order: Box<ArchiveOrder>,
        #[command(flatten)]
        places: Places,
    },
    /// Make the data directory of a restored engine
    Seed {
        #[arg(long, value_parser = json::<SeedOrder>)]
        order: Box<SeedOrder>,
        #[arg(long, default_value = "")]
        peer_url: String,
        /// The engine's, in bytes
        #[arg(long)]
        quota: Option<u64>,
        #[command(flatten)]
        places: Places,
    },
    /// Do one pod's part of a command
    Job {
        #[arg(long, value_parser = json::<JobOrder>)]
        order: Box<JobOrder>,
        #[command(flatten)]
        places: Places,
    },
}

#[derive(clap::Args)]
pub struct Places {
    #[arg(long, value_parser = str::parse::<EngineKind>)]
    engine: EngineKind,
    #[arg(long)]
    stretch_cluster: String,
    #[arg(long)]
    credentials: PathBuf,
    #[arg(long)]
    keys: PathBuf,
    #[arg(long)]
    encryption: PathBuf,
    #[arg(long)]
    work: PathBuf,
    /// The file for the result
    #[arg(long, default_value = "/dev/termination-log")]
    result: PathBuf,
}

/// Why an agent has no result, with the code that tells the operator what to do about it.
#[derive(Debug, thiserror::Error)]
#[error("{1}")]
pub struct Ended(pub Exit, pub String);

pub async fn execute(args: Args) -> anyhow::Result<()> {
    if matches!(args, Args::Archive { .. } | Args::Manage { .. }) {
        // Their buffers come and go so fast that, kept for the usual second, they would double the memory.
        mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 0);
    }
    tracing_subscriber::fmt()
        .with_env_filter("error,stretchplane=info")
        .with_writer(std::io::stderr)
        .with_ansi(false)
        .init();
    let (stop, mut terminate) = (CancellationToken::new(), signal(SignalKind::terminate())?);
    let guard = stop.clone().drop_guard();
    tokio::spawn(async move {
        terminate.recv().await;
        drop(guard);
    });

    match args {
        Args::Manage { engine, file } => {
            engine::of(engine)
                .manage(file, stop)
                .with_context(|| format!("{engine} has no manager"))?
                .await
        }
        Args::Install { to, passwd } => {
            if let Some(passwd) = passwd {
                let (user, group) = (getuid().as_raw(), getgid().as_raw());
                std::fs::write(passwd, format!("broker:x:{user}:{group}::/:/bin/sh\n"))?;
            }
            let copied = std::fs::copy(std::env::current_exe()?, &to);
            copied
                .map(drop)
                .with_context(|| format!("cannot write {}", to.display()))
        }
        Args::Programs { socket } => {
            let served = stop
                .run_until_cancelled(agent::serve_programs(&socket))
                .await;
            served.transpose().map(drop)
        }
        Args::Run { socket, words } => {
            let ending = stop
                .run_until_cancelled(agent::run_program(&socket, &words))
                .await;
            let ending = ending.context("its pod was stopped")??;
            std::io::stdout().write_all(ending.stdout.as_bytes())?;
            std::io::stderr().write_all(ending.stderr.as_bytes())?;
            ending
                .is_success
                .then_some(())
                .ok_or(super::Reported.into())
        }
        Args::Archive {
            order,
            address,
            port,
            places,
        } => {
            places
                .agent()?
                .archive(places.setup(), *order, SocketAddr::new(address, port), stop)
                .await
        }
        Args::Verify { order, places } => {
            places
                .report(&stop, places.agent()?.verify(&places.setup(), &order))
                .await
        }
        Args::Seed {
            order,
            peer_url,
            quota,
            places,
        } => {
            let placement = Placement {
                has_tls: peer_url.starts_with("https:"),
                peer_url,
                quota,
            };
            places
                .report(
                    &stop,
                    places.agent()?.seed(&places.setup(), &order, &placement),
                )
                .await
        }
        Args::Job { order, places } => {
            let jobs = engine::of(places.engine)
                .jobs()
                .with_context(|| format!("{} has no agent", places.engine))?;
            places
                .report(&stop, jobs.do_job(&places.setup(), &order.task))
                .await
        }
    }
}

impl Places {
    fn agent(&self) -> anyhow::Result<&'static dyn Agent> {
        engine::of(self.engine)
            .agent()
            .with_context(|| format!("{} has no agent", self.engine))
    }

    fn setup(&self) -> Setup {
        Setup {
            stretch_cluster: self.stretch_cluster.clone(),
            credentials: self.credentials.clone(),
            keys: self.keys.clone(),
            encryption: self.encryption.clone(),
            work: self.work.clone(),
        }
    }

    /// Does `work`, and leaves its result as JSON, or why there is none in words.
    async fn report(
        &self,
        stop: &CancellationToken,
        work: impl Future<Output = anyhow::Result<impl Serialize>>,
    ) -> anyhow::Result<()> {
        let ended = match stop.run_until_cancelled(work).await {
            Some(Ok(result)) => {
                return Ok(std::fs::write(&self.result, serde_json::to_vec(&result)?)?);
            }
            Some(Err(error)) => Ended(Exit::after(&error), format!("{error:#}")),
            None => Ended(Exit::Interrupted, "its pod was stopped".to_owned()),
        };
        std::fs::write(&self.result, &ended.1)?;
        Err(ended.into())
    }
}

fn json<T: DeserializeOwned>(text: &str) -> serde_json::Result<Box<T>> {
    serde_json::from_str(text)
}
