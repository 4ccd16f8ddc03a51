//! What a node can tell about the fleet's use of a key between two calls to Redis.

use super::algorithm::Room;

/// The fleet's use of a key, as Redis last reported it.
#[derive(Default)]
pub struct Seen {
    pub used: f64,
    pub left: f64,
    /// On this node's clock: when that was, when one more is free, and when all is.
    pub at: f64,
    pub next_at: f64,
    pub clear_at: f64,
    pub redis_time: f64,
}

impl Seen {
    /// Takes account of an amount that is on its way back to Redis.
    pub fn give_back(&mut self, amount: f64) {
        self.clear_at = (self.clear_at - amount * self.pace()).max(self.next_at);
        (self.used, self.left) = ((self.used - amount).max(0.0), self.left + amount);
    }

    /// The time that each unit after the first takes to come back. It is exact for a bucket.
    fn pace(&self) -> f64 {
        (self.clear_at - self.next_at) / (self.used - 1.0).max(1.0)
    }

    pub fn used_at(&self, now: f64) -> f64 {
        match now {
            _ if now >= self.clear_at => 0.0,
            _ if now < self.next_at => self.used,
            _ => (self.used - 1.0 - (now - self.next_at) / self.pace()).max(0.0),
        }
    }

    /// The room with `held` in hand. The wait is until there is `wanted`, or one more than now.
    pub fn room(&self, now: f64, held: f64, wanted: f64) -> Room {
        let freed = if self.clear_at > self.at { (self.used - self.used_at(now) + 1e-6).floor() } else { 0.0 };
        let missing = (wanted - self.left - held).max(freed + 1.0);
        Room { left: self.left + held + freed, wait: (self.next_at + (missing - 1.0) * self.pace() - now).max(0.0) }
    }
}
