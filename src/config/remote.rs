//! What a [`RemoteConfig`](super::RemoteConfig) is asked for, and what it supplies.

use bytes::Bytes;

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
    Flat(Vec<super::Property>),
    /// A JSON list of Spring's route definitions. They are added to the other routes, and replace none.
    Routes(Bytes),
}
