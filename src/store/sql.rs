//! Statements and rows that look the same on every engine. Text from users is only ever a bound value.

use sqlx::mysql::MySqlRow;
use sqlx::postgres::PgRow;
use sqlx::sqlite::SqliteRow;
use sqlx::{Decode, MySql, Postgres, Row as _, Sqlite};

use super::Result;
use crate::config::{FromText, choice};

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Dialect {
    Sqlite,
    Postgres,
    MySql,
}

impl Dialect {
    /// The type to cast a sum to.
    pub(super) fn whole_number(self) -> &'static str {
        if self == Self::MySql {
            "SIGNED"
        } else {
            "BIGINT"
        }
    }
}

impl FromText for Dialect {
    const EXPECTED: &str = "sqlite, postgres or mysql";

    fn parse(text: &str) -> std::result::Result<Self, Option<String>> {
        let names = [
            ("sqlite", Self::Sqlite),
            ("postgres", Self::Postgres),
            ("postgresql", Self::Postgres),
            ("mysql", Self::MySql),
            ("mariadb", Self::MySql),
        ];
        choice(text, &names)
    }
}

/// A null keeps its type, since PostgreSQL fixes the types of a statement when it first sees it.
#[derive(Clone, Copy, Hash, PartialEq)]
pub enum Value<'a> {
    Int(Option<i64>),
    Text(Option<&'a str>),
    Bytes(Option<&'a [u8]>),
}

macro_rules! values {
    ($($kind:ty: $given:ident => $value:expr;)*) => {
        $(impl<'a> From<$kind> for Value<'a> {
            fn from($given: $kind) -> Self {
                $value
            }
        })*
    };
}

values! {
    i64: number => Self::Int(Some(number));
    i32: number => Self::Int(Some(number.into()));
    u32: number => Self::Int(Some(number.into()));
    usize: number => Self::Int(Some(number as i64));
    Option<i64>: number => Self::Int(number);
    &'a str: text => Self::Text(Some(text));
    &'a String: text => Self::Text(Some(text));
    &'a compact_str::CompactString: text => Self::Text(Some(text));
    Option<&'a str>: text => Self::Text(text);
    &'a [u8]: bytes => Self::Bytes(Some(bytes));
    Option<&'a [u8]>: bytes => Self::Bytes(bytes);
}

/// An array of values.
macro_rules! bound {
    ($($value:expr),* $(,)?) => { [$($crate::store::sql::Value::from($value)),*] };
}

/// A statement with a `?` for each value.
macro_rules! sql {
    ($text:expr $(, $value:expr)* $(,)?) => {
        $crate::store::sql::Sql::default().and($text, $crate::store::sql::bound![$($value),*])
    };
}

pub(super) use {bound, sql};

/// Repeats items up to a power of two, since each length of a list is a statement that the database prepares.
pub fn padded<T>(items: &[T]) -> impl Iterator<Item = &T> {
    items.iter().cycle().take(items.len().next_power_of_two())
}

#[derive(Default)]
pub struct Sql<'a> {
    pub text: String,
    pub values: Vec<Value<'a>>,
}

impl<'a> Sql<'a> {
    pub fn and(
        mut self,
        text: impl AsRef<str>,
        values: impl IntoIterator<Item = Value<'a>>,
    ) -> Self {
        self.text.push_str(text.as_ref());
        self.values.extend(values);
        self
    }

    /// Adds `(?,?,?)`. An empty list matches nothing.
    pub fn list(mut self, values: impl IntoIterator<Item = impl Into<Value<'a>>>) -> Self {
        let before = self.values.len();
        self.values.extend(values.into_iter().map(Into::into));
        self.text.push_str(if self.values.len() == before {
            "(NULL"
        } else {
            "(?"
        });
        self.text
            .extend((before + 1..self.values.len()).map(|_| ",?"));
        self.text.push(')');
        self
    }

    /// `into` is a table with its columns. There must be a row.
    pub fn insert(
        into: &str,
        rows: impl IntoIterator<Item = impl IntoIterator<Item = Value<'a>>>,
    ) -> Self {
        sql!(format!("INSERT INTO {into}")).rows(rows)
    }

    /// The same, but it skips a row whose key is taken.
    pub fn insert_missing(
        dialect: Dialect,
        into: &str,
        rows: impl IntoIterator<Item = impl IntoIterator<Item = Value<'a>>>,
    ) -> Self {
        const SKIP: &str = " ON CONFLICT DO NOTHING";
        match dialect {
            // Without OR FAIL, SQLite copies each page that a statement changes, so as to undo that statement alone.
            // That slows an import, and an error undoes the whole transaction anyway.
            Dialect::Sqlite => sql!(format!("INSERT OR FAIL INTO {into}"))
                .rows(rows)
                .and(SKIP, []),
            Dialect::Postgres => Self::insert(into, rows).and(SKIP, []),
            Dialect::MySql => {
                let column = into.rsplit([' ', '(']).next().unwrap_or_default();
                let column = column.trim_end_matches(')');
                let skip = format!(" ON DUPLICATE KEY UPDATE {column} = {column}");
                Self::insert(into, rows).and(skip, [])
            }
        }
    }

    fn rows(mut self, rows: impl IntoIterator<Item = impl IntoIterator<Item = Value<'a>>>) -> Self {
        self.text.push_str(" VALUES ");
        for row in rows {
            self = self.list(row).and(",", []);
        }
        self.text.pop();
        self
    }

    /// The text as `dialect` wants it.
    pub fn for_dialect(text: String, dialect: Dialect) -> sqlx::AssertSqlSafe<String> {
        let numbered = |(at, piece): (usize, &str)| {
            if at == 0 {
                piece.to_owned()
            } else {
                format!("${at}{piece}")
            }
        };
        sqlx::AssertSqlSafe(if dialect == Dialect::Postgres {
            text.split('?').enumerate().map(numbered).collect()
        } else {
            text
        })
    }
}

pub enum Row {
    Sqlite(SqliteRow),
    Postgres(PgRow),
    MySql(MySqlRow),
}

impl Row {
    /// Unchecked, because MySQL's text is in binary columns.
    pub fn get<'r, T: Decode<'r, Sqlite> + Decode<'r, Postgres> + Decode<'r, MySql>>(
        &'r self,
        column: usize,
    ) -> Result<T> {
        match self {
            Self::Sqlite(row) => row.try_get_unchecked(column),
            Self::Postgres(row) => row.try_get_unchecked(column),
            Self::MySql(row) => row.try_get_unchecked(column),
        }
    }
}
