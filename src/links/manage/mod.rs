//! Creating, editing, deleting and listing links.
//!
//! [`create`] checks a [`draft`], asks the operator's [`scanner`] about it, and has [`insert`] store it. [`edit`] changes
//! or deletes a stored link, [`list`] reads and searches, and [`qr`] draws a link's QR code.

pub mod create;
pub mod draft;
pub mod edit;
pub mod insert;
pub mod list;
pub mod qr;
mod scanner;

use crate::store::Link;

/// The way that a link comes in.
#[derive(Clone, Copy, PartialEq)]
pub enum CreateSource {
    Admin,
    Public,
    Import,
}

pub struct Created {
    pub link: Link,
    /// `false` when a link that was already there is handed back.
    pub is_new: bool,
}
