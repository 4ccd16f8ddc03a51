//! Lets small queries of one kind that wait together share a connection, a statement and a commit.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::{DatabaseError, Result, Session, Store};

/// Each length of a list is a statement that the database prepares, so there are only a few.
const MAX_IN_STATEMENT: usize = 64;

pub trait Coalesced: Sized + Send + Sync + 'static {
    type Output: Send;
    const IS_WRITE: bool = false;

    /// Returns an output for each query, in their order.
    fn run(
        session: &mut Session,
        queries: &[Self],
    ) -> impl Future<Output = Result<Vec<Self::Output>>> + Send;
}

type Reply<T> = oneshot::Sender<std::result::Result<T, DatabaseError>>;

pub struct Coalescer<Q: Coalesced> {
    waiting: Mutex<Vec<(Q, Reply<Q::Output>)>>,
}

impl<Q: Coalesced> Default for Coalescer<Q> {
    fn default() -> Self {
        Self {
            waiting: Mutex::default(),
        }
    }
}

impl<Q: Coalesced> Coalescer<Q> {
    /// The statement begins after this call does, so it sees every change that was made before.
    pub async fn run(
        self: &Arc<Self>,
        store: &Arc<Store>,
        query: Q,
    ) -> std::result::Result<Q::Output, DatabaseError> {
        let (reply, answer) = oneshot::channel();
        let is_first = {
            let mut waiting = self.waiting.lock();
            waiting.push((query, reply));
            waiting.len() == 1
        };
        if is_first {
            // A task of its own, so that the others do not depend on the first one's client staying.
            tokio::spawn(self.clone().serve(store.clone()));
        }
        let stopping = |_| DatabaseError::Task("the gateway is stopping".into());
        answer.await.map_err(stopping)?
    }

    /// Takes the queries only once it has a connection, so the busier the database is, the more share a statement.
    async fn serve(self: Arc<Self>, store: Arc<Store>) {
        let session = if Q::IS_WRITE {
            store.write_urgently().await
        } else {
            store.read().await
        };
        let waiting = std::mem::take(&mut *self.waiting.lock());
        let (queries, replies): (Vec<_>, Vec<_>) = waiting.into_iter().unzip();
        let outputs = async { run_all(session?, &queries).await };
        match outputs.await.map_err(DatabaseError::from) {
            Ok(outputs) => {
                for (reply, output) in replies.into_iter().zip(outputs) {
                    reply.send(Ok(output)).ok();
                }
            }
            Err(error) => {
                for reply in replies {
                    reply.send(Err(error.clone())).ok();
                }
            }
        }
    }
}

async fn run_all<Q: Coalesced>(mut session: Session, queries: &[Q]) -> Result<Vec<Q::Output>> {
    let mut outputs = Vec::with_capacity(queries.len());
    for part in queries.chunks(MAX_IN_STATEMENT) {
        outputs.extend(Q::run(&mut session, part).await?);
    }
    if Q::IS_WRITE {
        session.commit().await?;
    }
    Ok(outputs)
}
