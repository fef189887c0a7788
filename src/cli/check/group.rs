//! Whether the members agree on who they are, reach each other, and can spare one of them.

use std::collections::{BTreeMap, BTreeSet};

use super::{Findings, Site};
use crate::cli::screen::count;
use crate::names::MemberName;
use crate::operator::Description;
use crate::text::list;

/// The addresses that one member dials. It has none for itself.
type PeerList<'a> = BTreeMap<&'a MemberName, Option<String>>;

/// What each operator says of itself, asked directly or through a peer.
pub fn descriptions(sites: &[Site]) -> BTreeMap<&MemberName, &Description> {
    let surveys = || sites.iter().filter_map(|site| site.view.as_ref().ok());
    let relayed = surveys().flat_map(|view| &view.others);
    let all = relayed.chain(surveys().map(|view| &view.here));
    all.map(|said| (&said.member, said)).collect()
}

/// Every name on any member's list.
pub fn members(sites: &[Site]) -> BTreeSet<&MemberName> {
    let lists = lists(sites).into_values();
    lists.flat_map(PeerList::into_keys).collect()
}

/// The list with which each member runs, or else is installed.
fn lists(sites: &[Site]) -> BTreeMap<&MemberName, PeerList<'_>> {
    let mut lists = BTreeMap::<_, PeerList<'_>>::new();
    for installed in sites.iter().filter_map(Site::installed) {
        let peers = installed.peers.iter();
        let peers = peers.map(|peer| (&peer.name, Some(peer.address.to_string())));
        lists.extend(installed.member.as_ref().zip(Some(peers.collect())));
    }
    for (member, said) in descriptions(sites) {
        let peers = said.peers.iter();
        let peers = peers.map(|peer| (&peer.name, Some(peer.address.clone())));
        lists.insert(member, peers.collect());
    }
    for (member, peers) in &mut lists {
        peers.insert(*member, None);
    }
    lists
}

pub fn peer_lists(sites: &[Site], findings: &mut Findings) {
    let (lists, members) = (lists(sites), members(sites));
    findings.fine = format!("every list names {}", list(&members));
    if lists.is_empty() {
        findings.unchecked("no operator is installed");
    }
    for member in &members {
        let claimants: Vec<_> = sites.iter().filter(|site| site.is(member)).collect();
        if claimants.len() > 1 {
            let contexts = list(claimants.iter().map(|site| &site.context));
            findings.fault(
                format!("the contexts {contexts} each run as member {member}"),
                "give each cluster its own name; if these are separate groups, check one at a \
                 time with --context",
            );
        }
        let (mut lacking, mut dialled) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for (holder, peers) in &lists {
            match peers.get(member) {
                None => lacking.push(holder),
                Some(None) => {}
                Some(Some(address)) => dialled.entry(address).or_default().push(holder),
            }
        }
        if !lacking.is_empty() {
            findings.fault(
                format!(
                    "peer lists differ: {member} is missing from the list in {}",
                    list(lacking)
                ),
                "set the same `peers` in every member's values, and upgrade the chart there; if \
                 these are separate groups, check one at a time with --context",
            );
        }
        if dialled.len() > 1 {
            let each = dialled.iter();
            let each = each.map(|(address, holders)| format!("{address} in {}", list(holders)));
            findings.warning(
                format!(
                    "peer lists differ: {member} is {}",
                    Vec::from_iter(each).join(", but ")
                ),
                "unless each has its own route there, set the same `peers` in every member",
            );
        }
    }
}

pub fn connections(sites: &[Site], findings: &mut Findings) {
    let descriptions = descriptions(sites);
    let mut broken = BTreeMap::<_, Vec<_>>::new();
    let mut slowest = None::<f64>;
    for (from, said) in &descriptions {
        for peer in &said.peers {
            match (&peer.error, peer.round_trip_seconds) {
                (Some(cause), _) => {
                    let senders = broken.entry((&peer.name, &peer.address, cause));
                    senders.or_default().push(from);
                }
                (None, Some(time)) => slowest = Some(slowest.map_or(time, |it| it.max(time))),
                (None, None) => findings.unchecked(format!("{from} has yet to try {}", peer.name)),
            }
        }
    }
    for ((peer, address, cause), senders) in broken {
        let remedy = if descriptions.contains_key(peer) {
            format!(
                "{peer} runs, so check that this address leads to its Service, and that no \
                 firewall or NetworkPolicy is in the way"
            )
        } else {
            format!("check that the operator of {peer} runs, and that this address leads to it")
        };
        let senders = list(senders);
        let what = format!("{peer} cannot be reached from {senders} at {address}: {cause}");
        findings.fault(what, remedy);
    }
    let members = members(sites);
    let mute = list(members.iter().filter(|it| !descriptions.contains_key(**it)));
    if !mute.is_empty() {
        findings.unchecked(format!("from {mute}: only a running operator can try them"));
    } else if members.is_empty() {
        findings.unchecked("no operator runs");
    }
    findings.fine = match slowest.map(|seconds| seconds * 1000.0) {
        Some(millis) => format!("each member reaches every other, within {millis:.1} ms"),
        None => "a group of one needs none".to_owned(),
    };
}

pub fn quorum(sites: &[Site], findings: &mut Findings) {
    let descriptions = descriptions(sites);
    let groups = || descriptions.values().filter_map(|said| said.group.as_ref());
    let mut members = members(sites);
    members.retain(|member| !groups().any(|group| group.removed.contains(*member)));
    let (size, names) = (members.len(), list(&members));
    let spare = size.saturating_sub(1) / 2;
    findings.fine = match spare {
        0 => "a group of one, which cannot survive the loss of its cluster".to_owned(),
        _ => format!(
            "{}, which survive the loss of {spare} when all are up",
            count(size, "member")
        ),
    };
    if size == 0 {
        findings.unchecked("no operator is installed");
    } else if size.is_multiple_of(2) {
        let harm = match spare {
            0 => "losing either stops all decisions".to_owned(),
            _ => format!("it survives no more losses than {} would", size - 1),
        };
        findings.fault(
            format!("the group has an even number of members ({names}), so {harm}"),
            "add a member; one with no pool, as a witness, needs only the operator",
        );
    }
    let leaderless = descriptions.iter();
    let leaderless =
        leaderless.filter(|(_, it)| it.group.as_ref().is_none_or(|it| it.leader.is_none()));
    let leaderless = list(leaderless.map(|(member, _)| member));
    if !leaderless.is_empty() {
        findings.fault(
            format!("there is no leader in {leaderless}"),
            "mend the faults above; `stretchplane status --watch` then shows the election",
        );
    }
}
