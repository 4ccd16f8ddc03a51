//! Reads the links that are not cached. Misses that wait together share one query.

use compact_str::CompactString;

use crate::store::{Coalesced, Link, Result, Session, padded};

pub struct Miss {
    pub domain: CompactString,
    pub code: CompactString,
}

impl Coalesced for Miss {
    type Output = Option<Link>;

    async fn run(session: &mut Session, misses: &[Self]) -> Result<Vec<Option<Link>>> {
        let codes = padded(misses).map(|miss| miss.code.as_str()).collect();
        let links = session.links_with_codes(codes).await?;
        let link_of = |miss: &Self| {
            let mut links = links.iter();
            links
                .find(|link| link.is_at(&miss.domain, &miss.code))
                .cloned()
        };
        Ok(misses.iter().map(link_of).collect())
    }
}
