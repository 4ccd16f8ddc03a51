//! Real Consul, r-nacos and dnsmasq servers, and a mock of Eureka.

use std::net::TcpStream;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::*;

pub const PASSWORD: &str = "hunter2";

/// Instances are on 127.0.0.1, and go by their port.
pub trait Registry {
    /// The lines of a file that name it.
    fn keys(&self) -> String;
    fn add(&self, service: &str, port: u16);
    fn remove(&self, service: &str, port: u16);
}

pub struct Server {
    pub port: u16,
    child: Child,
    _directory: TempDir,
}

impl Server {
    pub fn start(command: &mut Command, port: u16) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let child = command
            .current_dir(&directory)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn();
        let child =
            child.unwrap_or_else(|_| panic!("{command:?} is needed; `make test` installs it"));
        let mut server = Self {
            port,
            child,
            _directory: directory,
        };
        until("the server listens", || {
            assert!(
                server.child.try_wait().unwrap().is_none(),
                "{command:?} exited"
            );
            TcpStream::connect(("127.0.0.1", port)).is_ok()
        });
        server
    }

    /// Repeats the call until it works, since a server listens before it is ready.
    fn call(&self, method_and_target: &str, headers: &[&str], body: &str) -> Message {
        let mut answer = Message::default();
        until(method_and_target, || {
            answer = Connection::to(self.port)
                .begin(method_and_target, headers, body)
                .try_read()
                .unwrap_or_default();
            answer.status == 200
        });
        answer
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.child.kill().ok();
        self.child.wait().ok();
    }
}

fn installed(program: &str) -> Command {
    Command::new(format!(
        "{}/target/registries/bin/{program}",
        env!("CARGO_MANIFEST_DIR")
    ))
}

/// It tells nothing to a caller with no token.
pub struct Consul(pub Server);

impl Consul {
    pub fn start() -> Self {
        let [http, server, gossip] = [(); 3].map(|()| free_port());
        let settings = format!(
            "disable_update_check = true\nprimary_datacenter = \"dc1\"\n\
             ports {{ http = {http} server = {server} serf_lan = {gossip} serf_wan = -1 dns = -1 grpc = -1 }}\n\
             acl {{ enabled = true default_policy = \"deny\" tokens {{ master = \"{PASSWORD}\" }} }}"
        );
        Self(Server::start(
            installed("consul").args(["agent", "-dev", "-bind", "127.0.0.1", "-hcl", &settings]),
            http,
        ))
    }

    pub fn register(&self, service: &str, port: u16, status: &str, mut more: Value) {
        let id = format!("{service}-{port}");
        (more["ID"], more["Service"], more["Port"]) = (json!(id), json!(service), json!(port));
        let check = json!({"CheckID": id, "Name": id, "Status": status, "ServiceID": id});
        self.put(
            "register",
            json!({"Node": "host", "Address": "127.0.0.1", "Service": more, "Check": check}),
        );
    }

    pub fn put_key(&self, key: &str, value: &str) {
        let token = format!("X-Consul-Token: {PASSWORD}");
        self.0.call(&format!("PUT /v1/kv/{key}"), &[&token], value);
    }

    fn put(&self, action: &str, body: Value) {
        self.0.call(
            &format!("PUT /v1/catalog/{action}"),
            &[&format!("X-Consul-Token: {PASSWORD}")],
            &body.to_string(),
        );
    }
}

impl Registry for Consul {
    fn keys(&self) -> String {
        format!(
            "spring.cloud.consul: {{host: 127.0.0.1, port: {}, discovery.acl-token: {PASSWORD}}}\n",
            self.0.port
        )
    }

    fn add(&self, service: &str, port: u16) {
        self.register(service, port, "passing", json!({}));
    }

    fn remove(&self, service: &str, port: u16) {
        self.put(
            "deregister",
            json!({"Node": "host", "ServiceID": format!("{service}-{port}")}),
        );
    }
}

/// It needs a login.
pub struct Nacos {
    server: Server,
    token: String,
}

impl Nacos {
    pub const OURS: &str = "namespaceId=prod&groupName=SHOP";

    /// On a busy machine r-nacos sometimes starts and never takes a login, so it gets several tries, each longer.
    pub fn start() -> Self {
        [4, 8, 16, 32]
            .into_iter()
            .find_map(|seconds| Self::try_start(Duration::from_secs(seconds)))
            .unwrap()
    }

    fn try_start(timeout: Duration) -> Option<Self> {
        let [http, grpc, console] = [(); 3].map(|()| free_port());
        let settings = format!(
            "SDK_HOST=127.0.0.1 CONSOLE_HOST=127.0.0.1 HTTP_PORT={http} GRPC_PORT={grpc} HTTP_CONSOLE_PORT={console} \
             DATA_DIR=data HTTP_WORKERS=1 ENABLE_OPEN_API_AUTH=true INIT_ADMIN_USERNAME=ann INIT_ADMIN_PASSWORD={PASSWORD} \
             API_LOGIN_ONE_MINUTE_LIMIT=100000 NAMING_HEALTH_TIMEOUT_SECOND=600 NAMING_INSTANCE_TIMEOUT_SECOND=900"
        );
        let variables = settings.split(' ').filter_map(|pair| pair.split_once('='));
        let mut command = installed("rnacos");
        let server = Server::start(
            command.envs(variables.map(|(name, value)| (format!("RNACOS_{name}"), value))),
            http,
        );
        let login = format!("POST /nacos/v1/auth/login?username=ann&password={PASSWORD}");
        let deadline = Instant::now() + timeout;
        while Instant::now() < deadline {
            let mut connection = Connection::to(http);
            connection
                .0
                .get_ref()
                .set_read_timeout(Some(timeout))
                .unwrap();
            if let Some(answer) = connection
                .begin(&login, &[], "")
                .try_read()
                .filter(|answer| answer.status == 200)
            {
                return Some(Self {
                    server,
                    token: answer.json()["accessToken"].as_str().unwrap().to_owned(),
                });
            }
            std::thread::sleep(Duration::from_millis(100));
        }
        None
    }

    pub fn port(&self) -> u16 {
        self.server.port
    }

    /// In the namespace and group of [`Self::OURS`].
    pub fn publish(&self, data_id: &str, content: &str) {
        let form = form_urlencoded::Serializer::new(String::new())
            .extend_pairs([("tenant", "prod"), ("group", "SHOP")])
            .extend_pairs([("dataId", data_id), ("content", content)])
            .finish();
        self.server.call(
            &format!("POST /nacos/v1/cs/configs?accessToken={}", self.token),
            &["Content-Type: application/x-www-form-urlencoded"],
            &form,
        );
    }

    pub fn instance(&self, method: &str, service: &str, port: u16, more: &str) {
        let query = format!(
            "serviceName={service}&ip=127.0.0.1&port={port}&accessToken={}&{more}",
            self.token
        );
        self.server
            .call(&format!("{method} /nacos/v1/ns/instance?{query}"), &[], "");
    }
}

impl Registry for Nacos {
    fn keys(&self) -> String {
        // The first server is down.
        let servers = format!("127.0.0.1:{}, 127.0.0.1:{}", free_port(), self.server.port);
        let discovery = format!("{{server-addr: '{servers}', namespace: prod, group: SHOP}}");
        format!(
            "spring.cloud.nacos: {{username: ann, password: {PASSWORD}, discovery: {discovery}}}\n"
        )
    }

    fn add(&self, service: &str, port: u16) {
        self.instance("POST", service, port, Self::OURS);
    }

    fn remove(&self, service: &str, port: u16) {
        self.instance("DELETE", service, port, Self::OURS);
    }
}

/// As Eureka does, it gives names in upper case, lists instances that are not up, and answers XML unless asked for JSON.
pub struct Eureka {
    pub backend: Backend,
    pub instances: Arc<Mutex<Vec<Value>>>,
    /// Sent in place of the answer.
    pub nonsense: Arc<Mutex<Option<String>>>,
}

impl Eureka {
    pub fn start() -> Self {
        let instances = Arc::<Mutex<Vec<Value>>>::default();
        let nonsense = Arc::<Mutex<Option<String>>>::default();
        let listed = instances.clone();
        let instead = nonsense.clone();
        let backend = Backend::new(move |request, connection| {
            let listed = listed.lock().unwrap().clone();
            let applications = listed
                .chunk_by(|a, b| a["app"] == b["app"])
                .map(|all| json!({"name": all[0]["app"], "instance": all}));
            let all = json!({"versions__delta": "1", "apps__hashcode": "", "application": applications.collect::<Value>()});
            match instead.lock().unwrap().clone() {
                Some(bytes) => connection.send(bytes),
                _ if request.header("authorization") != "Basic YW5uOmh1bnRlcjI=" => {
                    connection.answer(401, "")
                }
                _ if request.target().trim_end_matches('/') != "/eureka/apps" => {
                    connection.answer(404, "")
                }
                _ if !request.header("accept").contains("json") => {
                    connection.answer(200, "<applications/>")
                }
                _ => connection.answer(200, &json!({"applications": all}).to_string()),
            };
        });
        Self {
            backend,
            instances,
            nonsense,
        }
    }

    pub fn register(&self, service: &str, port: u16, status: &str, metadata: Value) {
        let mut instances = self.instances.lock().unwrap();
        instances.push(json!({
            "instanceId": format!("host:{service}:{port}"), "app": service.to_uppercase(), "vipAddress": service,
            "hostName": "127.0.0.1", "ipAddr": "127.0.0.1", "status": status, "overriddenStatus": "UNKNOWN",
            "port": {"$": port, "@enabled": "true"}, "securePort": {"$": 443, "@enabled": "false"}, "metadata": metadata,
        }));
        instances.sort_by_key(|instance| instance["app"].to_string());
    }
}

impl Registry for Eureka {
    fn keys(&self) -> String {
        let url = format!(
            "http://ann:{PASSWORD}@127.0.0.1:{}/eureka/",
            self.backend.port
        );
        format!(
            "eureka.client: {{serviceUrl.defaultZone: '{url}', registry-fetch-interval-seconds: 1}}\n"
        )
    }

    fn add(&self, service: &str, port: u16) {
        self.register(
            service,
            port,
            "UP",
            json!({"@class": "java.util.Collections$EmptyMap"}),
        );
    }

    fn remove(&self, service: &str, port: u16) {
        self.instances
            .lock()
            .unwrap()
            .retain(|own| own["vipAddress"] != service || own["port"]["$"] != port);
    }
}

/// Its records live for a second.
pub struct Dnsmasq {
    pub port: u16,
    server: Mutex<Option<Server>>,
    records: Mutex<Vec<String>>,
}

impl Dnsmasq {
    pub fn start(records: &[&str]) -> Self {
        let dns = Self {
            port: free_port(),
            server: Mutex::default(),
            records: Mutex::default(),
        };
        dns.serve(records);
        dns
    }

    pub fn serve(&self, records: &[&str]) {
        self.change(|all| *all = records.iter().map(|record| format!("--{record}")).collect());
    }

    pub fn stop(&self) {
        self.server.lock().unwrap().take();
    }

    fn change(&self, edit: impl FnOnce(&mut Vec<String>)) {
        let mut records = self.records.lock().unwrap();
        edit(&mut records);
        self.stop();
        let mut command = Command::new("dnsmasq");
        command.env(
            "PATH",
            format!("{}:/usr/sbin", std::env::var("PATH").unwrap()),
        );
        command.args(
            "--no-daemon --conf-file=/dev/null --no-resolv --no-hosts --local=/test/ --local-ttl=1"
                .split(' '),
        );
        command.args([
            "--bind-interfaces",
            "--listen-address=127.0.0.1",
            &format!("--port={}", self.port),
        ]);
        *self.server.lock().unwrap() = Some(Server::start(command.args(&*records), self.port));
    }

    fn srv(service: &str, port: u16) -> String {
        format!("--srv-host=_{service}._tcp.shop.test,127.0.0.1,{port}")
    }
}

impl Registry for Dnsmasq {
    fn keys(&self) -> String {
        format!("httpclient.name-servers: ['127.0.0.1:{}']\n", self.port)
    }

    fn add(&self, service: &str, port: u16) {
        self.change(|records| records.push(Self::srv(service, port)));
    }

    fn remove(&self, service: &str, port: u16) {
        self.change(|records| records.retain(|record| *record != Self::srv(service, port)));
    }
}
