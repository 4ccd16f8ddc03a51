//! Moves everything from one database to another, and copies a file that is in use.

use std::hash::Hash;
use std::path::Path;

use anyhow::{Context, ensure};
use futures_util::TryStreamExt;
use siphasher::sip128::{Hasher128, SipHasher13};
use sqlx::{ConnectOptions, Connection};

use super::counts::first_page;
use super::pool::{Pool, sqlite};
use super::settings::{HISTORY, IDENTITY, SCHEMA, SECRET};
use super::sql::{Row, Sql, Value, sql};
use super::{DatabaseUrl, Link, LinkState, ROWS_AT_ONCE, Result, Session, Store, Workload};

/// Each with its columns and their kinds: integer, text or bytes. Tags and words are made again from the links.
const TABLES: [(&str, &str, &str); 11] = [
    ("gateway_settings", "name, version, content", "tib"),
    ("id_counters", "name, next_id", "ti"),
    (
        "login_records",
        "name, version, expires_at, content",
        "biib",
    ),
    (
        "consumers",
        "name, id, plan, claims, enabled, created_at, search_text",
        "tittiit",
    ),
    (
        "consumer_keys",
        "digest, consumer_id, id, prefix, created_at, expires_at, last_used_at, revoked_at",
        "bittiiii",
    ),
    (
        "consumer_usage",
        "consumer, day, route, writer, batch, requests, refused, cost",
        "titiiiii",
    ),
    ("links", super::rows::COLUMNS, "itttiiiiitbtii"),
    ("link_claims", "claim, code, link_id", "bti"),
    (
        "link_imports",
        "id, links_after, links_until, is_undone, links_kept, report",
        "iiiiit",
    ),
    (
        "link_days",
        "link_id, code, day, writer, batch, pv, tally",
        "itiiiib",
    ),
    (
        "link_clicks",
        "link_id, code, number, time, address, user_agent, referrer, device",
        "itiitttt",
    ),
];

/// How many rows a table has, and a sum of their hashes, which does not depend on their order.
#[derive(Default, PartialEq)]
struct Digest {
    rows: u64,
    hash_sum: u128,
}

struct Table {
    name: &'static str,
    columns: String,
    kinds: &'static str,
}

impl Table {
    fn select(&self) -> Sql<'static> {
        let select = sql!(format!("SELECT {} FROM {}", self.columns, self.name));
        if self.name == "gateway_settings" {
            select
                .and(" WHERE name NOT IN ", [])
                .list([SCHEMA, IDENTITY, HISTORY])
        } else {
            select
        }
    }

    fn values<'r>(&self, row: &'r Row) -> Result<Vec<Value<'r>>> {
        let value = |(at, kind)| match kind {
            'i' => row.get(at).map(Value::Int),
            't' => row.get(at).map(Value::Text),
            _ => row.get(at).map(Value::Bytes),
        };
        self.kinds.chars().enumerate().map(value).collect()
    }

    async fn digest(&self, store: &Store) -> Result<Digest> {
        let mut session = store.report().await?;
        let mut digest = Digest::default();
        let mut rows = session.stream(self.select()).await?;
        while let Some(row) = rows.try_next().await? {
            let mut hasher = SipHasher13::new();
            self.values(&row)?.hash(&mut hasher);
            digest.rows += 1;
            digest.hash_sum = digest.hash_sum.wrapping_add(hasher.finish128().as_u128());
        }
        Ok(digest)
    }

    async fn write(&self, session: &mut Session, rows: &[Row]) -> Result<()> {
        let values = rows
            .iter()
            .map(|row| self.values(row))
            .collect::<Result<Vec<_>>>()?;
        let size = |value: &Value| match value {
            Value::Text(text) => text.map_or(0, str::len),
            Value::Bytes(bytes) => bytes.map_or(0, <[u8]>::len),
            Value::Int(_) => 8,
        };
        let into = format!("{} ({})", self.name, self.columns);
        let mut rest = &values[..];
        while let Some(page) = first_page(&mut rest, |row| row.iter().map(size).sum()) {
            session
                .execute(Sql::insert(
                    &into,
                    page.iter().map(|row| row.iter().copied()),
                ))
                .await?;
        }
        if self.name == "links" {
            let links = rows
                .iter()
                .map(Link::from_row)
                .collect::<Result<Vec<_>>>()?;
            session
                .index(
                    &links
                        .iter()
                        .filter(|link| link.state != LinkState::Deleted)
                        .collect::<Vec<_>>(),
                )
                .await?;
        }
        Ok(())
    }
}

/// Opens a database that no gateway is using.
pub async fn open_unused(url: &DatabaseUrl) -> anyhow::Result<Store> {
    let store = Store::open(url, &[], false, None)
        .await
        .map_err(|error| anyhow::anyhow!("cannot open {url}: {}", super::describe(&error)))?;
    let is_unused = !store.is_shared() || store.read().await?.nodes().await?.is_empty();
    ensure!(
        is_unused,
        "a gateway has used {url} in the last 10 seconds; stop them all first"
    );
    Ok(store)
}

/// Tells `progress` how many rows of a table have been copied. Returns each table's rows, once both sides agree.
pub async fn copy(
    from: &DatabaseUrl,
    to: &DatabaseUrl,
    progress: impl Fn(&str, u64),
) -> anyhow::Result<Vec<(&'static str, u64)>> {
    ensure!(from.file().is_none_or(Path::exists), "there is no {from}");
    let source = open_unused(from).await?;
    let mut target = open_unused(to).await?;
    ensure!(
        source.identity != target.identity || from.file().is_some(),
        "{from} and {to} are the same database"
    );
    let tables = TABLES.map(|(name, columns, kinds)| Table {
        name,
        columns: columns.replace("links.", ""),
        kinds,
    });
    for table in &tables {
        let rows = target
            .read()
            .await?
            .rows(table.select().and(" LIMIT 2", []))
            .await?
            .len();
        ensure!(
            rows == usize::from(table.name == "gateway_settings"),
            "{to} is not empty: `{}` has rows",
            table.name
        );
    }
    let mut writer = target.write_for(Workload::Report).await?;
    writer
        .execute(sql!("DELETE FROM gateway_settings WHERE name = ?", SECRET))
        .await?;
    for table in &tables {
        let mut reader = source.report().await?;
        let mut copied = 0;
        let mut pages = reader
            .stream(table.select())
            .await?
            .try_chunks(ROWS_AT_ONCE);
        while let Some(rows) = pages.try_next().await.map_err(|error| error.1)? {
            table.write(&mut writer, &rows).await.with_context(|| {
                format!("cannot write `{}`; empty {to} and start again", table.name)
            })?;
            copied += rows.len() as u64;
            progress(table.name, copied);
        }
    }
    writer.commit().await?;
    drop(writer);
    target.secret = source.secret;
    let mut counts = Vec::new();
    for table in &tables {
        let (read, written) = tokio::try_join!(table.digest(&source), table.digest(&target))?;
        ensure!(
            read == written,
            "`{}` differs: {} rows in {from}, and {} in {to}",
            table.name,
            read.rows,
            written.rows
        );
        counts.push((table.name, read.rows));
    }
    target.take_history_of(&source).await?;
    tokio::join!(source.close(false), target.close(false));
    Ok(counts)
}

/// Writes one moment of a SQLite file to a new file, while a gateway goes on using it.
pub async fn backup(from: &Path, to: &Path) -> anyhow::Result<()> {
    ensure!(from.exists(), "there is no {}", from.display());
    ensure!(!to.exists(), "{} exists already", to.display());
    let unfinished =
        tempfile::NamedTempFile::new_in(std::path::absolute(to)?.parent().context("no folder")?)?;
    let mut session = Pool::new(&DatabaseUrl::File(from.to_owned()))?
        .session(Workload::Report)
        .await?;
    session
        .execute(sql!(
            "VACUUM INTO ?",
            unfinished
                .path()
                .to_str()
                .context("the path is not UTF-8")?
        ))
        .await?;
    // The number is in the copy's fingerprint, so a gateway knows a restore even over the original file.
    let number = rand::random_range(1..i32::MAX).to_string();
    sqlite(unfinished.path())
        .pragma("user_version", number)
        .connect()
        .await?
        .close()
        .await?;
    unfinished.as_file().sync_all()?;
    unfinished.persist_noclobber(to)?;
    Ok(())
}

/// Each `biz_tag` of Meituan Leaf's table, with the first ID that Leaf has not taken.
pub async fn leaf_values(from: &DatabaseUrl) -> Result<Vec<(String, i64)>> {
    let mut session = Pool::new(from)?.session(Workload::Report).await?;
    session
        .all(sql!("SELECT biz_tag, max_id FROM leaf_alloc"), |row| {
            Ok((row.get(0)?, row.get(1)?))
        })
        .await
}
