//! Other shapes of traffic and of route tables, each at a usual size and at ten times that.

use anyhow::Result;

use crate::contender::{haproxy, nginx, tidegate};
use crate::protocols::{LARGE_BUFFERS, over_tls};
use crate::races::{PROXY, Race, many_routes, one_route, pool};

const CLOSE: &str = "Connection: close\r\n";

pub fn races(upstream: u16) -> Result<Vec<Race>> {
    let pool = pool(upstream);
    let ours = |settings: &str| tidegate(&(one_route(upstream, "") + settings));
    let theirs = |settings: &str| nginx(&pool, &format!("{settings} location / {{ {PROXY} }}"));
    let plain = |name: &str| {
        let streaming =
            format!("{LARGE_BUFFERS} proxy_request_buffering off; client_body_buffer_size 64k;");
        Race::new(name, vec![theirs(&streaming), haproxy(upstream), ours("")])
    };
    let regex_routes = |count: u32| {
        let locations: String = (0..count)
            .map(|n| format!("location ~ ^/[a-z]+{n}/[0-9]+$ {{ {PROXY} }}\n"))
            .collect();
        let contenders = vec![
            nginx(&pool, &locations),
            tidegate(&many_routes(
                upstream,
                count,
                "Path=/{kind:[a-z]+#}/{id:[0-9]+}",
                "",
            )),
        ];
        Race {
            path: "/item%d/42",
            paths: count,
            ..Race::new(&format!("{count} regex routes"), contenders)
        }
    };
    let host_routes = |count: u32| {
        let servers: String = (0..count)
            .map(|n| {
                format!(
                    "server {{ listen 127.0.0.1:@PORT@; server_name *.t{n}.example.com; location / {{ {PROXY} }} }}\n"
                )
            })
            .collect();
        let peer = nginx(
            &format!(
                "{pool} server_names_hash_max_size 65536; server_names_hash_bucket_size 128; {servers}"
            ),
            "",
        );
        let contenders = vec![
            peer,
            tidegate(&many_routes(upstream, count, "Host=*.t#.example.com", "")),
        ];
        Race {
            header: "Host: www.t%d.example.com\r\n".to_owned(),
            paths: count,
            ..Race::new(&format!("{count} host routes"), contenders)
        }
    };
    let headers = |count: u32| Race {
        header: (0..count)
            .map(|n| format!("X-Attribute-{n}: value-of-attribute-{n}\r\n"))
            .collect(),
        ..plain(&format!("{count} more headers"))
    };
    let ids = |kind: &str| {
        let config = format!(
            "routes: [{{uri: 'id://api', predicates: [Path=/**], filters: ['SetPath=/{kind}']}}]"
        );
        tidegate(&if kind.is_empty() {
            config.replace("'SetPath=/'", "")
        } else {
            config
        })
    };
    let [one, two] = [(1, "One worker"), (2, "Two workers")].map(|(count, name)| {
        let mut contender = ours(&format!("server.workers: {count}")).named(name);
        contender.cores = "0,1";
        contender
    });
    let collector = format!("tracing: {{endpoint: 'http://127.0.0.1:{upstream}', sample: 0.1}}");
    let constant =
        nginx("", "location / { return 200 1234567890123456789; }").named("nginx, a constant");
    let logged = |format: &str| {
        ours(&format!(
            "access-log: {{enabled: true, file: access.log, format: {format}}}"
        ))
        .named(format)
    };
    Ok(vec![
        regex_routes(20),
        regex_routes(200),
        host_routes(100),
        host_routes(1000),
        Race {
            header: CLOSE.to_owned(),
            ..plain("New connections")
        },
        Race {
            header: CLOSE.to_owned(),
            ..over_tls("New TLS connections", upstream)?
        },
        Race {
            path: "/files/users.json",
            ..plain("10 KiB answer")
        },
        Race {
            path: "/files/medium",
            ..plain("100 KiB answer")
        },
        Race {
            path: "/chunked/users.json",
            ..plain("10 KiB chunked answer")
        },
        Race {
            path: "/chunked/medium",
            ..plain("100 KiB chunked answer")
        },
        Race {
            upload: 1 << 10,
            ..plain("1 KiB upload")
        },
        Race {
            upload: 10 << 10,
            ..plain("10 KiB upload")
        },
        Race {
            upload: 10 << 10,
            is_chunked: true,
            ..plain("10 KiB chunked upload")
        },
        headers(8),
        headers(80),
        Race::new(
            "Access log",
            vec![
                theirs("access_log access.log combined buffer=64k;"),
                logged("json"),
                logged("combined"),
            ],
        ),
        Race::new(
            "Access log against none",
            vec![ours("").named("Off"), logged("json"), logged("combined")],
        ),
        Race::new(
            "Tracing",
            vec![
                ours("").named("Off"),
                ours(&collector).named("A tenth sampled"),
            ],
        ),
        Race::new("Workers, sharing both cores with the load", vec![one, two]),
        Race {
            path: "/api/snowflake/get/order",
            ..Race::new(
                "One ID",
                vec![
                    constant,
                    ids("").named("Snowflake"),
                    ids("segment/get/order").named("Segment"),
                    ids("uuid/get").named("UUID"),
                ],
            )
        },
    ])
}
