//! How long each thing has been going wrong, to tell a lasting fault from a passing one.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// Longer than any pause between two attempts. What is no longer attempted is forgotten.
const FORGOTTEN_AFTER: Duration = Duration::from_secs(150);

#[derive(Clone, Default)]
pub struct Troubles(Arc<Mutex<HashMap<String, Spell>>>);

struct Spell {
    first: Instant,
    last: Instant,
}

impl Spell {
    fn lasts_until(&self, now: Instant) -> bool {
        now - self.last < FORGOTTEN_AFTER
    }
}

impl Troubles {
    /// Notes one more failure, and returns the time since the first in a row.
    pub fn note(&self, what: String) -> Duration {
        let (mut spells, now) = (self.0.lock(), Instant::now());
        // Only before the map would grow, so that ten thousand notes are not as many sweeps.
        if spells.len() == spells.capacity() {
            spells.retain(|_, spell| spell.lasts_until(now));
        }
        let spell = spells.entry(what).or_insert(Spell {
            first: now,
            last: now,
        });
        if !spell.lasts_until(now) {
            spell.first = now;
        }
        spell.last = now;
        now - spell.first
    }

    pub fn end(&self, what: &str) {
        self.0.lock().remove(what);
    }
}
