//! Calls one etcd broker over gRPC. Every call has a deadline, since without a quorum they hang.

use std::collections::BTreeSet;
use std::error::Error as _;
use std::time::Duration;

use async_trait::async_trait;
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout_at};
use tonic::{Code, Response, Status};

use self::proto::cluster_client::ClusterClient;
use self::proto::kv_client::KvClient;
use self::proto::maintenance_client::MaintenanceClient;
use self::proto::{
    Alarm, AlarmRequest, CompactionRequest, Member, MemberAddRequest, MemberRequest, Nothing,
    RangeRequest, ResponseHeader, alarm_request,
};
use super::auth::Auth;
use super::channel::Channel;
use super::dial::DialCheck;
use super::reads::Reads;
use super::steps::Calls;
use super::{NO_SPACE, peer_url, snapshots};
use crate::api::{Account, Accounts, Digest};
use crate::engine::link::unreachable;
use crate::engine::{Admin, Error, Link, Probe, Site};
use crate::names::BrokerId;
use crate::plan::{BrokerView, Database, Identity};

pub mod proto {
    tonic::include_proto!("etcdserverpb");
}

/// A change that takes longer may still land, so each attempt at a step looks before it acts.
const CALL_TIMEOUT: Duration = Duration::from_secs(5);
/// For a call that goes through the whole database, or makes a few hundred changes.
const LONG_CALL_TIMEOUT: Duration = Duration::from_secs(20);
const CHECKPOINT_TIMEOUT: Duration = Duration::from_secs(45);
/// As `AlarmType` numbers it.
const NO_SPACE_NUMBER: i32 = 1;

pub struct Client {
    link: Link,
    channel: Mutex<Channel>,
    /// As of the last probe, if that found a healthy voter.
    seat: Mutex<Option<Seat>>,
    dial_check: Option<DialCheck>,
    reads: Mutex<Reads>,
    /// The revision of etcd's users and roles at which it last had these accounts.
    audited: Mutex<Option<(u64, Digest)>>,
}

/// Who answers, and in which term. A new leader always begins a new term.
#[derive(PartialEq)]
struct Seat {
    cluster: u64,
    member: u64,
    term: u64,
}

impl Seat {
    fn of(header: &ResponseHeader) -> Self {
        Self {
            cluster: header.cluster_id,
            member: header.member_id,
            term: header.raft_term,
        }
    }
}

#[async_trait]
impl Admin for Client {
    async fn probe(&self, within: Duration) -> Result<Probe, Error> {
        let deadline = Instant::now() + within;
        self.seat.lock().take();
        let mut maintenance = MaintenanceClient::new(self.channel());
        let status = self.call(deadline, maintenance.status(Nothing {})).await?;
        let header = (status.header).ok_or_else(|| Error::Garbled("no header".to_owned()))?;

        let has_leader = status.leader != 0;
        let (membership, cannot_read) = match has_leader && !status.is_learner {
            true => self.examine_voter(deadline).await,
            false => (None, false),
        };
        let can_dial = match self.dial_check.as_ref().filter(|_| membership.is_some()) {
            Some(check) => check.verdict(self.channel(), deadline).await,
            None => Some(true),
        };
        let (settled, cannot_dial) = (can_dial == Some(true), can_dial == Some(false));
        *self.seat.lock() = (membership.is_some() && settled).then(|| Seat::of(&header));
        let alarms = alarms(&status.errors);
        let database = Database::rounded(
            status.db_size.unsigned_abs(),
            status.db_size_in_use.unsigned_abs(),
            alarms.iter().any(|alarm| alarm == NO_SPACE),
        );
        let view = BrokerView {
            id: broker_id(header.member_id),
            cluster_id: format!("{:x}", header.cluster_id),
            version: status.version,
            leader: has_leader.then(|| broker_id(status.leader)),
            is_learner: status.is_learner,
            // A learner takes no reads. Whether it has caught up is judged when it is promoted.
            healthy: (membership.is_some() && !cannot_dial) || (status.is_learner && has_leader),
            settled,
            cannot_dial,
            cannot_read,
            has_unsafe_defaults: false,
            replica: None,
            fragile_partition: None,
            needs_restart: false,
            under_replicated: false,
            alarms,
            database: Some(database),
        };
        Ok(Probe {
            view,
            membership,
            revision: Some(header.revision),
        })
    }

    async fn is_unchanged(&self, within: Duration) -> bool {
        if self.seat.lock().is_none() {
            return false;
        }
        let read = self.read_with_a_quorum(Instant::now() + within).await;
        matches!(read, Ok(Some(header)) if *self.seat.lock() == Some(Seat::of(&header)))
    }

    async fn has_accounts(&self, accounts: &Accounts) -> Result<bool, Error> {
        let auth = Auth(self.channel());
        // Reading them all puts a call for each user and each role through etcd's log.
        let revision = self.within(soon(), auth.revision()).await?;
        let asked = revision.map(|revision| (revision, Digest::of(accounts)));
        if asked.is_some() && asked == *self.audited.lock() {
            return Ok(true);
        }
        let register = self.within(soon(), auth.read()).await?;
        let has_them = register.changes_to(accounts).is_empty();
        *self.audited.lock() = asked.filter(|_| has_them);
        Ok(has_them)
    }
}

#[async_trait]
impl Calls for Client {
    async fn voters(&self) -> Result<Vec<BrokerId>, Error> {
        let members = self.members(soon()).await?.into_iter();
        let voters = members.filter(|member| !member.is_learner);
        Ok(voters.map(|member| broker_id(member.id)).collect())
    }

    async fn add_learner(&self, broker: &str) -> Result<BrokerId, Error> {
        let request = MemberAddRequest {
            peer_urls: vec![peer_url(self.link.site(), broker)],
            is_learner: true,
        };
        let mut cluster = ClusterClient::new(self.channel());
        let added = self.call(soon(), cluster.member_add(request)).await?.member;
        let added = added.ok_or_else(|| Error::Garbled("no member".to_owned()))?;
        Ok(broker_id(added.id))
    }

    async fn promote(&self, id: &BrokerId) -> Result<(), Error> {
        let mut cluster = ClusterClient::new(self.channel());
        let call = cluster.member_promote(naming(id)?);
        self.call(soon(), call).await.map(drop)
    }

    async fn remove(&self, id: &BrokerId) -> Result<(), Error> {
        let mut cluster = ClusterClient::new(self.channel());
        let call = cluster.member_remove(naming(id)?);
        self.call(soon(), call).await.map(drop)
    }

    async fn hand_over_to(&self, successor: &BrokerId) -> Result<(), Error> {
        let mut maintenance = MaintenanceClient::new(self.channel());
        let call = maintenance.move_leader(naming(successor)?);
        self.call(soon(), call).await.map(drop)
    }

    async fn authorize(&self, accounts: &Accounts) -> Result<(), Error> {
        let users = accounts
            .clients
            .iter()
            .filter(|it| it.client.password)
            .map(Account::user);
        let passwords = users.map(|user| Ok((user.clone(), self.link.password_of(&user)?)));
        let (auth, passwords) = (
            Auth(self.channel()),
            passwords.collect::<Result<_, Error>>()?,
        );
        self.within(in_a_while(), auth.give(accounts, &passwords))
            .await
    }

    async fn propose_nothing(&self, entries: u64) -> Result<(), Error> {
        /// Well below the 5,000 unapplied entries at which etcd refuses its clients.
        const AT_ONCE: usize = 256;
        let deadline = Instant::now() + CHECKPOINT_TIMEOUT;
        let proposals = stream::iter(0..entries).map(|_| self.list_alarms(deadline).map_ok(drop));
        proposals.buffer_unordered(AT_ONCE).try_collect().await
    }

    async fn compact(&self, revision: i64) -> Result<(), Error> {
        let request = CompactionRequest {
            revision,
            physical: true,
        };
        let mut kv = KvClient::new(self.channel());
        match self.call(in_a_while(), kv.compact(request)).await {
            Err(Error::Declined(why)) if why.contains("has been compacted") => Ok(()),
            answer => answer.map(drop),
        }
    }

    async fn has_snapshot_under_way(&self) -> Result<bool, Error> {
        let asked = timeout_at(soon(), snapshots::are_under_way(&self.link)).await;
        (asked.map_err(|_| Error::Silent)?).map_err(|error| unreachable(error.as_ref()))
    }

    async fn defragment(&self) -> Result<(), Error> {
        let mut maintenance = MaintenanceClient::new(self.channel());
        let call = maintenance.defragment(Nothing {});
        self.call(in_a_while(), call).await.map(drop)
    }

    async fn disarm(&self) -> Result<(), Error> {
        let mut maintenance = MaintenanceClient::new(self.channel());
        let raised = self.list_alarms(soon()).await?;
        for alarm in raised.iter().filter(|it| it.alarm == NO_SPACE_NUMBER) {
            let request = AlarmRequest {
                action: alarm_request::Action::Deactivate.into(),
                member_id: alarm.member_id,
                alarm: alarm.alarm,
            };
            self.call(soon(), maintenance.alarm(request)).await?;
        }
        Ok(())
    }
}

impl Client {
    pub fn new(link: Link) -> Self {
        Self {
            channel: Mutex::new(Channel::new(link.clone())),
            link,
            seat: Mutex::new(None),
            dial_check: None,
            reads: Mutex::default(),
            audited: Mutex::default(),
        }
    }

    /// For one that probes a pod for long. A step's own look need not wait for that.
    pub fn checking_dials(self) -> Self {
        let dial_check = Some(DialCheck::default());
        Self { dial_check, ..self }
    }

    /// etcd puts this question through its log, as it does a write.
    async fn list_alarms(&self, deadline: Instant) -> Result<Vec<Alarm>, Error> {
        let mut maintenance = MaintenanceClient::new(self.channel());
        let list = maintenance.alarm(AlarmRequest::default());
        Ok(self.call(deadline, list).await?.alarms)
    }

    /// With whether it can apply writes and yet not read.
    async fn examine_voter(&self, deadline: Instant) -> (Option<Vec<Identity>>, bool) {
        let is_suspect = self.reads.lock().are_failing();
        let applies = async { is_suspect && self.list_alarms(deadline).await.is_ok() };
        // One call against one. A broker that is only slow may have no time left for a second.
        let (read, applies) = tokio::join!(self.read_with_a_quorum(deadline), applies);
        self.reads
            .lock()
            .note(read.is_ok(), applies, Instant::now());
        let membership = match read {
            Ok(_) => self.membership(deadline).await.ok(),
            Err(_) => None,
        };
        (membership, self.reads.lock().are_stuck(Instant::now()))
    }

    /// A linearizable read returns only once a quorum has confirmed the leader and this broker has
    /// applied all that was committed, changes of membership included.
    async fn read_with_a_quorum(&self, deadline: Instant) -> Result<Option<ResponseHeader>, Error> {
        let request = RangeRequest {
            key: "health".into(),
            count_only: true,
            ..RangeRequest::default()
        };
        let mut kv = KvClient::new(self.channel());
        let read = timeout_at(deadline, kv.range(request)).await;
        match read.map_err(|_| Error::Silent)? {
            Ok(receipt) => Ok(receipt.into_inner().header),
            // etcd looks at who is asking only after it has waited for the quorum.
            Err(status) if is_about_the_caller(&status) => Ok(None),
            Err(status) => Err(explain(status)),
        }
    }

    /// It is current only after a read with a quorum.
    async fn membership(&self, deadline: Instant) -> Result<Vec<Identity>, Error> {
        let members = self.members(deadline).await?;
        let site = self.link.site();
        let mut membership: Vec<_> = members.iter().map(|one| identity(site, one)).collect();
        membership.sort_by(|a, b| a.id.cmp(&b.id));
        Ok(membership)
    }

    async fn members(&self, deadline: Instant) -> Result<Vec<Member>, Error> {
        let mut cluster = ClusterClient::new(self.channel());
        let listed = self.call(deadline, cluster.member_list(Nothing {})).await?;
        Ok(listed.members)
    }

    async fn call<T>(
        &self,
        deadline: Instant,
        call: impl Future<Output = Result<Response<T>, Status>>,
    ) -> Result<T, Error> {
        self.within(deadline, call).await.map(Response::into_inner)
    }

    async fn within<T>(
        &self,
        deadline: Instant,
        calls: impl Future<Output = Result<T, Status>>,
    ) -> Result<T, Error> {
        let Ok(result) = timeout_at(deadline, calls).await else {
            // The connection may have died without a word.
            *self.channel.lock() = Channel::new(self.link.clone());
            return Err(Error::Silent);
        };
        result.map_err(explain)
    }

    pub(super) fn channel(&self) -> Channel {
        self.channel.lock().clone()
    }
}

fn soon() -> Instant {
    Instant::now() + CALL_TIMEOUT
}

fn in_a_while() -> Instant {
    Instant::now() + LONG_CALL_TIMEOUT
}

fn explain(status: Status) -> Error {
    match status.source() {
        Some(cause) => unreachable(cause),
        None if status.message().contains("user name is empty") => Error::Denied(
            "etcd's authentication is on, and without TLS the operator has no way to sign in; run \
             `etcdctl auth disable`, or move the data to a StretchCluster with TLS",
        ),
        None => Error::Declined(status.message().to_owned()),
    }
}

fn is_about_the_caller(status: &Status) -> bool {
    status.code() == Code::PermissionDenied || status.message().contains("user name is empty")
}

fn broker_id(id: u64) -> BrokerId {
    BrokerId(format!("{id:x}"))
}

fn naming(id: &BrokerId) -> Result<MemberRequest, Error> {
    let number = u64::from_str_radix(&id.0, 16);
    let id = number.map_err(|_| Error::Garbled(format!("{id} is not a member's id")))?;
    Ok(MemberRequest { id })
}

fn identity(site: &Site, member: &Member) -> Identity {
    let broker = member.peer_urls.iter().find_map(|url| {
        let (host, _port) = url.split_once("://")?.1.rsplit_once(':')?;
        let broker = site.broker_at(host)?;
        (peer_url(site, &broker) == *url).then_some(broker)
    });
    Identity {
        id: broker_id(member.id),
        broker,
        started: !member.client_urls.is_empty(),
        drained: false,
        leaving: false,
    }
}

/// Takes `NOSPACE` from `memberID:1234 alarm:NOSPACE`.
fn alarms(errors: &[String]) -> Vec<String> {
    let names =
        (errors.iter()).filter_map(|error| error.split_once("alarm:")?.1.split_whitespace().next());
    let names: BTreeSet<_> = names.collect();
    names.into_iter().map(str::to_owned).collect()
}
