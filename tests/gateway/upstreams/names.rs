//! DNS servers that answer only in part, and names that go.

use std::net::{IpAddr, UdpSocket};
use std::sync::{Arc, Mutex};

use super::registries::{Dnsmasq, Registry};
use super::*;

#[derive(Clone, Copy)]
enum Reply {
    Address(&'static str),
    Silence,
    ServerFailure,
}

/// Answers A queries with the first reply and AAAA queries with the second. Returns its port.
fn name_server(replies: Arc<Mutex<[Reply; 2]>>) -> u16 {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    let port = socket.local_addr().unwrap().port();
    std::thread::spawn(move || {
        let mut query = [0; 512];
        while let Ok((_, client)) = socket.recv_from(&mut query) {
            let name_end = 12 + query[12..].iter().position(|byte| *byte == 0).unwrap();
            let (kind, mut answer) = (query[name_end + 2], query[..name_end + 5].to_vec());
            answer[2..12].copy_from_slice(&[0x81, 0x80, 0, 1, 0, 0, 0, 0, 0, 0]);
            match replies.lock().unwrap()[usize::from(kind != 1)] {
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
    port
}

#[test]
fn a_type_of_address_that_fails_neither_hides_the_other_nor_loses_its_own() {
    let replies = Arc::new(Mutex::new([Reply::Address("127.0.0.2"), Reply::Silence]));
    let keys = format!("httpclient.name-servers: ['127.0.0.1:{}']\n", name_server(replies.clone()));
    let gateway = Gateway::start(&(keys + &service("dns: 'http://api.shop.test:81'")));
    await_instances(&gateway, &["http://127.0.0.2:81"]);
    *replies.lock().unwrap() = [Reply::ServerFailure, Reply::Address("::1")];
    await_instances(&gateway, &["http://127.0.0.2:81", "http://[::1]:81"]);
}

#[test]
fn a_name_that_is_gone_loses_its_instances() {
    let dns = Dnsmasq::start(&["host-record=api.shop.test,127.0.0.2", "srv-host=_api._tcp.shop.test,api.shop.test,81"]);
    let gateways = ["dns: 'http://api.shop.test:81'", "srv: 'http://_api._tcp.shop.test'"]
        .map(|source| Gateway::start(&(dns.keys() + &service(source))));
    until("the names resolve", || gateways.iter().all(|gateway| each(gateway, "uri").len() == 1));
    dns.serve(&[]);
    until("the instances are gone", || gateways.iter().all(|gateway| each(gateway, "uri").is_empty()));
}
