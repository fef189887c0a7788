//! A preview, for people.

use serde_json::Value;

use super::Planned;
use crate::api::Difference;
use crate::cli::screen::{BAD, BOLD, DIM, DOUBTFUL, GOOD, PLAIN, count, hanging, paint, table};
use crate::plan::{Foreseen, Margin, Preview};
use crate::text::{list, shortened};

const LONGEST_VALUE: usize = 80;

pub fn render(
    Planned {
        namespace,
        name,
        preview,
    }: &Planned,
) -> String {
    let title = paint(BOLD, format!("{namespace}/{name}"));
    let notes = String::from_iter(preview.notes.iter().map(|note| fact("Note", note)));
    if let Some(refusal) = &preview.refusal {
        return format!(
            "{title} {}\n{}{notes}",
            paint(BAD, "would be refused"),
            hanging("  ", refusal)
        );
    }
    let verdict = match (preview.is_new, preview.changes.len()) {
        (true, _) => "is new".to_owned(),
        (false, 0) => "does not change".to_owned(),
        (false, fields) => format!("changes in {}", count(fields, "field")),
    };
    let changes = Vec::from_iter(preview.changes.iter().map(change));
    let steps = Vec::from_iter(preview.steps.iter().zip(1..).map(step));
    let sections = [
        format!("{title} {verdict}\n{}", table("  ", &changes)),
        table("  ", &steps),
        progress(preview) + &notes,
    ];
    Vec::from_iter(sections.into_iter().filter(|it| !it.is_empty())).join("\n")
}

fn change(Difference { path, from, to }: &Difference) -> Vec<String> {
    let shown = |value: &Value| match value {
        Value::Null => "(none)".to_owned(),
        value => shortened(value, LONGEST_VALUE),
    };
    vec![
        paint(PLAIN, path),
        paint(PLAIN, format!("{} -> {}", shown(from), shown(to))),
    ]
}

fn step((step, number): (&Foreseen, usize)) -> Vec<String> {
    let margin = match step.margin {
        None => String::new(),
        Some(Margin::Outage) => paint(BAD, "outage"),
        Some(Margin::Spare(0)) => paint(DOUBTFUL, "no margin"),
        Some(Margin::Spare(voters)) => paint(GOOD, format!("{voters} to spare")),
    };
    let why = step.why.as_ref().map(|why| paint(DIM, format!(": {why}")));
    vec![
        format!("{number}."),
        margin,
        paint(PLAIN, &step.what) + &why.unwrap_or_default(),
    ]
}

fn progress(preview: &Preview) -> String {
    let steps_with = |margin| {
        let numbered = preview.steps.iter().zip(1..);
        let numbers = Vec::from_iter(
            numbered
                .filter(|(it, _)| it.margin == Some(margin))
                .map(|(_, number)| number),
        );
        let noun = if numbers.len() == 1 { "step" } else { "steps" };
        (!numbers.is_empty()).then(|| format!("{noun} {}", list(numbers)))
    };
    let outage = match (steps_with(Margin::Outage), steps_with(Margin::Spare(0))) {
        _ if preview.dead_end.is_some() && preview.steps.is_empty() => None,
        (Some(steps), _) => Some(format!("yes: the engine has no quorum during {steps}")),
        (None, Some(steps)) => Some(format!("none, unless one more broker fails during {steps}")),
        (None, None) if preview.steps.is_empty() => Some("none; no broker is touched".to_owned()),
        (None, None) => Some("none".to_owned()),
    };
    let blocker = match &preview.blocker {
        Some(_) if preview.dead_end.is_some() => None,
        Some(wait) if wait.after_steps == 0 => Some(format!("now: {}", wait.message)),
        Some(wait) => Some(format!("after step {}: {}", wait.after_steps, wait.message)),
        None => (!preview.steps.is_empty()).then(|| "no".to_owned()),
    };
    let afterwards = preview
        .fault_tolerance
        .as_ref()
        .map(|it| it.message.clone());
    let facts = [
        ("Outage", outage),
        ("Blocked", blocker),
        ("Never ends", preview.dead_end.clone()),
        ("Afterwards", afterwards),
    ];
    (facts.into_iter())
        .filter_map(|(label, text)| Some(fact(label, &text?)))
        .collect()
}

fn fact(label: &str, text: &str) -> String {
    hanging(&paint(BOLD, format!("  {label:<12}")), text)
}
