//! Addresses, the PROXY protocol, and what a TLS handshake decides.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use rustls::crypto::aws_lc_rs::{self, kx_group};
use rustls::crypto::{CryptoProvider, SupportedKxGroup};
use rustls::{ClientConfig, ClientConnection, HandshakeKind, NamedGroup, StreamOwned};

use crate::support::*;

const BEHIND_A_BALANCER: &str = "server: {proxy-protocol: true, trusted-proxies: [127.0.0.1]}\n";
const VERSION_1: &[u8] = b"PROXY TCP4 192.0.2.7 192.0.2.1 5000 80\r\n";
const VERSION_2: &[u8] =
    b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x10\xc0\0\x02\x07\xc0\0\x02\x01\x13\x88\0\x50\x04\0\x01\0";

#[test]
fn every_listed_address_is_served() {
    let gateway = Gateway::start(&format!(
        "server.address: [127.0.0.1, 127.0.0.2]\n{}",
        route("no://op", "")
    ));
    let connect = |address| TcpStream::connect((address, gateway.port)).map(Connection::over);
    assert_eq!(connect("127.0.0.1").unwrap().get("/").status, 200);
    assert_eq!(connect("127.0.0.2").unwrap().get("/").status, 200);
    assert!(connect("127.0.0.3").is_err());
}

#[test]
fn the_client_is_the_one_in_the_proxy_header_whatever_it_claims() {
    let backend = Backend::saying("");
    let gateway = Gateway::start(&format!("{BEHIND_A_BALANCER}{}", route(&backend, "")));
    for header in [VERSION_1, VERSION_2] {
        let (start, rest) = header.split_at(5);
        let mut client = gateway.connect();
        client
            .send(start)
            .send(rest)
            .begin("GET /", &["X-Forwarded-For: 198.51.100.1"], "")
            .read();
        assert_eq!(backend.last().header("x-forwarded-for"), "192.0.2.7");
    }
}

#[test]
fn a_proxy_header_that_names_nobody_vouches_for_no_forwarding_header() {
    let backend = Backend::saying("");
    let gateway = Gateway::start(&format!("{BEHIND_A_BALANCER}{}", route(&backend, "")));
    gateway
        .connect()
        .send("PROXY UNKNOWN\r\n")
        .begin("GET /", &["X-Forwarded-For: 198.51.100.1"], "")
        .read();
    assert_eq!(backend.last().header("x-forwarded-for"), "127.0.0.1");
}

#[test]
fn a_trusted_proxy_must_send_the_header() {
    let gateway = Gateway::start(&format!("{BEHIND_A_BALANCER}{}", route("no://op", "")));
    assert!(gateway.connect().begin("GET /", &[], "").is_closed());
    gateway.await_log("must begin with a PROXY header");
    assert!(
        gateway
            .connect()
            .send("PROXY TCP4 nonsense\r\n")
            .begin("GET /", &[], "")
            .is_closed()
    );
}

#[test]
fn other_peers_may_not_send_the_header() {
    let settings = BEHIND_A_BALANCER.replace("127.0.0.1", "10.0.0.0/8");
    let gateway = Gateway::start(&format!("{settings}{}", route("no://op", "")));
    assert_eq!(gateway.connect().send(VERSION_1).get("/").status, 400);
    assert_eq!(gateway.get("/").status, 200);
}

struct OverTls {
    gateway: Gateway,
    certificate: rcgen::Certificate,
}

impl OverTls {
    fn start(yaml: &str) -> Self {
        let issued = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
        let gateway = Gateway::start_with(|directory, _| {
            std::fs::write(
                directory.join("tls.pem"),
                issued.cert.pem() + &issued.signing_key.serialize_pem(),
            )
            .unwrap();
            let file = Gateway::file(&format!("server.ssl.certificate: tls.pem\n---\n{yaml}"));
            std::fs::write(directory.join("gateway.yaml"), file).unwrap();
        });
        Self {
            gateway,
            certificate: issued.cert,
        }
    }

    fn client(
        &self,
        groups: &[&'static dyn SupportedKxGroup],
        protocol: &str,
    ) -> StreamOwned<ClientConnection, TcpStream> {
        let mut roots = rustls::RootCertStore::empty();
        roots.add(self.certificate.der().clone()).unwrap();
        let provider = CryptoProvider {
            kx_groups: groups.to_vec(),
            ..aws_lc_rs::default_provider()
        };
        let builder = ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()
            .unwrap();
        let mut config = builder.with_root_certificates(roots).with_no_client_auth();
        config.alpn_protocols = vec![protocol.into()];
        let connection =
            ClientConnection::new(Arc::new(config), "localhost".try_into().unwrap()).unwrap();
        StreamOwned::new(connection, self.gateway.connect().0.into_inner())
    }
}

fn ask(client: &mut (impl Read + Write)) -> String {
    let mut answer = Vec::new();
    client
        .write_all(b"GET / HTTP/1.0\r\nX-Padding: to be as long as a preface\r\n\r\n")
        .unwrap();
    client.read_to_end(&mut answer).ok();
    String::from_utf8_lossy(&answer).into_owned()
}

#[test]
fn a_client_is_not_made_to_send_a_second_key() {
    let server = OverTls::start(&route("no://op", ""));
    let mut client = server.client(&[kx_group::X25519, kx_group::SECP384R1], "http/1.1");
    ask(&mut client);
    assert_eq!(client.conn.handshake_kind(), Some(HandshakeKind::Full));
    assert_eq!(
        client.conn.negotiated_key_exchange_group().unwrap().name(),
        NamedGroup::X25519
    );
}

#[test]
fn post_quantum_key_exchange_comes_first() {
    let server = OverTls::start(&route("no://op", ""));
    let mut client = server.client(&[kx_group::X25519, kx_group::X25519MLKEM768], "http/1.1");
    ask(&mut client);
    assert_eq!(
        client.conn.negotiated_key_exchange_group().unwrap().name(),
        NamedGroup::X25519MLKEM768
    );
}

#[test]
fn a_client_that_offers_only_http_10_is_served() {
    let server = OverTls::start(&route("no://op", ""));
    assert!(ask(&mut server.client(&[kx_group::X25519], "http/1.0")).starts_with("HTTP/1.1 200"));
}

#[test]
fn a_client_that_chose_http2_is_not_answered_in_http1() {
    let server = OverTls::start(&route("no://op", ""));
    assert!(!ask(&mut server.client(&[kx_group::X25519], "h2")).contains("HTTP/1.1"));
}

#[test]
fn the_proxy_header_comes_before_tls() {
    let backend = Backend::saying("");
    let server = OverTls::start(&format!("{BEHIND_A_BALANCER}{}", route(&backend, "")));
    let mut client = server.client(&[kx_group::X25519], "http/1.1");
    // In one write with the hello, so that the gateway reads past the header.
    let mut start = VERSION_2.to_vec();
    client.conn.write_tls(&mut start).unwrap();
    client.sock.write_all(&start).unwrap();
    ask(&mut client);
    assert_eq!(backend.last().header("x-forwarded-for"), "192.0.2.7");
}
