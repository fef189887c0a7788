//! Holds `docs/reference.md` equal to the CRD. `make crds` writes it again.

use std::fmt::Write;
use std::path::Path;

use serde_json::Value;

const INTRODUCTION: &str = "# Every field of a StretchCluster

`make crds` writes this page from the CRD, so `kubectl explain stretch.spec` says the same. [StretchCluster](stretchcluster.md)
shows how the fields work together. `[]` stands for each item of a list.
";
/// A pool has these too, with the same fields.
const OVERRIDES: [&str; 4] = ["externalService", "podTemplate", "resources", "storage"];
/// Kubernetes' own manual has the fields of these.
const NOT_OURS: [&str; 9] = [
    "affinity",
    "conditions",
    "containerSecurityContext",
    "env",
    "imagePullSecrets",
    "resources",
    "securityContext",
    "tolerations",
    "topologySpreadConstraints",
];

#[test]
fn the_reference_is_what_the_crd_says() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let crds = std::fs::read_to_string(root.join("chart/files/crds.yaml")).unwrap();
    let crds: Vec<Value> = serde_saphyr::from_multiple(&crds).unwrap();
    let crd = crds
        .iter()
        .find(|it| it["spec"]["names"]["kind"] == "StretchCluster")
        .unwrap();
    let schema = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];

    let mut page = INTRODUCTION.to_owned();
    for part in ["spec", "status"] {
        write!(
            page,
            "\n## {part}\n\n| field | type | meaning |\n|---|---|---|\n"
        )
        .unwrap();
        add_fields(&mut page, "", &schema["properties"][part]);
    }
    let path = root.join("docs/reference.md");
    if std::env::var_os("STRETCHPLANE_TEST_REWRITE").is_some() {
        std::fs::write(&path, &page).unwrap();
    }
    assert!(
        std::fs::read_to_string(path).unwrap() == page,
        "run `make crds`"
    );
    let unexplained = Vec::from_iter(page.lines().filter(|line| line.ends_with("|  |")));
    assert!(
        unexplained.is_empty(),
        "give these a doc comment: {unexplained:#?}"
    );
}

fn add_fields(page: &mut String, parent: &str, schema: &Value) {
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let is_required = schema["required"]
            .as_array()
            .is_some_and(|it| it.contains(&name.as_str().into()));
        let meaning = field["description"]
            .as_str()
            .unwrap_or_default()
            .replace('\n', " ")
            .replace('|', r"\|");
        let required = if is_required { ", required" } else { "" };
        writeln!(
            page,
            "| `{parent}{name}` | {}{required} | {meaning} |",
            type_of(field)
        )
        .unwrap();
        if NOT_OURS.contains(&name.as_str())
            || (parent == "pools[]." && OVERRIDES.contains(&name.as_str()))
        {
            continue;
        }
        add_fields(page, &format!("{parent}{name}."), field);
        add_fields(page, &format!("{parent}{name}[]."), &field["items"]);
    }
}

fn type_of(field: &Value) -> String {
    let choices = field["enum"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(Value::as_str);
    match field["type"].as_str() {
        _ if field["enum"].is_array() => {
            Vec::from_iter(choices.map(|it| format!("`{it}`"))).join(" or ")
        }
        Some("array") => format!("list of {}", type_of(&field["items"])),
        Some("object") if field["additionalProperties"].is_object() => "map".to_owned(),
        Some(name) => name.to_owned(),
        None => "integer or string".to_owned(),
    }
}
