//! `stretchplane bundle`: a support archive with no key or password in it.
//!
//! Every context is read before anything is written, since one member's log may quote a secret
//! that only another's objects reveal. No byte reaches the archive but through the [`Scrubber`].

mod collect;
mod redact;
mod scrub;

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use flate2::Compression;
use flate2::write::GzEncoder;
use futures::future::join_all;
use jiff::Timestamp;
use serde_json::{Value, json};

use self::collect::Haul;
use self::redact::Redactor;
use self::scrub::Scrubber;
use super::check::{self, Report, Site};
use super::contexts::{Targets, Visit};
use super::say;
use super::screen::{count, unstyled};
use super::status::{self, Overview};
use super::waiting::interruptible;
use crate::text::list;

const EXAMPLES: &str = "\
Examples:
  stretchplane bundle
  stretchplane bundle --context prod-east --context prod-west -o incident.tar.gz";

const FOLDER: &str = "stretchplane-bundle";

/// Write a support archive from every member that answers, with no key or password in it
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The archive, which must not exist [default: stretchplane-bundle-TIME.tar.gz]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// How many of each log's last lines to keep
    #[arg(long, default_value = "5000", value_name = "LINES")]
    tail: u32,
    #[command(flatten)]
    targets: Targets,
}

enum Content {
    Text(String),
    Json(Value),
    Yaml(Vec<Value>),
}

pub async fn execute(args: Args) -> anyhow::Result<()> {
    let now = Timestamp::now();
    let default = || format!("{FOLDER}-{}.tar.gz", now.strftime("%Y%m%dT%H%M%SZ")).into();
    let path = args.output.clone().unwrap_or_else(default);
    let file = create(&path)?;
    let outcome = interruptible(fill(file, &args, now)).await;
    let outcome = outcome.map_err(anyhow::Error::from).flatten();
    // It is ours, and half an archive is of no use.
    let summary = outcome.inspect_err(|_| drop(fs::remove_file(&path)))?;
    say(format!("Wrote {}: {summary}", path.display()))?;
    say(
        "Keys, passwords and the values of settings and variables are left out. Names, addresses\n\
         and logs are not, so look through it before you send it on.",
    )
}

fn create(path: &Path) -> anyhow::Result<File> {
    let mut options = File::options();
    match options.write(true).create_new(true).mode(0o600).open(path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
            bail!(
                "{} exists; move it, or choose another --output",
                path.display()
            )
        }
        other => other.with_context(|| format!("cannot create {}", path.display())),
    }
}

/// Returns what the archive holds, in words.
async fn fill(file: File, args: &Args, now: Timestamp) -> anyhow::Result<String> {
    let visit = args.targets.visit().await?;
    let absent = visit.silent.iter().chain(&visit.passed_over);
    let mut gaps: Vec<_> = absent.map(|(name, why)| format!("{name}: {why}")).collect();
    ensure!(
        !visit.reached.is_empty(),
        "no member answers, so there is nothing to collect; check --context and --namespace\n  {}",
        gaps.join("\n  ")
    );
    let contexts = list(visit.reached.iter().map(|reached| &reached.context));
    let _ = writeln!(io::stderr(), "Collecting from {contexts}...");
    let mut sites = check::examine(&visit).await;
    let hauls =
        (visit.reached.iter().zip(&sites)).map(|(it, site)| Haul::collect(it, site, args.tail));
    let mut hauls = join_all(hauls).await;

    let mut redactor = Redactor::default();
    for haul in &mut hauls {
        haul.objects
            .values_mut()
            .flatten()
            .for_each(|object| redactor.redact(object));
        gaps.append(&mut haul.gaps);
    }
    let scrubber = Scrubber::new(redactor.into_secrets())?;
    // Wrapped over two lines, a secret in one of these messages would no longer be recognised.
    for site in &mut sites {
        for copy in site.copies.iter_mut().flatten() {
            copy["status"] = scrubber.json(copy["status"].take());
        }
        site.pod_troubles = site
            .pod_troubles
            .iter()
            .map(|it| scrubber.text(it))
            .collect();
    }
    let mut files = files(&visit, &sites, hauls, now);
    let preface = format!(
        "Collected at {now} by stretchplane {}, from {contexts}.\n\nNot collected:\n",
        env!("CARGO_PKG_VERSION")
    );
    let listed = String::from_iter(gaps.iter().map(|gap| format!("- {gap}\n")));
    let listed = if gaps.is_empty() {
        "nothing\n"
    } else {
        &listed
    };
    files.insert(
        0,
        ("README.txt".to_owned(), Content::Text(preface + listed)),
    );

    let mut summary = format!("{} from {contexts}.", count(files.len(), "file"));
    if !gaps.is_empty() {
        summary += &format!(
            "\nREADME.txt in it lists {} not collected.",
            count(gaps.len(), "thing")
        );
    }
    write(file, files, &scrubber, now).context("cannot write the archive")?;
    Ok(summary)
}

fn files(
    visit: &Visit,
    sites: &[Site],
    hauls: Vec<Haul>,
    now: Timestamp,
) -> Vec<(String, Content)> {
    let report = Report::new(visit, sites).render();
    let mut files = vec![("check.txt".to_owned(), Content::Text(unstyled(&report)))];
    let mut folders = BTreeSet::new();
    for (site, haul) in sites.iter().zip(hauls) {
        let is_unsafe = |c: char| !c.is_ascii_alphanumeric() && c != '-';
        let mut folder = site.context.replace(is_unsafe, "_");
        while !folders.insert(folder.clone()) {
            folder.push('_');
        }
        let mut add = |name: &str, content| files.push((format!("{folder}/{name}"), content));

        let overview = Overview::new(site.view.as_ref(), site.copies.as_deref(), now);
        let screen = status::render(&overview, true);
        add("status.txt", Content::Text(unstyled(&screen)));
        add("status.json", Content::Json(json!(overview)));
        if let Ok(view) = &site.view {
            add("operator.json", Content::Json(json!(view.here)));
        }
        if let Some(page) = haul.metrics {
            add("metrics.txt", Content::Text(page));
        }
        for (plural, objects) in haul.objects.into_iter().filter(|(_, all)| !all.is_empty()) {
            add(&format!("objects/{plural}.yaml"), Content::Yaml(objects));
        }
        for (broker, page) in haul.broker_metrics {
            add(&format!("metrics/{broker}.txt"), Content::Text(page));
        }
        for (name, log) in haul.logs {
            add(&format!("logs/{name}"), Content::Text(log));
        }
    }
    files
}

fn write(
    file: File,
    files: Vec<(String, Content)>,
    scrubber: &Scrubber,
    now: Timestamp,
) -> anyhow::Result<()> {
    let mut archive = tar::Builder::new(GzEncoder::new(file, Compression::default()));
    for (name, content) in files {
        let text = match content {
            Content::Text(text) => scrubber.text(&text),
            Content::Json(value) => format!("{:#}\n", scrubber.json(value)),
            Content::Yaml(objects) => {
                let documents = objects.into_iter();
                let documents = documents.map(|it| serde_saphyr::to_string(&scrubber.json(it)));
                documents.collect::<Result<Vec<_>, _>>()?.join("---\n")
            }
        };
        let mut header = tar::Header::new_gnu();
        header.set_size(text.len().try_into()?);
        header.set_mode(0o600);
        header.set_mtime(now.as_second().try_into()?);
        archive.append_data(&mut header, format!("{FOLDER}/{name}"), text.as_bytes())?;
    }
    Ok(archive.into_inner()?.finish()?.sync_all()?)
}
