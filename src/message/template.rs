//! Text with `{name}` holes, filled from what the Path and Host predicates captured.

use std::borrow::Cow;

use http::HeaderValue;

use super::{Context, Variable, headers, path};

#[derive(Clone, Debug)]
pub struct Template(Vec<TemplatePart>);

#[derive(Clone, Debug)]
pub enum TemplatePart {
    Text(String),
    Hole(String),
}

impl Template {
    /// Braces around anything but a name are text, so JSON can be written as it is.
    pub fn new(text: &str) -> Self {
        let mut pieces = Vec::new();
        let mut taken = 0;
        for (open, _) in text.match_indices('{') {
            let Some((name, _)) = text[open + 1..].split_once('}') else {
                break;
            };
            if is_variable_name(name) {
                pieces.extend([
                    TemplatePart::Text(text[taken..open].to_owned()),
                    TemplatePart::Hole(name.to_owned()),
                ]);
                taken = open + name.len() + 2;
            }
        }
        pieces.push(TemplatePart::Text(text[taken..].to_owned()));
        Self(pieces)
    }

    /// A template whose own text is escaped for a path.
    pub fn for_path(text: &str) -> Self {
        Self::escaped(text, path::encode_written)
    }

    /// A template whose own text is escaped for one value of a query.
    pub fn for_query(text: &str) -> Self {
        Self::escaped(text, path::encode_strictly)
    }

    fn escaped(text: &str, escape: fn(&str) -> Cow<'_, str>) -> Self {
        let mut template = Self::new(text);
        for piece in &mut template.0 {
            if let TemplatePart::Text(text) = piece {
                *text = escape(text).into_owned();
            }
        }
        template
    }

    pub fn parts(&self) -> &[TemplatePart] {
        &self.0
    }

    pub fn holes(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|piece| {
            if let TemplatePart::Hole(name) = piece {
                Some(name.as_str())
            } else {
                None
            }
        })
    }

    /// The whole text, if it has no holes.
    pub fn constant(&self) -> Option<&str> {
        if let [TemplatePart::Text(text)] = &self.0[..] {
            Some(text)
        } else {
            None
        }
    }

    pub fn path<'a>(&'a self, ctx: &Context) -> Cow<'a, str> {
        self.fill(ctx, |variable| Cow::Borrowed(&variable.escaped))
    }

    /// For a host or a query, to which a variable can add no structure.
    pub fn component<'a>(&'a self, ctx: &Context) -> Cow<'a, str> {
        self.fill(ctx, |variable| {
            path::encode_strictly(&variable.text()).into_owned().into()
        })
    }

    pub fn header(&self, ctx: &Context) -> HeaderValue {
        headers::text_value(&self.fill(ctx, Variable::text))
    }

    fn fill<'a>(
        &'a self,
        ctx: &Context,
        spell: impl Fn(&Variable) -> Cow<'_, str>,
    ) -> Cow<'a, str> {
        if let Some(text) = self.constant() {
            return Cow::Borrowed(text);
        }
        let pieces = self.0.iter().map(|piece| match piece {
            TemplatePart::Text(text) => Cow::Borrowed(text.as_str()),
            TemplatePart::Hole(name) => ctx.variable(name).map(&spell).unwrap_or_default(),
        });
        Cow::Owned(pieces.collect())
    }
}

fn is_variable_name(name: &str) -> bool {
    name.starts_with(|first: char| first.is_alphabetic() || first == '_')
        && name
            .chars()
            .all(|character| character.is_alphanumeric() || "_-".contains(character))
}
