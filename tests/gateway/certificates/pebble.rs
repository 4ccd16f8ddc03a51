//! Pebble, a real ACME server, and a client that trusts only what it issues.

use std::io::{Read, Write};
use std::process::Command;
use std::sync::Arc;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use serde_json::json;
use tempfile::TempDir;

use crate::support::*;
use crate::upstreams::registries::{Dnsmasq, Server};

/// To it, the names under `shop.test` are this machine, and there are no others.
pub struct Pebble {
    server: Option<Server>,
    port: u16,
    management_port: u16,
    dns: Dnsmasq,
    directory: TempDir,
}

impl Pebble {
    /// It makes its challenges to `challenge_port`, of either kind.
    pub fn start(challenge_port: u16) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let own = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let path = |name| directory.path().join(name);
        let port = free_port();
        let management_port = free_port();
        let config = json!({"pebble": {
            "listenAddress": format!("127.0.0.1:{port}"),
            "managementListenAddress": format!("127.0.0.1:{management_port}"),
            "certificate": path("own.crt"),
            "privateKey": path("own.key"),
            "httpPort": challenge_port,
            "tlsPort": challenge_port,
        }});
        std::fs::write(path("own.crt"), own.cert.pem()).unwrap();
        std::fs::write(path("own.key"), own.signing_key.serialize_pem()).unwrap();
        std::fs::write(path("pebble.json"), config.to_string()).unwrap();
        let mut pebble = Self {
            server: None,
            port,
            management_port,
            dns: Dnsmasq::start(&["address=/shop.test/127.0.0.1"]),
            directory,
        };
        pebble.restart();
        pebble
    }

    pub fn stop(&mut self) {
        self.server = None;
    }

    /// It then has a new root, and knows no account.
    pub fn restart(&mut self) {
        self.stop();
        let mut command = Command::new("pebble");
        command
            .arg("-config")
            .arg(self.directory.path().join("pebble.json"))
            .args(["-dnsserver", &format!("127.0.0.1:{}", self.dns.port)])
            .env_clear()
            .env("PATH", std::env::var("PATH").unwrap())
            .env("PEBBLE_VA_NOSLEEP", "1")
            .env("PEBBLE_AUTHZREUSE", "0")
            .env("PEBBLE_WFE_NONCEREJECT", "0");
        self.server = Some(Server::start(&mut command, self.port));
    }

    /// The section `acme`, with `more` keys. No test may leave `directory` out, since the default is a real issuer.
    pub fn section(&self, more: &str) -> String {
        let authority = self.directory.path().join("own.crt");
        format!(
            "{{directory: 'https://127.0.0.1:{}/dir', trust-certificate: {authority:?}, email: ops@shop.test, {more}}}",
            self.port
        )
    }

    pub fn client(&self) -> Client {
        let call = format!(
            "-s --noproxy * --cacert own.crt https://127.0.0.1:{}/roots/0",
            self.management_port
        );
        let mut root = None;
        until("pebble gives its root", || {
            let pem = tool(self.directory.path(), "curl", &call);
            root = CertificateDer::from_pem_slice(pem.as_bytes()).ok();
            root.is_some()
        });
        let mut roots = RootCertStore::empty();
        roots.add(root.unwrap()).unwrap();
        let provider = rustls::crypto::aws_lc_rs::default_provider();
        let mut config = ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth();
        config.resumption = rustls::client::Resumption::disabled();
        Client(Arc::new(config))
    }
}

pub struct Client(Arc<ClientConfig>);

impl Client {
    /// The certificate of a new connection, if it is valid for `name` and a request on it gets a 200.
    pub fn visit(&self, gateway: &Gateway, name: &str) -> Option<Vec<u8>> {
        let connection = ClientConnection::new(self.0.clone(), name.to_owned().try_into().unwrap());
        let mut stream = StreamOwned::new(connection.unwrap(), gateway.connect().0.into_inner());
        let request = format!("GET / HTTP/1.1\r\nHost: {name}\r\n\r\n");
        stream.write_all(request.as_bytes()).ok()?;
        let mut start = [0; 12];
        stream.read_exact(&mut start).ok()?;
        (&start == b"HTTP/1.1 200").then(|| stream.conn.peer_certificates().unwrap()[0].to_vec())
    }

    /// Waits until all of `gateways` show one certificate that is not `old`.
    #[track_caller]
    pub fn await_new(&self, gateways: &[&Gateway], name: &str, old: &[u8]) -> Vec<u8> {
        let mut shown = Vec::new();
        until(&format!("{name} has a new certificate"), || {
            shown = Vec::from_iter(gateways.iter().map(|gateway| self.visit(gateway, name)));
            shown.dedup();
            matches!(&shown[..], [Some(only)] if only != old)
        });
        shown.remove(0).unwrap()
    }
}
