//! The operator's calls to one broker's manager.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::future::join_all;
use http::header::CONTENT_TYPE;
use http::{Request, StatusCode};
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::order::Order;
use super::protocol::{self, Login};
use super::{MANAGER_PORT, login};
use crate::api::{Accounts, Action, NodePoolSpec};
use crate::engine::http1::Http1;
use crate::engine::{Admin, Error, Fencing, Halt, Link, Probe, Reach, verify};
use crate::plan::{BrokerView, Fleet, Replica};

const TIME_TO_ANSWER: Duration = Duration::from_secs(3);
/// Making a database copies its template.
const TIME_FOR_A_STEP: Duration = Duration::from_secs(40);
/// A manager answers within half of this, news or none.
const TIME_FOR_NEWS: Duration = Duration::from_secs(60);
const ASK_AGAIN: Duration = Duration::from_millis(250);

pub struct Client {
    link: Link,
    http: Http1,
    order: Option<Order>,
    last: Mutex<Option<BrokerView>>,
    news: Arc<Notify>,
    watcher: Option<AbortOnDropHandle<()>>,
}

impl Client {
    pub fn new(link: Link) -> Self {
        Self {
            http: Http1::new(&link, MANAGER_PORT),
            link,
            order: None,
            last: Mutex::default(),
            news: Arc::default(),
            watcher: None,
        }
    }

    async fn call<T: DeserializeOwned>(
        &self,
        path: &str,
        question: &impl Serialize,
        within: Duration,
    ) -> Result<T, Error> {
        let garbled = |error: &dyn std::fmt::Display| Error::Garbled(error.to_string());
        let body = serde_json::to_vec(question).map_err(|it| garbled(&it))?;
        let request = Request::post(self.http.url(path))
            .header(CONTENT_TYPE, "application/json")
            .body(body.into());
        let sent = timeout(within, self.http.send(request.map_err(|it| garbled(&it))?)).await;
        let response = sent.map_err(|_| Error::Silent)??;
        match response.status() {
            StatusCode::OK => serde_json::from_slice(response.body()).map_err(|it| garbled(&it)),
            _ => Err(Error::Declined(
                String::from_utf8_lossy(response.body()).into_owned(),
            )),
        }
    }

    /// A connection that breaks is news too, so the end of a container is noticed at once.
    async fn watch(self, news: Arc<Notify>) {
        let mut known: Option<u64> = None;
        loop {
            let latest = self
                .call(protocol::CHANGES, &known, TIME_FOR_NEWS)
                .await
                .ok();
            if std::mem::replace(&mut known, latest) != latest {
                news.notify_one();
            }
            if latest.is_none() {
                sleep(ASK_AGAIN).await;
            }
        }
    }
}

#[async_trait]
impl Admin for Client {
    async fn probe(&self, within: Duration) -> Result<Probe, Error> {
        let view: BrokerView = self.call(protocol::PROBE, &self.order, within).await?;
        *self.last.lock() = Some(view.clone());
        Ok(Probe {
            view,
            membership: None,
            revision: None,
        })
    }

    async fn is_unchanged(&self, within: Duration) -> bool {
        let last = self.last.lock().clone();
        self.probe(within)
            .await
            .is_ok_and(|probe| probe.view.healthy && Some(probe.view) == last)
    }

    fn instruct(&mut self, fleet: &Fleet) {
        let broker = self.link.site().broker_at(self.link.host());
        self.order = broker.and_then(|broker| Order::of(fleet, &broker));
        self.watcher.get_or_insert_with(|| {
            AbortOnDropHandle::new(tokio::spawn(
                Self::new(self.link.clone()).watch(self.news.clone()),
            ))
        });
    }

    async fn until_changed(&self) {
        self.news.notified().await;
    }

    async fn has_accounts(&self, accounts: &Accounts) -> Result<bool, Error> {
        let found: BTreeMap<String, String> =
            self.call(protocol::LOGINS, &(), TIME_TO_ANSWER).await?;
        let wanted = login::roles(accounts)
            .into_iter()
            .map(|it| (it.role, Login::mark(&it.key, it.is_admin)));
        Ok(found == wanted.collect())
    }
}

/// The record is the membership, and orders move the primary, so only settings and roles take a call.
pub async fn perform(
    action: &Action,
    reach: &Reach,
    pool: &NodePoolSpec,
    fence: &dyn Fencing,
) -> Result<(), Halt> {
    match action {
        Action::Configure { set, .. } => {
            let has_data =
                |view: &BrokerView| view.replica.as_deref().is_some_and(Replica::has_data);
            let objection: Option<String> = find(
                reach,
                pool,
                has_data,
                "no broker with data answers its member",
            )
            .await?
            .call(protocol::TRY_SETTINGS, set, TIME_FOR_A_STEP)
            .await?;
            objection.map_or(Ok(()), |words| Err(Halt::Refused(words)))
        }
        Action::Authorize { accounts } => {
            let primary = find(
                reach,
                pool,
                BrokerView::leads,
                "the primary does not answer its member",
            )
            .await?;
            let logins = login::roles(accounts)
                .into_iter()
                .map(|it| login::with_verifier(it, &primary.link));
            let logins: Vec<_> = logins.collect::<Result<_, _>>()?;
            verify(fence).await?;
            Ok(primary
                .call(protocol::AUTHORIZE, &logins, TIME_FOR_A_STEP)
                .await?)
        }
        // The record is its list of brokers, and an order moves its primary, so these call no broker.
        Action::Restart { .. }
        | Action::Resume { .. }
        | Action::Add { .. }
        | Action::Promote { .. }
        | Action::Remove { .. }
        | Action::Reinstate { .. }
        | Action::Lead { .. } => Ok(()),
        // Another engine's.
        Action::Compact { .. }
        | Action::Checkpoint { .. }
        | Action::Defragment { .. }
        | Action::Disarm {} => Ok(()),
    }
}

/// A step is given to a pool that has the broker which it needs.
async fn find(
    reach: &Reach,
    pool: &NodePoolSpec,
    fits: impl Fn(&BrokerView) -> bool,
    otherwise: &str,
) -> Result<Client, Halt> {
    let asked = pool.brokers.iter().map(async |broker| {
        let client = Client::new(reach.link(&broker.name));
        let view = client.probe(TIME_TO_ANSWER).await.ok()?.view;
        fits(&view).then_some(client)
    });
    let found = join_all(asked).await.into_iter().flatten().next();
    found.ok_or_else(|| Halt::Waiting(otherwise.to_owned()))
}
