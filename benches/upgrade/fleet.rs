//! Gateways that start as the old build, and are replaced one at a time.

use std::net::TcpStream;
use std::path::Path;

use rustix::process::Signal;
use serde_json::Value;

use crate::support::*;

const PLANS: &str = " by: ";
const PLANS_APART: &str = " count-apart: true, by: ";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Way {
    Takeover,
    RollingRestart,
}

/// A gateway's ports, which outlive its process.
#[derive(Clone, Copy)]
pub struct Address {
    pub port: u16,
    pub admin_port: u16,
}

impl Address {
    pub fn of(node: &Gateway) -> Self {
        Self {
            port: node.port,
            admin_port: node.admin_port,
        }
    }

    pub fn get(self, target: &str, headers: &[&str]) -> Message {
        call(self.port, &format!("GET {target}"), headers, "")
    }

    pub fn admin(self, method_and_target: &str, body: &Value) -> Message {
        let headers = [
            "Authorization: Bearer open-sesame",
            "Content-Type: application/json",
        ];
        call(
            self.admin_port,
            method_and_target,
            &headers,
            &body.to_string(),
        )
    }
}

/// One request on a new connection. Its status is 0 if there was no response.
fn call(port: u16, method_and_target: &str, headers: &[&str], body: &str) -> Message {
    let response = TcpStream::connect(("127.0.0.1", port))
        .ok()
        .and_then(|stream| {
            Connection::over(stream)
                .begin(method_and_target, headers, body)
                .try_read()
        });
    response.unwrap_or_default()
}

pub fn start_old(program: &Path, yaml: &str) -> Gateway {
    let ports = format!(
        "server.port: {}\nadmin.port: {}\n",
        free_port(),
        free_port()
    );
    Gateway::start_program(program, |directory, _| {
        std::fs::write(
            directory.join("gateway.yaml"),
            Gateway::file(&(ports + yaml)),
        )
        .unwrap();
    })
}

fn edit_file(node: &Gateway, from: &str, to: &str) {
    let path = node.path("gateway.yaml");
    let text = std::fs::read_to_string(&path).unwrap();
    std::fs::write(path, text.replace(from, to)).unwrap();
}

/// The changelog's last step.
pub fn join_plans(node: &Gateway) {
    edit_file(node, PLANS_APART, PLANS);
    assert_eq!(node.admin("POST /api/reload", "").status, 200);
}

/// As the changelog says, the new gateway counts plans as the old ones do.
pub fn replace(node: &mut Gateway, way: Way) {
    edit_file(node, PLANS, PLANS_APART);
    if way == Way::Takeover {
        assert_eq!(node.hand_over(), Some(0));
        return;
    }
    node.signal(Signal::TERM);
    assert_eq!(node.exit_code(), Some(0));
    node.restart();
}
