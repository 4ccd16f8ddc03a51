//! DNS servers that answer only in part, search lists, and names that go.

use std::net::{IpAddr, UdpSocket};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use super::registries::{Dnsmasq, Registry};
use super::*;

#[derive(Clone, Copy)]
enum Reply {
    Address(&'static str),
    NoData,
    NoSuchName,
    Refusal,
    Silence,
    ServerFailure,
}

/// Answers A queries for a name with the first of its replies, and others with the second. Returns its address.
fn serve(replies: impl Fn(&str) -> [Reply; 2] + Send + 'static) -> String {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    let port = socket.local_addr().unwrap().port();
    std::thread::spawn(move || {
        let mut query = [0; 512];
        while let Ok((_, client)) = socket.recv_from(&mut query) {
            let name_end = 12 + query[12..].iter().position(|byte| *byte == 0).unwrap();
            let kind = query[name_end + 2];
            let mut answer = query[..name_end + 5].to_vec();
            answer[2..12].copy_from_slice(&[0x81, 0x80, 0, 1, 0, 0, 0, 0, 0, 0]);
            // A label's length is a control character.
            let name = String::from_utf8_lossy(&query[13..name_end]).replace(char::is_control, ".");
            match replies(&name)[usize::from(kind != 1)] {
                Reply::NoData => {}
                Reply::NoSuchName => answer[3] |= 3,
                Reply::Refusal => answer[3] |= 5,
                Reply::Silence => continue,
                Reply::ServerFailure => answer[3] |= 2,
                Reply::Address(text) => {
                    let octets = match text.parse().unwrap() {
                        IpAddr::V4(ip) => ip.octets().to_vec(),
                        IpAddr::V6(ip) => ip.octets().to_vec(),
                    };
                    answer[7] = 1;
                    answer.extend([0xc0, 12, 0, kind, 0, 1, 0, 0, 0, 1, 0, octets.len() as u8]);
                    answer.extend(octets);
                }
            }
            socket.send_to(&answer, client).unwrap();
        }
    });
    format!("127.0.0.1:{port}")
}

/// The setting for one such server.
fn name_server(replies: impl Fn(&str) -> [Reply; 2] + Send + 'static) -> String {
    format!("httpclient.name-servers: ['{}']\n", serve(replies))
}

#[test]
fn a_type_of_address_that_fails_neither_hides_the_other_nor_loses_its_own() {
    let replies = Arc::new(Mutex::new([Reply::Address("127.0.0.2"), Reply::Silence]));
    let current = replies.clone();
    let keys = name_server(move |_| *current.lock().unwrap());
    let gateway = Gateway::start(&(keys + &service("dns: 'http://api.shop.test:81'")));
    await_instances(&gateway, &["http://127.0.0.2:81"]);
    *replies.lock().unwrap() = [Reply::ServerFailure, Reply::Address("::1")];
    await_instances(&gateway, &["http://127.0.0.2:81", "http://[::1]:81"]);
}

#[test]
fn a_name_that_is_gone_loses_its_instances() {
    let dns = Dnsmasq::start(&[
        "host-record=api.shop.test,127.0.0.2",
        "srv-host=_api._tcp.shop.test,api.shop.test,81",
    ]);
    let gateways = [
        "dns: 'http://api.shop.test:81'",
        "srv: 'http://_api._tcp.shop.test'",
    ]
    .map(|source| Gateway::start(&(dns.keys() + &service(source))));
    until("the names resolve", || {
        gateways
            .iter()
            .all(|gateway| each(gateway, "uri").len() == 1)
    });
    dns.serve(&[]);
    until("the instances are gone", || {
        gateways
            .iter()
            .all(|gateway| each(gateway, "uri").is_empty())
    });
}

const OURS: [Reply; 2] = [Reply::Address("127.0.0.2"), Reply::NoData];
const STRANGER: [Reply; 2] = [Reply::Address("127.0.0.9"), Reply::Address("::1")];

/// A gateway with the search list that Kubernetes gives a pod.
fn in_a_cluster(yaml: &str) -> Gateway {
    Gateway::start_with(|directory, command| {
        std::fs::write(directory.join("gateway.yaml"), Gateway::file(yaml)).unwrap();
        command
            .env(
                "LOCALDOMAIN",
                "web.svc.cluster.test svc.cluster.test cluster.test",
            )
            .env("RES_OPTIONS", "ndots:5");
    })
}

#[test]
fn all_addresses_come_from_the_first_name_of_the_search_list_that_has_any() {
    let keys = name_server(|name| match name {
        "api.prod.svc.cluster.test" => OURS,
        "api.prod" => STRANGER,
        _ => [Reply::NoSuchName; 2],
    });
    let gateway = in_a_cluster(&(keys + &service("dns: 'http://api.prod:81'")));
    await_instances(&gateway, &["http://127.0.0.2:81"]);
}

#[test]
fn a_domain_of_the_search_list_that_always_fails_is_passed_over() {
    let keys = name_server(|name| {
        if name == "api.cluster.test" {
            OURS
        } else {
            [Reply::ServerFailure; 2]
        }
    });
    let gateway = in_a_cluster(&(keys + &service("dns: 'http://api:81'")));
    await_instances(&gateway, &["http://127.0.0.2:81"]);
}

#[test]
fn a_zone_that_fails_leaves_the_last_list_in_use() {
    let is_failing = Arc::new(AtomicBool::new(false));
    let outside = [Reply::NoSuchName; 2];
    let gateways = [
        (Reply::ServerFailure, outside),
        (Reply::ServerFailure, STRANGER),
        (Reply::Refusal, STRANGER),
    ]
    .map(|(failure, outside)| {
        let is_failing = is_failing.clone();
        let keys = name_server(move |name| match name {
            "api.prod" => outside,
            _ if is_failing.load(Ordering::SeqCst) => [failure; 2],
            "api.prod.svc.cluster.test" => OURS,
            _ => [Reply::NoSuchName; 2],
        });
        let gateway = in_a_cluster(&(keys + &service("dns: 'http://api.prod:81'")));
        await_instances(&gateway, &["http://127.0.0.2:81"]);
        gateway
    });
    is_failing.store(true, Ordering::SeqCst);
    for gateway in &gateways {
        until("three lookups have failed", || {
            gateway.metric("tidegate_discovery_errors_total", &[]) >= 3.0
        });
        assert_eq!(each(gateway, "uri"), ["http://127.0.0.2:81"]);
    }
}

#[test]
fn the_target_of_an_srv_record_is_a_full_name() {
    let backend = Backend::saying("ours");
    let dns = Dnsmasq::start(&[
        &format!(
            "srv-host=_api._tcp.cluster.test,api.shop.test,{}",
            backend.port
        ),
        "host-record=api.shop.test,127.0.0.1",
        "host-record=api.shop.test.cluster.test,127.0.0.9",
    ]);
    let gateway = in_a_cluster(&(dns.keys() + &service("srv: 'http://_api._tcp'")));
    until("it reaches the target", || {
        gateway.get("/").text() == "ours"
    });
}

fn assert_finds_ours(servers: &[String]) {
    let keys = format!("httpclient.name-servers: {servers:?}\n");
    let gateway = Gateway::start(&(keys + &service("dns: 'http://api.test.:81'")));
    await_instances(&gateway, &["http://127.0.0.2:81"]);
}

#[test]
fn a_second_name_server_is_not_asked_while_the_first_answers() {
    let is_second_asked = Arc::new(AtomicBool::new(false));
    let asked = is_second_asked.clone();
    let second = serve(move |_| {
        asked.store(true, Ordering::SeqCst);
        STRANGER
    });
    assert_finds_ours(&[serve(|_| OURS), second]);
    assert!(!is_second_asked.load(Ordering::SeqCst));
}

#[test]
fn name_servers_that_are_silent_or_fail_are_passed_over() {
    assert_finds_ours(&[
        serve(|_| [Reply::Silence; 2]),
        serve(|_| [Reply::ServerFailure; 2]),
        serve(|_| OURS),
    ]);
}

#[test]
fn a_name_that_does_not_resolve_is_logged_as_the_cause() {
    let keys = name_server(|_| [Reply::ServerFailure; 2]);
    let gateway = Gateway::start(&(keys + &route("http://api.shop.test.:81", "")));
    assert_eq!(gateway.get("/").failure(), "502 upstream_unreachable");
    assert_eq!(gateway.logged(|_| true)["cause"], "dns");
}
