//! `tidegate services`

use http::Method;
use serde_json::{Value, json};

use super::Options;
use super::client::Admin;
use super::output::{say, table, text};
use crate::telemetry::tail::host_and_port;

pub const EXAMPLES: &str = "Examples:
  tidegate services
  tidegate services drain orders 10.0.0.5:8080
  tidegate services undrain orders 10.0.0.5:8080";

const INSTANCE_COLUMNS: &[(&str, &str)] = &[
    ("SERVICE", "service"),
    ("INSTANCE", "uri"),
    ("STATE", "state"),
    ("IN FLIGHT", "inFlight"),
    ("REQUESTS", "requests"),
    ("5XX", "serverErrors"),
    ("LAST ANSWER (ms)", "latencyMs"),
    ("FAILURES", "troubles"),
];

#[derive(clap::Subcommand)]
pub enum Command {
    /// Send an instance no new requests, on every gateway, until it is put back
    #[command(after_help = "The exit code is 1 if some gateway has not confirmed it.")]
    Drain {
        #[command(flatten)]
        target: Target,
        /// Drain it even if it is the service's last, so that the service answers 503
        #[arg(long)]
        force: bool,
    },
    /// Put a drained instance back, on every gateway
    Undrain(Target),
}

#[derive(clap::Args)]
pub struct Target {
    service: String,
    /// Its URI, or HOST:PORT
    instance: String,
}

pub async fn run(command: Option<Command>, admin: &Admin, options: &Options) -> anyhow::Result<()> {
    let (method, target, force) = match command {
        None => return list(admin, options).await,
        Some(Command::Drain { target, force }) => (Method::PUT, target, force.then_some(true)),
        Some(Command::Undrain(target)) => (Method::DELETE, target, None),
    };
    let instance = host_and_port(&target.instance);
    let request = admin.request(method, &["api", "drains", &target.service, instance]);
    let outcome = admin.json(request.query(&[("force", force)])).await?;
    options.print(&outcome, || say(text(&outcome["message"])))?;
    anyhow::ensure!(
        outcome["everyNode"] == true,
        "it is not known to hold on every gateway yet; run this again to see"
    );
    Ok(())
}

async fn list(admin: &Admin, options: &Options) -> anyhow::Result<()> {
    let services = admin
        .json(admin.request(Method::GET, &["api", "services"]))
        .await?;
    let drains = admin
        .json(admin.request(Method::GET, &["api", "drains"]))
        .await?;
    options.print(&services, || {
        let mut rows = Vec::new();
        let mut remarks = Vec::new();
        for service in items(&services) {
            let name = text(&service["name"]);
            let instances = items(&service["instances"]);
            rows.extend(instances.iter().map(|instance| row(&name, instance)));
            if instances.is_empty() && service["shards"].is_null() {
                rows.push(json!({"service": name, "state": "no instances"}));
            }
            for remark in ["error", "hint"].map(|field| service[field].as_str()) {
                remarks.extend(remark.map(|remark| format!("{name}: {remark}")));
            }
        }
        for drain in items(&drains)
            .iter()
            .filter(|drain| drain["listed"] == false)
        {
            let state = "drained, no longer listed";
            rows.push(
                json!({"service": drain["service"], "uri": drain["instance"], "state": state}),
            );
        }
        if rows.is_empty() {
            return say("no route has an `lb://` service");
        }
        table(&Value::Array(rows), INSTANCE_COLUMNS)?;
        remarks.iter().try_for_each(say)
    })
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn row(service: &str, instance: &Value) -> Value {
    let mut state = text(&instance["health"]);
    if instance["drained"] == true {
        state = format!("drained, {state}");
    }
    let causes = instance["causes"].as_object().into_iter().flatten();
    let mut troubles: Vec<_> = causes
        .map(|(cause, count)| format!("{cause} {count}"))
        .collect();
    if instance["abandoned"] != 0 {
        troubles.push(format!("client gave up {}", instance["abandoned"]));
    }
    let mut row = instance.clone();
    row["service"] = service.into();
    row["state"] = state.into();
    row["troubles"] = json!((!troubles.is_empty()).then_some(troubles));
    row
}
