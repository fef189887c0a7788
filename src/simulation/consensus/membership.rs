//! Founding, joining, replacing, removing and recovering.

use super::ms;
use super::world::{Api, World};
use crate::consensus::internals::Request;
use crate::consensus::metrics::Refusal;
use crate::consensus::{Format, Notice, RequestError, Role};
use crate::names::Epoch;

#[test]
fn nothing_is_founded_until_every_member_has_spoken_and_then_above_every_epoch() {
    let mut world = World::new(1, 3);
    world.members[2].epoch_floor = Epoch(7);
    world.start(0);
    world.start(1);
    world.run_for(ms(20_000));
    for member in [0, 1] {
        assert_eq!(world.status(member).role, Role::Joining);
        let awaited = Notice::AwaitingMembers([world.name(2)].into());
        assert_eq!(world.status(member).notices, [awaited]);
    }
    world.start(2);
    assert!(world.until("the group is whole", World::is_whole) < ms(1500));
    assert_eq!(world.commit(1).epoch, Epoch(8));
}

#[test]
fn founders_whose_lists_differ_say_so_and_found_nothing() {
    let mut world = World::new(1, 3);
    world.members[1].peers = vec![0, 1];
    world.start_all();
    world.run_for(ms(20_000));
    assert!(world.everybody().all(|it| world.stored_id(it).is_none()));
    assert_eq!(
        world.status(0).notices[0].to_string(),
        "no group is founded, because b is configured with the members a, b and this one with \
         a, b, c; give every member the same peers"
    );
    world.members[1].peers.push(2);
    world.restart(1);
    world.settle();
}

#[test]
fn a_founder_that_loses_its_state_joins_and_does_not_found_again() {
    for seed in 0..10 {
        let mut world = World::new(seed, 3);
        // Every hello from before the founding comes again, some of them after the loss.
        world.network.echo = 1.0;
        world.start_all();
        world.settle();
        world.network.echo = 0.0;
        world.destroy(0);
        world.start(0);
        world.settle();
        assert_eq!(world.safety.groups.len(), 1);
    }
}

/// Crashes each member in turn before each write or message of `story`, until one comes through.
fn crash_everywhere(story: impl Fn(&mut World, &dyn Fn(&mut World))) {
    for victim in 0..3 {
        let mut points = 0;
        loop {
            let mut world = World::new(1, 3);
            world.network.encodes = false;
            story(&mut world, &|world| {
                world.members[victim].fuse = Some(points)
            });
            world.until("the group is whole", World::is_whole);
            let was_spared = world.members[victim].fuse.take().is_some();
            world.settle();
            assert_eq!(world.safety.groups.len(), 1, "{victim} crashed at {points}");
            if was_spared {
                break;
            }
            points += 1;
        }
        assert!(points >= 5, "{victim} could crash at only {points} points");
    }
}

#[test]
fn one_group_forms_whoever_crashes_at_any_point_of_founding_and_joining() {
    crash_everywhere(|world, arm| {
        arm(world);
        world.start_all();
    });
}

#[test]
fn a_member_is_replaced_whoever_crashes_at_any_point_of_it() {
    crash_everywhere(|world, arm| {
        world.start_all();
        world.settle();
        world.destroy(2);
        arm(world);
        world.start(2);
    });
}

#[test]
fn a_member_whose_state_is_lost_or_restored_rejoins_under_a_new_id() {
    for case in [
        "head deleted",
        "all deleted",
        "restored",
        "restored in place",
    ] {
        for (is_leader, is_restarted) in [(false, true), (false, false), (true, true)] {
            // A leader's state rolled back in place is the one loss that nobody can see.
            if is_leader && case == "restored in place" {
                continue;
            }
            let mut world = World::formed(1, 3);
            let member = world.roles::<2>()[usize::from(!is_leader)];
            let (backup, old_id) = (world.members[member].disk.clone(), world.stored_id(member));
            world.commit(5);
            let disk = &mut world.members[member].disk;
            match case {
                "head deleted" => disk.delete_head(),
                "all deleted" => disk.restore(&Default::default()),
                "restored" => disk.restore(&backup),
                _ => *disk = backup,
            }
            if is_restarted {
                world.restart(member);
            }
            world.until(case, |it| {
                it.stored_id(member).is_some_and(|id| Some(id) != old_id)
            });
            world.settle();
            assert_eq!(world.safety.groups.len(), 1, "{case}");
        }
    }
}

#[test]
fn a_member_that_has_forgotten_its_vote_elects_nobody() {
    let mut world = World::formed(1, 3);
    let [leader, forgetful, behind] = world.roles();
    let backup = world.members[forgetful].disk.clone();
    world.isolate(behind);
    world.commit(1);
    world.kill(leader);
    world.members[forgetful].disk.restore(&backup);
    world.restart(forgetful);
    world.mend_links();
    // Together these two are a majority, and neither has the last command.
    assert!(!world.reaches(|world| world.leader().is_some()));
    world.start(leader);
    world.settle();
}

#[test]
fn one_member_grows_to_three_and_five_with_no_outage() {
    let mut world = World::new(1, 5);
    for size in [1, 3, 5] {
        let running = world
            .everybody()
            .filter(|it| world.members[*it].active.is_some());
        for member in running.collect::<Vec<_>>() {
            world.members[member].peers = (0..size).collect();
            world.restart(member);
            world.until("it is back", |world| world.status(member).caught_up);
        }
        for member in 0..size {
            world.members[member].peers = (0..size).collect();
            world.restart_after(ms(0), member);
        }
        world.commit(1);
        for _ in 0..40 {
            let began = world.now;
            world.commit(1);
            assert!(world.now - began <= ms(60), "{:?}", world.now - began);
            world.run_for(ms(20));
        }
        assert_eq!(world.status(0).voters.len(), size);
    }
    world.settle();
}

#[test]
fn a_removed_member_stays_out_until_it_is_readmitted() {
    // The leader or a follower, at the request of itself or of another.
    for (target, asked) in [(0, 0), (0, 1), (1, 0), (1, 1), (1, 2)] {
        let mut world = World::formed(1, 3);
        let roles: [_; 3] = world.roles();
        let (target, stays) = (roles[target], roles[2]);
        let name = world.name(target);
        assert_eq!(
            world.request(roles[asked], Request::Remove(name.clone())),
            Ok(())
        );
        world.until("it forgets its state", |it| it.stored_id(target).is_none());
        world.restart(target);
        world.run_for(ms(5000));
        assert_eq!(world.status(target).notices, [Notice::Removed]);
        assert!(world.members[target].disk.chunks.is_empty());
        let status = world.status(stays);
        assert_eq!((status.voters.len(), status.learners.len()), (2, 0));
        assert_eq!(status.removed, [name.clone()].into());
        assert_eq!(world.request(stays, Request::Readmit(name)), Ok(()));
        world.settle();
    }
}

#[test]
fn a_request_that_cannot_be_met_says_why() {
    let mut world = World::formed(1, 3);
    let [leader, follower, dead] = world.roles();
    let [living, gone, stranger] = [world.name(follower), world.name(dead), "z".parse().unwrap()];
    world.kill(dead);
    world.run_for(ms(2000));
    for (request, error) in [
        (
            Request::Remove(stranger.clone()),
            RequestError::NotAMember(stranger.clone()),
        ),
        (
            Request::Readmit(stranger.clone()),
            RequestError::NotAMember(stranger.clone()),
        ),
        (
            Request::Transfer(stranger.clone()),
            RequestError::NotAMember(stranger),
        ),
        (
            Request::Transfer(gone.clone()),
            RequestError::Unreachable(gone.clone()),
        ),
        (
            Request::Remove(living.clone()),
            RequestError::QuorumAtRisk(living),
        ),
        (
            Request::Recover(Epoch(0)),
            RequestError::HasLeader(world.name(leader)),
        ),
    ] {
        for asked in [leader, follower] {
            assert_eq!(world.request(asked, request.clone()), Err(error.clone()));
        }
    }
    world.kill(leader);
    world.run_for(ms(10));
    assert_eq!(
        world.request(follower, Request::Remove(gone)),
        Err(RequestError::NoLeader)
    );

    let mut alone = World::formed(1, 1);
    let last = Err(RequestError::LastVoter(alone.name(0)));
    assert_eq!(alone.request(0, Request::Remove(alone.name(0))), last);
}

#[test]
fn recovery_keeps_what_the_survivor_did_not_know_to_be_committed() {
    let mut world = World::formed(1, 3);
    let [leader, survivor, third] = world.roles();
    let call = world.propose(world.replica(leader).id);
    world.run_for(ms(1));
    world.cut(leader, survivor);
    world.until("it is committed", |world| {
        world.proposed.contains_key(&call)
    });
    let mark = world.replica(leader).window.mark;
    assert_ne!(world.replica(survivor).window.mark, mark);
    world.destroy(leader);
    world.destroy(third);
    world.run_for(ms(3000));

    assert_eq!(world.request(survivor, Request::Recover(Epoch(4))), Ok(()));
    assert_eq!(world.replica(survivor).window.mark, mark);
    world.restart(survivor);
    assert_eq!(world.commit(1).epoch, Epoch(5));
    world.mend_links();
    world.start_all();
    world.settle();
}

#[test]
fn a_group_that_meets_its_own_successor_stands_down_and_joins_it() {
    let mut has_refused_the_old_leader = false;
    for seed in 1..=20 {
        let mut world = World::formed(seed, 3);
        let [_, survivor, _] = world.roles();
        world.isolate(survivor);
        world.run_for(ms(3000));
        assert_eq!(world.request(survivor, Request::Recover(Epoch(0))), Ok(()));
        let successor = world.status(survivor).group;
        world.mend_links();
        world.until("all vote in the successor", |it| {
            let mut statuses = it.everybody().map(|member| it.status(member));
            statuses
                .all(|it| it.group == successor && it.voters.len() == 3 && it.notices.is_empty())
        });
        has_refused_the_old_leader |= world.members[survivor]
            .refused
            .contains(&Refusal::OtherGroup);
    }
    assert!(has_refused_the_old_leader);
}

#[test]
fn two_groups_of_which_neither_descends_from_the_other_never_merge_and_say_so() {
    let mut world = World::formed(1, 3);
    let [lost, leader, rebel] = world.roles();
    world.isolate(lost);
    world.isolate(rebel);
    world.run_for(ms(3000));
    for member in [leader, rebel] {
        assert_eq!(world.request(member, Request::Recover(Epoch(0))), Ok(()));
    }
    world.mend_links();
    world.isolate(lost);
    world.run_for(ms(10_000));
    for (member, other) in [(leader, rebel), (rebel, leader)] {
        let theirs = world.status(other);
        let notice = Notice::OtherGroup {
            peer: world.name(other),
            group: theirs.group.unwrap(),
            epoch: theirs.epoch,
        };
        assert!(world.status(member).notices.contains(&notice));
        assert_eq!(world.status(member).role, Role::Leader);
    }

    // The remedy that the notice gives.
    world.members[rebel].disk.delete_head();
    world.until("the rebel joins", |it| it.status(leader).voters.len() == 2);
    world.mend_links();
    world.settle();
    world.until("the notice goes", |it| it.status(leader).notices.is_empty());
}

#[test]
fn a_member_without_an_address_is_named() {
    let mut world = World::formed(1, 3);
    world.members[0].peers = vec![0, 1];
    world.restart(0);
    world.run_for(ms(500));
    assert_eq!(world.status(0).notices, [Notice::NoAddress(world.name(2))]);
}

#[test]
fn a_new_format_is_allowed_only_while_every_member_reads_it() {
    let mut world = World::formed(1, 3);
    for (member, reads, allowed) in [(0, 2, 1), (1, 3, 1), (2, 2, 2), (1, 1, 1)] {
        world.members[member].format = Format(reads);
        world.restart(member);
        world.run_for(ms(3000));
        for member in world.everybody() {
            assert_eq!(world.status(member).format(), Format(allowed));
        }
    }
}

#[test]
fn a_superseded_replica_cannot_vouch_that_its_member_has_no_state() {
    let mut world = World::new(1, 3);
    let predecessor = world.start(2);
    world.run_for(ms(100));
    world.freeze(predecessor);
    world.start(2);
    world.start_all();
    world.until("all vote", |it| it.status(2).voters.len() == 3);

    world.destroy(0);
    world.destroy(1);
    world.freeze(world.replica(2).id);
    world.members[2].api = Api::Down;
    world.thaw(predecessor);
    world.start_all();
    world.run_for(ms(10_000));
    assert_eq!(world.stored_id(0), None, "a second group was founded");
}

#[test]
fn members_that_were_each_without_state_but_never_together_found_nothing() {
    let mut world = World::formed(1, 3);
    for member in [0, 1] {
        assert_eq!(
            world.request(2, Request::Remove(world.name(member))),
            Ok(())
        );
        world.until("it forgets its state", |it| it.stored_id(member).is_none());
    }
    // The last that the first member hears of the second is that it has no state.
    assert_eq!(world.request(2, Request::Readmit(world.name(1))), Ok(()));
    world.until("it is admitted", |it| !it.status(2).learners.is_empty());
    world.cut(1, 0);
    world.until("it votes", |it| it.status(1).voters.len() == 2);
    assert_eq!(world.request(1, Request::Remove(world.name(2))), Ok(()));
    world.run_for(ms(10_000));
    assert_eq!(world.stored_id(0), None, "a second group was founded");
}
