//! Has PostgreSQL itself judge settings, before any broker is given them.

use std::fs;
use std::os::unix::fs::DirBuilderExt;
use std::time::Duration;

use tokio::time::timeout;

use super::conf::Conf;
use super::home::{Home, remove};
use crate::api::Settings;
use crate::engine::postgres::programs::{ANOTHER_TASKS_TOOLS, tool};
use crate::engine::postgres::protocol::BrokerFile;
use crate::engine::postgres::settings::as_text;
use crate::engine::postgres::sql::Session;
use crate::text::{shortened, size};

/// To work out the size of its shared memory, it reads the file and loads the libraries as it would for a start.
/// That takes a data directory which no server has, and a control file is enough of one.
pub async fn objection(
    file: &BrokerFile,
    major: u32,
    settings: Settings,
) -> anyhow::Result<Option<String>> {
    if let Some(words) = objection_of_a_session(file, &settings).await {
        return Ok(Some(words));
    }
    let _turn = ANOTHER_TASKS_TOOLS.read().await;
    let (folder, data) = (
        file.scratch.join("dry-run"),
        Home::of(file).data_directory(),
    );
    remove(&folder)?;
    fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(folder.join("global"))?;
    for name in ["PG_VERSION", "global/pg_control"] {
        fs::copy(data.join(name), folder.join(name))?;
    }
    fs::write(
        folder.join("postgresql.conf"),
        Conf {
            major,
            settings,
            ..Conf::default()
        }
        .main(file),
    )?;
    // Else it would begin by saying that this is missing.
    fs::write(folder.join("postgresql.auto.conf"), "")?;
    // It would hold its complaints back, so as to print only the value.
    let output = tool("postgres")
        .args([
            "-C",
            "shared_memory_size",
            "-c",
            "log_min_messages=log",
            "-c",
            "log_line_prefix=",
            "-D",
        ])
        .arg(&folder)
        .output()
        .await?;

    if !output.status.success() {
        return Ok(Some(complaints(&String::from_utf8_lossy(&output.stderr))));
    }
    let needed = String::from_utf8_lossy(&output.stdout)
        .trim()
        .parse::<u64>()?
        << 20;
    let limit = file.memory_limit.filter(|limit| needed >= *limit);
    Ok(limit.map(|limit| {
        format!(
            "it would take {} of shared memory, and a broker's limit is {}",
            size(needed),
            size(limit)
        )
    }))
}

/// Only a session loads these libraries, and one that it cannot load would shut everyone out of every broker at once.
async fn objection_of_a_session(file: &BrokerFile, settings: &Settings) -> Option<String> {
    let (names, texts) = (
        ["session_preload_libraries", "local_preload_libraries"],
        as_text(settings),
    );
    let open = async |values: [(&str, &str); 2]| {
        Session::open_with(&file.scratch, "postgres", &values).await
    };
    // A server that takes no session at all says nothing of them.
    timeout(Duration::from_secs(3), open(names.map(|name| (name, ""))))
        .await
        .ok()?
        .ok()?;
    let wanted = names.map(|name| (name, texts.get(name).map_or("", String::as_str)));
    Some(shortened(
        format!("no session could begin: {}", open(wanted).await.err()?),
        600,
    ))
}

fn complaints(log: &str) -> String {
    let words = log
        .lines()
        .filter(|line| !line.contains("contains errors") && !line.contains("is shut down"))
        .map(|line| {
            let words = line.split_once(":  ").map_or(line, |(_, words)| words);
            // That file is none that the user has seen.
            words.split(" in file \"").next().unwrap_or(words)
        });
    shortened(Vec::from_iter(words).join("; "), 600)
}
