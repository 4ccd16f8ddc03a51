//! Turns files, servers' documents and the environment into values that know their line.
//!
//! | Step | Modules |
//! |---|---|
//! | Find the files | `layout`, `files` |
//! | Parse each into a tree of `node`s | `parse`, `yaml`, `properties`, `keys`, `build_tokens`, `lookalikes`, `nesting`, `budget` |
//! | Put them in order, as one `document` | `loader`, `profiles`, `environment`, `remote`, `remote_layers`, `include`, `placeholder` |
//! | Read values | `section`, `names`, `values`, `units`, `pattern` |
//! | Read routes and settings | `routes`, `route_spec`, `call`, `locator`, `expression`, `settings`, `errors`, `tokens`, `spring`, `ssl_bundle` |
//! | Find what would be lost | `replaced`, `weights`, `unread`, `java` |
//! | Tell the user | `problem`, `effective`, `secrets` |

mod budget;
mod build_tokens;
mod call;
mod document;
mod effective;
mod environment;
mod errors;
mod expression;
mod files;
mod include;
mod java;
mod keys;
mod layout;
mod loader;
mod locator;
mod lookalikes;
mod names;
mod nesting;
mod node;
mod parse;
mod pattern;
mod placeholder;
mod problem;
mod profiles;
mod properties;
mod remote;
mod remote_layers;
mod replaced;
mod route_spec;
mod routes;
mod secrets;
mod section;
mod settings;
mod spring;
mod ssl_bundle;
mod survey;
mod tokens;
mod units;
mod unread;
mod values;
mod weights;
mod yaml;

pub use call::{Call, Shortcut};
pub use document::Document;
pub use errors::read_error_format;
pub use files::{Files, Provenance, SharedRoutes, Stamp, stamp};
pub use java::{Language, check_java, declarations};
pub use locator::Locator;
pub use names::same_name;
pub use node::{Node, Text};
pub use parse::parse_other;
pub use pattern::{Pattern, WholeMatch, try_any};
pub use problem::{Problem, Report, Severity, suggest};
pub use properties::Property;
pub use remote::{Import, RemoteContent, RemoteDocument};
pub use route_spec::{RouteSpec, Timeouts};
pub use routes::Routes;
pub use secrets::{Redactor, Secrets, masked, shown_name};
pub use section::Section;
pub use settings::{
    AdminSettings, HttpsRedirect, LimitHeaders, ListenSettings, LogFormat, RequestSettings,
    Settings,
};
pub use spring::{api_version_section, base_path, gateway_section, session_timeout};
pub use ssl_bundle::with_server_bundle;
pub use survey::{Survey, SurveyedKey, WhenAbsent};
pub use tokens::{Access, NamedToken};
pub use units::{Percent, Rate, Size};
pub use unread::check_foreign_sections;
pub use values::{FromText, Secret, Value, WebUrl, choice, choice_name};

/// Where Maven and Gradle keep what goes on the classpath.
const RESOURCES: &str = "src/main/resources";

/// Supplies the documents of configuration servers. Each load asks again.
///
/// `settings` is the root of the local files and the environment, with placeholders filled. It takes unknown keys, and
/// mistakes are reported through it. `profiles` are the active ones. In both they and the result, later ones win.
pub trait RemoteConfig: Send + Sync {
    /// The documents of one entry of `spring.config.import`, or `None` if its scheme is not known.
    fn import(
        &self,
        import: &Import,
        settings: &Section,
        profiles: &[String],
    ) -> Option<Vec<RemoteDocument>>;

    /// The documents that the `bootstrap` files ask for, which override every file. It is called only if there is such
    /// a file, after the imports, and `settings` then holds no other file.
    fn bootstrap(&self, settings: &Section, profiles: &[String]) -> Vec<RemoteDocument>;

    /// The document of a Sentinel data source whose keys are in `nacos`. Here `settings` has the remote documents too.
    fn nacos_rules(&self, nacos: &Section, settings: &Section) -> Option<RemoteDocument>;

    /// Whether a source that it has read is set up by `spring.cloud.KEY`.
    fn uses_section(&self, key: &str) -> bool;

    /// Adds the documents that it has supplied.
    fn fingerprint(&self, hasher: &mut blake3::Hasher);

    /// Whether it was asked for documents and could not supply them all, or had none.
    fn lacks_documents(&self) -> bool;

    /// Whether a required document is lacking, so that the gateway must not serve.
    fn is_incomplete(&self) -> bool;
}
