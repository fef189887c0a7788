//! The images that the lab's pods run, made from programs on this machine. Only PostgreSQL's has a shell.

use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use anyhow::Context;
use futures::future::try_join_all;

use super::{Site, World};
use crate::lab::{Result, Run, repository, tools};

pub(super) const PAUSE: &str = "localhost/pause:lab";

/// The names of the images that every node has.
#[derive(Clone)]
pub struct Images {
    /// The tag of `localhost/stretchplane`. It changes when the binary under test does.
    pub operator_tag: String,
    /// etcd.
    pub etcd: String,
    /// The same etcd under another tag, to roll to.
    pub next_etcd: String,
    pub(super) archives: Vec<PathBuf>,
}

impl Images {
    /// Builds those that the site does not have yet.
    pub(super) async fn build(site: &Site) -> Result<Self> {
        let (operator, etcd) = (tools::stretchplane(), tools::find("etcd")?);
        let built = operator
            .metadata()?
            .modified()?
            .duration_since(UNIX_EPOCH)?;
        let mut operator_tag = format!("build-{}", built.as_millis());
        if let Some(image) = std::env::var_os("STRETCHPLANE_TEST_IMAGE") {
            operator_tag = env!("CARGO_PKG_VERSION").to_owned();
            std::fs::copy(
                image,
                archive_path(site, &format!("localhost/stretchplane:{operator_tag}")),
            )?;
        }
        let version = etcd_version(site, &etcd).await?;
        let etcd_tags = ["", "-1"].map(|build| format!("localhost/etcd:v{version}{build}"));

        let operator_tags = [format!("localhost/stretchplane:{operator_tag}")];
        let (sleep, pause_tags) = (tools::find("sleep")?, [PAUSE.to_owned()]);
        let archives = tokio::try_join!(
            archive(site, &sleep, &["sleep", "infinity"], &pause_tags),
            archive(site, &etcd, &["etcd"], &etcd_tags),
            archive(site, &operator, &["stretchplane"], &operator_tags),
        )?;
        let [etcd, next_etcd] = etcd_tags;
        Ok(Self {
            operator_tag,
            etcd,
            next_etcd,
            archives: <[PathBuf; 3]>::from(archives).into(),
        })
    }
}

impl World {
    /// Gives every node an image of another etcd, and returns its name.
    pub async fn add_etcd(&self, program: &Path) -> Result<String> {
        let name = format!(
            "localhost/etcd:v{}",
            etcd_version(self.site, program).await?
        );
        self.add_image(program, "etcd", &name).await?;
        Ok(name)
    }

    /// Gives every node an image of PostgreSQL, and returns its name.
    pub(super) async fn add_postgres(&self) -> Result<String> {
        let program = super::postgres_program("postgres")?;
        let about = tools::command(&program, self.site.dir())
            .arg("--version")
            .run()
            .await?;
        let name = format!(
            "localhost/postgres:{}",
            about
                .split_whitespace()
                .last()
                .context("it has no version")?
        );
        let _turn = super::SETUP.lock().await;
        let archives = [archive(
            self.site,
            &program,
            &["postgres"],
            &[name.clone(), format!("{name}-1")],
        )
        .await?];
        try_join_all(self.nodes.iter().map(|node| node.import(&archives))).await?;
        Ok(name)
    }

    /// Gives every node an image that runs `program` under the name `entry`.
    pub async fn add_image(&self, program: &Path, entry: &str, name: &str) -> Result {
        let _turn = super::SETUP.lock().await;
        let archives = [archive(self.site, program, &[entry], &[name.to_owned()]).await?];
        try_join_all(self.nodes.iter().map(|node| node.import(&archives))).await?;
        Ok(())
    }
}

async fn etcd_version(site: &Site, program: &Path) -> Result<String> {
    let mut etcd = tools::command(program, site.dir());
    let about = etcd.arg("--version").run().await?;
    let version = about.split_whitespace().nth(2);
    Ok(version.context("etcd has no version")?.to_owned())
}

fn archive_path(site: &Site, tag: &str) -> PathBuf {
    site.dir().join(tag.replace(['/', ':'], "-") + ".tar")
}

async fn archive(site: &Site, program: &Path, entry: &[&str], tags: &[String]) -> Result<PathBuf> {
    let path = archive_path(site, &tags[0]);
    if !path.exists() {
        let unfinished = path.with_extension("part");
        let mut build = tools::command(repository().join("release/image.sh"), site.dir());
        build
            .env("TMPDIR", site.dir())
            .arg(&unfinished)
            .arg(program);
        if entry == ["etcd"] {
            // An agent runs in it, and restores with etcd's own program.
            let restorers = ["etcdutl", "etcdctl"].map(|name| program.with_file_name(name));
            build.envs(
                restorers
                    .iter()
                    .find(|it| it.exists())
                    .map(|it| ("COMPANION", it)),
            );
            build.env("GUEST", tools::stretchplane());
        }
        if entry == ["postgres"] {
            build
                .env("GUEST", tools::stretchplane())
                .envs(program.ancestors().nth(2).map(|it| ("INSTALLATION", it)));
        }
        build.arg(entry.join(" ")).args(tags).run().await?;
        std::fs::rename(unfinished, &path)?;
    }
    Ok(path)
}
