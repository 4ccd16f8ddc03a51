//! Creating, listing, changing and deleting consumers and their keys.

use std::sync::Arc;

use compact_str::CompactString;

use super::directory::RowName;
use super::error::{ConsumerError, Result};
use super::key::{Fingerprint, KeySigner};
use super::views::{
    ConsumerEdit, ConsumerPage, ConsumerSearch, ConsumerView, KeyExpiry, KeyView, NewConsumer,
};
use super::{Consumers, MAX_KEYS, fields, now};
use crate::store::{ChangeLog, Consumer, ConsumerKey, ConsumerUpdate, Phase, Session, Store};

const DEFAULT_PAGE_SIZE: u32 = 50;
const MAX_PAGE_SIZE: u32 = 1000;

/// A change that is in the log as begun. If it is never settled, the gateways that follow the log do that.
pub(super) struct BegunChange {
    number: i64,
    names: Vec<CompactString>,
}

impl BegunChange {
    pub async fn of(session: &mut Session, rows: &[RowName]) -> Result<Self> {
        let names: Vec<_> = rows.iter().map(|row| row.to_text()).collect();
        let number = ChangeLog::CONSUMERS
            .append(session, &names, Phase::Begins)
            .await?;
        Ok(Self { number, names })
    }

    pub async fn settle(self, session: &mut Session) -> Result<()> {
        let phase = Phase::Settles(self.number);
        ChangeLog::CONSUMERS
            .append(session, &self.names, phase)
            .await?;
        Ok(())
    }
}

async fn find(session: &mut Session, name: &str) -> Result<Consumer> {
    let found = session.consumers_named(&[name]).await?.pop();
    found.ok_or(ConsumerError::NotFound)
}

async fn find_key(session: &mut Session, name: &str, id: &str) -> Result<ConsumerKey> {
    let consumer = find(session, name).await?;
    let keys = session.keys_of(consumer.id).await?;
    keys.into_iter()
        .find(|key| key.id == id)
        .ok_or(ConsumerError::UnknownKey)
}

impl Consumers {
    pub(super) async fn store_for_writing(&self) -> Result<&Arc<Store>> {
        self.database.check_writable().await?;
        Ok(self.database.open().await?)
    }

    /// The change holds on this gateway once it returns.
    async fn finish(&self, mut session: Session, change: BegunChange) -> Result<()> {
        change.settle(&mut session).await?;
        session.commit().await?;
        drop(session);
        if let Some(checker) = self.checker.get() {
            checker.catch_up().await;
        }
        Ok(())
    }

    pub async fn create(&self, new: NewConsumer) -> Result<ConsumerView> {
        let consumer = fields::consumer(new)?;
        let mut session = self.store_for_writing().await?.write().await?;
        let is_inserted = session
            .insert_consumers(std::slice::from_ref(&consumer))
            .await?;
        session.commit().await?;
        if !is_inserted {
            return Err(ConsumerError::NameTaken);
        }
        Ok(ConsumerView::with_keys(consumer, Vec::new()))
    }

    pub async fn list(&self, search: ConsumerSearch) -> Result<ConsumerPage> {
        let limit = search.limit.unwrap_or(DEFAULT_PAGE_SIZE);
        if !(1..=MAX_PAGE_SIZE).contains(&limit) {
            return Err(ConsumerError::invalid("`limit` must be from 1 to 1000"));
        }
        let text = search.q.as_deref().unwrap_or_default().trim();
        fields::check_length("q", text)?;
        let Some(store) = self.existing_store().await? else {
            return Ok(ConsumerPage {
                consumers: Vec::new(),
                total: 0,
            });
        };
        let mut session = store.report_from_primary().await?;
        let (page, total) = session
            .search_consumers(text, search.offset.unwrap_or(0), limit)
            .await?;
        let ids: Vec<_> = page.iter().map(|consumer| consumer.id).collect();
        let key_counts = session.key_counts(&ids).await?;
        let view = |consumer: Consumer| {
            let key_count = key_counts.get(&consumer.id).copied().unwrap_or(0);
            ConsumerView::in_list(consumer, key_count)
        };
        Ok(ConsumerPage {
            consumers: page.into_iter().map(view).collect(),
            total,
        })
    }

    pub async fn show(&self, name: &str) -> Result<ConsumerView> {
        let store = self
            .existing_store()
            .await?
            .ok_or(ConsumerError::NotFound)?;
        if let Some(checker) = self.checker.get() {
            checker.flush().await;
        }
        let mut session = store.report_from_primary().await?;
        let consumer = find(&mut session, name).await?;
        let keys = session.keys_of(consumer.id).await?;
        Ok(ConsumerView::with_keys(consumer, keys))
    }

    pub async fn edit(&self, name: &str, edit: ConsumerEdit) -> Result<ConsumerView> {
        if edit.name.is_some_and(|other| other != name) {
            return Err(ConsumerError::invalid(
                "a consumer keeps its `name`, since its usage and limits go by it; create another",
            ));
        }
        let update = ConsumerUpdate {
            plan: edit.plan.map(fields::plan).transpose()?,
            claims: edit.claims.map(fields::claims).transpose()?,
            is_enabled: edit.enabled,
        };
        let mut session = self.store_for_writing().await?.write().await?;
        let consumer = find(&mut session, name).await?;
        let change = BegunChange::of(&mut session, &[RowName::Consumer(consumer.id)]).await?;
        session.update_consumer(&consumer, &update).await?;
        self.finish(session, change).await?;
        self.show(name).await
    }

    /// Its usage stays, for the last bill.
    pub async fn delete(&self, name: &str) -> Result<()> {
        let mut session = self.store_for_writing().await?.write().await?;
        let consumer = find(&mut session, name).await?;
        let keys = session.keys_of(consumer.id).await?;
        let mut rows = vec![RowName::Consumer(consumer.id)];
        rows.extend(keys.iter().map(|key| RowName::Key(key.digest)));
        let change = BegunChange::of(&mut session, &rows).await?;
        session.delete_consumer(consumer.id).await?;
        self.finish(session, change).await
    }

    pub async fn issue_key(&self, name: &str, expiry: KeyExpiry) -> Result<KeyView> {
        let expires_at = fields::expiry(&expiry.expire_time.unwrap_or_default(), &self.timezone)?;
        let store = self.store_for_writing().await?;
        let mut session = store.write().await?;
        let consumer = find(&mut session, name).await?;
        let key_counts = session.key_counts(&[consumer.id]).await?;
        if key_counts.get(&consumer.id) >= Some(&MAX_KEYS) {
            return Err(ConsumerError::TooManyKeys);
        }
        let text = KeySigner::of(store).issue();
        let key = Fingerprint::of(&text).into_row(consumer.id, expires_at);
        let change = BegunChange::of(&mut session, &[RowName::Key(key.digest)]).await?;
        if !session.insert_keys(std::slice::from_ref(&key)).await? {
            return Err(ConsumerError::Contended);
        }
        self.finish(session, change).await?;
        let mut view = KeyView::new(key);
        view.key = Some(text);
        Ok(view)
    }

    pub async fn set_key_expiry(&self, name: &str, id: &str, expiry: KeyExpiry) -> Result<KeyView> {
        let Some(time) = expiry.expire_time else {
            return Err(ConsumerError::invalid(
                "send `expireTime`: a time, or `null` for never",
            ));
        };
        let expires_at = fields::expiry(&time, &self.timezone)?;
        let mut session = self.store_for_writing().await?.write().await?;
        let key = find_key(&mut session, name, id).await?;
        let change = BegunChange::of(&mut session, &[RowName::Key(key.digest)]).await?;
        session.set_key_expiry(&key.digest, expires_at).await?;
        self.finish(session, change).await?;
        Ok(KeyView::new(ConsumerKey { expires_at, ..key }))
    }

    pub async fn revoke_key(&self, name: &str, id: &str) -> Result<()> {
        let mut session = self.store_for_writing().await?.write().await?;
        let key = find_key(&mut session, name, id).await?;
        let change = BegunChange::of(&mut session, &[RowName::Key(key.digest)]).await?;
        session.revoke_key(&key.digest, now()).await?;
        self.finish(session, change).await
    }
}
