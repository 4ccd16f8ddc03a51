//! All that the gateways depend on, and the faults that it suffers.

use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::json;
use tempfile::NamedTempFile;

use crate::common::{Span, noon_zone};
use crate::mock_nacos::MockNacos;
use crate::support::*;
use crate::{consumers, streams};

const FAULT: Duration = Duration::from_secs(4);
/// After Redis is back, gateways take this long to rejoin.
const REJOINING: Duration = Duration::from_secs(3);

/// When Redis was not to be trusted.
#[derive(Default)]
pub struct Outages(pub Vec<Span>);

impl Outages {
    pub fn touch(&self, span: Span) -> bool {
        let overlaps = |outage: &Span| span.to >= outage.from && span.from <= outage.to;
        self.0.iter().any(overlaps)
    }
}

pub struct World {
    redis: Redis,
    database: Server,
    nacos: MockNacos,
    /// Gateways with a fixed response, since those can be killed and frozen.
    upstreams: [Gateway; 3],
    _script: NamedTempFile,
    /// The gateways' file, but for its version.
    template: String,
    pub outages: Outages,
}

impl World {
    pub fn start(provider: &Provider) -> Self {
        let redis = Redis::start();
        let database = Server::start(Sql::MariaDb, &[]);
        let nacos = MockNacos::start();
        let upstreams = [(); 3].map(|()| upstream());
        let instances = upstreams
            .each_ref()
            .map(|upstream| format!("'http://127.0.0.1:{}'", upstream.port));
        let script = NamedTempFile::with_suffix(".lua").unwrap();
        std::fs::write(&script, include_str!("stamp.lua")).unwrap();
        let template = include_str!("gateway.yaml")
            .replace("@DATABASE@", &database.create("soak"))
            .replace("@NACOS@", &nacos.address())
            .replace("@ZONE@", &noon_zone())
            .replace("@INSTANCES@", &instances.join(", "))
            .replace("@SCRIPT@", script.path().to_str().unwrap())
            .replace("@MODEL@", &consumers::model().to_string())
            .replace("@ECHO@", &echo().to_string())
            .replace("@LOGIN@", &provider.filter(""))
            .replace("@SOCKETS@", &streams::echo_sockets());
        let world = Self {
            template: template + &redis.section("timeout: 250ms"),
            redis,
            database,
            nacos,
            upstreams,
            _script: script,
            outages: Outages::default(),
        };
        world.publish(0);
        world
    }

    pub fn file(&self, version: usize) -> String {
        self.template.replace("@VERSION@", &version.to_string())
    }

    /// Puts a route in Nacos that responds with this version.
    pub fn publish(&self, version: usize) {
        let filter = format!("Respond=200, {version}");
        let route = json!({"id": "remote", "uri": "no://op", "predicates": ["Path=/remote"], "filters": [filter]});
        self.nacos
            .publish("routes.json", &json!([route]).to_string());
    }

    pub fn fault(&mut self, turn: usize) {
        let began = Instant::now();
        let upstream = &mut self.upstreams[turn / 9 % 3];
        let pause = || std::thread::sleep(FAULT);
        match turn % 9 {
            0 => {
                self.redis.kill();
                pause();
                self.redis.restart();
            }
            1 => {
                self.database.kill();
                pause();
                self.database.restart();
            }
            2 => {
                upstream.signal(Signal::KILL);
                pause();
                upstream.restart();
            }
            3 => {
                self.redis.freeze();
                pause();
                self.redis.thaw();
            }
            4 => {
                self.database.signal(Signal::STOP);
                pause();
                self.database.signal(Signal::CONT);
            }
            5 => {
                upstream.signal(Signal::STOP);
                pause();
                upstream.signal(Signal::CONT);
            }
            6 => self.flap_redis(),
            7 => {
                self.nacos.set_down(true);
                pause();
                self.nacos.set_down(false);
            }
            _ => {
                self.nacos.publish("routes.json", "[{");
                pause();
                self.nacos.lose_everything();
                std::thread::sleep(FAULT / 2);
                self.publish(turn);
            }
        }
        let was_redis = turn.is_multiple_of(3);
        if was_redis {
            let to = Instant::now() + REJOINING;
            self.outages.0.push(Span { from: began, to });
        }
    }

    /// It comes back empty each time, and some of its lives are shorter than a heartbeat.
    fn flap_redis(&mut self) {
        for up_millis in [300, 150, 200, 1100, 0] {
            self.redis.kill();
            std::thread::sleep(Duration::from_millis(700));
            self.redis.restart();
            std::thread::sleep(Duration::from_millis(up_millis));
        }
    }
}

fn upstream() -> Gateway {
    let routes = route("no://op", "Respond=200");
    let port = free_port();
    Gateway::start(&format!(
        "server.port: {port}\naccess-log.enabled: false\n{routes}"
    ))
}

/// Responds with the request's body, or else with its `Authorization`.
fn echo() -> Backend {
    Backend::new(|request, connection| {
        if request.body.is_empty() {
            connection.answer(200, &request.header("authorization"));
        } else {
            connection.answer(200, &request.text());
        }
    })
}
