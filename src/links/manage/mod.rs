//! Creating, editing, deleting and listing links.
//!
//! [`create`] checks a [`draft`], asks the operator's [`scanner`] about it, and has [`insert`] store it. [`edit`] changes
//! or deletes a stored link, and [`bulk`] many. [`list`] reads and searches, with help from the [`indexer`], and [`qr`]
//! draws a link's QR code.

mod body;
pub mod bulk;
pub mod create;
pub mod draft;
pub mod edit;
pub mod indexer;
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
