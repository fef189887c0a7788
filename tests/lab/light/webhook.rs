//! An admission webhook on loopback, which changes or refuses what an API server is to store.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use rustls::ServerConfig;
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::PrivatePkcs8KeyDer;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use crate::lab::{Cluster, PATIENCE, Result, eventually, free_address};

/// What becomes of an object: a JSON patch, or a refusal with its code and message.
type Verdict = Result<Value, (u16, &'static str)>;

/// It is called until its test is over.
#[derive(Clone)]
pub struct Webhook {
    judge: Arc<dyn Fn(&Value) -> Verdict + Send + Sync>,
    calls: Arc<Mutex<Vec<String>>>,
}

impl Cluster {
    /// Has `judge` look at each write to these resources in `namespace`, from now on.
    pub async fn webhook(
        &self,
        namespace: &str,
        resources: &[&str],
        judge: impl Fn(&Value) -> Verdict + Send + Sync + 'static,
    ) -> Result<Webhook> {
        let listener = TcpListener::bind(free_address()?).await?;
        let address = listener.local_addr()?;
        let issued = rcgen::generate_simple_self_signed([address.ip().to_string()])?;
        let key = PrivatePkcs8KeyDer::from(issued.signing_key.serialize_der());
        let tls = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![issued.cert.der().clone()], key.into())?;
        let webhook = Webhook {
            judge: Arc::new(judge),
            calls: Arc::default(),
        };
        tokio::spawn((webhook.clone()).serve(listener, Arc::new(tls).into()));

        let resources = [resources, &["limitranges"]].concat();
        let configuration = json!({"metadata": {"name": "lab"}, "webhooks": [{
            "name": "lab.example.com",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "clientConfig": {
                "url": format!("https://{address}"),
                "caBundle": BASE64_STANDARD.encode(issued.cert.pem()),
            },
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}},
            "rules": [{
                "apiGroups": ["*"], "apiVersions": ["*"], "resources": resources,
                "operations": ["CREATE", "UPDATE"],
            }],
        }]});
        (self.create("mutatingwebhookconfigurations", "", &configuration)).await?;

        // The API server takes a moment to learn of it.
        let path = format!("/api/v1/namespaces/{namespace}/limitranges?dryRun=All");
        let probe = json!({"metadata": {"name": "probe"}});
        eventually("the webhook to be called", PATIENCE, async || {
            let _ = self.request(http::Method::POST, &path, Some(&probe)).await;
            anyhow::ensure!(!webhook.take_calls().is_empty());
            Ok(())
        })
        .await?;
        Ok(webhook)
    }
}

impl Webhook {
    /// The kind of each object that it has been shown since this was last asked.
    pub fn take_calls(&self) -> Vec<String> {
        std::mem::take(&mut self.calls.lock())
    }

    async fn serve(self, listener: TcpListener, tls: TlsAcceptor) {
        while let Ok((socket, _)) = listener.accept().await {
            let (this, tls) = (self.clone(), tls.clone());
            tokio::spawn(async move {
                let stream = TokioIo::new(tls.accept(socket).await?);
                let service = service_fn(|request| this.review(request));
                anyhow::Ok(
                    http1::Builder::new()
                        .serve_connection(stream, service)
                        .await?,
                )
            });
        }
    }

    async fn review(&self, request: Request<Incoming>) -> Result<Response<Full<Bytes>>> {
        let body = request.into_body().collect().await?.to_bytes();
        let mut review: Value = serde_json::from_slice(&body)?;
        let request = review["request"].take();
        let kind = request["kind"]["kind"].as_str().unwrap_or_default();
        self.calls.lock().push(kind.to_owned());
        review["response"] = match (self.judge)(&request["object"]) {
            Ok(patch) => json!({
                "allowed": true,
                "patchType": "JSONPatch",
                "patch": BASE64_STANDARD.encode(patch.to_string()),
            }),
            Err((code, message)) => {
                json!({"allowed": false, "status": {"code": code, "message": message}})
            }
        };
        review["response"]["uid"] = request["uid"].clone();
        let response = Response::builder().header("content-type", "application/json");
        Ok(response.body(review.to_string().into())?)
    }
}
