//! Reads the links that are not cached. Misses that wait together share one query.

use std::sync::Arc;

use compact_str::CompactString;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::links::error::{LinkError, Result};
use crate::store::{Link, Session, Store};

/// Each length of the list is a statement that the database prepares, so there are only a few.
const MAX_CODES: usize = 64;

#[derive(Default)]
pub struct Loader {
    waiting: Mutex<Vec<Miss>>,
}

struct Miss {
    domain: CompactString,
    code: CompactString,
    reply: oneshot::Sender<Result<Option<Link>>>,
}

impl Loader {
    /// The query begins after this call does, so it sees every change that was made before.
    pub async fn load(
        self: &Arc<Self>,
        store: &Arc<Store>,
        domain: &str,
        code: &str,
    ) -> Result<Option<Link>> {
        let (reply, answer) = oneshot::channel();
        let is_first = {
            let mut waiting = self.waiting.lock();
            waiting.push(Miss {
                domain: domain.into(),
                code: code.into(),
                reply,
            });
            waiting.len() == 1
        };
        if is_first {
            // A task of its own, so that the others do not depend on the first one's client staying.
            tokio::spawn(self.clone().serve(store.clone()));
        }
        answer.await.unwrap_or(Err(LinkError::Stopping))
    }

    /// Takes the misses only once it has a connection, so the busier the database is, the more share a query.
    async fn serve(self: Arc<Self>, store: Arc<Store>) {
        let mut session = store.read().await.map_err(LinkError::from);
        let mut misses = std::mem::take(&mut *self.waiting.lock());
        while !misses.is_empty() {
            let batch = misses.split_off(misses.len().saturating_sub(MAX_CODES));
            let found = match &mut session {
                Ok(session) => query(session, &batch).await,
                Err(error) => Err(error.clone()),
            };
            if let Err(error) = &found {
                session = Err(error.clone());
            }
            for miss in batch {
                let link = match &found {
                    Ok(links) => Ok(links
                        .iter()
                        .find(|link| link.is_at(&miss.domain, &miss.code))
                        .cloned()),
                    Err(error) => Err(error.clone()),
                };
                miss.reply.send(link).ok();
            }
        }
    }
}

async fn query(session: &mut Session, batch: &[Miss]) -> Result<Vec<Link>> {
    // Padded with repeats, so that lists have only a few lengths.
    let codes = batch
        .iter()
        .map(|miss| miss.code.as_str())
        .cycle()
        .take(batch.len().next_power_of_two());
    Ok(session.links_with_codes(codes.collect()).await?)
}
