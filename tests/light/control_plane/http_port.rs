//! Any pod may call the HTTP port, so a careless client must not cost the replica its life.

use anyhow::{Context, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::lab::{self, Lab, PATIENCE, Result, Test};

pub fn tests() -> Vec<Test> {
    lab::tests![unfinished_requests_are_cut_off_and_the_probe_still_answers]
}

/// What the server sends before it closes the connection, as it must.
async fn until_closed(mut socket: TcpStream) -> Result<String> {
    let mut answer = Vec::new();
    // A reset is a close too.
    let _ = (timeout(PATIENCE, socket.read_to_end(&mut answer)).await).context("it stays open")?;
    Ok(String::from_utf8(answer)?)
}

async fn unfinished_requests_are_cut_off_and_the_probe_still_answers(lab: Lab) -> Result {
    let group = lab.group(&["east"]).await?;
    let operator = &group["east"].operator;
    let begin = async |header_bytes: usize| {
        let mut socket = TcpStream::connect(operator.http).await?;
        let head = format!("GET /healthz HTTP/1.1\r\nA: {}", "a".repeat(header_bytes));
        socket.write_all(head.as_bytes()).await?;
        anyhow::Ok(socket)
    };

    let answer = until_closed(begin(32 << 10).await?).await?;
    ensure!(answer.starts_with("HTTP/1.1 431"), "{answer:?}");

    let mut unfinished = Vec::new();
    for _ in 0..600 {
        unfinished.push(begin(1000).await?);
    }
    assert_eq!(operator.get("/healthz").await?, "ok\n");
    let open = operator.metrics().await?.value("process_open_fds")?;
    ensure!(open < 400.0, "it holds {open} files");
    for socket in unfinished {
        until_closed(socket).await?;
    }
    Ok(())
}
