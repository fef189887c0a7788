//! `stretchplane agent`: what runs in an agent's pod. The operator writes its arguments.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use anyhow::{Context, anyhow};
use serde::de::DeserializeOwned;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::agent::{self, Line, Plot, Setup};
use crate::api::{ArchiveOrder, SeedOrder};

#[derive(clap::Subcommand)]
pub enum Args {
    /// Copy this program, for a container of the engine's image to run
    Install { to: PathBuf },
    /// Take snapshots, and archive changes
    Archive(Archiving),
    /// Make trial restores
    Verify(Archiving),
    /// Make the data directory of a restored engine
    Seed {
        #[arg(long, value_parser = json::<SeedOrder>)]
        order: Box<SeedOrder>,
        #[arg(long)]
        peer_url: String,
        /// The file for the result
        #[arg(long, default_value = "/dev/termination-log")]
        result: PathBuf,
        #[command(flatten)]
        places: Places,
    },
}

#[derive(clap::Args)]
pub struct Archiving {
    #[arg(long, value_parser = json::<ArchiveOrder>)]
    order: Box<ArchiveOrder>,
    /// Where the archiver listens
    #[arg(long)]
    address: IpAddr,
    #[arg(long, default_value_t = agent::PORT)]
    port: u16,
    #[command(flatten)]
    places: Places,
}

#[derive(clap::Args)]
pub struct Places {
    #[arg(long)]
    stretch_cluster: String,
    #[arg(long)]
    credentials: PathBuf,
    #[arg(long)]
    keys: PathBuf,
    #[arg(long)]
    work: PathBuf,
}

pub async fn execute(args: Args) -> anyhow::Result<()> {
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
        Args::Install { to } => {
            let copied = std::fs::copy(std::env::current_exe()?, &to);
            copied
                .map(drop)
                .with_context(|| format!("cannot write {}", to.display()))
        }
        Args::Archive(Archiving {
            order,
            address,
            port,
            places,
        }) => agent::archive(places.into(), *order, SocketAddr::new(address, port), stop).await,
        Args::Verify(Archiving {
            order,
            address,
            port,
            places,
        }) => {
            let setup = Setup::from(places);
            let (address, token) = (SocketAddr::new(address, port), setup.token()?);
            let archiver = Line { address, token };
            let ended = stop.run_until_cancelled(agent::try_restores(&setup, &order, &archiver));
            ended.await.transpose().map(drop)
        }
        Args::Seed {
            order,
            peer_url,
            result,
            places,
        } => {
            let (setup, has_tls) = (places.into(), peer_url.starts_with("https:"));
            let plot = Plot { peer_url, has_tls };
            let seeded = stop
                .run_until_cancelled(agent::seed(&setup, &order, &plot))
                .await;
            let seeded = seeded.unwrap_or_else(|| Err(anyhow!("its pod was stopped")));
            let words = match &seeded {
                Ok(seeded) => serde_json::to_string(seeded)?,
                Err(error) => format!("{error:#}"),
            };
            std::fs::write(result, words)?;
            seeded.map(drop)
        }
    }
}

impl From<Places> for Setup {
    fn from(places: Places) -> Self {
        let Places {
            stretch_cluster,
            credentials,
            keys,
            work,
        } = places;
        Self {
            stretch_cluster,
            credentials,
            keys,
            work,
        }
    }
}

fn json<T: DeserializeOwned>(text: &str) -> serde_json::Result<Box<T>> {
    serde_json::from_str(text)
}
