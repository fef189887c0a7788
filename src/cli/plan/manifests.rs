//! Finds the StretchClusters in files that were written for `kubectl apply`.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use kube::Resource;
use serde_json::{Value, json};

use crate::api::{Command, RawSpec, StretchCluster, labels};

const MAX_FILE_BYTES: u64 = 16 << 20;

#[derive(Default)]
pub struct Manifests {
    pub wanted: Vec<Manifest>,
    /// Counts the objects of other kinds.
    pub others: usize,
}

#[derive(Debug, PartialEq)]
pub struct Manifest {
    pub namespace: Option<String>,
    pub name: String,
    object: Value,
}

impl Manifests {
    pub fn read(files: &[PathBuf]) -> anyhow::Result<Self> {
        let mut all = Self::default();
        for file in files {
            let added = read_text(file).and_then(|text| all.add_documents(&text));
            added.with_context(|| match is_standard_input(file) {
                true => "cannot read standard input".to_owned(),
                false => format!("cannot read {}", file.display()),
            })?;
        }
        ensure!(
            !all.wanted.is_empty(),
            "found no object of the kind StretchCluster"
        );
        Ok(all)
    }

    fn add_documents(&mut self, text: &str) -> anyhow::Result<()> {
        let options = serde_saphyr::options! {
            // To kubectl, `defaultMode: 0644` is a number in base eight.
            legacy_octal_numbers: true,
            // The lines around a fault could be a Secret's.
            with_snippet: false,
            // A little past a spec's limit, so that the operator is the one to name that.
            budget: serde_saphyr::budget! { max_depth: RawSpec::MAX_DEPTH + 16 },
        };
        let documents: Vec<Value> = serde_saphyr::from_multiple_with_options(text, options)?;
        documents
            .into_iter()
            .try_for_each(|document| self.add(document))
    }

    fn add(&mut self, mut object: Value) -> anyhow::Result<()> {
        let is_of_our_group = object["apiVersion"]
            .as_str()
            .is_some_and(|it| it.starts_with("stretchplane.dev/"));
        match object["kind"].as_str() {
            _ if object.is_null() => {}
            None => bail!("a document has no kind, so it is no Kubernetes object"),
            Some("List" | "StretchClusterList") => {
                let items: Option<Vec<Value>> = serde_json::from_value(object["items"].take())?;
                items
                    .into_iter()
                    .flatten()
                    .try_for_each(|item| self.add(item))?;
            }
            Some("StretchCluster") => {
                let manifest = Manifest::new(object)?;
                let is_same = |it: &Manifest| {
                    (&it.namespace, &it.name) == (&manifest.namespace, &manifest.name)
                };
                ensure!(
                    !self.wanted.iter().any(is_same),
                    "the StretchCluster {} is given twice",
                    manifest.name
                );
                self.wanted.push(manifest);
            }
            Some(kind) if is_of_our_group && kind != "NodePool" => {
                bail!("the kind {kind} is unknown; write StretchCluster")
            }
            Some(_) => self.others += 1,
        }
        Ok(())
    }
}

impl Manifest {
    fn new(object: Value) -> anyhow::Result<Self> {
        let text = |field: &str| {
            object["metadata"][field]
                .as_str()
                .filter(|it| !it.is_empty())
                .map(str::to_owned)
        };
        let name = text("name").context("a StretchCluster has no metadata.name")?;
        let version = StretchCluster::api_version(&());
        ensure!(
            object["apiVersion"] == *version,
            "the apiVersion of {name} must be {version}"
        );
        Ok(Self {
            namespace: text("namespace"),
            name,
            object,
        })
    }

    /// Without the bulk that one from `kubectl get` has.
    pub fn to_json(&self) -> anyhow::Result<String> {
        let mut object = self.object.clone();
        let mut metadata = object["metadata"].take();
        if let Value::Object(annotations) = &mut metadata["annotations"] {
            annotations.remove(labels::LAST_APPLIED);
        }
        object["metadata"] = json!({
            "namespace": self.namespace,
            "name": self.name,
            "labels": metadata["labels"],
            "annotations": metadata["annotations"],
        });
        object["status"] = Value::Null;
        let json = object.to_string();
        ensure!(
            json.len() <= Command::MAX_MANIFEST_BYTES,
            "{} has {} KiB, and a spec may have {}",
            self.name,
            json.len() >> 10,
            RawSpec::MAX_BYTES >> 10
        );
        Ok(json)
    }
}

fn is_standard_input(file: &Path) -> bool {
    file == Path::new("-")
}

fn read_text(file: &Path) -> anyhow::Result<String> {
    let source: Box<dyn Read> = match is_standard_input(file) {
        true => Box::new(io::stdin()),
        false => Box::new(File::open(file)?),
    };
    let mut bytes = Vec::new();
    source.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() as u64 <= MAX_FILE_BYTES,
        "it passes {} MiB",
        MAX_FILE_BYTES >> 20
    );
    Ok(crate::text::decode(&bytes).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEAD: &str = "apiVersion: stretchplane.dev/v1alpha1\nkind: StretchCluster\n";

    fn read(text: &str) -> anyhow::Result<Vec<String>> {
        let mut all = Manifests::default();
        all.add_documents(text)?;
        all.wanted.iter().map(Manifest::to_json).collect()
    }

    #[test]
    fn a_manifest_reads_alike_however_it_was_written() {
        let clean =
            format!("{HEAD}metadata: {{name: orders}}\nspec: {{paused: true, mode: 420}}\n");
        let object = json!({
            "apiVersion": "stretchplane.dev/v1alpha1", "kind": "StretchCluster",
            "metadata": {"name": "orders", "namespace": "", "resourceVersion": "7", "managedFields": [{}]},
            "spec": {"paused": true, "mode": 420},
            "status": {"replicas": 3},
        });
        let expected = read(&clean).unwrap();
        assert_eq!(expected.len(), 1);
        for text in [
            format!("\u{feff}{}", clean.replace('\n', "\r\n")),
            format!("---\n# Source: empty.yaml\n---\nkind: Namespace\n---\n{clean}---\n"),
            clean.replace("true", "yes").replace("420", "0644"),
            format!("{object:#}").replace("  ", "\t"),
            json!({"kind": "List", "items": [{"kind": "Secret"}, object]}).to_string(),
        ] {
            assert_eq!(read(&text).unwrap(), expected, "{text}");
        }
    }

    #[test]
    fn a_fault_is_named() {
        let named = format!("{HEAD}metadata: {{name: orders}}\n");
        for (text, words) in [
            ("kind: Secret\ndata: [hunter2\n".to_owned(), "line"),
            ("just words".to_owned(), "has no kind"),
            (HEAD.to_owned(), "no metadata.name"),
            (format!("{HEAD}metadata: [orders]"), "no metadata.name"),
            (
                named.replace("v1alpha1", "v1"),
                "must be stretchplane.dev/v1alpha1",
            ),
            (
                named.replace("StretchCluster", "Stretchcluster"),
                "Stretchcluster is unknown",
            ),
            (format!("{named}---\n{named}"), "given twice"),
            (format!("{named}spec: {{}}\nspec: {{}}"), "duplicate"),
            (
                format!("{named}spec: {}{}", "[".repeat(200), "]".repeat(200)),
                "epth",
            ),
            (
                format!("{named}spec: {}", "x".repeat(300 << 10)),
                "has 300 KiB",
            ),
        ] {
            let error = format!("{:#}", read(&text).unwrap_err());
            assert!(
                error.contains(words) && !error.contains("hunter2"),
                "{error}"
            );
        }
    }
}
