//! `stretchplane check`: finds set-up faults across contexts, and says how to mend each.
//!
//! [`Site`] gathers the facts of one cluster, and each topic is a pure function of all the sites.
//! What could not be read is said to be unchecked, and never passes for fine.

mod certificates;
mod conditions;
mod consent;
mod group;
mod installation;
mod rights;
mod site;
mod workloads;

use anyhow::bail;
use futures::future::join_all;
use serde::Serialize;
use serde_json::{Value, json};

pub use self::site::Site;
use super::contexts::{Targets, Visit};
use super::screen::{
    self, BAD, BOLD, DIM, DOUBTFUL, GOOD, Output, OutputFormat, count, hanging, paint,
};
use super::waiting::{announced, interruptible};
use super::{Reported, say};
use crate::text::list;

const EXAMPLES: &str = "\
It changes nothing. The exit status is 1 if it finds a fault; warnings do not count.

Examples:
  stretchplane check
  stretchplane check --context prod-east --context prod-west --context prod-north";

/// Find set-up faults in every member, and say how to mend each
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    targets: Targets,
}

type Topic = fn(&[Site], &mut Findings);

const TOPICS: [(&str, Topic); 12] = [
    ("CRDs", installation::crds),
    ("Operators", installation::operators),
    ("RBAC", installation::rights),
    ("Certificates", certificates::check),
    ("Peer lists", group::peer_lists),
    ("Connections", group::connections),
    ("Quorum", group::quorum),
    ("Namespaces", workloads::namespaces),
    ("Consent", consent::check),
    ("Storage", workloads::storage),
    ("Backups", workloads::backups),
    ("Status", conditions::check),
];

pub struct Report(Vec<(&'static str, Findings)>);

#[derive(Default)]
struct Findings {
    list: Vec<Finding>,
    /// What to say if the list is empty.
    fine: String,
}

#[derive(PartialEq, Serialize)]
struct Finding {
    severity: Severity,
    #[serde(rename = "message")]
    what: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    remedy: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
enum Severity {
    Fault,
    Warning,
    Unchecked,
}

pub async fn execute(args: Args) -> anyhow::Result<()> {
    let examine = async {
        let visit = args.targets.visit().await?;
        anyhow::Ok(Report::new(&visit, &examine(&visit).await))
    };
    let report = interruptible(examine).await??;
    match args.output.format {
        OutputFormat::Text => screen::show(&report.render())?,
        OutputFormat::Json => say(format!("{:#}", report.to_json()))?,
    }
    if report.count(Severity::Fault) > 0 {
        bail!(Reported);
    }
    Ok(())
}

/// One site for each context that was reached, in their order.
pub async fn examine(visit: &Visit) -> Vec<Site> {
    let sites = (visit.reached.iter()).map(|it| announced(&it.context, Site::examine(it)));
    join_all(sites).await
}

impl Report {
    pub fn new(visit: &Visit, sites: &[Site]) -> Self {
        let mut report = vec![("Contexts", contexts(visit, sites))];
        for (title, topic) in TOPICS.into_iter().filter(|_| !sites.is_empty()) {
            let mut findings = Findings::default();
            topic(sites, &mut findings);
            findings.list.sort_by_key(|finding| finding.severity);
            report.push((title, findings));
        }
        Self(report)
    }

    pub fn render(&self) -> String {
        let mut text = String::new();
        for (title, findings) in &self.0 {
            let lead = |style, word: &str| {
                let word = paint(style, format!("{word:<9}"));
                format!("{word} {} ", paint(BOLD, format!("{title:<13}")))
            };
            if findings.list.is_empty() {
                text += &hanging(&lead(GOOD, "ok"), &findings.fine);
            }
            for finding in &findings.list {
                let lead = match finding.severity {
                    Severity::Fault => lead(BAD, "FAULT"),
                    Severity::Warning => lead(DOUBTFUL, "warning"),
                    Severity::Unchecked => lead(DIM, "unchecked"),
                };
                text += &hanging(&lead, &finding.what);
                if let Some(remedy) = &finding.remedy {
                    text += &hanging(&format!("{:24}{}", "", paint(BOLD, "Fix: ")), remedy);
                }
            }
        }
        let mut totals = vec![match self.count(Severity::Fault) {
            0 => "No fault found".to_owned(),
            faults => count(faults, "fault"),
        }];
        for (severity, noun) in [
            (Severity::Warning, "warning"),
            (Severity::Unchecked, "unchecked item"),
        ] {
            let number = self.count(severity);
            totals.extend((number > 0).then(|| count(number, noun)));
        }
        format!("{text}\n{}.\n", list(totals))
    }

    fn to_json(&self) -> Value {
        let topics = self
            .0
            .iter()
            .map(|(name, findings)| json!({"name": name, "findings": findings.list}));
        json!({
            "faults": self.count(Severity::Fault),
            "warnings": self.count(Severity::Warning),
            "unchecked": self.count(Severity::Unchecked),
            "topics": Value::from_iter(topics),
        })
    }

    fn count(&self, severity: Severity) -> usize {
        let all = self.0.iter().flat_map(|(_, findings)| &findings.list);
        all.filter(|finding| finding.severity == severity).count()
    }
}

impl Findings {
    fn fault(&mut self, what: impl Into<String>, remedy: impl Into<String>) {
        self.add(Severity::Fault, what.into(), Some(remedy.into()));
    }

    /// For a message that holds its own remedy.
    fn told_fault(&mut self, what: String) {
        self.add(Severity::Fault, what, None);
    }

    fn told_warning(&mut self, what: String) {
        self.add(Severity::Warning, what, None);
    }

    fn warning(&mut self, what: impl Into<String>, remedy: impl Into<String>) {
        self.add(Severity::Warning, what.into(), Some(remedy.into()));
    }

    fn unchecked(&mut self, what: impl Into<String>) {
        self.add(Severity::Unchecked, what.into(), None);
    }

    /// The fact if it was read. If not, the topic is unchecked in that site.
    fn known<'a, T>(&mut self, site: &Site, fact: &'a Result<T, String>) -> Option<&'a T> {
        let fact = fact.as_ref();
        fact.inspect_err(|cause| self.unchecked(format!("{site}: {cause}")))
            .ok()
    }

    fn add(&mut self, severity: Severity, what: String, remedy: Option<String>) {
        let finding = Finding {
            severity,
            what,
            remedy,
        };
        if !self.list.contains(&finding) {
            self.list.push(finding);
        }
    }
}

fn contexts(visit: &Visit, sites: &[Site]) -> Findings {
    let mut findings = Findings::default();
    let excuses = visit.passed_over.iter();
    let excuses = list(excuses.map(|(context, why)| format!("{context} ({why})")));
    let left_out = match excuses.as_str() {
        "" => String::new(),
        excuses => format!("; left out {excuses}"),
    };
    findings.fine = format!("looked at {}{left_out}", list(sites));
    if sites.is_empty() && visit.silent.is_empty() {
        findings.fault(
            format!("found no member{left_out}"),
            "pass the operator's --namespace, or name each member's --context",
        );
    }
    for (context, cause) in &visit.silent {
        let what = format!("{context} does not answer: {cause}");
        if visit.were_named || sites.is_empty() {
            findings.fault(what, "try that context with kubectl");
        } else {
            findings.unchecked(what);
        }
    }
    for member in group::members(sites) {
        if !sites.iter().any(|site| site.is(member)) {
            findings.unchecked(format!(
                "no context that answers is known to be that of member {member}, so its cluster \
                 was not looked at; if it is up, add it with --context{left_out}"
            ));
        }
    }
    findings
}
