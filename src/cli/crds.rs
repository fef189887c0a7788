//! `stretchplane crds`: prints the CustomResourceDefinitions.

pub fn execute() -> anyhow::Result<()> {
    super::say(crate::api::crds_yaml(crate::engine::check_feature).trim_end())
}
