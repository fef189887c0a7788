//! Tests of the whole product in three clusters that run pods. They need root.

#[path = "../lab/mod.rs"]
pub mod lab;

mod alerts;
mod chaos;
mod day_two;
mod etcd_upgrade;
mod from_release;
mod mesh;
mod outage;
mod own_lab;
mod recovery;
mod redpanda;
mod renewal;
mod story;
mod tls;
mod upgrade;

fn main() -> std::process::ExitCode {
    // If there is an obstacle, each test reports it under its own name.
    let _ = lab::full::enter_network();
    let modules = [
        // One topic a line.
        alerts::tests(),
        chaos::tests(),
        day_two::tests(),
        etcd_upgrade::tests(),
        from_release::tests(),
        mesh::tests(),
        outage::tests(),
        own_lab::tests(),
        recovery::tests(),
        redpanda::tests(),
        renewal::tests(),
        story::tests(),
        tls::tests(),
        upgrade::tests(),
    ];
    // They share the clusters, so they run one at a time.
    lab::run_tests(modules, Some(1))
}
