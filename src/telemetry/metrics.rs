//! Prometheus metrics. Label values come from the configuration or from fixed lists, never from a client.
//!
//! Latency and the series of instances are not in this registry: see `exposition`.

use std::sync::LazyLock;

use prometheus::core::Collector;
use prometheus::{Gauge, GaugeVec, IntCounter, IntCounterVec, IntGauge, Opts, TextEncoder};

macro_rules! metrics {
    ($($name:ident: $kind:ty = $make:expr;)*) => {
        $(pub static $name: LazyLock<$kind> = LazyLock::new(|| register($make));)*

        /// Every metric, in the text format. One that has counted nothing yet reads zero.
        pub fn render() -> String {
            $(LazyLock::force(&$name);)*
            TextEncoder::new().encode_to_string(&prometheus::gather()).unwrap_or_default()
        }
    };
}

metrics! {
    REQUESTS: IntCounterVec = counters("tidegate_requests_total", "Requests that have ended", &["route", "status"]);
    FAILURES: IntCounterVec = counters("tidegate_failures_total", "Requests that the gateway failed or refused", &["route", "reason"]);
    CONNECTIONS: IntGauge = IntGauge::new("tidegate_connections", "Open client connections");
    BUFFER_MEMORY: IntGauge = IntGauge::new("tidegate_buffer_memory_bytes", "Bodies held in memory, of max-buffer-memory");
    CONNECTIONS_REFUSED: IntCounter = IntCounter::new("tidegate_connections_refused_total", "Connections over max-connections");
    ROUTES: IntGauge = IntGauge::new("tidegate_routes", "Routes in use");
    RELOADS: IntCounterVec = counters("tidegate_reloads_total", "Reloads of the configuration", &["result"]);
    LAST_RELOAD_FAILED: IntGauge = IntGauge::new("tidegate_last_reload_failed", "1 while the latest reload was rejected");
    LOG_LINES_DROPPED: IntCounter = IntCounter::new("tidegate_log_lines_dropped_total", "Log lines that could not be written in time");
    SPANS: IntCounterVec = counters("tidegate_spans_total", "Spans sent to the trace collector", &["result"]);
    LIMITER_DECISIONS: IntCounterVec = counters("tidegate_limiter_decisions_total", "Decisions of limiters", &["limiter", "decision", "store"]);
    LIMITER_COST: IntCounterVec = counters("tidegate_limiter_cost_total", "What limiters with a cost have charged", &["limiter", "kind", "from"]);
    LIMITER_KEYS: IntGauge = IntGauge::new("tidegate_limiter_keys", "Keys with limiter state in memory");
    LIMITER_BYTES: IntGauge = IntGauge::new("tidegate_limiter_memory_bytes", "Memory that limiter state holds");
    LIMITER_FORGOTTEN: IntCounter = IntCounter::new("tidegate_limiter_forgotten_total", "Buckets forgotten before they were full, to stay under the cap");
    BANS: IntGauge = IntGauge::new("tidegate_bans", "Bans in force");
    REDIS_CALLS: IntCounter = IntCounter::new("tidegate_redis_calls_total", "Scripts run in Redis");
    REDIS_ERRORS: IntCounterVec = counters("tidegate_redis_errors_total", "Redis calls that failed", &["kind"]);
    REDIS_UP: IntGauge = IntGauge::new("tidegate_redis_up", "1 while Redis is answering");
    FLEET_NODES: IntGauge = IntGauge::new("tidegate_fleet_nodes", "Gateways last seen sharing this Redis");
    BREAKER_STATE: GaugeVec = gauges("tidegate_breaker_state", "0 closed, 1 half-open, 2 open", &["breaker"]);
    BREAKER_CALLS: IntCounterVec = counters("tidegate_breaker_calls_total", "Calls through circuit breakers", &["breaker", "result"]);
    RETRIES: IntCounterVec = counters("tidegate_retries_total", "Retries made or withheld", &["route", "result"]);
    ADAPTIVE: GaugeVec = gauges("tidegate_adaptive", "The state of adaptive limiters", &["limiter", "value"]);
    SERVICE_INSTANCES: GaugeVec = gauges("tidegate_service_instances", "Instances that a service has", &["service"]);
    SERVICE_IN_FLIGHT: GaugeVec = gauges("tidegate_service_in_flight", "Calls to a service that are under way", &["service"]);
    EJECTIONS: IntCounterVec = counters("tidegate_service_ejections_total", "Instances taken out for failing calls or checks", &["service"]);
    FAILOVERS: IntCounterVec = counters("tidegate_service_failovers_total", "Requests moved on from an instance that took no connection", &["service"]);
    DISCOVERY_ERRORS: IntCounterVec = counters("tidegate_discovery_errors_total", "Looks at DNS or a registry that failed", &["source"]);
    SHARD_REQUESTS: IntCounterVec = counters("tidegate_shard_requests_total", "Requests sent to each shard", &["service", "shard", "kind"]);
    MIGRATED_WRITES: IntCounterVec = counters("tidegate_shard_migrated_writes_total", "Writes sent to both shards of a move", &["service", "to", "result"]);
    MIRRORED: IntCounterVec = counters("tidegate_mirrored_total", "Requests picked for a mirror", &["route", "result"]);
    LINKS_CREATED: IntCounter = IntCounter::new("tidegate_links_created_total", "Short links created");
    LINK_VISITS: IntCounterVec = counters("tidegate_link_redirects_total", "Requests for short links", &["route", "result"]);
    LINK_CACHE_HITS: IntCounter = IntCounter::new("tidegate_link_cache_hits_total", "Codes answered from the cache");
    LINK_CODES_RULED_OUT: IntCounter = IntCounter::new("tidegate_link_codes_ruled_out_total", "Unknown codes answered by the Bloom filter");
    LINK_FILTER_READY: IntGauge = IntGauge::new("tidegate_link_filter_ready", "1 once the Bloom filter holds every code");
    LINK_QUERIES: IntCounter = IntCounter::new("tidegate_link_queries_total", "Codes looked up in the database");
    LINK_REDIS_HITS: IntCounter = IntCounter::new("tidegate_link_redis_hits_total", "Codes answered from Redis");
    LINK_REPLICA_HITS: IntCounter = IntCounter::new("tidegate_link_replica_hits_total", "Codes answered by a database replica");
    LINK_LOG_READS: IntCounter = IntCounter::new("tidegate_link_log_reads_total", "Reads of the log of changes to links");
    IDS_ISSUED: IntCounterVec = counters("tidegate_ids_issued_total", "IDs handed out", &["kind"]);
    ID_FAILURES: IntCounterVec = counters("tidegate_id_failures_total", "Calls for IDs that failed", &["kind"]);
    CLOCK_STEPS: IntCounter = IntCounter::new("tidegate_id_clock_steps_total", "Times that Snowflake saw the clock step back");
    LINK_COUNTS_DROPPED: IntCounter = IntCounter::new("tidegate_link_counts_dropped_total", "Visits not counted because too many were waiting");
    CONSUMER_KEYS: IntGauge = IntGauge::new("tidegate_consumer_keys", "Consumers' keys in memory");
    CONSUMER_KEYS_LOADED: IntGauge = IntGauge::new("tidegate_consumer_keys_loaded", "1 once every consumer's key is in memory");
    CONSUMER_LOG_READS: IntCounter = IntCounter::new("tidegate_consumer_log_reads_total", "Reads of the log of changes to consumers");
    USAGE_DROPPED: IntCounter = IntCounter::new("tidegate_usage_dropped_total", "Requests left out of usage because too many rows were waiting");
    CERTIFICATE_EXPIRY: GaugeVec = gauges("tidegate_certificate_expiry_timestamp_seconds", "When a certificate in use ends, in seconds since 1970", &["domain", "source"]);
    CERTIFICATE_FAILURES: GaugeVec = gauges("tidegate_certificate_order_failures", "Orders of a certificate that have failed since the last one that did not", &["domain"]);
    CERTIFICATE_ORDERS: IntCounterVec = counters("tidegate_certificate_orders_total", "Orders of certificates that this gateway made", &["result"]);
    DATABASE_ERRORS: IntCounter = IntCounter::new("tidegate_database_errors_total", "Database calls that failed");
    CPU_USAGE: Gauge = Gauge::new("tidegate_cpu_usage_ratio", "The share of the cgroup's CPU in use, while AdaptiveLimit is");
    MEMORY_USAGE: Gauge = Gauge::new("tidegate_memory_usage_ratio", "The share of the cgroup's memory in use, while AdaptiveLimit is");
}

fn counters(name: &str, help: &str, labels: &[&str]) -> prometheus::Result<IntCounterVec> {
    IntCounterVec::new(Opts::new(name, help), labels)
}

fn gauges(name: &str, help: &str, labels: &[&str]) -> prometheus::Result<GaugeVec> {
    GaugeVec::new(Opts::new(name, help), labels)
}

fn register<M: Collector + Clone + 'static>(metric: prometheus::Result<M>) -> M {
    let metric = metric.expect("metric names are valid");
    prometheus::register(Box::new(metric.clone())).expect("metric names are distinct");
    metric
}
