//! The PROXY header, version 1 or 2, in which a TCP balancer says whose connection this is.

use std::net::SocketAddr;

use anyhow::{Context, bail, ensure};
use ppp::{v1, v2};
use tokio::io::AsyncReadExt;

use super::transport::Tcp;

const V1_START: &[u8] = b"PROXY ";
const V1_MAX_LENGTH: usize = 107;
const V2_FIXED_LENGTH: usize = 16;

/// Reads the header and no more. `None` if it names no client, as for the balancer's own health checks.
pub async fn read(stream: &mut Tcp) -> anyhow::Result<Option<SocketAddr>> {
    let mut input = Vec::with_capacity(256);
    loop {
        if let Some((client, rest)) = parse(&input)? {
            stream.rewind(rest);
            return Ok(client);
        }
        ensure!(stream.read_buf(&mut input).await? > 0, Closed);
    }
}

/// The client, and what follows the header. `None` until the header is whole.
pub fn parse(input: &[u8]) -> anyhow::Result<Option<(Option<SocketAddr>, &[u8])>> {
    let parts = header_length(input)?.and_then(|length| input.split_at_checked(length));
    parts
        .map(|(header, rest)| Ok((source(header)?, rest)))
        .transpose()
}

/// A bare connect, as from a health check. It is not worth a line in the log.
#[derive(Debug)]
pub struct Closed;

impl std::fmt::Display for Closed {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str("the connection was closed")
    }
}

/// `None` while too little has arrived to tell.
fn header_length(input: &[u8]) -> anyhow::Result<Option<usize>> {
    let may_start_with =
        |start: &[u8]| input.iter().zip(start).all(|(byte, wanted)| byte == wanted);
    if may_start_with(v2::PROTOCOL_PREFIX) {
        let stated = input
            .get(V2_FIXED_LENGTH - 2..)
            .and_then(|rest| rest.first_chunk());
        return Ok(stated.map(|length| V2_FIXED_LENGTH + usize::from(u16::from_be_bytes(*length))));
    }
    if !may_start_with(V1_START) {
        bail!("there is none");
    }
    let end = input
        .iter()
        .take(V1_MAX_LENGTH)
        .position(|&byte| byte == b'\n');
    ensure!(
        end.is_some() || input.len() < V1_MAX_LENGTH,
        "it is too long"
    );
    Ok(end.map(|end| end + 1))
}

fn source(header: &[u8]) -> anyhow::Result<Option<SocketAddr>> {
    if header.starts_with(V1_START) {
        return Ok(
            match v1::Header::try_from(header)
                .context("it is malformed")?
                .addresses
            {
                v1::Addresses::Tcp4(pair) => Some((pair.source_address, pair.source_port).into()),
                v1::Addresses::Tcp6(pair) => Some((pair.source_address, pair.source_port).into()),
                v1::Addresses::Unknown => None,
            },
        );
    }
    let header = v2::Header::try_from(header).context("it is malformed")?;
    Ok(match header.addresses {
        _ if header.command == v2::Command::Local => None,
        v2::Addresses::IPv4(pair) => Some((pair.source_address, pair.source_port).into()),
        v2::Addresses::IPv6(pair) => Some((pair.source_address, pair.source_port).into()),
        v2::Addresses::Unix(_) | v2::Addresses::Unspecified => None,
    })
}
