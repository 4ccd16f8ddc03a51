//! How far a node has got in adding a key's counts under single overrides to the count that all plans share.

use super::SharedKey;
use crate::limit::{Amount, Micros};

#[derive(Default)]
pub struct Carry {
    /// When to read those counts again, on the steady clock. `None` until they have been read once.
    pub due: Option<Micros>,
    /// What they came to then.
    pub total: Amount,
    /// Redis was down at first, so what the disk said of them was counted in the node's share.
    pub is_in_share: bool,
}

impl SharedKey {
    pub fn carry(&mut self) -> &mut Carry {
        self.carry.get_or_insert_default()
    }
}
