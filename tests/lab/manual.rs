//! The pages under `docs/`, so that tests run the very examples that readers see.

use anyhow::Context;

use super::{Result, repository};

/// The text of a page, such as `"runbooks.md"`.
pub fn page(name: &str) -> Result<String> {
    let path = repository().join("docs").join(name);
    std::fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))
}

/// A page's code blocks in one language.
pub fn examples(name: &str, language: &str) -> Result<Vec<String>> {
    let page = page(name)?;
    let blocks = page.split("```").skip(1).step_by(2);
    let chosen = blocks.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n'));
    // One in a list is indented, up to its closing fence.
    let dedent = |block: &str| {
        let indent = block.rsplit('\n').next().unwrap_or_default();
        let lines = block
            .lines()
            .map(|line| line.strip_prefix(indent).unwrap_or(line));
        Vec::from_iter(lines).join("\n").trim_end().to_owned() + "\n"
    };
    Ok(chosen.map(dedent).collect())
}

/// The first of them that holds `words`.
pub fn example(name: &str, language: &str, words: &str) -> Result<String> {
    let mut examples = examples(name, language)?.into_iter();
    let found = examples.find(|example| example.contains(words));
    found.with_context(|| format!("{name} has no {language} example with {words:?}"))
}
