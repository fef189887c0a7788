//! What a manager gives an agent: WAL from its files, and a base backup.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::FileExt;
use std::process::Stdio;

use anyhow::{Context, ensure};
use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use tokio_util::io::ReaderStream;

use super::home::Home;
use super::status::Status;
use crate::backup::store::compressor;
use crate::engine::postgres::WORKLOAD;
use crate::engine::postgres::order::Order;
use crate::engine::postgres::programs::{ANOTHER_TASKS_TOOLS, check_ending, tool};
use crate::engine::postgres::protocol::{BrokerFile, LogStatus, Reach, WalRequest};
use crate::engine::postgres::sql::SUPERUSER;

const PIECE_BYTES: usize = 256 << 10;

/// Only for an agent that archives the history which this broker is in.
pub fn reach(status: &Status, archive: &str) -> anyhow::Result<Reach> {
    let (own, reach) = status
        .reach
        .clone()
        .context("it is neither the primary nor a standby that streams")?;
    ensure!(own == archive, "it has been restored or recovered since");
    Ok(reach)
}

pub fn log_status(
    file: &BrokerFile,
    order: Option<&Order>,
    reach: Reach,
    version: String,
) -> anyhow::Result<LogStatus> {
    let wal = Home::of(file).wal();
    let peers = order.iter().flat_map(|it| &it.peers);
    Ok(LogStatus {
        peers: peers
            .map(|name| format!("{name}{}", file.host_suffix))
            .collect(),
        history: wal.history_text(reach.timeline),
        segment_bytes: wal.segment_bytes()?,
        version,
        reach,
    })
}

/// As much of it as this broker has received, up to the end of a segment. `None` if it has been removed.
pub fn wal(
    file: &BrokerFile,
    reach: &Reach,
    asked: &WalRequest,
) -> anyhow::Result<Option<Vec<u8>>> {
    ensure!(
        reach.timeline == asked.timeline,
        "it is on another timeline"
    );
    let wal = Home::of(file).wal();
    let segment_bytes = wal.segment_bytes()?;
    let within = asked.from % segment_bytes;
    let length = asked.to.min(reach.flushed).saturating_sub(asked.from);
    let mut bytes = vec![
        0;
        length
            .min(segment_bytes - within)
            .min(WalRequest::MOST_BYTES) as usize
    ];
    if bytes.is_empty() {
        return Ok(Some(bytes));
    }
    let path = wal.segment_file(
        &wal.history(reach.timeline),
        reach.timeline,
        asked.from,
        segment_bytes,
    );
    match File::open(&path).and_then(|it| it.read_exact_at(&mut bytes, within)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        // A checkpoint may have given the file a new name, and new contents, while we read it.
        read => Ok(read.map(|()| path.exists().then_some(bytes))?),
    }
}

/// A compressed tar with no WAL in it. The stream ends in an error unless it is whole.
pub async fn base_backup(
    file: &BrokerFile,
) -> anyhow::Result<impl Stream<Item = io::Result<Bytes>> + use<>> {
    let turn = ANOTHER_TASKS_TOOLS.read().await;
    let mut copy = tool("pg_basebackup");
    copy.args([
        "--format=tar",
        "--pgdata=-",
        "--wal-method=none",
        "--checkpoint=fast",
        "--no-password",
        "--username",
        SUPERUSER,
    ]);
    copy.arg(format!("--port={}", WORKLOAD.client_port))
        .arg("--host")
        .arg(&file.scratch);
    let mut copy = copy.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
    let tar = copy.stdout.take().context("it has no output")?;
    // The usual 64 KiB would have the two processes take turns.
    let _ = rustix::pipe::fcntl_setpipe_size(&tar, 4 * PIECE_BYTES);
    let mut tar = ReaderStream::with_capacity(tar, PIECE_BYTES);
    let ending = async move {
        let _turn = turn;
        check_ending(&copy.wait_with_output().await?)
    };
    // Most failures come at once, and can then be told in words.
    let Some(first) = tar.next().await else {
        ending.await?;
        anyhow::bail!("pg_basebackup has written nothing");
    };
    let ending = stream::once(ending).filter_map(async |ended| {
        let error = ended.err()?;
        tracing::warn!("a base backup has failed: {error:#}");
        Some(Err(io::Error::other(error)))
    });
    Ok(compressed(stream::iter([first]).chain(tar).chain(ending))?)
}

/// A piece takes less than a millisecond, so this needs no thread.
fn compressed<S: Stream<Item = io::Result<Bytes>>>(
    pieces: S,
) -> io::Result<impl Stream<Item = io::Result<Bytes>> + use<S>> {
    let start = Some((Box::pin(pieces), compressor(Vec::new())?));
    Ok(stream::try_unfold(start, async |state| {
        let Some((mut pieces, mut encoder)) = state else {
            return Ok(None);
        };
        let Some(piece) = pieces.try_next().await? else {
            return Ok(Some((encoder.finish()?.into(), None)));
        };
        encoder.write_all(&piece)?;
        let output = std::mem::take(encoder.get_mut());
        Ok(Some((output.into(), Some((pieces, encoder)))))
    }))
}
