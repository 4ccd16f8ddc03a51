//! Consumers' API keys, of which only a hash is stored.

use compact_str::CompactString;
use jiff::Timestamp;

use super::rows::time;
use super::sql::{Row, Sql, bound, padded, sql};
use super::{Error, Result, Session};

const COLUMNS: &str =
    "digest, consumer_id, id, prefix, created_at, expires_at, last_used_at, revoked_at";

/// A key's SHA-256.
pub type KeyDigest = [u8; 32];

#[derive(Clone)]
pub struct ConsumerKey {
    pub digest: KeyDigest,
    pub consumer_id: i64,
    /// Names it in the API. It is random, and so says nothing of the key.
    pub id: CompactString,
    /// The key's first few characters, or none.
    pub prefix: CompactString,
    pub created_at: Timestamp,
    pub expires_at: Option<Timestamp>,
    pub last_used_at: Option<Timestamp>,
    pub revoked_at: Option<Timestamp>,
}

impl ConsumerKey {
    fn from_row(row: &Row) -> Result<Self> {
        let optional_time = |column| row.get::<Option<i64>>(column)?.map(time).transpose();
        let digest = KeyDigest::try_from(row.get::<&[u8]>(0)?);
        Ok(Self {
            digest: digest.map_err(|error| Error::Decode(error.into()))?,
            consumer_id: row.get(1)?,
            id: row.get::<&str>(2)?.into(),
            prefix: row.get::<&str>(3)?.into(),
            created_at: time(row.get(4)?)?,
            expires_at: optional_time(5)?,
            last_used_at: optional_time(6)?,
            revoked_at: optional_time(7)?,
        })
    }
}

fn select() -> Sql<'static> {
    sql!(format!("SELECT {COLUMNS} FROM consumer_keys"))
}

fn milliseconds(time: Option<Timestamp>) -> Option<i64> {
    time.map(Timestamp::as_millisecond)
}

impl Session {
    /// Revoked ones too.
    pub async fn keys_with_digests(&mut self, digests: &[KeyDigest]) -> Result<Vec<ConsumerKey>> {
        let select = select()
            .and(" WHERE digest IN ", [])
            .list(padded(digests).map(|digest| &digest[..]));
        self.all(select, ConsumerKey::from_row).await
    }

    /// In the order of their digests, and revoked ones too.
    pub async fn keys_after(&mut self, digest: &[u8], limit: usize) -> Result<Vec<ConsumerKey>> {
        let select = select().and(
            " WHERE digest > ? ORDER BY digest LIMIT ?",
            bound![digest, limit],
        );
        self.all(select, ConsumerKey::from_row).await
    }

    /// Those that have not been revoked, oldest first.
    pub async fn keys_of(&mut self, consumer_id: i64) -> Result<Vec<ConsumerKey>> {
        let condition = " WHERE consumer_id = ? AND revoked_at IS NULL ORDER BY created_at, id";
        self.all(
            select().and(condition, bound![consumer_id]),
            ConsumerKey::from_row,
        )
        .await
    }

    /// Returns whether each went in. If one was there already, any of the others may have.
    pub async fn insert_keys(&mut self, keys: &[ConsumerKey]) -> Result<bool> {
        let mut rows = Vec::new();
        for key in keys {
            rows.push(bound![
                &key.digest[..],
                key.consumer_id,
                &key.id,
                &key.prefix,
                key.created_at.as_millisecond(),
                milliseconds(key.expires_at),
                milliseconds(key.last_used_at),
                milliseconds(key.revoked_at)
            ]);
        }
        self.try_insert(&format!("consumer_keys ({COLUMNS})"), rows)
            .await
    }

    pub async fn set_key_expiry(
        &mut self,
        digest: &KeyDigest,
        time: Option<Timestamp>,
    ) -> Result<()> {
        let update = "UPDATE consumer_keys SET expires_at = ? WHERE digest = ?";
        self.execute(sql!(update, milliseconds(time), &digest[..]))
            .await?;
        Ok(())
    }

    pub async fn revoke_key(&mut self, digest: &KeyDigest, time: Timestamp) -> Result<()> {
        let update = "UPDATE consumer_keys SET revoked_at = ? WHERE digest = ?";
        self.execute(sql!(update, time.as_millisecond(), &digest[..]))
            .await?;
        Ok(())
    }

    /// A key's last use only ever moves forward.
    pub async fn note_key_use(&mut self, digests: &[KeyDigest], time_ms: i64) -> Result<()> {
        let update = "UPDATE consumer_keys SET last_used_at = ? WHERE coalesce(last_used_at, 0) < ? AND digest IN ";
        let digests = padded(digests).map(|digest| &digest[..]);
        self.execute(sql!(update, time_ms, time_ms).list(digests))
            .await?;
        Ok(())
    }
}
