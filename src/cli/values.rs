//! Parses the values of flags as people write them.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use super::WrongUsage;
use crate::api::ClusterName;
use crate::names::{InvalidMemberName, MemberName};
use crate::transport::{InvalidPeer, Peer};

pub fn member(text: &str) -> Result<MemberName, InvalidMemberName> {
    text.trim().to_ascii_lowercase().parse()
}

pub fn duration(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text.trim()) {
        Ok(duration) if !duration.is_zero() => Ok(duration),
        _ => Err("write a positive number with a unit, such as 100ms, 1.5s or 90d".to_owned()),
    }
}

pub fn socket(text: &str) -> Result<SocketAddr, &'static str> {
    let text = text.trim().replace("localhost:", "127.0.0.1:");
    let port = text.strip_prefix(':').and_then(|port| port.parse().ok());
    port.map(|port| (Ipv4Addr::UNSPECIFIED, port).into())
        .or_else(|| text.parse().ok())
        .ok_or("write IP:PORT, such as 0.0.0.0:9443, [::]:9443 or :9443")
}

/// One `--peer`, which may hold several with commas or line breaks between them.
#[derive(Clone, Debug)]
pub struct Peers(pub Vec<Peer>);

pub fn peers(text: &str) -> Result<Peers, InvalidPeer> {
    let entries = text.split([',', '\n']).map(str::trim);
    let peers = entries.filter(|entry| !entry.is_empty()).map(str::parse);
    peers.collect::<Result<_, _>>().map(Peers)
}

/// Joins every `--peer` into one list, sorted by name. Unless it is empty, it must hold `members`.
pub fn peer_list<'a>(
    flags: Vec<Peers>,
    members: impl IntoIterator<Item = &'a MemberName>,
) -> Result<Vec<Peer>, WrongUsage> {
    let mut peers: Vec<_> = flags.into_iter().flat_map(|flag| flag.0).collect();
    peers.sort_by(|a, b| a.name.cmp(&b.name));
    let mut names = BTreeSet::new();
    for Peer { name, address } in &peers {
        if !names.insert(name.as_str()) {
            let cause = format!("--peer names {name} twice; give each member once");
            return Err(WrongUsage(cause));
        }
        if let Some(other) = peers
            .iter()
            .find(|p| p.address == *address && p.name != *name)
        {
            return Err(WrongUsage(format!(
                "--peer gives {name} and {} the same address, {address}; each needs its own",
                other.name
            )));
        }
    }
    let mut members = members.into_iter();
    match members.find(|member| !names.is_empty() && !names.contains(member.as_str())) {
        Some(missing) => Err(WrongUsage(format!(
            "--member {missing} is missing from --peer, which names {}; \
             the same list, with every member in it, serves them all",
            Vec::from_iter(names).join(", ")
        ))),
        None => Ok(peers),
    }
}

/// `NAME` or `NAMESPACE/NAME`, where one of the `kinds` may stand before the name as kubectl prints it.
pub fn namespaced(text: &str, kinds: &[&str]) -> Option<(Option<String>, String)> {
    let text = text.trim().to_ascii_lowercase();
    let (namespace, name) = match text.split('/').collect::<Vec<_>>()[..] {
        [name] => (None, name),
        [kind, name] if kinds.contains(&kind) => (None, name),
        [namespace, name] => (Some(namespace), name),
        [namespace, kind, name] if kinds.contains(&kind) => (Some(namespace), name),
        _ => return None,
    };
    (!name.is_empty() && namespace != Some(""))
        .then(|| (namespace.map(str::to_owned), name.to_owned()))
}

/// Also takes what `kubectl get stretchclusters -o name` prints.
pub fn cluster_name(text: &str) -> Result<ClusterName, &'static str> {
    let kinds = [
        "stretchcluster",
        "stretchclusters",
        "stretchcluster.stretchplane.dev",
    ];
    let (namespace, name) =
        namespaced(text, &kinds).ok_or("write NAME or NAMESPACE/NAME, such as data/orders")?;
    Ok(ClusterName { namespace, name })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_has_a_unit_and_may_have_a_fraction() {
        for (text, millis) in [
            ("100ms", Some(100)),
            ("1.5s", Some(1500)),
            (" 1m30s ", Some(90_000)),
            ("100", None),
            ("0s", None),
            ("-1s", None),
            ("soon", None),
        ] {
            let expected = millis.map(Duration::from_millis);
            assert_eq!(duration(text).ok(), expected, "{text:?}");
        }
    }

    #[test]
    fn an_untidy_peer_list_equals_the_clean_one() {
        let list = |flags: &[&str]| {
            let flags = flags.iter().map(|flag| peers(flag).unwrap()).collect();
            peer_list(flags, [&member(" East").unwrap()]).unwrap()
        };
        let clean = list(&["east=a:9443", "west=b:9443"]);
        assert_eq!(clean.len(), 2);
        assert_eq!(list(&["WEST=https://b , east=A,"]), clean);
        assert_eq!(list(&["east=a\r\nwest=b\r\n", ""]), clean);
    }
}
