//! How each contender is set up: one worker, no access log, upstream keep-alive, forwarding headers.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use crate::process::{CONTENDER_CORE, LOAD_CORE, Server, cpu_of_family, free_port, pinned};
use crate::support::{self, Sql};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// In its configuration, `@PORT@` and `@REDIS@` stand for its port and that of its own Redis.
pub struct Contender {
    pub name: String,
    program: String,
    arguments: &'static str,
    config: String,
    certificate_and_key: String,
    pub cores: &'static str,
    /// With `@DATABASE@` in the configuration: whether its PostgreSQL's CPU counts as its own.
    pub pays_for_database: bool,
    /// Loads its data, once it is running.
    pub prepare: fn(&Running) -> Result<()>,
    /// Seconds of load before the first round that counts.
    pub warm_up: u32,
}

pub struct Running {
    pub name: String,
    pub port: u16,
    pub admin_port: u16,
    pub defers_work: bool,
    pub started: Instant,
    pub server: Server,
    pub redis: Option<Server>,
    database: Option<(support::Server, bool)>,
}

impl Running {
    /// Sets these keys in the contender's Redis.
    pub fn fill_redis(&self, pairs: Vec<(String, String)>) -> Result<()> {
        let port = self.redis.as_ref().context("no Redis")?.port;
        let mut connection = redis::Client::open(("127.0.0.1", port))?.get_connection()?;
        Ok(redis::cmd("MSET").arg(pairs).exec(&mut connection)?)
    }

    /// Gives the upstream the file that it serves at this path.
    pub fn serve(&self, path: &str, content: &[u8]) -> Result<()> {
        let name = path.rsplit('/').next().unwrap_or(path);
        Ok(std::fs::write(
            self.server.directory.path().join(name),
            content,
        )?)
    }

    /// Of its PostgreSQL, or else of its SQLite file.
    pub fn database_url(&self) -> String {
        let file = self.server.directory.path().join("data/tidegate.db");
        match &self.database {
            Some((server, _)) => server.url("bench"),
            None => format!("sqlite://{}", file.display()),
        }
    }

    pub fn cpu(&self) -> Duration {
        let database = self
            .database
            .iter()
            .filter(|(_, is_charged)| *is_charged)
            .map(|(server, _)| cpu_of_family(server.pid() as u32));
        self.server.cpu()
            + self.redis.as_ref().map_or(Duration::ZERO, Server::cpu)
            + database.sum::<Duration>()
    }
}

impl Contender {
    fn new(name: &str, program: String, arguments: &'static str, config: String) -> Self {
        Self {
            name: name.to_owned(),
            program,
            arguments,
            config,
            certificate_and_key: String::new(),
            cores: CONTENDER_CORE,
            pays_for_database: false,
            prepare: |_| Ok(()),
            warm_up: 2,
        }
    }

    pub fn named(self, name: &str) -> Self {
        Self {
            name: name.to_owned(),
            ..self
        }
    }

    pub fn with_tls(self, pem: &str) -> Self {
        Self {
            config: self.config.replace(":@PORT@;", ":@PORT@ ssl;"),
            certificate_and_key: pem.to_owned(),
            ..self
        }
    }

    pub fn start(&self) -> Result<Running> {
        let redis = self
            .config
            .contains("@REDIS@")
            .then(start_redis)
            .transpose()?;
        let directory = tempfile::tempdir()?;
        let port = free_port()?;
        let admin_port = free_port()?;
        let ports = [
            ("@PORT@", port),
            ("@ADMIN@", admin_port),
            ("@REDIS@", redis.as_ref().map_or(0, |redis| redis.port)),
        ];
        let fill = |text: &str| {
            ports.iter().fold(text.to_owned(), |text, (name, port)| {
                text.replace(name, &port.to_string())
            })
        };
        let database = self
            .config
            .contains("@DATABASE@")
            .then(|| support::Server::start(Sql::Postgres, &["-c", "fsync=on"]));
        let url = database
            .as_ref()
            .map(|server| server.create("bench"))
            .unwrap_or_default();
        std::fs::write(
            directory.path().join("config.yaml"),
            fill(&self.config).replace("@DATABASE@", &url),
        )?;
        std::fs::write(directory.path().join("tls.pem"), &self.certificate_and_key)?;
        for folder in ["peers", "lua"] {
            for script in std::fs::read_dir(format!("{ROOT}/benches/race/{folder}"))?.flatten() {
                std::fs::copy(script.path(), directory.path().join(script.file_name()))?;
            }
        }
        let mut command = pinned(self.cores, &self.program);
        command.args(fill(self.arguments).split(' '));
        let started = Instant::now();
        let server = Server::start(command, directory, port)?;
        // Traefik listens before it has read its routes.
        let has_routes = || crate::process::status_of(port, "/").is_ok_and(|status| status != 404);
        while self.name == "Traefik" && !has_routes() {
            std::thread::sleep(Duration::from_millis(20));
        }
        let running = Running {
            name: self.name.clone(),
            port,
            admin_port,
            defers_work: self.program == binary(),
            started,
            server,
            redis,
            database: database.map(|server| (server, self.pays_for_database)),
        };
        (self.prepare)(&running)?;
        Ok(running)
    }
}

fn start_redis() -> Result<Server> {
    let mut command = pinned(CONTENDER_CORE, "redis-server");
    let port = free_port()?;
    command.args([
        "--port",
        &port.to_string(),
        "--bind",
        "127.0.0.1",
        "--save",
        "",
    ]);
    Server::start(command, tempfile::tempdir()?, port)
}

/// Answers 1 KiB. Under `/files/` it has 10 KiB of JSON, 100 KiB and 1 MiB, and under `/chunked/` the same in chunks.
/// Under `/events/` it answers a POST with a file as an event stream, and at `/verdict` it accepts any token.
pub fn upstream() -> Result<Running> {
    let files = "location /files/ { alias ./; types { application/json json; } } location /chunked/ { alias ./; ssi on; ssi_types *; } \
        location /events/ { alias ./; default_type text/event-stream; error_page 405 =200 $uri; } \
        location /verdict { default_type application/json; return 200 '{\"active\":true,\"sub\":\"ann\",\"token_type\":\"Bearer\"}'; }";
    let places = format!(
        "listen 127.0.0.2:@PORT@; client_max_body_size 0; location / {{ return 200 '{}'; }} {files}",
        "x".repeat(1024)
    );
    let running = Contender {
        cores: LOAD_CORE,
        ..nginx("sendfile on;", &places)
    }
    .start()?;
    for (name, content) in [
        ("users.json", crate::json::users(125)),
        ("medium", vec![b'x'; 100 << 10]),
        ("large", vec![b'x'; 1 << 20]),
    ] {
        running.serve(name, &content)?;
    }
    Ok(running)
}

/// `TIDEGATE_BINARY` names another build, to compare two.
pub fn binary() -> String {
    std::env::var("TIDEGATE_BINARY").unwrap_or(format!("{ROOT}/target/release/tidegate"))
}

const BASE: &str = "server: {address: 127.0.0.1, port: @PORT@}\nadmin: {port: @ADMIN@, token: bench}\naccess-log: {enabled: false}\n---\n";

pub fn tidegate(config: &str) -> Contender {
    Contender::new(
        "Tidegate",
        binary(),
        "run --config config.yaml",
        format!("{BASE}{config}"),
    )
}

/// Given the same `config`, it reads the same file as Tidegate. The serial collector suits its one core.
pub fn spring(config: &str) -> Contender {
    let arguments = concat!(
        "-Xmx256m -XX:+UseSerialGC -Dio.netty.leakDetection.level=disabled ",
        // By default a breaker comes with a bulkhead, which refuses all but 25 calls at once.
        "-Dspring.cloud.circuitbreaker.bulkhead.resilience4j.enabled=false -jar ",
        env!("CARGO_MANIFEST_DIR"),
        "/target/spring/gateway.jar --spring.config.location=config.yaml"
    );
    let contender = Contender::new(
        "Spring Cloud Gateway",
        "java".to_owned(),
        arguments,
        format!("{BASE}{config}"),
    );
    Contender {
        warm_up: 90,
        ..contender
    }
}

pub fn nginx(http: &str, server: &str) -> Contender {
    let config = format!(
        "user daemon daemon; daemon off; master_process off; pid pid; error_log stderr; events {{ worker_connections 4096; }}
        http {{
            access_log off; keepalive_requests 100000000; proxy_http_version 1.1;
            client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t; scgi_temp_path t;
            proxy_set_header Connection ''; proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
            proxy_set_header X-Forwarded-Proto $scheme; proxy_set_header X-Forwarded-Host $http_host;
            proxy_set_header X-Forwarded-Port $server_port;
            {http}
            server {{ listen 127.0.0.1:@PORT@; {server} }}
        }}"
    );
    Contender::new(
        "nginx",
        format!("{ROOT}/target/peers/bin/nginx"),
        "-p ./ -e stderr -c config.yaml",
        config,
    )
}

/// Debian's nginx, which has modules that conda-forge's lacks.
pub fn nginx_with(modules: &[&str], http: &str, server: &str) -> Contender {
    let load = |name| format!("load_module /usr/lib/nginx/modules/{name}.so;");
    let loads: String = modules.iter().map(load).collect();
    let base = nginx(http, server);
    Contender {
        program: "/usr/sbin/nginx".to_owned(),
        config: loads + &base.config,
        ..base
    }
}

pub fn nginx_lua(http: &str, server: &str) -> Contender {
    let modules = ["ndk_http_module", "ngx_http_lua_module"];
    let lua = "lua_package_path '$prefix?.lua;;'; init_by_lua_block { require('nginx_gateway') }";
    nginx_with(&modules, &format!("{lua} {http}"), server).named("nginx+Lua")
}

pub fn haproxy(upstream: u16) -> Contender {
    let config = format!(
        "global\n nbthread 1\n maxconn 4096\ndefaults\n mode http\n timeout connect 5s\n timeout client 60s\n timeout server 60s\n\
         listen gateway\n bind 127.0.0.1:@PORT@\n option forwardfor\n http-request set-header X-Forwarded-Proto http\n\
         http-reuse always\n server upstream 127.0.0.1:{upstream}\n"
    );
    Contender::new(
        "HAProxy",
        "/usr/sbin/haproxy".to_owned(),
        "-db -f config.yaml",
        config,
    )
}

pub fn traefik(upstream: u16, middleware: Option<&str>) -> Contender {
    let (used, defined) = middleware.map_or(("", String::new()), |middleware| {
        ("limit", format!("  middlewares: {{limit: {middleware}}}\n"))
    });
    let config = format!(
        "http:\n  routers: {{all: {{rule: 'PathPrefix(`/`)', service: upstream, middlewares: [{used}]}}}}\n  \
         services: {{upstream: {{loadBalancer: {{servers: [{{url: 'http://127.0.0.1:{upstream}'}}]}}}}}}\n{defined}"
    );
    let arguments = "--entrypoints.web.address=127.0.0.1:@PORT@ --providers.file.filename=config.yaml --providers.file.watch=false \
                     --global.checknewversion=false --global.sendanonymoususage=false";
    Contender::new(
        "Traefik",
        format!("{ROOT}/target/peers/bin/traefik"),
        arguments,
        config,
    )
}
