//! `stretchplane plan`: what applying a manifest would do, or why it would be refused.

mod manifests;
mod view;

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, bail};
use serde::Serialize;

use self::manifests::Manifests;
use super::kubeconfig::Target;
use super::screen::{self, Output, OutputFormat, count};
use super::waiting::interruptible;
use super::{Reported, request, say};
use crate::api::Command;
use crate::plan::Preview;

const EXAMPLES: &str = "\
It changes nothing. The exit status is 1 if a spec would be refused, or could never be carried out.

Examples:
  stretchplane plan -f orders.yaml --context prod-east
  kustomize build prod | stretchplane plan -f - -o json";

/// Show what applying a manifest would do, step by step, or why it would be refused
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A file of YAML or JSON, or - for standard input. Repeat it for more
    #[arg(short, long, value_name = "FILE", required = true)]
    filename: Vec<PathBuf>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    target: Target,
}

#[derive(Serialize)]
struct Planned {
    namespace: String,
    name: String,
    #[serde(flatten)]
    preview: Preview,
}

pub async fn execute(args: Args) -> anyhow::Result<()> {
    let Manifests { wanted, others } = Manifests::read(&args.filename)?;
    let (client, usual_namespace) = (
        args.target.client(None).await?,
        args.target.contexts_namespace().await?,
    );
    if others > 0 {
        writeln!(
            io::stderr(),
            "Passing over {} of other kinds.",
            count(others, "object")
        )?;
    }

    let mut plans = Vec::new();
    for mut manifest in wanted {
        let was_placed = manifest.namespace.is_some();
        let namespace = manifest
            .namespace
            .get_or_insert(usual_namespace.clone())
            .clone();
        let command = Command::Plan {
            manifest: manifest.to_json()?,
        };
        let preview = interruptible(request::look_up(&client, &command)).await?;
        let mut preview: Preview =
            preview.with_context(|| format!("{namespace}/{}", manifest.name))?;
        if !was_placed {
            preview.notes.push(format!(
                "the manifest names no namespace, so it is taken to be for the context's, {namespace}"
            ));
        }
        plans.push(Planned {
            namespace,
            name: manifest.name,
            preview,
        });
    }

    match args.output.format {
        OutputFormat::Text => {
            screen::show(&Vec::from_iter(plans.iter().map(view::render)).join("\n"))?
        }
        OutputFormat::Json => say(serde_json::to_string_pretty(&plans)?)?,
    }
    if (plans.iter()).any(|it| it.preview.refusal.is_some() || it.preview.dead_end.is_some()) {
        bail!(Reported);
    }
    Ok(())
}
