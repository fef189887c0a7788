//! A broker's volume that can fill up, and grow.

use std::path::PathBuf;

use super::Node;
use crate::lab::{PATIENCE, Result, Run, eventually};

/// A tmpfs in the place of a volume. It is mounted only on that node.
pub struct SmallVolume {
    node: Node,
    path: PathBuf,
}

impl Node {
    /// The pod that runs keeps its disk, and every new one gets this. `size` is as `mount` takes it.
    pub async fn shrink_volume(
        &self,
        namespace: &str,
        pod: &str,
        size: &str,
    ) -> Result<SmallVolume> {
        let (node, path) = (self.clone(), self.volume(namespace, pod).await?);
        std::fs::rename(&path, path.with_extension("old"))?;
        std::fs::create_dir(&path)?;
        let volume = SmallVolume { node, path };
        volume.mount(&format!("size={size}")).await.map(|()| volume)
    }

    /// As if the broker's disk were replaced with a small, empty one.
    pub async fn small_volume(
        &self,
        namespace: &str,
        pod: &str,
        size: &str,
    ) -> Result<SmallVolume> {
        let volume = self.shrink_volume(namespace, pod, size).await?;
        self.delete("pods", namespace, pod).await.map(|()| volume)
    }
}

impl SmallVolume {
    async fn mount(&self, options: &str) -> Result {
        let mut mount = self.node.command("mount");
        mount
            .args(["-t", "tmpfs", "-o", options, "tmpfs"])
            .arg(&self.path)
            .run()
            .await
            .map(drop)
    }

    /// Grows it under the running broker, as a StorageClass would.
    pub async fn resize(&self, size: &str) -> Result {
        self.mount(&format!("remount,size={size}")).await
    }

    /// Takes all its free room but so many bytes.
    pub async fn fill_but(&self, bytes: u64) -> Result {
        // Its broker may write between our look and our write.
        eventually("the volume to fill", PATIENCE, async || {
            self.try_to_fill_but(bytes).await
        })
        .await
    }

    async fn try_to_fill_but(&self, bytes: u64) -> Result {
        let said = self
            .node
            .command("stat")
            .args(["-f", "-c", "%a %S"])
            .arg(&self.path)
            .run()
            .await?;
        let free: u64 = said
            .split_whitespace()
            .map(str::parse::<u64>)
            .product::<Result<_, _>>()?;
        let mut fill = self.node.command("fallocate");
        fill.arg(format!("--length={}", free.saturating_sub(bytes)))
            .arg(self.path.join("filling"))
            .run()
            .await
            .map(drop)
    }

    /// Frees its memory, which a lab that is kept would go on holding.
    pub async fn unmount(self) -> Result {
        // umount reads the node's /proc, so it must be among the node's processes.
        self.node
            .command("--pid")
            .args(["umount", "--lazy"])
            .arg(&self.path)
            .run()
            .await
            .map(drop)
    }
}
