//! Tests of the whole product in three clusters that run pods. They need root.

#[path = "../lab/mod.rs"]
pub mod lab;

mod alerts;
mod cgroup_v2;
mod chaos;
mod day_two;
mod etcd_upgrade;
mod from_release;
mod mesh;
mod outage;
mod own_lab;
mod postgres;
mod recovery;
mod redpanda;
mod renewal;
mod story;
mod tls;
mod upgrade;

/// These keep to their own namespaces. Any other test disturbs a cluster or an operator, and so runs alone.
const SIDE_BY_SIDE: &[&str] = &[
    "day_two::previews",
    "etcd_upgrade",
    "postgres::clients",
    "recovery::founding::an_existing_etcd",
    "recovery::in_place::an_undo",
    "recovery::in_place::deleted_objects",
    "recovery::keys",
    "recovery::surroundings::a_full_volume",
    "tls",
];

/// `make e2e` runs these too, and `make test` leaves them out.
const LONG: &[&str] = &[
    "alerts",
    "chaos::no_promise",
    "day_two::clients",
    "day_two::gateway",
    "day_two::gitops",
    "day_two::maintenance",
    "day_two::scale",
    "day_two::space",
    "day_two::teams",
    "etcd_upgrade",
    "mesh",
    "outage",
    "postgres::day_two",
    "postgres::disasters",
    "postgres::histories",
    "postgres::moving_in",
    "postgres::recovery::what_is_lost",
    "postgres::recovery::with_its_store_down",
    "recovery::founding::a_new_group",
    "recovery::in_place::a_restore_outlives",
    "recovery::in_place::an_undo",
    "recovery::keys",
    "recovery::lost_quorum",
    "recovery::surroundings::a_full_volume",
    "recovery::surroundings::a_plain_drain",
    "recovery::surroundings::brokers_use_no_proxy",
    "upgrade",
];

fn main() -> std::process::ExitCode {
    // If there is an obstacle, each test reports it under its own name.
    let _ = lab::full::enter_network();
    if lab::is_set("STRETCHPLANE_TEST_VM") {
        return lab::run_tests([(cgroup_v2::tests(), 1)]);
    }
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
        postgres::tests(),
        recovery::tests(),
        redpanda::tests(),
        renewal::tests(),
        story::tests(),
        tls::tests(),
        upgrade::tests(),
    ];
    let mut tests = Vec::from_iter(modules.into_iter().flatten());
    for name in LONG.iter().chain(SIDE_BY_SIDE) {
        assert!(
            tests.iter().any(|test| test.is_among(&[name])),
            "no test is called {name}"
        );
    }
    tests.retain(|test| lab::is_set("STRETCHPLANE_TEST_LONG") || !test.is_among(LONG));
    let (side_by_side, alone) = tests
        .into_iter()
        .partition(|test| test.is_among(SIDE_BY_SIDE));
    // The first of those that run alone reads counters which any earlier test would have raised.
    lab::run_tests([(alone, 1), (side_by_side, 3)])
}
