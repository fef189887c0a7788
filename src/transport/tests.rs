//! Real transports on loopback, with no consensus running behind them.

use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use jiff::Timestamp;
use prometheus::Registry;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use tokio_stream::wrappers::ReceiverStream;
use tonic::transport::Channel;
use tonic::{Code, Streaming};

use super::limits::*;
use super::proto::peer_client::PeerClient;
use super::proto::{Batch, Opaque, Receipt};
use super::*;
use crate::consensus::{self, Driver, MAX_MESSAGE_BYTES, MessageKind, Outgoing, Transport as _};
use crate::names::MemberName;
use crate::pki::{self, Authority, KeyAndCertificate, Leaf, Trust};

const HOUR: Duration = Duration::from_secs(3600);
const PATIENCE: Duration = Duration::from_secs(30);

fn name(name: &str) -> MemberName {
    name.parse().unwrap()
}

fn authority() -> Authority {
    Authority::generate("test", Timestamp::now(), HOUR).unwrap()
}

fn leaf(member: &str) -> Leaf {
    pki::member_leaf(&name(member), HOUR)
}

fn credentials(
    trusted: &Authority,
    issuer: &Authority,
    leaf: &Leaf,
    at: Timestamp,
) -> Arc<Credentials> {
    let issued = issuer.issue(leaf, at).unwrap();
    let identity =
        KeyAndCertificate::from_pem(issued.certificate_pem.as_bytes(), issued.key_pem.as_bytes());
    let trust = Trust::from_pem(trusted.certificate_pem().as_bytes()).unwrap();
    Arc::new(Credentials::assemble(trust, &identity.unwrap(), at + HOUR).unwrap())
}

fn honest(ca: &Authority, member: &str) -> Arc<Credentials> {
    credentials(ca, ca, &leaf(member), Timestamp::now())
}

/// One of the two members, east and west.
struct Node {
    me: Peer,
    other: MemberName,
    ends: Ends,
    credentials: watch::Sender<Arc<Credentials>>,
    registry: Registry,
    /// Its port accepts connections from the start, and answers them once it is started.
    unstarted: Option<(Transport, TcpListener)>,
    tasks: JoinSet<Infallible>,
    _driver: Driver,
}

async fn unstarted_pair(ca: &Authority) -> [Node; 2] {
    let listen = async |member| {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let peer = format!("{member}={}", listener.local_addr().unwrap());
        (peer.parse::<Peer>().unwrap(), listener)
    };
    let ends = [listen("east").await, listen("west").await];
    let peers = [ends[0].0.clone(), ends[1].0.clone()];
    ends.map(|(me, listener)| {
        let names = peers.iter().map(|peer| peer.name.clone());
        let config = consensus::Config::new(me.name.clone(), names, HOUR, 3 * HOUR).unwrap();
        let other = config.peers().next().unwrap().clone();
        let registry = Registry::new();
        let metrics = Metrics::register(&registry, &config).unwrap();
        // A standby exports none of the transport's series.
        metrics.set_status(&consensus::NodeStatus {
            role: consensus::Role::Joining,
            ..Default::default()
        });
        let (_driver, _, inbox) = Driver::new(config, metrics.clone());
        let credentials = watch::Sender::new(honest(ca, me.name.as_str()));
        let (transport, ends) = Transport::new(&peers, credentials.subscribe(), &metrics, &inbox);
        let (unstarted, tasks) = (Some((transport, listener)), JoinSet::new());
        Node {
            me,
            other,
            ends,
            credentials,
            registry,
            unstarted,
            tasks,
            _driver,
        }
    })
}

async fn pair(ca: &Authority) -> [Node; 2] {
    let mut nodes = unstarted_pair(ca).await;
    nodes.iter_mut().for_each(Node::start);
    nodes
}

impl Node {
    fn start(&mut self) {
        let (transport, listener) = self.unstarted.take().unwrap();
        self.tasks.spawn(transport.run(listener));
    }

    fn address(&self) -> SocketAddr {
        self.me.address.to_string().parse().unwrap()
    }

    /// The bytes are no message, so a peer that gets them counts them as malformed.
    fn send(&self, size: usize) {
        let (kind, bytes) = (MessageKind::Append, vec![0xff; size].into());
        self.ends.queues.send(&self.other, Outgoing { kind, bytes });
    }

    /// The sum of a raft metric's series that have `label` among their labels' values.
    fn metric(&self, metric: &str, label: &str) -> usize {
        let families = self.registry.gather();
        let full_name = format!("operator_multicluster_raft_{metric}");
        let family = families.iter().find(|family| family.name() == full_name);
        let series = family.expect(metric).get_metric().iter();
        let series = series.filter(|series| series.get_label().iter().any(|l| l.value() == label));
        let values = series.map(|series| {
            let observations = series.get_histogram().get_sample_count() as f64;
            series.get_counter().get_value() + series.get_gauge().get_value() + observations
        });
        values.sum::<f64>() as usize
    }

    async fn reaches(&self, metric: &str, label: &str, value: usize) {
        let reached = async {
            while self.metric(metric, label) < value {
                sleep(Duration::from_millis(5)).await;
            }
        };
        let reached = timeout(PATIENCE, reached).await.is_ok();
        assert!(
            reached,
            "{metric} {label} is not {value}: {:?}",
            self.health()
        );
    }

    fn health(&self) -> LinkHealth {
        self.ends.queues.health().next().unwrap().1
    }

    /// A connection to this node, from a client that keeps to no limit.
    fn client(&self, credentials: Arc<Credentials>) -> PeerClient<Channel> {
        PeerClient::new(dial::channel(&self.me, credentials))
    }
}

async fn open(client: &PeerClient<Channel>) -> (mpsc::Sender<Batch>, Streaming<Receipt>) {
    let (batches, outgoing) = mpsc::channel(1);
    let receipts = client.clone().deliver(ReceiverStream::new(outgoing)).await;
    (batches, receipts.unwrap().into_inner())
}

async fn is_closed(receipts: &mut Streaming<Receipt>) -> bool {
    timeout(PATIENCE, receipts.message())
        .await
        .is_ok_and(|end| end.is_err())
}

#[tokio::test]
async fn all_that_is_queued_goes_in_one_batch() {
    let [mut east, mut west] = unstarted_pair(&authority()).await;
    (0..100).for_each(|_| east.send(10));
    assert_eq!(east.metric("send_queue_length", "west"), 100);
    east.start();
    west.start();

    east.reaches("messages_sent_total", "append", 100).await;
    assert_eq!(east.metric("send_duration_seconds", "ok"), 1);
    assert_eq!(east.metric("send_queue_length", "west"), 0);
    assert_eq!(east.metric("inflight_rpcs", "west"), 0);
    assert_eq!(east.metric("peer_reachable", "west"), 1);
    assert_eq!(west.metric("messages_refused_total", "malformed"), 100);
    assert_eq!(west.metric("messages_refused_total", "east"), 100);
}

#[tokio::test]
async fn a_full_queue_drops_and_counts_what_does_not_fit() {
    for (size, fit) in [
        (1, QUEUE_MESSAGES),
        (MAX_MESSAGE_BYTES, QUEUE_BYTES / MAX_MESSAGE_BYTES),
    ] {
        let [east, _west] = pair(&authority()).await;
        // The test has one thread, so nothing leaves the queue meanwhile.
        (0..fit + 3).for_each(|_| east.send(size));
        assert_eq!(east.metric("messages_dropped_total", "west"), 3);
        assert_eq!(east.metric("send_queue_length", "west"), fit);
        east.reaches("messages_sent_total", "append", fit).await;
    }
}

#[tokio::test]
async fn a_silent_peer_is_a_timeout_and_an_absent_one_is_unavailable() {
    let [mut east, west] = unstarted_pair(&authority()).await;
    east.start();
    east.send(1);
    let report = east.ends.reports.send(&west.me.name, Bytes::new()).await;
    assert_eq!(report, Err(Error::Timeout));
    east.reaches("send_errors_total", "timeout", 1).await;
    assert_eq!(east.metric("send_errors_total", "unavailable"), 0);
    assert_eq!(east.metric("send_queue_length", "west"), 0);

    drop(west);
    east.reaches("send_errors_total", "unavailable", 1).await;
    assert!(east.metric("send_duration_seconds", "error") >= 2);
    assert_eq!(east.metric("peer_reachable", "west"), 0);
}

#[tokio::test]
async fn a_wrong_certificate_is_refused_both_ways_and_counted_as_auth() {
    let (ca, now) = (authority(), Timestamp::now());
    let named = |names: &[&str]| {
        let names = names
            .iter()
            .map(|name| format!("{name}.stretchplane.internal"));
        let leaf = Leaf {
            names: names.collect(),
            ..leaf("west")
        };
        credentials(&ca, &ca, &leaf, now)
    };
    let foreign = credentials(&ca, &authority(), &leaf("west"), now);
    let expired = credentials(&ca, &ca, &leaf("west"), now - 2 * HOUR);
    for (wests, east_says, west_says) in [
        (foreign, "from another CA", "from another CA"),
        (expired, "has expired", "as expired"),
        (named(&["south"]), "another member's", "member south's"),
        (named(&["east"]), "another member's", "member east's"),
        (
            named(&["west", "north"]),
            "that member alone",
            "exactly one",
        ),
        (named(&["*"]), "that member alone", "exactly one"),
    ] {
        let mut nodes = unstarted_pair(&ca).await;
        nodes[1].credentials.send_replace(wests);
        nodes.iter_mut().for_each(Node::start);
        for (node, cause) in nodes.iter().zip([east_says, west_says]) {
            node.send(1);
            node.reaches("send_errors_total", "auth", 1).await;
            let health = node.health();
            assert!(format!("{health:?}").contains(cause), "{cause}: {health:?}");
            let report = node.ends.reports.send(&node.other, Bytes::new()).await;
            assert!(matches!(report, Err(Error::Auth(_))), "{cause}: {report:?}");
        }
        for node in &nodes {
            assert_eq!(
                node.metric("messages_refused_total", "malformed"),
                0,
                "it got through"
            );
            assert!(node.ends.inbound_reports.is_empty());
        }
    }
}

#[tokio::test]
async fn a_client_without_a_certificate_is_refused() {
    let ca = authority();
    let [east, _west] = pair(&ca).await;
    let mut anonymous = Arc::into_inner(honest(&ca, "west")).unwrap();
    anonymous.client = Arc::new(pki::client_config(&anonymous.trust, None).unwrap());
    let refusal = east
        .client(anonymous.into())
        .report(Opaque::default())
        .await;
    assert!(matches!(refusal.unwrap_err().into(), Error::Auth(_)));
}

#[tokio::test]
async fn a_connection_ends_when_its_authority_is_no_longer_trusted() {
    let ca = authority();
    let [east, _west] = pair(&ca).await;
    let (_batches, mut receipts) = open(&east.client(honest(&ca, "west"))).await;
    east.credentials.send_replace(honest(&authority(), "east"));
    assert!(is_closed(&mut receipts).await);
}

#[tokio::test]
async fn renewing_a_stream_loses_no_message() {
    let ca = authority();
    let [east, west] = pair(&ca).await;
    for round in 1..=200 {
        if round % 20 == 0 {
            east.credentials.send_replace(honest(&ca, "east"));
        }
        east.send(1);
        sleep(Duration::from_millis(1)).await;
    }
    east.reaches("messages_sent_total", "append", 200).await;
    assert_eq!(west.metric("messages_refused_total", "malformed"), 200);
    assert_eq!(east.metric("send_errors_total", "west"), 0);
}

#[tokio::test]
async fn a_report_names_its_sender_and_is_bounded() {
    let ca = authority();
    let [east, mut west] = pair(&ca).await;
    let send = |size| east.ends.reports.send(&east.other, vec![7; size].into());
    let echo = async {
        let report = west.ends.inbound_reports.recv().await.unwrap();
        assert_eq!(report.from, name("east"));
        report.reply.send(report.body).unwrap();
    };
    let (reply, ()) = tokio::join!(send(MAX_REPORT_BYTES), echo);
    assert_eq!(reply.unwrap().len(), MAX_REPORT_BYTES);

    assert!(matches!(
        send(MAX_REPORT_BYTES + 1).await,
        Err(Error::Marshal(_))
    ));
    let body = vec![7; MAX_REPORT_BYTES + 1].into();
    let refusal = west
        .client(honest(&ca, "east"))
        .report(Opaque { body })
        .await;
    assert_eq!(refusal.unwrap_err().code(), Code::OutOfRange);
    assert!(west.ends.inbound_reports.is_empty());

    west.ends.inbound_reports.close();
    assert!(matches!(send(1).await, Err(Error::Unavailable(_))));
}

#[tokio::test]
async fn a_question_does_not_wait_among_the_reports() {
    let ca = authority();
    let [east, mut west] = pair(&ca).await;
    west.ends.inbound_reports.close();
    let ask = east.ends.reports.ask(&east.other, "who leads?".into());
    let answer = async {
        let question = west.ends.inbound_questions.recv().await.unwrap();
        assert_eq!(question.from, name("east"));
        question.reply.send("west".into()).unwrap();
    };
    let (answer, ()) = tokio::join!(ask, answer);
    assert_eq!(answer.unwrap(), "west");
}

#[tokio::test]
async fn an_oversized_message_or_batch_is_refused_and_counted() {
    let ca = authority();
    let [east, _west] = pair(&ca).await;
    let client = east.client(honest(&ca, "west"));
    let cases = [(1, MAX_MESSAGE_BYTES + 1), (3, MAX_MESSAGE_BYTES)];
    for (refused, (count, size)) in (1..).zip(cases) {
        let (batches, mut receipts) = open(&client).await;
        let messages = vec![vec![0; size].into(); count];
        batches.send(Batch { messages }).await.unwrap();
        assert_eq!(
            receipts.message().await.unwrap_err().code(),
            Code::OutOfRange
        );
        assert_eq!(east.metric("messages_refused_total", "malformed"), refused);
    }
}

#[tokio::test]
async fn a_peer_has_only_so_many_streams_and_connections() {
    let ca = authority();
    let [mut east, _west] = unstarted_pair(&ca).await;
    east.start();
    let first = east.client(honest(&ca, "west"));
    let mut streams = Vec::new();
    for _ in 0..STREAMS_PER_CONNECTION {
        streams.push(open(&first).await);
    }
    let one_more = timeout(Duration::from_millis(300), open(&first)).await;
    assert!(one_more.is_err(), "a stream over the limit was served");

    for _ in 1..CONNECTIONS_PER_PEER {
        streams.push(open(&east.client(honest(&ca, "west"))).await);
    }
    let (batches, receipts) = &mut streams[0];
    batches.send(Batch::default()).await.unwrap();
    assert_eq!(receipts.message().await.unwrap(), Some(Receipt {}));
    let _newest = open(&east.client(honest(&ca, "west"))).await;
    assert!(is_closed(receipts).await);
}

#[tokio::test]
async fn silent_sockets_are_closed_and_lock_no_peer_out() {
    let [mut east, mut west] = unstarted_pair(&authority()).await;
    east.start();
    let mut sockets = Vec::new();
    for _ in 0..=MAX_HANDSHAKES {
        sockets.push(TcpStream::connect(east.address()).await.unwrap());
    }
    let started = tokio::time::Instant::now();
    assert_eq!(sockets[0].read(&mut [0]).await.unwrap(), 0);
    assert!(
        started.elapsed() < HANDSHAKE_TIMEOUT / 2,
        "it was not evicted, but ran out"
    );

    west.start();
    west.send(1);
    west.reaches("messages_sent_total", "append", 1).await;
    assert_eq!(west.metric("send_errors_total", "east"), 0);
    for socket in &mut sockets {
        assert_eq!(
            timeout(PATIENCE, socket.read(&mut [0]))
                .await
                .unwrap()
                .unwrap(),
            0
        );
    }
}
