//! Stores the links of some rows, and says what became of each row.

use std::sync::Arc;

use ahash::{AHashMap, AHashSet};
use compact_str::CompactString;

use super::columns::Columns;
use super::identity::Identities;
use super::row::RowReader;
use super::{ImportOptions, block_on, places};
use crate::links::error::{LinkError, Result};
use crate::links::manage::Created;
use crate::links::{CreateSource, Links, Policy};
use crate::sheet::Row;
use crate::store::{ImportMark, Link, LinkState, ROWS_AT_ONCE, link_name, stored_code};

#[derive(Default)]
pub struct Outcome {
    /// The row's first. In a dry run, one whose code is still to be made is left out.
    pub link: Option<Link>,
    pub is_new: bool,
    pub error: Option<LinkError>,
}

/// A link that a row asks for.
struct Draft {
    /// The row's place in the batch.
    row: usize,
    link: Link,
}

pub struct Importer<'a> {
    links: &'a Arc<Links>,
    policy: &'a Arc<Policy>,
    reader: RowReader<'a>,
    identities: Identities,
    tag: Option<String>,
    earlier_result: Option<usize>,
    /// `None` in a dry run.
    import_id: Option<i64>,
    /// Hashes of the names that rows have asked for, or have brought from an earlier result.
    names: AHashSet<u64>,
    /// A dry run stores nothing, so it remembers the hashes of the claims that it would have made, and of their URLs.
    claims: AHashMap<u64, u64>,
}

impl<'a> Importer<'a> {
    pub fn new(
        links: &'a Arc<Links>,
        policy: &'a Arc<Policy>,
        options: &'a ImportOptions,
        columns: &Columns,
        import_id: Option<i64>,
    ) -> Self {
        let tag = options.tag.as_ref().map(|tag| tag.trim().to_lowercase());
        let tag = tag.filter(|tag| !tag.is_empty());
        Self {
            links,
            policy,
            reader: RowReader::new(columns.clone(), policy, options),
            identities: Identities::new(&links.store.secret, columns, tag.as_deref()),
            tag,
            earlier_result: columns.earlier_result,
            import_id,
            names: AHashSet::new(),
            claims: AHashMap::new(),
        }
    }

    pub fn store(&mut self, rows: &[Row]) -> Result<Vec<Outcome>> {
        let mut outcomes: Vec<_> = rows.iter().map(|_| Outcome::default()).collect();
        let mut drafts = Vec::with_capacity(rows.len());
        for (position, row) in rows.iter().enumerate() {
            match self.read(row) {
                Ok(links) => drafts.extend(links.into_iter().map(|link| Draft {
                    row: position,
                    link,
                })),
                Err(error) => outcomes[position].error = Some(error),
            }
        }
        self.recognise_results(rows, &mut drafts, &mut outcomes)?;
        for Draft { row, link } in &mut drafts {
            let fingerprint = self.identities.fingerprint(&rows[*row], link);
            link.options.import = Some(ImportMark(self.import_id.unwrap_or(0), fingerprint));
        }
        self.refuse_other_spellings(&mut drafts, &mut outcomes)?;

        let origins: Vec<_> = drafts
            .iter()
            .map(|draft| (draft.row, !draft.link.code.is_empty()))
            .collect();
        let drafts = drafts.into_iter().map(|draft| Ok(draft.link)).collect();
        let is_dry_run = self.import_id.is_none();
        let create = self
            .links
            .create(self.policy, drafts, CreateSource::Import, is_dry_run);
        for (result, (row, has_own_code)) in block_on(create)?.into_iter().zip(origins) {
            let outcome = &mut outcomes[row];
            match result.and_then(|created| self.check_dry_run(created)) {
                Ok(Created { link, is_new }) => {
                    outcome.is_new |= is_new;
                    if has_own_code || !is_new || !is_dry_run {
                        outcome.link.get_or_insert(link);
                    }
                }
                Err(error) => {
                    outcome.error.get_or_insert(error);
                }
            }
        }
        Ok(outcomes)
    }

    fn read(&mut self, row: &Row) -> Result<Vec<Link>> {
        let links = self.reader.read(row)?;
        for link in &links {
            if !link.code.is_empty() && !self.is_first_to_name(link) {
                return Err(LinkError::RepeatedCode(link.shown_code().into()));
            }
        }
        Ok(links)
    }

    fn is_first_to_name(&mut self, link: &Link) -> bool {
        let name = self.names.hasher().hash_one((&link.domain, &link.code));
        self.names.insert(name)
    }

    fn stored_links(&self, codes: &[&str]) -> Result<Vec<Link>> {
        block_on(async {
            let mut links = Vec::new();
            for codes in codes.chunks(ROWS_AT_ONCE) {
                let mut session = self.links.store.read().await?;
                links.extend(session.links_with_codes(codes.to_vec()).await?);
            }
            Ok(links)
        })
    }

    /// A row of an earlier result keeps the link that stands beside it, even if a spreadsheet has since rewritten its
    /// cells, as Excel does with phone numbers.
    fn recognise_results(
        &mut self,
        rows: &[Row],
        drafts: &mut Vec<Draft>,
        outcomes: &mut [Outcome],
    ) -> Result<()> {
        let Some(column) = self.earlier_result else {
            return Ok(());
        };
        let policy = self.policy;
        let code_of = |row: &Row| {
            let (_host, code) = places::split_short_link(row.cells.get(column)?, policy).ok()?;
            Some(CompactString::from(stored_code(&code)))
        };
        let codes: Vec<_> = rows.iter().map(code_of).collect();
        let wanted: Vec<_> = codes.iter().flatten().map(CompactString::as_str).collect();
        let stored = self.stored_links(&wanted)?;
        let by_name: AHashMap<_, _> = stored.iter().map(|link| (link.name(), link)).collect();
        drafts.retain(|Draft { row, link }| {
            let code = codes[*row].as_ref().filter(|_| link.code.is_empty());
            let earlier = code.and_then(|code| by_name.get(&link_name(&link.domain, code)));
            match earlier {
                Some(&earlier)
                    if earlier.url == link.url
                        && self.has_tag(earlier)
                        && self.is_first_to_name(earlier)
                        && self.identities.keep(earlier) =>
                {
                    outcomes[*row].link = Some(earlier.clone());
                    false
                }
                _ => true,
            }
        });
        Ok(())
    }

    fn has_tag(&self, link: &Link) -> bool {
        let tags = &link.options.tags;
        self.tag
            .as_ref()
            .is_none_or(|wanted| tags.iter().any(|tag| tag.to_lowercase() == *wanted))
    }

    /// A code cannot work in any letter case if one of its spellings leads somewhere else. No index has the spellings of
    /// a code, so all codes are read.
    fn refuse_other_spellings(
        &self,
        drafts: &mut Vec<Draft>,
        outcomes: &mut [Outcome],
    ) -> Result<()> {
        let caseless = drafts.iter().filter(|draft| draft.link.options.ignore_case);
        let wanted: AHashSet<CompactString> = caseless
            .map(|draft| draft.link.code.to_lowercase())
            .collect();
        if wanted.is_empty() {
            return Ok(());
        }
        let mut spellings = Vec::new();
        block_on(self.links.store.for_each_code(|code| {
            if code.contains(char::is_uppercase) && wanted.contains(&*code.to_lowercase()) {
                spellings.push(code.to_owned());
            }
        }))?;
        let spellings: Vec<_> = spellings.iter().map(String::as_str).collect();
        let mut by_name = AHashMap::<_, Vec<Link>>::new();
        for link in self.stored_links(&spellings)? {
            let name = link.name().to_lowercase();
            by_name.entry(name).or_default().push(link);
        }
        drafts.retain(|Draft { row, link }| {
            let leads_elsewhere = |other: &&Link| other.url != link.url && !other.is_same_row(link);
            let others = by_name.get(&link.name().to_lowercase());
            let others = others.filter(|_| link.options.ignore_case);
            let Some(other) = others.into_iter().flatten().find(leads_elsewhere) else {
                return true;
            };
            let code = other.shown_code().into();
            outcomes[*row].error = Some(match other.state {
                LinkState::Deleted => LinkError::CodeDeleted(code),
                _ => LinkError::CodeTaken(code),
            });
            false
        });
        Ok(())
    }

    /// In a dry run, gives a link the outcome that it would have had if the earlier rows had been stored.
    fn check_dry_run(&mut self, mut created: Created) -> Result<Created> {
        if self.import_id.is_some() || !created.is_new {
            return Ok(created);
        }
        let Some(claim) = created.link.claim() else {
            return Ok(created);
        };
        let claim = self.claims.hasher().hash_one(claim);
        let url = self.claims.hasher().hash_one(&created.link.url);
        match self.claims.get(&claim) {
            Some(&earlier) if earlier == url => created.is_new = false,
            Some(_) => return Err(LinkError::ExternalIdTaken),
            None => {
                self.claims.insert(claim, url);
                return Ok(created);
            }
        }
        // The link that it would share has no code yet.
        created.link.code.clear();
        Ok(created)
    }
}

impl Outcome {
    pub fn short_url(&self, policy: &Policy) -> Option<String> {
        let link = self.link.as_ref().filter(|link| !link.code.is_empty());
        link.map(|link| policy.short_url(link))
    }
}
