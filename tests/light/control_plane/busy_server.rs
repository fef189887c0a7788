//! An API server that is too busy, or failing, is asked less often and for less.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use parking_lot::Mutex;
use serde_json::json;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::Instant;

use crate::lab::{self, Lab, PATIENCE, Result, Test, eventually, free_address, http};

pub fn tests() -> Vec<Test> {
    lab::tests![a_watch_waits_as_long_as_it_is_told_and_longer_after_each_failure]
}

const PATH: &str = "/apis/apps/v1/statefulsets?";
const BUSY: &str = "429 Too Many Requests\r\nRetry-After: 3";
const BROKEN: &str = "500 Internal Server Error";

/// What becomes of the requests for [`PATH`].
#[derive(Default)]
struct Front {
    /// The answers that the next ones get, last first. Then they are passed on again.
    refusals: Vec<&'static str>,
    /// When each came, and whether it was a watch.
    requests: Vec<(Instant, bool)>,
}

async fn a_watch_waits_as_long_as_it_is_told_and_longer_after_each_failure(lab: Lab) -> Result {
    let mut group = lab.unstarted_group(&["east"]).await?;
    let (plain, address) = (free_address()?, free_address()?);
    let mut proxy = group["east"].cluster.tool("kubectl")?;
    proxy.args([
        "proxy",
        &format!("--address={}", plain.ip()),
        "--accept-hosts=.*",
    ]);
    let proxy = lab.spawn("proxy", proxy.arg(format!("--port={}", plain.port())))?;
    proxy
        .until("the proxy", async || http::get(plain, "/version").await)
        .await?;

    let front = Arc::new(Mutex::new(Front::default()));
    let (listener, shared) = (TcpListener::bind(address).await?, front.clone());
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(serve(client, plain, shared.clone()));
        }
    });
    let kubeconfig = json!({
        "current-context": "east",
        "clusters": [{"name": "east", "cluster": {"server": format!("http://{address}")}}],
        "contexts": [{"name": "east", "context": {"cluster": "east"}}],
    });
    group["east"].operator.kubeconfig = lab.write("front.kubeconfig", kubeconfig.to_string())?;
    group.start().await?;
    eventually("a watch", PATIENCE, async || {
        let mut front = front.lock();
        ensure!(front.requests.iter().any(|(_, is_watch)| *is_watch));
        let refusals = vec![BROKEN, BROKEN, BROKEN, BUSY];
        *front = Front {
            refusals,
            requests: Vec::new(),
        };
        Ok(())
    })
    .await?;

    let requests = eventually("the watch to be back", PATIENCE * 2, async || {
        let requests = front.lock().requests.clone();
        ensure!(requests.len() >= 6, "there were {}", requests.len());
        Ok(requests)
    });
    let requests = requests.await?;
    let are_watches = Vec::from_iter(requests[..6].iter().map(|(_, is_watch)| *is_watch));
    assert_eq!(
        are_watches,
        [true, true, false, false, false, true],
        "only a failure is worth a list"
    );
    for (pair, least) in requests.windows(2).zip([3, 1, 2, 4]) {
        let pause = pair[1].0 - pair[0].0;
        ensure!(
            pause >= Duration::from_secs(least),
            "it paused for {pause:?}, not {least} s"
        );
    }
    Ok(())
}

/// One request for each connection, so that the front sees them all.
async fn serve(client: TcpStream, server: SocketAddr, front: Arc<Mutex<Front>>) -> Result {
    let (mut client, mut line) = (BufReader::new(client), String::new());
    client.read_line(&mut line).await?;
    let refusal = line.contains(PATH).then(|| {
        let mut front = front.lock();
        front
            .requests
            .push((Instant::now(), line.contains("watch=true")));
        front.refusals.pop()
    });
    if let Some(status) = refusal.flatten() {
        let answer = format!("HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: 0\r\n\r\n");
        return Ok(client.write_all(answer.as_bytes()).await?);
    }
    let mut server = TcpStream::connect(server).await?;
    server
        .write_all(format!("{line}Connection: close\r\n").as_bytes())
        .await?;
    copy_bidirectional(&mut client, &mut server).await?;
    Ok(())
}
