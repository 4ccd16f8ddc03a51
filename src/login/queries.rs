//! What each active session asks of the database once a minute. Those that wait together share a statement.

use std::collections::BTreeMap;
use std::time::Duration;

use super::session::{Name, after, now};
use crate::store::{Coalesced, LoginRecord, Result, Session};

pub struct Read(pub Name);

impl Coalesced for Read {
    type Output = Option<LoginRecord>;

    async fn run(session: &mut Session, reads: &[Self]) -> Result<Vec<Option<LoginRecord>>> {
        let names: Vec<&[u8]> = reads.iter().map(|Self(name)| name.as_slice()).collect();
        let records = session.login_records(&names, now()).await?;
        let record_of = |name: &&[u8]| records.get(*name).cloned();
        Ok(names.iter().map(record_of).collect())
    }
}

pub struct Extension {
    pub name: Name,
    pub ttl: Duration,
}

impl Coalesced for Extension {
    type Output = ();
    const IS_WRITE: bool = true;

    async fn run(session: &mut Session, extensions: &[Self]) -> Result<Vec<()>> {
        let mut by_ttl: BTreeMap<Duration, Vec<&[u8]>> = BTreeMap::new();
        for Self { name, ttl } in extensions {
            by_ttl.entry(*ttl).or_default().push(name);
        }
        for (ttl, names) in by_ttl {
            session
                .extend_login_records(&names, now(), after(ttl))
                .await?;
        }
        Ok(vec![(); extensions.len()])
    }
}
