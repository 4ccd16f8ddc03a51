//! The gateway as one provider's client: the URLs that a browser is sent to, and the grants that bring tokens.

use std::borrow::Cow;
use std::fmt::Display;
use std::sync::Arc;

use http::header;
use oauth2::basic::{
    BasicErrorResponse, BasicRequestTokenError, BasicRevocationErrorResponse,
    BasicTokenIntrospectionResponse, BasicTokenType,
};
use oauth2::{
    AuthType, AuthUrl, AuthorizationCode, ClientId, ClientSecret, CsrfToken, EndpointNotSet,
    EndpointSet, PkceCodeChallenge, PkceCodeVerifier, RedirectUrl, RefreshToken, RequestTokenError,
    Scope, StandardRevocableToken, StandardTokenResponse, TokenResponse, TokenUrl,
};
use serde::{Deserialize, Serialize};

use super::attempt::Attempt;
use super::browser::Origin;
use super::claims::{self, Claims};
use super::cookies::{self, Jar};
use super::grant::Grant;
use super::provider::{CALL_TIMEOUT, LoginError, Metadata, Provider};
use super::registration::{ClientAuthentication, Registration};
use super::warnings::Warnings;
use crate::auth::{CrossSiteCheck, TokenRules};
use crate::message::{Failure, Request};
use crate::upstream::{CallSettings, Outbound};

const MAX_ERROR_CODE_LENGTH: usize = 64;

#[derive(Debug, Deserialize, Serialize)]
struct WithIdToken {
    id_token: Option<String>,
}

impl oauth2::ExtraTokenFields for WithIdToken {}

type Answer = StandardTokenResponse<WithIdToken, BasicTokenType>;
type OAuthClient<Endpoint = EndpointSet> = oauth2::Client<
    BasicErrorResponse,
    Answer,
    BasicTokenIntrospectionResponse,
    StandardRevocableToken,
    BasicRevocationErrorResponse,
    Endpoint,
    EndpointNotSet,
    EndpointNotSet,
    EndpointNotSet,
    Endpoint,
>;

pub struct Client {
    pub registration: Registration,
    pub outbound: Outbound,
    /// For logging out.
    pub(super) cross_site: CrossSiteCheck,
    pub(super) provider: Arc<Provider>,
    /// Sets this client's attempts and sessions apart from any other's. It is no secret.
    pub(super) key: [u8; 32],
    pub cookie_name: String,
    is_always_secure: bool,
    warnings: Warnings,
}

impl Client {
    /// Opens no socket.
    pub fn new(
        registration: Registration,
        cross_site: CrossSiteCheck,
        caller: CallSettings,
    ) -> Self {
        let provider = &registration.provider;
        let token_url = provider.token.as_ref().map(|url| url.as_str());
        let issuer = provider.issuer.as_deref().or(token_url).unwrap_or_default();
        let identity = [&registration.id, &registration.client_id, issuer].join("\n");
        Self {
            outbound: caller.dialer.outbound.clone(),
            cross_site,
            provider: Arc::new(Provider::new(provider.clone(), caller)),
            key: blake3::derive_key("tidegate login client", identity.as_bytes()),
            cookie_name: format!("{}{}", cookies::SESSION, registration.id),
            is_always_secure: registration.redirect_uri.starts_with("https://"),
            warnings: Warnings::default(),
            registration,
        }
    }

    pub(super) fn jar<'a>(&self, request: &'a Request) -> Jar<'a> {
        Jar::of(request, self.is_always_secure)
    }

    /// The value of the request's session cookie.
    pub fn cookie<'a>(&self, request: &'a Request) -> Option<&'a str> {
        self.jar(request).get(&self.cookie_name)
    }

    pub(super) fn warn(&self, what: &str, why: impl Display) {
        let id = &self.registration.id;
        self.warnings.log(format!("{what} ({id}): {why}"));
    }

    /// It is sent as it is written, since providers compare it letter by letter.
    pub(super) fn redirect_url(&self, request: &Request) -> Result<RedirectUrl, Failure> {
        let registration = &self.registration;
        let url = registration.expand(&registration.redirect_uri, &Origin::of(request)?);
        RedirectUrl::new(url).map_err(|_| Failure::BadHost)
    }

    fn oauth(&self, metadata: &Metadata) -> OAuthClient {
        let registration = &self.registration;
        let is_posted = match registration.authentication {
            Some(method) => method == ClientAuthentication::Post,
            None => metadata.wants_secret_posted,
        };
        let client =
            OAuthClient::<EndpointNotSet>::new(ClientId::new(registration.client_id.clone()))
                .set_auth_uri(AuthUrl::from_url(metadata.authorization.clone()))
                .set_token_uri(TokenUrl::from_url(metadata.token.clone()))
                .set_auth_type(if is_posted {
                    AuthType::RequestBody
                } else {
                    AuthType::BasicAuth
                });
        match &registration.client_secret {
            Some(secret) => client.set_client_secret(ClientSecret::new(secret.0.clone())),
            None => client,
        }
    }

    pub(super) fn authorization_url(
        &self,
        metadata: &Metadata,
        attempt: &Attempt,
        redirect_url: RedirectUrl,
    ) -> String {
        let verifier = PkceCodeVerifier::new(attempt.verifier.clone());
        let oauth = self.oauth(metadata);
        let mut request = oauth
            .authorize_url(|| CsrfToken::new(attempt.state.clone()))
            .set_redirect_uri(Cow::Owned(redirect_url))
            .set_pkce_challenge(PkceCodeChallenge::from_code_verifier_sha256(&verifier))
            .add_scopes(self.registration.scopes.iter().cloned().map(Scope::new))
            .add_extra_param("nonce", attempt.nonce.as_str());
        for (name, value) in &self.registration.parameters {
            request = request.add_extra_param(name.as_str(), value.as_str());
        }
        request.url().0.into()
    }

    pub(super) async fn redeem(
        &self,
        metadata: &Metadata,
        code: String,
        attempt: &Attempt,
        redirect_url: RedirectUrl,
    ) -> Result<Grant, LoginError> {
        let oauth = self.oauth(metadata);
        let exchange = oauth
            .exchange_code(AuthorizationCode::new(code))
            .set_redirect_uri(Cow::Owned(redirect_url))
            .set_pkce_verifier(PkceCodeVerifier::new(attempt.verifier.clone()))
            .request_async(&*self.provider);
        let answer = tokio::time::timeout(CALL_TIMEOUT, exchange)
            .await
            .map_err(|_| {
                LoginError::Unavailable("the token endpoint gave no answer in time".to_owned())
            })?
            .map_err(token_error)?;
        let id_token = answer.extra_fields().id_token.clone();
        let id_token =
            id_token.ok_or_else(|| LoginError::refused("the provider sent no ID token"))?;
        let id_claims = self.verify_id_token(metadata, &id_token).await?;
        if claims::text(&id_claims, "nonce") != Some(attempt.nonce.as_str()) {
            return Err(bad_id_token("its `nonce` is another login's"));
        }
        let mut grant = Grant {
            id_token,
            id_claims,
            scope: self.registration.scopes.join(" "),
            ..Grant::default()
        };
        self.take_tokens(metadata, &answer, &mut grant).await?;
        grant.user_info = self.user_info(metadata, &grant).await?;
        Ok(grant)
    }

    /// Once the refresh token is spent, a call that fails must not lose the new one. The old claims then stay.
    pub(super) async fn refresh(&self, earlier: &Grant) -> Result<Grant, LoginError> {
        let metadata = self.provider.metadata().await?;
        let refresh_token = RefreshToken::new(earlier.refresh_token.clone().unwrap_or_default());
        let oauth = self.oauth(&metadata);
        let answer = oauth
            .exchange_refresh_token(&refresh_token)
            .request_async(&*self.provider)
            .await
            .map_err(token_error)?;
        let mut grant = earlier.clone();
        if let Some(id_token) = &answer.extra_fields().id_token
            && let Some(id_claims) =
                unless_unavailable(self.verify_id_token(&metadata, id_token).await)?
        {
            claims::check_same_login(&id_claims, &earlier.id_claims).map_err(bad_id_token)?;
            grant.id_token.clone_from(id_token);
            grant.id_claims = id_claims;
            // One may leave it out and the next have it again.
            if let Some(nonce) = earlier.id_claims.get("nonce") {
                grant.id_claims.insert("nonce".to_owned(), nonce.clone());
            }
        } else {
            grant.forget_repeated_id_claims();
        }
        self.take_tokens(&metadata, &answer, &mut grant).await?;
        if let Some(user_info) = unless_unavailable(self.user_info(&metadata, &grant).await)? {
            grant.user_info = user_info;
        }
        Ok(grant)
    }

    async fn take_tokens(
        &self,
        metadata: &Metadata,
        answer: &Answer,
        grant: &mut Grant,
    ) -> Result<(), LoginError> {
        let access_token = answer.access_token().secret();
        let is_sendable =
            !access_token.is_empty() && access_token.bytes().all(|byte| byte.is_ascii_graphic());
        if *answer.token_type() != BasicTokenType::Bearer || !is_sendable {
            return Err(LoginError::refused(
                "the access token is not a bearer token",
            ));
        }
        grant.access_token.clone_from(access_token);
        if let Some(token) = answer.refresh_token() {
            grant.refresh_token = Some(token.secret().clone());
        }
        if let Some(scopes) = answer.scopes() {
            let scopes: Vec<_> = scopes.iter().map(|scope| scope.as_str()).collect();
            grant.scope = scopes.join(" ");
        }
        // Keycloak and others have the roles only here. A token that is opaque to us just adds no claims.
        let rules = TokenRules {
            audiences: Vec::new(),
            ..self.token_rules()
        };
        if let Some(verified) = metadata
            .verifier
            .claims(access_token.as_bytes(), &rules)
            .await
        {
            grant.access_claims = verified.unwrap_or_default();
        }
        grant.lifetime = answer
            .expires_in()
            .unwrap_or_else(|| grant.lifetime_by_claims());
        Ok(())
    }

    pub(super) fn token_rules(&self) -> TokenRules {
        TokenRules {
            issuer: self.registration.provider.issuer.clone(),
            audiences: vec![self.registration.client_id.clone()],
            ..TokenRules::default()
        }
    }

    async fn verify_id_token(
        &self,
        metadata: &Metadata,
        token: &str,
    ) -> Result<Claims, LoginError> {
        let verified = metadata
            .verifier
            .claims(token.as_bytes(), &self.token_rules())
            .await;
        let id_claims = verified
            .ok_or_else(|| {
                LoginError::Unavailable("the provider's keys are out of reach".to_owned())
            })?
            .map_err(bad_id_token)?;
        let now = jiff::Timestamp::now().as_duration().as_secs_f64();
        claims::check_id_token(&id_claims, &self.registration.client_id, now)
            .map_err(bad_id_token)?;
        Ok(id_claims)
    }

    /// Empty if there is nothing more to learn there.
    async fn user_info(&self, metadata: &Metadata, grant: &Grant) -> Result<Claims, LoginError> {
        let registration = &self.registration;
        let is_wanted = registration.scopes.len() > 1 || registration.provider.user_info.is_some();
        let Some(url) = metadata.user_info.as_ref().filter(|_| is_wanted) else {
            return Ok(Claims::new());
        };
        let request = http::Request::get(url.as_str())
            .header(header::ACCEPT, "application/json")
            .header(
                header::AUTHORIZATION,
                format!("Bearer {}", grant.access_token),
            )
            .body(Vec::new())
            .map_err(|_| LoginError::refused("the provider's UserInfo URL is malformed"))?;
        let response = self.provider.send(request, CALL_TIMEOUT).await?;
        let status = response.status();
        let user_info = if status.is_success() {
            self.read_user_info(metadata, response.body()).await
        } else {
            None
        };
        match user_info {
            // OpenID Connect Core, section 5.3.2.
            Some(user_info) if user_info.get("sub") != grant.id_claims.get("sub") => Err(
                LoginError::refused("UserInfo names another user than the ID token"),
            ),
            Some(user_info) => Ok(user_info),
            // Some providers refuse there a token that is meant for an API.
            None => {
                self.warn(
                    "a session lacks the claims of UserInfo",
                    format_args!("it answered {status} with none"),
                );
                Ok(Claims::new())
            }
        }
    }

    /// JSON, or a JWT that the provider has signed for us.
    async fn read_user_info(&self, metadata: &Metadata, body: &[u8]) -> Option<Claims> {
        if let Ok(user_info) = serde_json::from_slice(body) {
            return Some(user_info);
        }
        let rules = TokenRules {
            requires_expiry: false,
            ..self.token_rules()
        };
        metadata
            .verifier
            .claims(body.trim_ascii(), &rules)
            .await?
            .ok()
    }
}

fn bad_id_token(why: impl Display) -> LoginError {
    LoginError::Refused(format!("the ID token is refused: {why}"))
}

fn unless_unavailable<T>(result: Result<T, LoginError>) -> Result<Option<T>, LoginError> {
    match result {
        Err(LoginError::Unavailable(_)) => Ok(None),
        other => other.map(Some),
    }
}

fn token_error(error: BasicRequestTokenError<LoginError>) -> LoginError {
    match error {
        RequestTokenError::Request(error) => error,
        RequestTokenError::ServerResponse(response) => provider_error(response.error().as_ref()),
        // The library's text may quote the response, and so a token.
        _ => LoginError::Unavailable("the token endpoint's answer is not one of OAuth".to_owned()),
    }
}

/// From an OAuth `error`. Its description is left out, since some providers repeat the code or the token in it.
pub fn provider_error(code: &str) -> LoginError {
    let shown: String = code.escape_default().take(MAX_ERROR_CODE_LENGTH).collect();
    let message = format!("the provider answered `{shown}`");
    match code {
        // Keycloak gives the second for a wrong secret.
        "invalid_client" | "unauthorized_client" => LoginError::BadClient,
        "server_error" | "temporarily_unavailable" => LoginError::Unavailable(message),
        _ => LoginError::Refused(message),
    }
}
