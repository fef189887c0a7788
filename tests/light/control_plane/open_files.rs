//! A replica needs a socket for each local broker, which can be thousands.

use anyhow::ensure;

use crate::lab::{self, Lab, Result, Test};

pub fn tests() -> Vec<Test> {
    lab::tests![a_low_soft_limit_is_raised_to_the_hard_one]
}

async fn a_low_soft_limit_is_raised_to_the_hard_one(lab: Lab) -> Result {
    let group = lab.unstarted_group(&["east"]).await?;
    let operator = &group["east"].operator;
    let (plain, mut limited) = (operator.command(), lab.tool("sh")?);
    let script = r#"ulimit -S -n 100 && ulimit -H -n 900 && exec "$@""#;
    limited.args(["-c", script, "sh"]);
    limited.arg(plain.get_program()).args(plain.get_args());
    let process = lab.spawn("operator", &mut limited)?;

    let page = process.until("metrics", async || operator.metrics().await);
    let most = page.await?.value("process_max_fds")?;
    ensure!(most == 900.0, "it may open {most} files");
    Ok(())
}
