//! Has PostgreSQL itself judge settings, before any broker is given them.

use std::fs;
use std::os::unix::fs::DirBuilderExt;

use super::conf::Conf;
use super::home::{Home, remove};
use super::programs::{ANOTHER_TASKS_TOOL, tool};
use crate::api::Settings;
use crate::engine::postgres::protocol::BrokerFile;
use crate::text::{shortened, size};

/// To work out the size of its shared memory, it reads the file and loads the libraries as it would for a start.
/// That takes a data directory which no server has, and a control file is enough of one.
pub async fn objection(
    file: &BrokerFile,
    major: u32,
    settings: Settings,
) -> anyhow::Result<Option<String>> {
    let _turn = ANOTHER_TASKS_TOOL.lock().await;
    let (folder, data) = (file.scratch.join("trial"), Home::of(file).data_directory());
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
