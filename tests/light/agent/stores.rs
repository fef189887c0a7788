//! Stores as users have them.

use std::net::SocketAddr;

use anyhow::{Context, ensure};
use serde_json::{Value, json};

use super::{Scene, noise};
use crate::lab::light::Mood;
use crate::lab::{self, Lab, PATIENCE, Result, Run, Test, eventually, free_address};

pub fn tests() -> Vec<Test> {
    lab::tests![
        azures_emulator_takes_backups_and_gives_them_back,
        a_certificate_from_openssl_req_is_trusted_as_by_curl,
        a_slip_in_a_field_is_named,
        a_bucket_with_object_lock_is_reached_through_a_proxy,
    ]
}

/// Azurite's documented account, which every copy of it has.
const AZURE: [(&str, &str); 2] = [
    ("AZURE_STORAGE_ACCOUNT_NAME", "devstoreaccount1"),
    (
        "AZURE_STORAGE_ACCOUNT_KEY",
        "Eby8vdM02xNOcqFlqUwJPLlmEtlCDXJ1OUzFT50uSRZ6IFsuFq2UVErCz4I6tq/K1SZFPTOtr/KBHBeksoGMGw==",
    ),
];

/// With the container `backups`, and these flags.
async fn azurite(lab: &Lab, flags: &[&str]) -> Result<SocketAddr> {
    let address = free_address()?;
    let program = lab::repository().join("target/tools/azurite/node_modules/.bin/azurite-blob");
    ensure!(program.exists(), "Azurite is missing; run `make tools`");
    let mut azurite = lab.tool("node")?;
    azurite.current_dir(lab.dir()).arg(program).args(flags);
    azurite.args([
        "--inMemoryPersistence",
        "--disableTelemetry",
        "--skipApiVersionCheck",
        "--blobHost=127.0.0.1",
    ]);
    let process = lab.spawn(
        &format!("azurite-{}", address.port()),
        azurite.arg(format!("--blobPort={}", address.port())),
    )?;
    process.logged("successfully listens").await?;
    Ok(address)
}

async fn create_container(address: SocketAddr) -> Result {
    use object_store::azure::{AzureAccessKey, AzureAuthorizer, AzureCredential};
    let [(_, account), (_, key)] = AZURE;
    let url = format!("http://{address}/{account}/backups?restype=container");
    let mut request =
        http::Request::put(url).body(object_store::client::HttpRequestBody::empty())?;
    let key = AzureCredential::AccessKey(AzureAccessKey::try_new(key)?);
    AzureAuthorizer::new(&key, account).try_authorize(&mut request)?;
    let client = reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only([])
        .build()?;
    let request = client
        .put(request.uri().to_string())
        .headers(request.headers().clone());
    request.send().await?.error_for_status()?;
    Ok(())
}

fn use_azure(scene: &mut Scene, endpoint: String) -> Result {
    scene.agent.order["backup"] = json!({"url": "az://backups/orders", "endpoint": endpoint + "/devstoreaccount1", "secretName": "store"});
    AZURE
        .iter()
        .try_for_each(|(name, value)| Ok(std::fs::write(scene.agent.folder.join(name), value)?))
}

async fn azures_emulator_takes_backups_and_gives_them_back(lab: Lab) -> Result {
    let (mut scene, address) = tokio::try_join!(Scene::new(&lab), azurite(&lab, &[]))?;
    use_azure(&mut scene, format!("http://{address}"))?;
    scene.agent.order["backup"]["retention"] = json!("1s");
    let Scene { etcd, agent, .. } = &scene;
    scene
        .refuses(agent.source_for(json!("Latest")), "there is no such bucket")
        .await?;
    create_container(address).await?;

    for number in 0..7 {
        etcd.put(&number.to_string(), noise(1 << 20), 0).await?;
    }
    agent.start()?;
    agent.says("every change is archived").await?;
    let mut number = 0;
    eventually("retention to take the first chain", PATIENCE, async || {
        number += 1;
        etcd.put("order", "placed", 0).await?;
        agent.snapshot(number).await?;
        let refusal = agent
            .find(json!({"Revision": 8}))
            .await
            .err()
            .context("it is still there")?;
        ensure!(refusal.to_string().contains("older than all"), "{refusal}");
        Ok(())
    })
    .await?;
    let revision = etcd.put("order", "shipped", 0).await?;
    eventually("the last change", PATIENCE, async || {
        agent.find(json!({"Revision": revision})).await
    })
    .await?;
    agent.verify().await?;
    let said = agent.says("lastVerifiedTime").await?.to_string();
    ensure!(!said.contains("not being deleted"), "{said}");
    scene.latest_is_the_present().await
}

async fn a_certificate_from_openssl_req_is_trusted_as_by_curl(lab: Lab) -> Result {
    let mut scene = Scene::new(&lab).await?;
    for (subject, words) in [
        ("-subj /CN=127.0.0.1", "there is no such bucket"),
        (
            "-subj /CN=store -addext subjectAltName=IP:127.0.0.1",
            "there is no such bucket",
        ),
        (
            "-subj /CN=127.0.0.1 -addext subjectAltName=DNS:store.invalid",
            "put that name in endpoint",
        ),
    ] {
        let line = format!(
            "req -x509 -newkey rsa:2048 -nodes -days 1 -keyout tls.key -out tls.crt {subject}"
        );
        lab.tool("openssl")?
            .current_dir(lab.dir())
            .args(line.split(' '))
            .run()
            .await?;
        let address = azurite(&lab, &["--cert=tls.crt", "--key=tls.key"]).await?;
        use_azure(&mut scene, format!("https://{address}"))?;
        let latest = scene.agent.source_for(json!("Latest"));
        scene
            .refuses(latest.clone(), "add that to the Secret as ca.crt")
            .await?;
        // As Notepad saves it.
        let pem = std::fs::read_to_string(lab.dir().join("tls.crt"))?.replace('\n', "\r\n");
        std::fs::write(scene.agent.folder.join("ca.crt"), format!("\u{feff}{pem}"))?;
        scene.refuses(latest, words).await?;
    }
    Ok(())
}

async fn a_slip_in_a_field_is_named(lab: Lab) -> Result {
    let scene = Scene::new(&lab).await?;
    let secure = scene.s3.at("")["endpoint"]
        .as_str()
        .unwrap_or_default()
        .to_owned();
    let with_endpoint = |endpoint: String| {
        let mut fields = scene.agent.source_for(json!("Latest"));
        fields["stock"]["Backup"]["store"]["endpoint"] = Value::from(endpoint);
        fields
    };
    let console = free_address()?;
    let page = axum::Router::new()
        .fallback(async || axum::response::Html("<!doctype html><title>Console</title><p>Sign in"));
    tokio::spawn(axum::serve(tokio::net::TcpListener::bind(console).await?, page).into_future());
    for (endpoint, words) in [
        (
            format!("https://{}", scene.s3.address),
            "begin endpoint with http://",
        ),
        (
            secure.replace("https", "http"),
            "begin endpoint with https://",
        ),
        (format!("http://{console}"), "correct endpoint"),
        (format!("http://{}", scene.etcd.address), "endpoint"),
    ] {
        scene.refuses(with_endpoint(endpoint), words).await?;
    }

    let folder = &scene.agent.folder;
    std::fs::rename(folder.join("AWS_ACCESS_KEY_ID"), folder.join("accesskey"))?;
    scene
        .refuses(
            with_endpoint(secure),
            "has no AWS_ACCESS_KEY_ID; give it under that name, as accesskey",
        )
        .await
}

async fn a_bucket_with_object_lock_is_reached_through_a_proxy(lab: Lab) -> Result {
    let mut scene = Scene::new(&lab).await?;
    let gateway = scene.s3.gateway().await?;
    gateway.set(Mood::Locked);
    // Nothing listens at the endpoint, so only the proxy can lead to the store.
    scene.agent.order["backup"]["endpoint"] = json!(format!("http://{}", free_address()?));
    scene.agent.order["backup"]["proxy"] = json!(gateway.url());
    for number in 0..7 {
        scene
            .etcd
            .put(&number.to_string(), noise(1 << 20), 0)
            .await?;
    }
    scene.agent.start()?;
    scene.agent.says("retention only hides old backups").await?;
    scene.etcd.put("order", "shipped", 0).await?;
    scene.archived().await?;
    scene.latest_is_the_present().await
}
