//! Puts the members far apart, by delaying every packet between them.

use std::net::{Ipv4Addr, UdpSocket};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::ensure;

use super::World;
use crate::lab::{PATIENCE, Process, Result, Run, eventually};

/// The members are near again once it is dropped.
pub struct Distance<'a> {
    world: &'a World,
    detour: Arc<Process>,
}

impl World {
    /// Each packet takes half the round trip, and up to `jitter` more. None overtakes another.
    pub async fn spread_out(&self, round_trip: Duration, jitter: Duration) -> Result<Distance<'_>> {
        let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
        // The threads end once the detour has.
        socket.set_read_timeout(Some(PATIENCE))?;
        let mut detour = self.site.script();
        detour.args(["detour", &socket.local_addr()?.to_string()]);
        let detour = self.lab.spawn("detour", &mut detour)?;

        let (outlet, (on_the_way, arriving)) = (socket.try_clone()?, mpsc::channel());
        thread::spawn(move || {
            let mut packet = vec![0; 1 << 16];
            while let Ok((length, from)) = socket.recv_from(&mut packet) {
                let due = Instant::now() + round_trip / 2 + jitter.mul_f64(rand::random());
                let _ = on_the_way.send((due, packet[..length].to_vec(), from));
            }
        });
        thread::spawn(move || {
            for (due, packet, to) in arriving {
                thread::sleep(due.saturating_duration_since(Instant::now()));
                let _ = outlet.send_to(&packet, to);
            }
        });

        let (first, last) = (&self.nodes[0], &self.nodes[self.nodes.len() - 1]);
        eventually("packets to be delayed", PATIENCE, async || {
            let connect = format!("exec 3<>/dev/tcp/{}/6443", first.address);
            let started = Instant::now();
            last.command("bash").args(["-c", &connect]).run().await?;
            let route = last.command("ip").arg("route").run().await?;
            ensure!(route.contains("via 10.200.0.254") && started.elapsed() >= round_trip);
            Ok(())
        })
        .await?;
        Ok(Distance {
            world: self,
            detour,
        })
    }
}

impl Drop for Distance<'_> {
    fn drop(&mut self) {
        let _ = self.world.site.script().arg("reroute").output();
        self.detour.kill();
    }
}
