//! The calls that count against the limit. One that has lasted far longer than usual gives its slot back, so long
//! polls and uploads cannot use the limit up.

use std::collections::VecDeque;

use super::call::Seconds;

#[derive(Default)]
pub struct Slots {
    /// When each recent call began, or `None` once it has ended.
    started: VecDeque<Option<Seconds>>,
    /// The number of the first of them.
    first: u64,
    taken: usize,
}

impl Slots {
    pub fn taken(&self) -> f64 {
        self.taken as f64
    }

    /// Returns the call's number. One that is known to be long takes no slot.
    pub fn take(&mut self, is_long: bool, now: Seconds) -> u64 {
        let number = self.first + self.started.len() as u64;
        if is_long {
            self.started.push_back(None);
        } else {
            self.started.push_back(Some(now));
            self.taken += 1;
        }
        number
    }

    pub fn release(&mut self, number: u64) {
        let slot = number
            .checked_sub(self.first)
            .and_then(|index| self.started.get_mut(index as usize));
        if slot.and_then(Option::take).is_some() {
            self.taken -= 1;
        }
    }

    pub fn expire(&mut self, started_before: Seconds) {
        while let Some(slot) = self
            .started
            .pop_front_if(|slot| slot.is_none_or(|started| started < started_before))
        {
            self.first += 1;
            if slot.is_some() {
                self.taken -= 1;
            }
        }
    }
}
