//! One order, from the account to the certificate.

use std::time::Duration;

use instant_acme::{
    Account, AccountBuilder, AccountCredentials, AuthorizationStatus, Error, Identifier,
    NewAccount, NewOrder, Order, OrderStatus, Problem, RetryPolicy,
};

use super::client::Client;
use super::record::{self, Certificate};
use super::settings::{AcmeSettings, Domain};
use crate::store::{Database, DatabaseError};
use crate::wire::{CertificateFacts, identity_from_pem, is_valid_for};

const POLLING: RetryPolicy = RetryPolicy::new()
    .initial_delay(Duration::from_millis(250))
    .backoff(1.5)
    .timeout(Duration::from_secs(90));
/// In characters.
const MAX_MESSAGE_LENGTH: usize = 500;

/// Its message is shown in health, which needs no token.
pub struct OrderError {
    pub message: String,
    /// The issuer said no, and may count that against us.
    pub is_refusal: bool,
}

impl OrderError {
    pub fn new(message: &str) -> Self {
        let printable = message
            .chars()
            .map(|letter| if letter.is_control() { ' ' } else { letter });
        Self {
            message: printable.take(MAX_MESSAGE_LENGTH).collect(),
            is_refusal: false,
        }
    }

    fn refusal(message: &str) -> Self {
        Self {
            is_refusal: true,
            ..Self::new(message)
        }
    }
}

/// Such as `rateLimited`.
fn kind_of(problem: &Problem) -> &str {
    let kind = problem.r#type.as_deref().unwrap_or("error");
    kind.rsplit(':').next().unwrap_or(kind)
}

impl From<Error> for OrderError {
    fn from(error: Error) -> Self {
        match error {
            Error::Api(problem) => {
                let kind = kind_of(&problem);
                let detail = problem.detail.as_deref().unwrap_or_default();
                Self {
                    is_refusal: !["badNonce", "serverInternal"].contains(&kind),
                    ..Self::new(&format!("the issuer says `{kind}`: {detail}"))
                }
            }
            Error::Json(_) => {
                Self::new("the answer is not one of ACME; see that `directory` is right")
            }
            other => Self::new(&other.to_string()),
        }
    }
}

impl From<DatabaseError> for OrderError {
    fn from(error: DatabaseError) -> Self {
        log::warn!("an order of a certificate is given up: {error}");
        Self::new("the database could not be used")
    }
}

pub struct Orderer<'a> {
    pub database: &'a Database,
    pub settings: &'a AcmeSettings,
    pub domain: &'a Domain,
    /// The number in the lock.
    pub holder: u64,
}

impl Orderer<'_> {
    pub async fn run(&self) -> Result<Certificate, OrderError> {
        let mut order = self.open_order().await?;
        self.answer_challenge(&mut order).await?;
        if order.poll_ready(&POLLING).await? != OrderStatus::Ready {
            return Err(why_invalid(&mut order).await);
        }
        let key = order.finalize().await?;
        let chain = order.poll_certificate(&POLLING).await?;
        let facts = identity_from_pem(&chain, &key)
            .filter(|identity| is_valid_for(identity, &self.domain.name))
            .and_then(|identity| CertificateFacts::of(&identity))
            .ok_or_else(|| {
                OrderError::refusal("the issuer's certificate does not fit the domain and the key")
            })?;
        Ok(Certificate::new(chain, key, &facts))
    }

    fn account_builder(&self) -> AccountBuilder {
        Account::builder_with_http(Box::new(Client::new(self.settings.caller.clone())))
    }

    /// With the fleet's account, or with a new one if there is none or the issuer no longer has it.
    async fn open_order(&self) -> Result<Order, OrderError> {
        let identifiers = [Identifier::Dns(self.domain.name.clone())];
        let wanted = NewOrder::new(&identifiers);
        let name = self.settings.account_name();
        let stored = self.database.open().await?.setting(&name).await;
        let (version, content) = stored.map_err(DatabaseError::from)?;
        if let Ok(credentials) = serde_json::from_slice::<AccountCredentials>(&content) {
            let account = self.account_builder().from_credentials(credentials).await?;
            match account.new_order(&wanted).await {
                Err(Error::Api(problem)) if kind_of(&problem) == "accountDoesNotExist" => {}
                result => return Ok(result?),
            }
        }
        let (account, credentials) = self.create_account().await?;
        // If another gateway has just stored its own, this one serves for this order only.
        record::replace(self.database, &name, version, &credentials).await?;
        Ok(account.new_order(&wanted).await?)
    }

    async fn create_account(&self) -> Result<(Account, AccountCredentials), Error> {
        let contact = self
            .settings
            .email
            .as_ref()
            .map(|email| format!("mailto:{email}"));
        let account = NewAccount {
            contact: &Vec::from_iter(contact.as_deref()),
            terms_of_service_agreed: true,
            only_return_existing: false,
        };
        let directory = self.settings.directory.clone();
        self.account_builder()
            .create(&account, directory, None)
            .await
    }

    /// The answer is in the database before the issuer is told to ask for it.
    async fn answer_challenge(&self, order: &mut Order) -> Result<(), OrderError> {
        let mut authorizations = order.authorizations();
        while let Some(authorization) = authorizations.next().await {
            let mut authorization = authorization?;
            if authorization.status != AuthorizationStatus::Pending {
                continue;
            }
            let mut challenge = authorization
                .challenge(self.settings.challenge.clone())
                .ok_or_else(|| {
                    OrderError::refusal("the issuer does not offer our kind of challenge")
                })?;
            self.publish(challenge.key_authorization().as_str()).await?;
            challenge.set_ready().await?;
        }
        Ok(())
    }

    async fn publish(&self, key_authorization: &str) -> Result<(), OrderError> {
        let is_published = record::update(self.database, &self.domain.record_name, |record, _| {
            if let Some(order) = &mut record.order {
                order.key_authorization = Some(key_authorization.to_owned());
            }
            record.is_held_by(self.holder)
        });
        if !is_published.await? {
            return Err(OrderError::new("another gateway has taken the order over"));
        }
        Ok(())
    }
}

/// The cause is with the challenge, and not with the order.
async fn why_invalid(order: &mut Order) -> OrderError {
    let mut authorizations = order.authorizations();
    while let Some(Ok(mut authorization)) = authorizations.next().await {
        if let Ok(state) = authorization.refresh().await
            && let Some(problem) = state.challenges.iter().find_map(|own| own.error.clone())
        {
            return Error::Api(problem).into();
        }
    }
    OrderError::refusal("the issuer calls the order invalid")
}
