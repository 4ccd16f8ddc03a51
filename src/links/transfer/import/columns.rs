//! Finds columns by the names that Tidegate, Bitly, Dub, Shlink and YOURLS give them.

use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Field {
    LongUrl,
    ShortCode,
    /// Bitly's further links to the same target.
    CustomLinks,
    ShortUrl,
    Domain,
    Title,
    Tags,
    CreatedAt,
    ExpireTime,
    State,
    MaxVisits,
    VisitsUsed,
    ExternalId,
    RedirectStatus,
    ForwardQuery,
    Interstitial,
    Variants,
    Reusable,
    Clicks,
}

/// In lower case, with only their letters. An earlier name wins, and so does an earlier field.
const NAMES: [(Field, &[&str]); 19] = [
    (
        Field::LongUrl,
        &[
            "longurl",
            "destinationurl",
            "originalurl",
            "targeturl",
            "longlink",
            "destination",
            "target",
            "url",
            "urls",
            "link",
            "links",
        ],
    ),
    (
        Field::ShortCode,
        &["shortcode", "customcode", "keyword", "slug", "code"],
    ),
    (
        Field::CustomLinks,
        &[
            "customlink",
            "customlinks",
            "custombitlink",
            "custombitlinks",
        ],
    ),
    (
        Field::ShortUrl,
        &["shorturl", "shortlink", "bitlink", "link"],
    ),
    (Field::Domain, &["domain"]),
    (Field::Title, &["title"]),
    (Field::Tags, &["tags", "tag"]),
    (
        Field::CreatedAt,
        &[
            "createdat",
            "datecreated",
            "created",
            "creationdate",
            "timestamp",
        ],
    ),
    (
        Field::ExpireTime,
        &[
            "expiretime",
            "expiresat",
            "expires",
            "expirationdate",
            "validuntil",
        ],
    ),
    (Field::State, &["enabled", "state", "status"]),
    (Field::MaxVisits, &["maxvisits"]),
    (Field::VisitsUsed, &["visitsused"]),
    (Field::ExternalId, &["externalid"]),
    (Field::RedirectStatus, &["redirectstatus"]),
    (Field::ForwardQuery, &["forwardquery"]),
    (Field::Interstitial, &["interstitial"]),
    (Field::Variants, &["variants"]),
    (Field::Reusable, &["reusable"]),
    (
        Field::Clicks,
        &["clicks", "visits", "hits", "engagements", "totalclicks"],
    ),
];

#[derive(Clone, Default)]
pub struct Columns(BTreeMap<Field, usize>);

impl Columns {
    /// `None` unless one of the cells names the long URL.
    pub fn find(header: &[String]) -> Option<Self> {
        let names: Vec<String> = header
            .iter()
            .map(|cell| {
                cell.chars()
                    .filter(|c| c.is_alphanumeric())
                    .flat_map(char::to_lowercase)
                    .collect()
            })
            .collect();
        let mut columns = BTreeMap::new();
        for (field, known) in NAMES {
            // YOURLS's `source` is a code only beside its `target`. In a list of recipients it is something else.
            let is_yourls = field == Field::ShortCode && names.iter().any(|name| name == "target");
            let positions = known
                .iter()
                .chain(is_yourls.then_some(&"source"))
                .filter_map(|known| names.iter().position(|name| name == known));
            let free: Vec<_> = positions
                .filter(|position| !columns.values().any(|taken| taken == position))
                .collect();
            columns.extend(free.first().map(|&position| (field, position)));
        }
        // A list of recipients may have a `state` or `status` of its own.
        if !columns.contains_key(&Field::ShortCode) && !columns.contains_key(&Field::ShortUrl) {
            columns
                .retain(|field, position| *field != Field::State || names[*position] == "enabled");
        }
        columns
            .contains_key(&Field::LongUrl)
            .then_some(Self(columns))
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn position(&self, field: Field) -> Option<usize> {
        self.0.get(&field).copied()
    }

    pub fn describe(&self, header: &[String]) -> BTreeMap<String, String> {
        let name = |field| {
            serde_json::json!(field)
                .as_str()
                .unwrap_or_default()
                .to_owned()
        };
        self.0
            .iter()
            .map(|(field, &position)| (header[position].clone(), name(field)))
            .collect()
    }
}
