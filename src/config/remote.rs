//! How documents that are kept on a server take their place among the files.

use bytes::Bytes;

use super::Section;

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

/// An entry of `spring.config.import` that is not a file, such as `optional:nacos:gateway.yml?group=A`.
pub struct Import {
    pub is_optional: bool,
    /// `nacos`.
    pub scheme: String,
    /// `gateway.yml?group=A`, with its placeholders filled. It may hold a password.
    pub location: String,
    pub line: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RemoteDocument {
    /// Stands in the place of a file's name in messages, so it holds no secret.
    pub name: String,
    pub content: RemoteContent,
    /// An imported document overrides the file that imports it. With this it overrides the profiles' files too.
    pub is_profile_specific: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum RemoteContent {
    /// YAML, or a JSON object.
    Yaml(Bytes),
    Properties(Bytes),
    /// Keys as in a `.properties` file, each with its value and its line, which is 0 if it has none.
    Flat(Vec<(String, String, u32)>),
    /// A JSON list of Spring's route definitions. They are added to the other routes, and replace none.
    Routes(Bytes),
}
