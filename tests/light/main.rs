//! Tests that need real API servers or the real binary, but no pods and no root.

#[path = "../lab/mod.rs"]
pub mod lab;

mod agent;
mod alerts;
mod chart;
mod commands;
mod control_plane;
mod example;
mod manual;
mod metrics_page;
mod monitoring;
mod own_lab;
mod pools;
mod stretch_cluster;

fn main() -> std::process::ExitCode {
    let modules = [
        // One topic a line.
        agent::tests(),
        alerts::tests(),
        commands::tests(),
        control_plane::tests(),
        chart::tests(),
        example::tests(),
        manual::tests(),
        metrics_page::tests(),
        monitoring::tests(),
        own_lab::tests(),
        pools::tests(),
        stretch_cluster::tests(),
    ];
    // They mostly wait, so there are more at once than there are cores.
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    lab::run_tests([(modules.into_iter().flatten().collect(), cores + 2)])
}
