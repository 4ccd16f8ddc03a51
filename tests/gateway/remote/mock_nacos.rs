//! Nacos 3's client API, on a server that has dropped version 1.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use serde_json::json;

use crate::support::*;

pub struct MockNacos {
    pub backend: Backend,
    /// By `GROUP/DATA_ID`.
    documents: Arc<Mutex<HashMap<String, String>>>,
    is_down: Arc<AtomicBool>,
}

impl MockNacos {
    pub fn start() -> Self {
        let documents = Arc::<Mutex<HashMap<String, String>>>::default();
        let is_down = Arc::new(AtomicBool::new(false));
        let stored = documents.clone();
        let fails = is_down.clone();
        let backend = Backend::new(move |request, connection| {
            if fails.load(Ordering::Relaxed) {
                connection.answer(503, "");
                return;
            }
            let Some(query) = request.target().strip_prefix("/nacos/v3/client/cs/config?") else {
                connection.answer(404, r#"{"status":404,"error":"Not Found"}"#);
                return;
            };
            let query: HashMap<_, _> = form_urlencoded::parse(query.as_bytes()).collect();
            let key = format!("{}/{}", query["groupName"], query["dataId"]);
            let body = match stored.lock().unwrap().get(&key) {
                Some(text) => json!({"code": 0, "message": "success", "data": {"content": text}}),
                None => json!({"code": 20004, "message": "resource not found", "data": null}),
            };
            connection.answer(200, &body.to_string());
        });
        Self {
            backend,
            documents,
            is_down,
        }
    }

    pub fn with(data_id: &str, text: &str) -> Self {
        let nacos = Self::start();
        nacos.publish(data_id, text);
        nacos
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.backend.port)
    }

    /// A file that imports from it.
    pub fn file(&self, imports: &str) -> String {
        let address = self.address();
        format!(
            "spring.cloud.nacos.config.server-addr: {address}\nspring.config.import: {imports}\n"
        )
    }

    pub fn publish(&self, data_id: &str, text: &str) {
        let key = format!("DEFAULT_GROUP/{data_id}");
        self.documents.lock().unwrap().insert(key, text.to_owned());
    }

    pub fn lose_everything(&self) {
        self.documents.lock().unwrap().clear();
    }

    pub fn set_down(&self, is_down: bool) {
        self.is_down.store(is_down, Ordering::Relaxed);
    }
}
