//! The screen: the verdict first, then the members, then the StretchClusters that are worst off.

use anstyle::Style;
use jiff::Timestamp;

use super::overview::{Health, Member, Overview};
use super::stretch::{State, Stretch};
use crate::api::Feature;
use crate::api::{BrokerStatus, ConditionType, Reason};
use crate::cli::screen::{
    BAD, BOLD, BUSY, DIM, DOUBTFUL, GOOD, PLAIN, age, count, hanging, heading, paint, table,
};
use crate::pki::EXPIRES_SOON;
use crate::text::{list, size};

/// About what fits on a screen: so many with their brokers, and so many more in a line each.
const IN_FULL: usize = 4;
const IN_BRIEF: usize = 12;
/// The percentage at which the alert on the quota fires.
const NEARLY_FULL: u64 = 80;

pub fn render(overview: &Overview, everything: bool) -> String {
    let mut sections = vec![verdict(overview)];
    if let Some(members) = &overview.members {
        sections.push(member_table(overview, members));
    }
    let notes = [(BAD, &overview.problems), (DOUBTFUL, &overview.warnings)];
    sections.push(String::from_iter(notes.iter().flat_map(
        |(style, notes)| (notes.iter()).map(|note| hanging(&paint(*style, "! "), note)),
    )));
    if let Some(all) = &overview.stretch_clusters {
        let in_full = if everything { all.len() } else { IN_FULL };
        let (first, rest) = all.split_at(in_full.min(all.len()));
        sections.extend(first.iter().map(|it| in_detail(it, overview.time)));
        sections.push(in_brief(rest));
    }
    // Why the group is not known is the verdict itself.
    let gaps = (overview.not_learned.iter()).skip(usize::from(overview.members.is_none()));
    if gaps.len() > 0 {
        let gaps = gaps.map(|gap| hanging("  - ", gap));
        let title = paint(BOLD, "Could not learn");
        sections.push(format!("{title}\n{}", String::from_iter(gaps)));
    }
    sections.retain(|section| !section.is_empty());
    sections.join("\n")
}

fn verdict(overview: &Overview) -> String {
    let (style, word) = match overview.health {
        Health::Healthy => (GOOD, "HEALTHY"),
        Health::Changing => (BUSY, "CHANGING"),
        Health::Degraded => (BAD, "DEGRADED"),
        Health::NoLeader => (BAD, "NO LEADER"),
        Health::Unknown => (DOUBTFUL, "UNKNOWN"),
    };
    let mut facts = Vec::new();
    match &overview.members {
        None => facts.extend(
            overview
                .not_learned
                .first()
                .map(|cause| format!("{cause}.")),
        ),
        Some(members) => facts.push(quorum(overview, members)),
    }
    facts.extend(overview.stretch_clusters.as_deref().map(tally));
    let from = overview.seen_from.as_ref();
    let from = from.map_or(String::new(), |member| format!(" from {member}"));
    let time = overview.time.strftime("%F %T UTC");

    let margin = " ".repeat(word.len() + 2);
    let mut lead = format!("{}  ", paint(style.bold(), word));
    let mut lines = String::new();
    for fact in facts {
        lines += &hanging(&lead, &fact);
        lead.clone_from(&margin);
    }
    format!(
        "{lines}{margin}{}\n",
        paint(DIM, format!("Seen{from} at {time}"))
    )
}

fn quorum(overview: &Overview, members: &[Member]) -> String {
    let voters = || members.iter().filter(|member| member.votes);
    let (all, answering) = (voters().count(), voters().filter(|it| it.reachable).count());
    let needed = all / 2 + 1;
    let failing = Vec::from_iter(voters().filter(|it| it.storage_failing).map(|it| &it.name));
    if !failing.is_empty() {
        let lead = (overview.leader.as_ref())
            .map_or("No member leads".to_owned(), |it| format!("{it} leads"));
        return format!(
            "{lead}; {} of {all} voters can vote, and {needed} are needed. The raft state cannot \
             be written in {}.",
            answering - failing.len(),
            list(failing),
        );
    }
    let Some((leader, term)) = overview.leader.as_ref().zip(overview.term) else {
        return match all {
            0 => "This member has not joined a group.".to_owned(),
            _ if answering >= needed => "An election is under way.".to_owned(),
            _ => format!(
                "Voters that answer: {answering} of {all}, and {needed} are needed. Bring a \
                 majority back, or if it is lost for good, run `stretchplane member recover`."
            ),
        };
    };
    let margin = match answering.checked_sub(needed) {
        _ if all == 1 => "it is the only voter".to_owned(),
        None => format!("only {answering} of {all} voters answer here"),
        Some(0) => format!("{answering} of {all} voters answer, with none to spare"),
        Some(spare) => format!("{answering} of {all} voters answer, with {spare} to spare"),
    };
    format!("{leader} leads in term {term}; {margin}.")
}

/// `all` is sorted by state.
fn tally(all: &[Stretch]) -> String {
    if all.is_empty() {
        return "No StretchClusters.".to_owned();
    }
    let alike = all.chunk_by(|a, b| a.state == b.state);
    let states = alike.map(|alike| format!("{} {:?}", alike.len(), alike[0].state));
    format!("{}: {}.", count(all.len(), "StretchCluster"), list(states))
}

fn member_table(overview: &Overview, members: &[Member]) -> String {
    let row = |member: &Member| {
        let role = match member.role {
            None => paint(BAD, "unreachable"),
            Some(role @ "leader") => paint(GOOD.bold(), role),
            Some(role @ "follower") => paint(PLAIN, role),
            Some(role) => paint(DOUBTFUL, role),
        };
        let round_trip = match member.round_trip_seconds {
            _ if overview.seen_from.as_ref() == Some(&member.name) => Some("here".to_owned()),
            seconds => seconds.map(|seconds| format!("{:.1} ms", seconds * 1000.0)),
        };
        let certificate =
            member
                .certificate_expiry
                .map(|expiry| match expiry.duration_since(overview.time) {
                    left if left.is_negative() => paint(BAD, "expired"),
                    left if left < EXPIRES_SOON => paint(DOUBTFUL, age(left) + " left"),
                    left => age(left) + " left",
                });
        vec![
            paint(BOLD, &member.name),
            role,
            or_dash(member.lag),
            or_dash(round_trip),
            certificate.unwrap_or_else(|| or_dash(None::<&str>)),
            or_dash(member.version.as_ref()),
            or_dash(member.replica.as_ref()),
        ]
    };
    let titles = [
        "MEMBER",
        "ROLE",
        "LAG",
        "ROUND TRIP",
        "CERTIFICATE",
        "VERSION",
        "REPLICA",
    ];
    let rows = [heading(&titles)]
        .into_iter()
        .chain(members.iter().map(row));
    table("", &Vec::from_iter(rows))
}

fn in_detail(stretch: &Stretch, now: Timestamp) -> String {
    let status = &stretch.status;
    let mut facts = vec![stretch.engine.clone()];
    if let Some(version) = &status.current_version {
        facts[0] += &format!(" {version}");
    }
    if stretch.stale {
        facts.extend(
            status
                .brokers
                .is_some()
                .then(|| "as last reported".to_owned()),
        );
    } else if stretch
        .condition(ConditionType::Available, "True")
        .is_some()
    {
        let rules = stretch.engine.parse().map(crate::engine::rules);
        let is_read_only = rules.is_ok_and(|rules| {
            status
                .alarms
                .iter()
                .any(|alarm| rules.explain_alarm(alarm).is_some())
        });
        facts.push(
            if is_read_only {
                "refusing writes"
            } else {
                "serving"
            }
            .to_owned(),
        );
    }
    facts.extend(ready(stretch).map(|ready| format!("{ready} brokers ready")));
    if status.current_revision != status.update_revision
        && let Some((updated, wanted)) = status.updated_replicas.zip(status.replicas)
    {
        facts.push(format!("{updated}/{wanted} updated"));
    }

    let mut brokers: Vec<_> = status.brokers.iter().flatten().collect();
    brokers.sort_by_key(|broker| (&broker.member, broker.name.len(), &broker.name));
    let rows: Vec<_> = (brokers.iter().map(|broker| broker_row(broker, stretch))).collect();
    format!(
        "{}  {}  {}\n{}{}{}{}",
        name(stretch),
        state(stretch),
        paint(PLAIN, list(facts)),
        table("  ", &rows),
        database(stretch).unwrap_or_default(),
        backups(stretch, now).unwrap_or_default(),
        explanations(stretch, now)
    )
}

fn database(stretch: &Stretch) -> Option<String> {
    let database = stretch.status.database?;
    let (mut style, mut text) = (DIM, size(database.size_bytes));
    if let Some(quota) = database.quota_bytes {
        let percent = database.size_bytes.saturating_mul(100) / quota.max(1);
        text += &format!(", {percent}% of its quota of {}", size(quota));
        if percent > NEARLY_FULL {
            style = DOUBTFUL;
        }
    }
    let label = paint(style, format!("{:<12}", "Database"));
    Some(format!("  {label}{text}\n"))
}

fn backups(stretch: &Stretch, now: Timestamp) -> Option<String> {
    let known = stretch.status.backup.as_ref()?;
    let ago = |time| age(now.duration_since(time));
    let facts = [
        known
            .last_snapshot_time
            .map(|time| format!("last snapshot {} ago", ago(time))),
        known
            .recoverable_from
            .map(|time| format!("reaching back {}", ago(time))),
        Some(match known.last_verified_time {
            Some(time) => format!("verified {} ago", ago(time)),
            None => "never verified".to_owned(),
        }),
    ];
    let style = if stretch.condition(ConditionType::BackedUp, "True").is_some() {
        GOOD
    } else {
        DIM
    };
    Some(format!(
        "  {}{}\n",
        paint(style, format!("{:<12}", "Backups")),
        list(facts.into_iter().flatten())
    ))
}

fn broker_row(broker: &BrokerStatus, stretch: &Stretch) -> Vec<String> {
    let (is_stale, rules) = (
        stretch.stale,
        stretch.engine.parse().map(crate::engine::rules),
    );
    let health = match broker.is_healthy {
        Some(true) if is_stale => paint(DIM, "was healthy"),
        Some(false) if is_stale => paint(DIM, "was down"),
        Some(true) => paint(GOOD, "healthy"),
        Some(false) => paint(BAD, "down"),
        None => paint(DOUBTFUL, "unseen"),
    };
    let role = match (broker.is_leader, broker.is_learner) {
        (Some(true), _) if rules.is_ok_and(|it| it.has(Feature::Primary)) => "primary",
        (Some(true), _) => "leader",
        (_, Some(true)) => "learner",
        _ => "",
    };
    vec![
        paint(PLAIN, &broker.member),
        paint(PLAIN, &broker.name),
        health,
        or_dash(broker.version.as_ref()),
        role.to_owned(),
    ]
}

/// The conditions that are not as they are at rest, each message once.
fn explanations(stretch: &Stretch, now: Timestamp) -> String {
    use ConditionType::{
        Available, BackedUp, Degraded, FaultTolerant, Progressing, Ready, SpecSynced, Stalled,
    };
    let is_paused = stretch.state == State::Paused;
    let mut told = Vec::new();
    let mut lines = String::new();
    for (kind, status, style, label) in [
        (Stalled, "True", BAD, "Stalled"),
        (Available, "False", BAD, "Not serving"),
        (Available, "Unknown", DOUBTFUL, "Unknown"),
        (Degraded, "True", BAD, "Degraded"),
        (Progressing, "True", BUSY, "Step"),
        (
            Progressing,
            "False",
            BUSY,
            if is_paused { "Paused" } else { "Your turn" },
        ),
        (SpecSynced, "False", DOUBTFUL, "Spec"),
        (FaultTolerant, "False", DOUBTFUL, "At risk"),
        (Ready, "False", DOUBTFUL, "Not ready"),
        (BackedUp, "False", BAD, "No backup"),
    ] {
        let Some(condition) = stretch.condition(kind, status) else {
            continue;
        };
        let is_news = match (kind, status) {
            (Progressing, "False") => {
                is_paused || condition.reason == Reason::RotatingCertificates.to_string()
            }
            (Ready, _) => told.is_empty(),
            // Its message is for those who have yet to run this command.
            _ if condition.reason == Reason::NoQuorum.to_string() => false,
            _ => !told.contains(&&condition.message),
        };
        if is_news {
            told.push(&condition.message);
            let since = age(now.duration_since(condition.last_transition_time.0));
            // The reason may be newer than that.
            let text = format!(
                "{} ({}; {kind} has been {status} for {since})",
                condition.message, condition.reason
            );
            lines += &hanging(
                &format!("  {}", paint(style, format!("{label:<12}"))),
                &text,
            );
        }
    }
    lines
}

fn in_brief(rest: &[Stretch]) -> String {
    if rest.is_empty() {
        return String::new();
    }
    let row = |stretch: &Stretch| {
        let unready = stretch.condition(ConditionType::Ready, "False");
        vec![
            name(stretch),
            state(stretch),
            or_dash(ready(stretch).filter(|_| !stretch.stale)),
            or_dash(unready.map(|condition| &condition.reason)),
        ]
    };
    let titles = heading(&["STRETCHCLUSTER", "STATE", "READY", "REASON"]);
    let rows = [titles]
        .into_iter()
        .chain(rest.iter().take(IN_BRIEF).map(row));
    let hint = match rest.len().saturating_sub(IN_BRIEF) {
        0 => "--all shows their brokers.".to_owned(),
        more => format!("And {more} more, none of them worse off. --all shows everything."),
    };
    format!("{}{}\n", table("", &Vec::from_iter(rows)), paint(DIM, hint))
}

fn name(stretch: &Stretch) -> String {
    paint(BOLD, format!("{}/{}", stretch.namespace, stretch.name))
}

fn state(stretch: &Stretch) -> String {
    let style: Style = match stretch.state {
        State::Ready => GOOD,
        State::Changing | State::Paused => BUSY,
        State::Unknown | State::Drifted | State::Unprotected => DOUBTFUL,
        State::Unavailable | State::Stalled | State::Degraded => BAD,
    };
    paint(style, format!("{:?}", stretch.state))
}

fn ready(stretch: &Stretch) -> Option<String> {
    let (ready, wanted) = stretch.status.ready_replicas.zip(stretch.status.replicas)?;
    Some(format!("{ready}/{wanted}"))
}

fn or_dash(value: Option<impl std::fmt::Display>) -> String {
    value.map_or_else(|| paint(DIM, "-"), |value| paint(PLAIN, value))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::cli::screen::unstyled;
    use crate::cli::status::stretch::tests::copy;

    #[test]
    fn among_a_thousand_the_one_in_trouble_is_on_the_first_screen() {
        let seen = json!({"others": [], "silent": {}, "stretchClusters": [], "here": {
            "member": "east", "replica": "a", "version": "1", "active": true, "role": "leader",
            "certificateExpiry": "2030-01-01T00:00:00Z", "notices": [], "peers": [],
            "groupId": "1", "epoch": 1, "term": 1, "leader": "east", "voters": ["east"],
            "learners": [], "removed": [], "caughtUp": true, "commitIndex": 1,
            "logEnd": {"term": 1, "index": 1},
        }});
        let seen = serde_json::from_value(seen).unwrap();
        let mut copies = Vec::from_iter((0..999).map(|n| copy(&format!("n{n}"), 2, "Ready=True")));
        copies.push(copy("last", 2, "Degraded=True/Broker\x1b[2JDown"));
        let now = "2020-01-01T00:05:00Z".parse().unwrap();
        let overview = Overview::new(Ok(&seen), Ok(&copies), now);

        assert!(!render(&overview, false).contains("\x1b[2J"));
        let screen = unstyled(&render(&overview, false));
        assert!(screen.lines().count() < 40, "{screen}");
        for phrase in [
            "DEGRADED",
            "1 Degraded, 999 Ready",
            "data/last",
            "for 5m",
            "984 more",
        ] {
            assert!(screen.contains(phrase), "{phrase} is not in {screen}");
        }
        assert_eq!(render(&overview, true).matches("data/").count(), 1000);
    }
}
