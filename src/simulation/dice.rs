//! Chance that depends only on what it decides.
//!
//! Drawn from one stream, a single extra draw would change everything after it, and a script would
//! no longer meet the race that it was written for. So each turn gets dice of its own.

/// SplitMix64. It is spelt out because no library promises the same draws in its next version.
pub struct Dice(u64);

impl Dice {
    pub fn of(occasion: &[u64]) -> Self {
        let mixed = (occasion.iter()).fold(0, |state, part| Self(state ^ part).roll());
        Self(mixed)
    }

    pub fn roll(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let value = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let value = (value ^ (value >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        value ^ (value >> 31)
    }

    pub fn chance(&mut self, percent: u64) -> bool {
        self.roll() % 100 < percent
    }

    pub fn pick<'a, T>(&mut self, items: &'a [T]) -> Option<&'a T> {
        items.get(self.roll().checked_rem(items.len() as u64)? as usize)
    }
}
