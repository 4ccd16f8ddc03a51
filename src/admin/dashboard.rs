//! The dashboard's files.

use axum::Router;

pub fn routes() -> Router {
    Router::new()
}
