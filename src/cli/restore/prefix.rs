//! `restore --prefix`: counts what differs, asks, and writes it back.

use anyhow::{Context, anyhow, bail};

use crate::api::{ClusterCommand, JobResult, PrefixOrder, PrefixResult};
use crate::cli::say;
use crate::cli::screen::{PLAIN, count, paint, unstyled};
use crate::cli::subject::Subject;
use crate::cli::waiting::announced;
use crate::names::ClusterKey;
use crate::plan::PrefixRestore;

pub async fn restore(
    subject: &mut Subject,
    mut order: PrefixOrder,
    yes: bool,
) -> anyhow::Result<()> {
    let (key, revision) = (subject.key(), order.point.revision);
    let place = Vec::from_iter(order.prefixes.iter().map(|it| quoted(it))).join(" and ");
    let preview = run(subject, &order)
        .await
        .context("the preview failed, so no key was written")?;
    let newer = (preview.newer > 0).then(|| {
        format!(
            "{} made since would stay; --prune deletes those.",
            keys(preview.newer)
        )
    });
    if preview.created + preview.changed + preview.deleted == 0 {
        say(format!(
            "Nothing to do: no key under {place} in {key} has been changed or deleted since revision {revision}."
        ))?;
        return newer.map_or(Ok(()), say);
    }
    say(format!(
        "The keys under {place} in {key} would go back to revision {revision}."
    ))?;
    let counts = format!(
        "That would create {}, change {} and delete {}.",
        keys(preview.created),
        preview.changed,
        preview.deleted
    );
    let safety = "They get new revisions. One that changes from now on is skipped. Nothing stops.";
    let lines = [counts]
        .into_iter()
        .chain(newer)
        .chain(leases(&preview))
        .chain([safety.to_owned()]);
    for line in lines.chain(
        preview
            .notes
            .iter()
            .map(|note| format!("Note: {}.", plain(note))),
    ) {
        say(format!("  - {line}"))?;
    }
    subject.ask(yes).await?;

    order.previewed = Some(preview.before);
    let so_far = PrefixRestore {
        prefixes: order.prefixes.clone(),
        before: preview.before,
        may_have_created: preview.created > 0,
    };
    let done = run(subject, &order).await.map_err(|error| {
        anyhow!(
            "{error:#}. Some keys may have been written: run it again to finish, or `{}` to reverse it",
            reversal_of(&so_far, &key)
        )
    })?;
    say(format!(
        "Created {}, changed {} and deleted {}.",
        keys(done.created),
        done.changed,
        done.deleted
    ))?;
    if done.skipped > 0 {
        say(format!(
            "Skipped {} that changed after the preview:",
            keys(done.skipped)
        ))?;
        done.skipped_keys
            .iter()
            .try_for_each(|name| say(format!("  {}", plain(name))))?;
        let unnamed = done.skipped.saturating_sub(done.skipped_keys.len() as u64);
        if unnamed > 0 {
            say(format!("  and {unnamed} more"))?;
        }
    }
    let reversal = subject.progress.prefix_restore.as_deref();
    reversal.map_or(Ok(()), |it| {
        say(format!("To reverse this, run `{}`.", reversal_of(it, &key)))
    })
}

async fn run(subject: &mut Subject, order: &PrefixOrder) -> anyhow::Result<PrefixResult> {
    let command = ClusterCommand::RestorePrefixes {
        cluster_id: subject.progress.cluster_id.clone(),
        order: order.clone(),
    };
    let ends = announced(
        "an agent to restore those keys and compare them",
        subject.run_job(command),
    )
    .await?;
    match ends.into_values().next() {
        Some(Ok(JobResult::Prefix(result))) => Ok(result),
        Some(Err(why)) => Err(anyhow!(plain(&why))),
        _ => bail!("no agent has answered"),
    }
}

/// The command that takes those keys back to before it.
pub fn reversal_of(restore: &PrefixRestore, key: &ClusterKey) -> String {
    let prefixes = String::from_iter(
        restore
            .prefixes
            .iter()
            .map(|it| format!(" --prefix={}", quoted(it))),
    );
    let prune = if restore.may_have_created {
        " --prune"
    } else {
        ""
    };
    format!(
        "stretchplane restore {key} --revision {}{prefixes}{prune}",
        restore.before
    )
}

fn leases(preview: &PrefixResult) -> impl Iterator<Item = String> {
    let fates = [
        (
            preview.live_leases,
            "still running",
            "Their keys are put under them again.",
        ),
        (
            preview.ended_leases,
            "ended since",
            "Each is granted again, with its id and its length, and takes its keys along unless someone renews it.",
        ),
    ];
    let fates = fates.into_iter().filter(|(number, ..)| *number > 0);
    fates.map(|(number, state, fate)| format!("Leases {state}: {number}. {fate}"))
}

fn keys(number: u64) -> String {
    count(number as usize, "key")
}

fn plain(text: &str) -> String {
    unstyled(&paint(PLAIN, text))
}

/// As a shell takes it.
fn quoted(text: &str) -> String {
    match text
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "/._-:".contains(c))
    {
        true => text.to_owned(),
        false => format!("'{}'", text.replace('\'', r"'\''")),
    }
}
