//! The backends: where they are, whether they are well, the choice among them, and what a proxied request carries.
//!
//! A route's `uri` names an [`Upstream`]: one host, a service of instances, or shards of services.
//! Those are rebuilt by each reload, on top of the [`UpstreamState`], which outlives it.
//!
//! | Type | Is |
//! |---|---|
//! | `Address`, `Endpoint` | a scheme, host and port; a whole URL |
//! | `Host` | an address with what it resolves to, which can be called |
//! | `Instance` | the health and load of one member of a service, which outlive a reload |
//! | `Backend` | an instance with its host and weight, as the balancer sees it |
//!
//! Each row below uses only the rows above it.
//!
//! | Module | Holds |
//! |---|---|
//! | `address`, `dns`, `tasks`, `status` | URLs, lookups, background work, and what the admin API shows |
//! | `outbound` | the way out of the process, which a dry run closes |
//! | `call` | one call to one host |
//! | `registry_api`, `discovery` | talking to Nacos, Consul and Eureka; following their instances |
//! | `service`, `shard` | health and balancing; sending a key to its shard |
//! | `state`, `proxy` | what outlives a reload; a route's target |
//! | `fixed_url`, `url_client`, `service_resolver` | calls to a URL that the file names, or that is known only when a request runs; the file's `services` |
//! | `metrics` | each instance's series |

mod address;
mod call;
mod discovery;
mod dns;
mod fixed_url;
mod metrics;
mod outbound;
mod proxy;
pub mod registry_api;
mod service;
mod service_resolver;
pub mod shard;
mod state;
pub mod status;
mod tasks;
mod url_client;

pub use address::Endpoint;
pub use call::{CallSettings, Dialer, HostTable, HttpClient, describe_origin};
pub use discovery::{Listing, Metadata};
pub use fixed_url::FixedUrl;
pub use metrics::render_instance_metrics;
pub use outbound::{DryRun, Outbound, RecordedCall};
pub use proxy::{Proxy, Upstream};
pub use service::DrainedInstances;
pub use service_resolver::{ServiceResolver, Services};
pub use state::UpstreamState;
pub use url_client::UrlClient;
