//! Snowflake's arithmetic: which millisecond and sequence number come next, whatever the clock does.

pub const TIME_BITS: u32 = 41;
pub const SEQUENCE_BITS: u32 = 12;
/// How far IDs may run ahead of the clock, in milliseconds: after it has stepped back, and in a burst.
pub const MAX_STEP: i64 = 10_000;
const BURST: i64 = 10;

#[derive(Debug, PartialEq)]
pub enum Pause {
    /// The sequence numbers are used up until the clock moves.
    Busy,
    /// The stored ceiling has been reached.
    NoLease,
    /// By this many milliseconds.
    ClockBehind(i64),
}

/// Times are milliseconds since the epoch.
#[derive(Default)]
pub struct Timeline {
    /// The last time and sequence number that were issued, or that another holder of the worker id may have issued.
    last: i64,
    /// Only times below it may be issued.
    pub ceiling: i64,
    clock: i64,
    /// How far ahead of the clock IDs were when it stepped back.
    allowance: i64,
}

impl Timeline {
    /// Goes on with the times from `floor` to `ceiling`, which nobody else has.
    pub fn resume(&mut self, floor: i64, ceiling: i64, now: i64) {
        self.last = self.last.max((floor << SEQUENCE_BITS) - 1);
        self.ceiling = ceiling;
        self.allowance = self.first_unused() - now;
    }

    pub fn first_unused(&self) -> i64 {
        (self.last >> SEQUENCE_BITS) + 1
    }

    /// Returns whether the clock has stepped back.
    pub fn observe(&mut self, now: i64) -> bool {
        let has_stepped = now < self.clock;
        self.clock = now;
        if has_stepped || self.first_unused() <= now {
            self.allowance = self.first_unused() - now;
        }
        has_stepped
    }

    /// The time and the sequence number, as one number.
    pub fn next(&mut self) -> Result<i64, Pause> {
        let next = (self.last + 1).max(self.clock << SEQUENCE_BITS);
        let time = next >> SEQUENCE_BITS;
        match time - self.clock {
            lead if lead > self.allowance.max(0) + BURST => Err(Pause::Busy),
            lead if lead > MAX_STEP + BURST => Err(Pause::ClockBehind(lead)),
            _ if time >= self.ceiling => Err(Pause::NoLease),
            _ => {
                self.last = next;
                Ok(next)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn at(timeline: &mut Timeline, now: i64) -> Result<(i64, i64), Pause> {
        timeline.observe(now);
        timeline
            .next()
            .map(|next| (next >> SEQUENCE_BITS, next % (1 << SEQUENCE_BITS)))
    }

    #[test]
    fn a_small_step_back_is_ridden_out_at_full_speed_and_a_large_one_is_refused_until_the_clock_is_near()
     {
        let timeline = &mut Timeline::default();
        timeline.resume(0, 200_000, 100_000);
        assert_eq!(
            [at(timeline, 100_000), at(timeline, 99_000)],
            [Ok((100_000, 0)), Ok((100_000, 1))]
        );
        assert!((99_000..99_100).all(|now| (0..4096).all(|_| at(timeline, now).is_ok())));
        assert_eq!(at(timeline, 80_000), Err(Pause::ClockBehind(20_100)));
        assert_eq!(
            [at(timeline, 95_000), at(timeline, 150_000)],
            [Ok((100_100, 2)), Ok((150_000, 0))]
        );
        assert_eq!(
            std::iter::repeat_with(|| at(timeline, 150_000)).find(Result::is_err),
            Some(Err(Pause::Busy))
        );
        assert_eq!(
            (timeline.first_unused(), at(timeline, 200_000)),
            (150_011, Err(Pause::NoLease))
        );
    }

    proptest! {
        #[test]
        fn no_number_repeats_across_clock_steps_and_crashes(steps in prop::collection::vec((-12_000..12_000_i64, prop::bool::weighted(0.2)), 1..200)) {
            let mut timeline = Timeline::default();
            let mut now = 10_000_000;
            let mut stored = 0;
            let mut highest = 0;
            for (step, crashes) in steps {
                now += step;
                timeline = if crashes { Timeline::default() } else { timeline };
                timeline.observe(now);
                match timeline.next() {
                    Ok(next) => prop_assert!(std::mem::replace(&mut highest, next) < next && next >> SEQUENCE_BITS < stored),
                    Err(Pause::NoLease) => {
                        let ceiling = stored.max(now) + 5000;
                        timeline.resume(std::mem::replace(&mut stored, ceiling), ceiling, now);
                    }
                    Err(_) => {}
                }
            }
        }
    }
}
