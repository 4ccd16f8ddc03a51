//! The names that Tidegate, Bitly, Dub, Shlink, YOURLS and Chinese sheets give their columns.

use std::collections::BTreeMap;

use super::columns::Field;

/// In lower case, with only their letters. An earlier name wins, and so does an earlier field.
const NAMES: [(Field, &str); 20] = [
    (
        Field::LongUrl,
        "longurl destinationurl originalurl targeturl longlink destination target url urls link links \
         长链接 長連結 原链接 原始链接 目标链接 目标地址 目标网址 跳转链接 长网址 链接地址 链接 連結 网址 網址",
    ),
    (
        Field::ShortCode,
        "shortcode customcode keyword slug code 短码 自定义短码",
    ),
    (
        Field::CustomLinks,
        "customlink customlinks custombitlink custombitlinks",
    ),
    (
        Field::ShortUrl,
        "shorturl shortlink bitlink link 短链接 短链 短网址 短網址",
    ),
    (Field::Domain, "domain 域名"),
    (Field::Title, "title 标题 標題"),
    (Field::Tags, "tags tag 标签 標籤"),
    (
        Field::CreatedAt,
        "createdat datecreated created creationdate timestamp 创建时间 创建日期",
    ),
    (
        Field::ExpireTime,
        "expiretime expiresat expires expirationdate validuntil 过期时间 到期时间 失效时间 有效期至",
    ),
    (Field::State, "enabled state status"),
    (Field::MaxVisits, "maxvisits"),
    (Field::VisitsUsed, "visitsused"),
    (Field::ExternalId, "externalid"),
    (Field::RedirectStatus, "redirectstatus"),
    (Field::ForwardQuery, "forwardquery"),
    (Field::Interstitial, "interstitial"),
    (Field::Variants, "variants"),
    (Field::Reusable, "reusable"),
    (
        Field::Clicks,
        "clicks visits hits engagements totalclicks 点击量 点击数 访问量",
    ),
    (Field::IgnoreCase, "ignorecase"),
];

pub fn fields() -> impl Iterator<Item = Field> {
    NAMES.iter().map(|(field, _)| *field)
}

pub fn field_called(key: &str) -> Option<Field> {
    let has_name = |(_, names): &&(Field, &str)| names.split(' ').any(|name| name == key);
    NAMES.iter().find(has_name).map(|(field, _)| *field)
}

/// Gives each field that has no column yet the free one that has its name.
pub fn recognise(keys: &[String], fields: &mut BTreeMap<Field, usize>) {
    for (field, names) in NAMES {
        if fields.contains_key(&field) {
            continue;
        }
        // YOURLS's `source` is a code only beside its `target`. In a list of recipients it is something else.
        let is_yourls = field == Field::ShortCode && keys.iter().any(|key| key == "target");
        // Such a list may have a `state` or `status` of its own too.
        let has_codes =
            fields.contains_key(&Field::ShortCode) || fields.contains_key(&Field::ShortUrl);
        let names = if field == Field::State && !has_codes {
            "enabled"
        } else {
            names
        };
        let free = names
            .split(' ')
            .chain(is_yourls.then_some("source"))
            .filter_map(|name| keys.iter().position(|key| key == name))
            .find(|position| !fields.values().any(|taken| taken == position));
        fields.extend(free.map(|position| (field, position)));
    }
}
