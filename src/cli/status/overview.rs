//! Makes one picture of what the operators and the StretchClusters say.
//!
//! It is also what `-o json` prints, so its fields stay. One that is not known is absent.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;
use serde_json::Value;

use super::stretch::{State, Stretch};
use crate::cli::screen::{age, count};
use crate::consensus::Term;
use crate::names::MemberName;
use crate::operator::{Description, GroupView, PeerState};
use crate::pki::EXPIRES_SOON;
use crate::text::list;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Overview {
    pub time: Timestamp,
    pub health: Health,
    /// The member that was asked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seen_from: Option<MemberName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub leader: Option<MemberName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub term: Option<Term>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub members: Option<Vec<Member>>,
    /// The worst off come first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stretch_clusters: Option<Vec<Stretch>>,
    /// What is wrong with the group itself.
    pub problems: Vec<String>,
    /// What will be, unless somebody acts.
    pub warnings: Vec<String>,
    pub not_learned: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Health {
    Healthy,
    /// A change is under way or paused, and nothing is wrong.
    Changing,
    Degraded,
    NoLeader,
    Unknown,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Member {
    pub name: MemberName,
    /// Whether it answered the member that was asked.
    pub reachable: bool,
    pub votes: bool,
    /// It answers, but cannot write its raft state, and so cannot vote.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub storage_failing: bool,
    /// `leader`, `follower`, `candidate`, `learner`, `joining` or `removed`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub role: Option<&'static str>,
    /// In log entries, as the leader counts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lag: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub round_trip_seconds: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub certificate_expiry: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<String>,
    /// Its active replica.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replica: Option<String>,
}

impl Overview {
    pub fn new(
        seen: Result<&GroupView, &String>,
        copies: Result<&[Value], &String>,
        time: Timestamp,
    ) -> Self {
        let mut overview = Self {
            time,
            health: Health::Unknown,
            seen_from: None,
            leader: None,
            term: None,
            members: None,
            stretch_clusters: None,
            problems: Vec::new(),
            warnings: Vec::new(),
            not_learned: Vec::new(),
        };
        match seen {
            Ok(seen) => overview.add_group(seen),
            Err(cause) => overview
                .not_learned
                .push(format!("The group cannot be seen: {cause}")),
        }
        match copies {
            Ok(copies) => overview.add_stretch_clusters(copies, seen.ok()),
            Err(cause) => (overview.not_learned).push(format!("The StretchClusters: {cause}")),
        }
        overview.health = overview.judge();
        overview
    }

    fn add_group(&mut self, seen: &GroupView) {
        let here = &seen.here;
        let group = here.group.as_ref();
        self.seen_from = Some(here.member.clone());
        self.leader = group.and_then(|group| group.leader.clone());
        self.term = group.map(|group| group.term);

        let mut names = BTreeSet::from([&here.member]);
        names.extend(here.peers.iter().map(|peer| &peer.name));
        names.extend((group.iter()).flat_map(|group| group.voters.union(&group.learners)));
        let leader = self.leader.as_ref().and_then(|name| said_by(seen, name));
        let members = names.into_iter().map(|name| member(seen, leader, name));
        self.members = Some(members.collect());

        for (name, cause) in &seen.silent {
            self.add_silent_member(seen, name, cause);
        }
        seen.descriptions()
            .for_each(|said| self.add_complaints(seen, said));
        if leader.is_none() && !here.peers.is_empty() {
            let gap = "How far behind each member is: only a leader that answers can tell";
            self.not_learned.push(gap.to_owned());
        }
    }

    fn add_silent_member(&mut self, seen: &GroupView, name: &MemberName, cause: &str) {
        let mut group = seen.here.group.iter();
        if group.any(|group| group.removed.contains(name)) {
            let warning = format!("{name} was removed; take it out of every member's peers");
            return self.warnings.push(warning);
        }
        let links = || (seen.descriptions()).filter_map(|said| Some((said, link(said, name)?)));
        let [reaching, failing] = [true, false].map(|reachable| {
            let these = links().filter(|(_, link)| link.reachable == reachable);
            list(these.map(|(said, _)| &said.member))
        });
        let silence = links().filter_map(|(_, link)| link.silent_seconds);
        let silence = silence.reduce(f64::min).filter(|_| reaching.is_empty());
        let silence = silence.and_then(|seconds| SignedDuration::try_from_secs_f64(seconds).ok());
        let ours = link(&seen.here, name);
        let cause = ours.and_then(|link| link.error.as_deref()).unwrap_or(cause);
        let address = ours.map_or(String::new(), |link| format!(" at {}", link.address));

        let is_ours_open = ours.is_some_and(|link| link.reachable);
        let mut problem = match is_ours_open {
            true => format!("{name} did not answer{address}: {cause}"),
            false => format!("{name} cannot be reached from {failing}{address}: {cause}"),
        };
        if let Some(silence) = silence {
            problem += &format!("; last heard {} ago", age(silence));
        } else if is_ours_open {
            // A connection outlasts a silent cut by some seconds, so it proves nothing yet.
            problem += &format!("; connections to it from {reaching} are still open");
        } else if !reaching.is_empty() {
            problem += &format!("; it can be reached from {reaching}");
        }
        self.problems.push(problem);
        let gap = format!("The role, version and certificate of {name}: it does not answer");
        self.not_learned.push(gap);
    }

    fn add_complaints(&mut self, seen: &GroupView, said: &Description) {
        let name = &said.member;
        let notices = said.notices.iter();
        (self.problems).extend(notices.map(|notice| format!("{name}: {notice}")));
        for link in &said.peers {
            if let Some(cause) = &link.error
                && !seen.silent.contains_key(&link.name)
            {
                let (peer, address) = (&link.name, &link.address);
                let problem = format!("{peer} cannot be reached from {name} at {address}: {cause}");
                self.problems.push(problem);
            }
        }
        let left = said.certificate_expiry.duration_since(self.time);
        let remedy = "renew it with `stretchplane bootstrap` or cert-manager";
        if left.is_negative() {
            (self.problems).push(format!("The certificate of {name} has expired; {remedy}"));
        } else if left < EXPIRES_SOON {
            let left = age(left);
            (self.warnings).push(format!(
                "The certificate of {name} has {left} left; {remedy}"
            ));
        }
    }

    fn add_stretch_clusters(&mut self, copies: &[Value], seen: Option<&GroupView>) {
        let is_current = self.leader.is_some();
        let mut all: Vec<_> = (copies.iter().map(|copy| Stretch::new(copy, is_current))).collect();
        all.sort_by_key(|stretch| stretch.state);
        if !is_current && !all.is_empty() {
            let cause = match seen {
                Some(_) => "this member has no leader",
                None => "only the operator can say whether their status is current",
            };
            self.not_learned.push(format!(
                "How the StretchClusters are now: {cause}. Brokers go on without the operators"
            ));
        }

        let requests = all
            .iter()
            .filter_map(|it| Some(format!("{}/{}: {}", it.namespace, it.name, it.request()?)));
        self.warnings.extend(requests.take(20));
        let shown: BTreeSet<_> = all.iter().map(|it| (&*it.namespace, &*it.name)).collect();
        let recorded = seen.iter().flat_map(|seen| &seen.stretch_clusters);
        let elsewhere: Vec<_> = recorded
            .filter(|key| !shown.contains(&(&*key.namespace, &*key.name)))
            .collect();
        if !elsewhere.is_empty() {
            self.not_learned.push(format!(
                "{} with no copy in this member, as when the namespace is missing here: {}{}",
                count(elsewhere.len(), "StretchCluster"),
                list(elsewhere.iter().take(5)),
                if elsewhere.len() > 5 { ", ..." } else { "" }
            ));
        }
        self.stretch_clusters = Some(all);
    }

    fn judge(&self) -> Health {
        let worst = self.stretch_clusters.as_ref().map(|all| all.first());
        match worst.map(|first| first.map_or(State::Ready, |stretch| stretch.state)) {
            _ if self.members.is_none() => Health::Unknown,
            _ if self.leader.is_none() => Health::NoLeader,
            _ if !self.problems.is_empty() => Health::Degraded,
            None | Some(State::Unknown) => Health::Unknown,
            Some(State::Ready) => Health::Healthy,
            Some(state) if state.needs_attention() => Health::Degraded,
            Some(_) => Health::Changing,
        }
    }
}

fn member(seen: &GroupView, leader: Option<&Description>, name: &MemberName) -> Member {
    let said = said_by(seen, name);
    let group = (seen.here.group.as_ref()).or(said.and_then(|it| it.group.as_ref()));
    let votes = group.is_some_and(|group| group.voters.contains(name));
    let role = match said.map(|said| &*said.role) {
        _ if group.is_some_and(|group| group.removed.contains(name)) => Some("removed"),
        None => None,
        Some("leader") => Some("leader"),
        Some("candidate" | "pre_candidate") => Some("candidate"),
        Some("follower") if votes => Some("follower"),
        Some("follower") => Some("learner"),
        Some(_) => Some("joining"),
    };
    Member {
        name: name.clone(),
        reachable: said.is_some(),
        votes,
        storage_failing: said.is_some_and(|said| said.storage_failing),
        role,
        lag: leader.and_then(|leader| link(leader, name)?.lag),
        round_trip_seconds: said.and(link(&seen.here, name).and_then(|it| it.round_trip_seconds)),
        certificate_expiry: said.map(|said| said.certificate_expiry),
        version: said.map(|said| said.version.clone()),
        replica: said.map(|said| said.replica.clone()),
    }
}

fn said_by<'a>(seen: &'a GroupView, name: &MemberName) -> Option<&'a Description> {
    seen.descriptions().find(|said| said.member == *name)
}

fn link<'a>(from: &'a Description, to: &MemberName) -> Option<&'a PeerState> {
    from.peers.iter().find(|peer| peer.name == *to)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// What west says when east has not answered it, and north's connection to east is open.
    fn problem(is_wests_open: bool) -> String {
        let member = |name: &str, reachable: bool| {
            json!({
                "member": name, "replica": name, "version": "0.1.0", "active": true,
                "certificateExpiry": Timestamp::MAX, "role": "follower", "notices": [],
                "peers": [{"name": "east", "address": "east:9443", "reachable": reachable}],
            })
        };
        let seen = json!({
            "here": member("west", is_wests_open), "others": [member("north", true)],
            "silent": {"east": "no answer"}, "stretchClusters": [],
        });
        let seen = serde_json::from_value(seen).unwrap();
        let overview = Overview::new(Ok(&seen), Ok(&[]), Timestamp::UNIX_EPOCH);
        overview.problems.concat()
    }

    #[test]
    fn a_member_that_has_just_fallen_silent_is_not_said_to_be_within_reach() {
        assert_eq!(
            problem(true),
            "east did not answer at east:9443: no answer; \
             connections to it from west, north are still open"
        );
        assert_eq!(
            problem(false),
            "east cannot be reached from west at east:9443: no answer; it can be reached from north"
        );
    }
}
