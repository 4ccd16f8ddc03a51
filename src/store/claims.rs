//! Claims keep external ids and reuse keys unique.
//!
//! On a sharded server a unique index must hold the shard key, which for `links` is the code. So these values have a
//! table of their own. A claim is written after its link, and counts only while that link still has the value.

use ahash::AHashMap;
use compact_str::CompactString;

use super::rows::code_in_name;
use super::sql::{bound, sql};
use super::{Link, Result, Session};

pub struct Claim {
    pub claim: Vec<u8>,
    pub code: CompactString,
    pub link_id: i64,
}

/// The stored links that hold the codes and claims which some new links want.
#[derive(Default)]
pub struct Holders {
    pub by_name: AHashMap<CompactString, Link>,
    pub by_claim: AHashMap<Vec<u8>, Link>,
    /// Claims whose link no longer has them.
    pub stale: Vec<Claim>,
}

impl Holders {
    /// `codes` are those to look for, besides the codes of the links that hold the claims.
    pub async fn read(
        session: &mut Session,
        wanted: &[&Link],
        codes: &[CompactString],
    ) -> Result<Self> {
        let wanted_claims: Vec<_> = wanted.iter().filter_map(|link| link.claim()).collect();
        let claims = session
            .claims(wanted_claims.iter().map(Vec::as_slice).collect())
            .await?;
        let mut codes: Vec<_> = codes.iter().map(CompactString::as_str).collect();
        codes.extend(claims.iter().map(|claim| claim.code.as_str()));
        let stored = session.links_with_codes(codes).await?;

        let mut holders = Self::default();
        let by_id = AHashMap::from_iter(stored.iter().map(|link| (link.id, link)));
        for claim in claims {
            match by_id.get(&claim.link_id) {
                Some(&link) if link.claim().as_ref() == Some(&claim.claim) => {
                    holders.by_claim.insert(claim.claim, link.clone());
                }
                _ => holders.stale.push(claim),
            }
        }
        holders.by_name = stored.into_iter().map(|link| (link.name(), link)).collect();
        Ok(holders)
    }
}

impl Session {
    async fn claims(&mut self, claims: Vec<&[u8]>) -> Result<Vec<Claim>> {
        if claims.is_empty() {
            return Ok(Vec::new());
        }
        self.all(
            sql!("SELECT claim, code, link_id FROM link_claims WHERE claim IN ").list(claims),
            |row| {
                Ok(Claim {
                    claim: row.get(0)?,
                    code: row.get::<&str>(1)?.into(),
                    link_id: row.get(2)?,
                })
            },
        )
        .await
    }

    /// Returns whether each link got its claim, if it has one.
    pub async fn insert_claims(&mut self, links: &[&Link]) -> Result<bool> {
        let claims: Vec<_> = links
            .iter()
            .filter_map(|link| Some((link.claim()?, link)))
            .collect();
        let rows = claims
            .iter()
            .map(|(claim, link)| bound![&claim[..], &link.code, link.id])
            .collect();
        self.try_insert("link_claims (claim, code, link_id)", rows)
            .await
    }

    pub async fn remove_claim(&mut self, claim: &Claim) -> Result<()> {
        let delete = "DELETE FROM link_claims WHERE claim = ? AND link_id = ?";
        self.execute(sql!(delete, &claim.claim[..], claim.link_id))
            .await?;
        Ok(())
    }

    /// Completes creates that were cut short between the link and its claim, and so were answered to nobody.
    /// Such a link gets its claim, or goes if a retry has made another.
    pub async fn finish_creates(&mut self, names: &[CompactString]) -> Result<()> {
        let codes = names.iter().map(|name| code_in_name(name)).collect();
        let stored = self.links_with_codes(codes).await?;
        let never_edited: Vec<_> = stored
            .iter()
            .filter(|link| link.version == 0 && names.contains(&link.name()))
            .collect();
        if never_edited.is_empty() {
            return Ok(());
        }
        let holders = Holders::read(self, &never_edited, &[]).await?;
        for claim in &holders.stale {
            self.remove_claim(claim).await?;
        }
        for link in never_edited {
            let Some(claim) = link.claim() else {
                continue;
            };
            match holders.by_claim.get(&claim) {
                Some(holder) if holder.id == link.id => {}
                Some(_) => self.remove_link(link).await?,
                None => {
                    self.insert_claims(&[link]).await?;
                }
            }
        }
        Ok(())
    }
}
