//! Keeps imports pointing one way, in the order of the table in `docs/architecture.md`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

fn documented_modules() -> Vec<&'static str> {
    let (_, table) = include_str!("../docs/architecture.md")
        .split_once("| `src/` |")
        .unwrap();
    let rows = table
        .lines()
        .filter_map(|row| row.strip_prefix("| `")?.split_once('`'));
    rows.map(|(module, _)| module).collect()
}

fn sources(path: PathBuf) -> Vec<PathBuf> {
    match fs::read_dir(&path) {
        Ok(entries) => entries
            .flat_map(|entry| sources(entry.unwrap().path()))
            .collect(),
        Err(_) => vec![path],
    }
}

/// The first segment of each path from the crate's root, those in `crate::{a, b::c}` included.
fn used_modules(source: &str) -> Vec<&str> {
    segments_after("crate::", source)
}

fn segments_after<'a>(root: &str, source: &'a str) -> Vec<&'a str> {
    let mut used = Vec::new();
    for path in source.split(root).skip(1) {
        let paths = match path.strip_prefix('{') {
            Some(group) => group
                .split(';')
                .next()
                .unwrap_or_default()
                .split(',')
                .collect(),
            None => vec![path],
        };
        let is_in_name = |c: char| c.is_alphanumeric() || c == '_';
        used.extend(
            paths
                .iter()
                .filter_map(|path| path.trim_start().split(|c| !is_in_name(c)).next()),
        );
    }
    used
}

#[test]
fn a_module_uses_only_those_above_it() {
    let order = documented_modules();
    let rank = |module: &str| order.iter().position(|known| *known == module);
    for entry in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("src")).unwrap() {
        let path = entry.unwrap().path();
        let module = path.file_stem().unwrap().to_string_lossy().into_owned();
        if ["lib", "main"].contains(&&*module) {
            continue;
        }
        assert!(
            rank(&module).is_some(),
            "{module} is missing from the table"
        );
        // Tests may drive a module together with those that use it.
        for file in sources(path)
            .iter()
            .filter(|file| !file.ends_with("tests.rs") && !file.ends_with("testing.rs"))
        {
            let source = fs::read_to_string(file).unwrap();
            for used in used_modules(&source) {
                assert!(
                    rank(used) <= rank(&module),
                    "{} uses {used}",
                    file.display()
                );
            }
        }
    }
}

/// For each file of a folder, the files beside it that it names as `super::NAME`.
fn imports_among(files: &[PathBuf]) -> BTreeMap<String, Vec<String>> {
    let imports_of = |file: &PathBuf| {
        let source = fs::read_to_string(file).unwrap();
        let code = source.split("#[cfg(test)]\nmod ").next().unwrap();
        let used = segments_after("super::", code).into_iter();
        let name = file.file_stem().unwrap().to_string_lossy().into_owned();
        (name, used.map(String::from).collect())
    };
    files.iter().map(imports_of).collect()
}

/// The files that are in a circle of imports, or that import one which is.
fn entangled(mut imports: BTreeMap<String, Vec<String>>) -> Vec<String> {
    loop {
        let left = Vec::from_iter(imports.keys().cloned());
        imports.retain(|_, used| used.iter().any(|it| left.contains(it)));
        if imports.len() == left.len() {
            return left;
        }
    }
}

#[test]
fn no_files_of_a_folder_import_each_other_in_a_circle() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let mut folders = BTreeMap::<_, Vec<_>>::new();
    // The simulation's files are the parts of one world.
    for file in sources(root.clone()) {
        if !file.starts_with(root.join("simulation")) && !file.ends_with("mod.rs") {
            let folder = file.parent().unwrap().to_owned();
            folders.entry(folder).or_default().push(file);
        }
    }
    for (folder, files) in folders {
        let entangled = entangled(imports_among(&files));
        assert!(entangled.is_empty(), "{}: {entangled:?}", folder.display());
    }
}

/// Each file of the product, by its path under `src/`, without its comments and its tests.
fn product_code() -> Vec<(String, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let code_of = |file: PathBuf| {
        let path = file.strip_prefix(&root).unwrap().display().to_string();
        let source = fs::read_to_string(&file).unwrap();
        let code = source.split("#[cfg(test)]\nmod tests {").next().unwrap();
        let lines = code
            .lines()
            .filter(|line| !line.trim_start().starts_with("//"));
        (path, Vec::from_iter(lines).join("\n"))
    };
    let is_test = |path: &str| {
        ["simulation/", "tests", "testing.rs", "vocabulary.rs"]
            .iter()
            .any(|part| path.contains(part))
    };
    let files = sources(root.clone()).into_iter().map(code_of);
    files.filter(|(path, _)| !is_test(path)).collect()
}

#[test]
fn shared_code_names_no_engine() {
    let folders = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("src/engine")).unwrap();
    let folders = folders
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.is_dir());
    let engines =
        Vec::from_iter(folders.map(|path| path.file_name().unwrap().display().to_string()));
    assert!(engines.len() >= 2, "{engines:?}");
    let mut named = Vec::new();
    for (path, code) in product_code() {
        // A stored name stays as it was released, and `ADDITIONS` must list each new one, an engine's too.
        let is_stored = |line: &str| {
            line.contains("#[serde(rename")
                || (path == "format/mod.rs" && line.contains("\"EngineKind::"))
        };
        let lines = code.lines().filter(|line| !is_stored(line));
        let code = Vec::from_iter(lines).join("\n").to_lowercase();
        let is_its_own = engines
            .iter()
            .any(|engine| path.starts_with(&format!("engine/{engine}/")));
        if !is_its_own && engines.iter().any(|engine| code.contains(engine)) {
            named.push(path);
        }
    }
    named.sort();
    assert_eq!(
        named,
        ["api/engine.rs", "engine/mod.rs", "engine/registry.rs"]
    );
}

#[test]
fn one_place_changes_a_record() {
    let mut changers = Vec::from_iter(
        product_code()
            .into_iter()
            .filter(|(_, code)| code.contains("&mut Record"))
            .map(|(path, _)| path),
    );
    changers.sort();
    assert_eq!(
        changers,
        ["plan/pass.rs"],
        "return changes, for Record::apply"
    );
}

#[test]
fn a_circle_is_found() {
    let imports = [("a", "b"), ("b", "a"), ("c", "elsewhere")];
    let imports = imports.map(|(file, used)| (file.to_owned(), vec![used.to_owned()]));
    assert_eq!(entangled(imports.into()), ["a", "b"]);
}

#[test]
fn imports_are_found_in_every_form() {
    let source = "use crate::plan::Record;\nuse crate::{engine, render::Pool};\nfn f() { crate::cli::main() }";
    assert_eq!(used_modules(source), ["plan", "engine", "render", "cli"]);
}
