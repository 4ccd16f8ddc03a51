//! Stands in for the list of public CAs that sqlx is built with.
//!
//! sqlx adds the CA of a database's URL to that list, where psql and mysql trust it alone. With `verify-ca`, which
//! checks no name, any public certificate would then pass for the database's. So the list is empty, and
//! `store/connect.rs` passes every CA that is to be trusted.

pub const TLS_SERVER_ROOTS: &[rustls_pki_types::TrustAnchor<'static>] = &[];
