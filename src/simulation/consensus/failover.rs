//! Who leads after each kind of trouble, and how soon. The timers are 100 ms and 1 s.

use std::time::Duration;

use rand::Rng;

use super::ms;
use super::world::{Api, HEARTBEAT, World};
use crate::consensus::internals::{Input, Request};
use crate::consensus::{MAX_COMMAND_BYTES, Notice, ProposeError, Role};

/// The longest that it takes, over many seeds, from `fault` until a new leader has committed.
fn worst_failover(size: usize, one_way: Duration, fault: fn(&mut World, usize)) -> Duration {
    let failover = |seed| {
        let mut world = World::formed(seed, size);
        world.network.delay = one_way..=one_way;
        let phase = world.rng.random_range(ms(500)..ms(600));
        world.run_for(phase);
        let [leader] = world.roles();
        fault(&mut world, leader);
        world.until_replaced(leader)
    };
    (0..20).map(failover).max().unwrap()
}

#[test]
fn a_lost_leader_is_replaced_without_a_random_wait() {
    let kill: fn(&mut World, usize) = World::kill;
    let freeze = |world: &mut World, it| world.freeze(world.replica(it).id);
    let stop = |world: &mut World, it| world.give(world.replica(it).id, Input::Stop);
    for (case, size, one_way, fault, limit) in [
        ("killed", 3, 1, kill, 60),
        ("killed, of five", 5, 1, kill, 60),
        ("killed, far apart", 3, 75, kill, 600),
        ("frozen", 3, 1, freeze, 1060),
        ("frozen, of five", 5, 1, freeze, 1060),
        ("frozen, far apart", 3, 75, freeze, 1600),
        ("stopped politely", 3, 1, stop, 60),
    ] {
        let worst = worst_failover(size, ms(one_way), fault);
        assert!(worst <= ms(limit), "{case}: {worst:?}");
    }
}

#[test]
fn a_leader_that_stops_hands_over_to_a_member_that_answers() {
    for silent in 1..=2 {
        let mut world = World::formed(1, 5);
        let roles: [_; 3] = world.roles();
        world.freeze(world.replica(roles[silent]).id);
        world.run_for(ms(500));
        world.give(world.replica(roles[0]).id, Input::Stop);
        let took = world.until("it ends", |it| it.members[roles[0]].active.is_none());
        assert!(took < HEARTBEAT, "{took:?}");
        assert!(world.until_replaced(roles[0]) < HEARTBEAT);
    }
}

#[test]
fn a_member_that_leads_again_commits_again_but_not_for_its_old_term() {
    let mut world = World::formed(1, 3);
    let [first, second, third] = world.roles();
    let old_term = world.status(first).term;
    for (asked, transferee) in [(third, second), (first, first)] {
        assert_eq!(
            world.request(asked, Request::Transfer(world.name(transferee))),
            Ok(())
        );
        world.commit(1);
        assert_eq!(world.leader(), Some(transferee));
    }
    let command = world.replica(first).window.command(0);
    world.give(
        world.replica(first).id,
        Input::Propose(0, old_term, command),
    );
    assert_eq!(world.proposed[&0], Err(ProposeError::NotLeader));
}

#[test]
fn a_command_that_is_empty_or_too_large_is_refused() {
    let mut world = World::formed(1, 1);
    for size in [0, MAX_COMMAND_BYTES + 1] {
        let proposal = Input::Propose(0, world.status(0).term, vec![0; size].into());
        world.give(world.replica(0).id, proposal);
        assert_eq!(world.proposed[&0], Err(ProposeError::Size(size)));
    }
}

#[test]
fn a_leader_that_is_cut_off_steps_down_and_fails_its_proposals() {
    let mut world = World::formed(1, 3);
    let [leader] = world.roles();
    world.isolate(leader);
    let call = world.propose(world.replica(leader).id);
    let took = world.until("it gives up", |it| it.proposed.contains_key(&call));
    assert_eq!(world.proposed[&call], Err(ProposeError::Deposed));
    assert!(took <= 2 * world.election_timeout, "{took:?}");
    assert!(!world.status(leader).caught_up);
    world.mend_links();
    world.settle();
}

#[test]
fn a_follower_that_stops_hearing_the_leader_disturbs_nobody() {
    let mut world = World::formed(1, 3);
    let [leader, deaf, other] = world.roles();
    let term = world.status(leader).term;
    world.cut(leader, deaf);
    for _ in 0..10 {
        world.run_for(ms(1000));
        let began = world.now;
        let revision = world.commit(1);
        world.until("it is applied", |it| {
            it.replica(other).window.mark.revision == revision
        });
        assert!(world.now - began <= ms(40));
    }
    assert_eq!(
        (world.leader(), world.status(leader).term),
        (Some(leader), term)
    );
    assert_eq!(world.status(deaf).leader, None);
    let lag = |member| world.replica(leader).core.lag(&world.name(member));
    assert_eq!((lag(deaf), lag(other)), (Some(10), Some(0)));
}

#[test]
fn one_cut_link_and_one_restart_depose_nobody() {
    for seed in 0..10 {
        let mut world = World::formed(seed, 3);
        let [leader, cut_off, restarted] = world.roles();
        let term = world.status(leader).term;
        world.sever(leader, cut_off);
        world.run_for(ms(1100));
        // The leader's connection to the new replica is slower to come up than the other's.
        world.cut(leader, restarted);
        world.restart(restarted);
        world.run_for(ms(500));
        world.members[leader].cut_from &= !(1 << restarted);
        world.run_for(ms(3000));
        assert_eq!(
            (world.leader(), world.status(leader).term),
            (Some(leader), term)
        );
    }
}

#[test]
fn a_leader_that_can_receive_but_not_send_is_replaced() {
    let mut world = World::formed(1, 3);
    let [leader, second, third] = world.roles();
    world.cut(leader, second);
    world.cut(leader, third);
    world.until_replaced(leader);
    world.commit(3);
    assert_ne!(world.status(leader).role, Role::Leader);
}

#[test]
fn a_leader_of_five_that_keeps_one_link_is_replaced() {
    for others_are_linked in [true, false] {
        let mut world = World::formed(1, 5);
        let [leader, hub, far @ ..]: [_; 5] = world.roles();
        for member in far {
            world.sever(leader, member);
            for other in far.into_iter().filter(|_| !others_are_linked) {
                world.sever(member, other);
            }
        }
        world.until_replaced(leader);
        world.commit(3);
        assert!(others_are_linked || world.leader() == Some(hub));
    }
}

#[test]
fn a_survivor_goes_on_from_the_latest_command_when_the_leaders_cluster_is_destroyed() {
    for seed in 0..5 {
        let mut world = World::formed(seed, 3);
        let [leader, behind, current] = world.roles();
        world.cut(leader, behind);
        let last = world.commit(3);
        let mark = world.replica(leader).window.mark;
        world.destroy(leader);
        world.until_replaced(leader);
        assert_eq!(world.leader(), Some(current));
        assert_eq!(world.replica(current).window.mark, mark);
        assert!(world.commit(1) > last);
    }
}

#[test]
fn a_leader_whose_api_server_fails_hands_over_even_at_rest() {
    for (case, is_busy) in [("with a write to make", true), ("at rest", false)] {
        let mut world = World::formed(1, 3);
        let [leader] = world.roles();
        world.members[leader].api = Api::Down;
        if is_busy {
            world.propose(world.replica(leader).id);
        }
        let took = world.until_replaced(leader);
        assert!(
            took <= ms(if is_busy { 2200 } else { 7200 }),
            "{case}: {took:?}"
        );
        world.commit(2);
        let status = world.status(leader);
        assert!(!status.caught_up, "{case}");
        assert_eq!(
            status.notices,
            [Notice::StorageFailing("connection reset".into())]
        );
        world.members[leader].api = Api::Healthy;
        world.settle();
    }
}

#[test]
fn a_leader_does_not_count_followers_that_cannot_store() {
    let mut world = World::formed(1, 3);
    let [leader, second, third] = world.roles();
    world.members[second].api = Api::Down;
    world.members[third].api = Api::Down;
    world.propose(world.replica(leader).id);
    world.until("nobody claims a leader", |world| {
        world
            .everybody()
            .all(|it| world.status(it).leader.is_none())
    });
    world.members[second].api = Api::Healthy;
    world.commit(1);
}

#[test]
fn heartbeats_do_not_wait_for_writes_slower_than_the_election_timeout() {
    let mut world = World::formed(1, 3);
    let [leader] = world.roles();
    let term = world.status(leader).term;
    for member in &mut world.members {
        member.api = Api::Slow(ms(1500));
    }
    world.commit(20);
    assert_eq!(
        (world.leader(), world.status(leader).term),
        (Some(leader), term)
    );
}

#[test]
fn ten_minutes_on_long_and_jittery_links_cause_no_election_and_no_write() {
    let mut world = World::formed(1, 3);
    world.run_for(ms(1000));
    world.network.encodes = false;
    world.network.delay = ms(40)..=ms(110);
    let observe = |world: &World| {
        let members = world.everybody();
        Vec::from_iter(members.map(|it| (world.status(it).clone(), world.members[it].disk.writes)))
    };
    let before = observe(&world);
    world.run_for(Duration::from_secs(600));
    assert_eq!(observe(&world), before);
}
