//! Sends a browser to the provider, and starts its session when it returns.

use http::{Method, StatusCode, header};

use super::attempt::{self, Attempt};
use super::browser::{self, redirect};
use super::client::{Client, provider_error};
use super::cookies::{self, Jar};
use super::grant::Grant;
use super::provider::{LoginError, Metadata};
use super::sessions::Sessions;
use crate::auth::claims::caller_name;
use crate::message::{Failure, Outcome, Request, Response, headers};

const RETURN_TO: &str = "return_to";
/// A browser sends the cookies of abandoned attempts with every request, and servers limit a head's size.
const MAX_ATTEMPTS_SIZE: usize = 6000;
const MAX_CODE_LENGTH: usize = 8192;

/// For a request that needs a session and has none: a page goes to sign in, and a script is told where that is.
pub fn ask_to_sign_in(client: &Client, request: &mut Request) -> Outcome {
    let start = client.registration.start_path();
    if !browser::is_navigation(request) {
        let challenge = headers::text_value(&format!("Session login=\"{start}\""));
        request
            .ctx
            .set_response_header(header::WWW_AUTHENTICATE, challenge);
        return Err(Failure::Unauthenticated);
    }
    // A form's data would be lost on the way, and its address may not take a GET.
    if request.method != Method::GET && request.method != Method::HEAD {
        return Ok(redirect(StatusCode::SEE_OTHER, &start));
    }
    let target = &request.ctx.original_uri;
    let fitting = [target.as_str(), target.path()]
        .into_iter()
        .find(|target| target.len() <= attempt::MAX_RETURN_LENGTH);
    let query = form_urlencoded::Serializer::new(String::new())
        .append_pair(RETURN_TO, fitting.unwrap_or_default())
        .finish();
    Ok(redirect(StatusCode::FOUND, &format!("{start}?{query}")))
}

/// `/oauth2/authorization/ID`.
pub async fn start(client: &Client, request: &mut Request) -> Outcome {
    let metadata = client
        .provider
        .check()
        .await
        .map_err(|error| error.failure())?;
    let return_to = parameter(request, RETURN_TO).filter(|target| {
        target.len() <= attempt::MAX_RETURN_LENGTH && browser::is_own_path(target)
    });
    let attempt = Attempt::new(&client.key, &return_to.unwrap_or_default());
    let url = client.authorization_url(&metadata, &attempt, client.redirect_url(request)?);
    let mut response = redirect(StatusCode::FOUND, &url);
    let jar = client.jar(request);
    remove_oldest_attempts(&jar, attempt.cookie.len(), &mut response);
    jar.set(
        &mut response,
        &attempt.cookie_name(),
        &attempt.cookie,
        Some(attempt::LIFETIME),
    );
    Ok(response)
}

fn remove_oldest_attempts(jar: &Jar, mut size: usize, response: &mut Response) {
    for (name, value) in jar
        .iter()
        .rev()
        .filter(|(name, _)| name.starts_with(cookies::ATTEMPT))
    {
        size += name.len() + value.len();
        if size > MAX_ATTEMPTS_SIZE {
            jar.remove(response, name);
        }
    }
}

/// A parameter that is given twice counts as missing (RFC 6749, section 3.1).
fn parameter(request: &Request, name: &str) -> Option<String> {
    let mut values = request.query(name);
    let value = values.next()?;
    values.next().is_none().then(|| value.into_owned())
}

/// What the provider has sent the browser back with.
struct Callback {
    issuers: Vec<String>,
    error: Option<String>,
    code: Option<String>,
}

/// The redirect URI.
pub async fn finish(client: &Client, sessions: &Sessions, request: &mut Request) -> Outcome {
    let jar = client.jar(request);
    let earlier = client.cookie(request);
    let state = parameter(request, "state").unwrap_or_default();
    let Some(attempt) = Attempt::find(&client.key, &state, &jar) else {
        // The browser's Back button leads here after a login.
        if earlier.is_some() {
            return Ok(redirect(
                StatusCode::FOUND,
                &client.registration.home_path(),
            ));
        }
        let why = "the browser has no cookie for it; it took too long, or began on another host than `redirect-uri`";
        client.warn("a login has failed", why);
        return Err(Failure::LoginFailed);
    };
    let redirect_url = client.redirect_url(request)?;
    let callback = Callback {
        issuers: request.query("iss").map(Into::into).collect(),
        error: parameter(request, "error"),
        code: parameter(request, "code"),
    };
    let sign_in = async {
        let metadata = client.provider.metadata().await?;
        let code = callback.into_code(client, &metadata)?;
        let grant = client
            .redeem(&metadata, code, &attempt, redirect_url)
            .await?;
        Ok((user_of(client, &grant)?, grant))
    };
    let (user, grant) = sign_in.await.map_err(|error: LoginError| {
        client.warn("a login has failed", &error);
        error.failure()
    })?;
    let cookie = sessions.start(client, user, grant, earlier).await?;
    let target = attempt
        .return_to()
        .unwrap_or_else(|| client.registration.home_path());
    let mut response = redirect(StatusCode::FOUND, &target);
    jar.set(&mut response, &client.cookie_name, &cookie, None);
    jar.remove(&mut response, &attempt.cookie_name());
    Ok(response)
}

impl Callback {
    fn into_code(self, client: &Client, metadata: &Metadata) -> Result<String, LoginError> {
        // RFC 9207: a response that another provider has sent must not take its code to this one.
        let expected = client.registration.provider.issuer.as_ref();
        let is_from_issuer = match &self.issuers[..] {
            [] => !metadata.sends_issuer,
            [issuer] => expected.is_none_or(|expected| expected == issuer),
            _ => false,
        };
        if !is_from_issuer {
            return Err(LoginError::refused(
                "the response's `iss` does not name the provider",
            ));
        }
        if let Some(error) = &self.error {
            return Err(provider_error(error));
        }
        let code = self
            .code
            .filter(|code| (1..=MAX_CODE_LENGTH).contains(&code.len()));
        code.ok_or_else(|| LoginError::refused("the response has no usable `code`"))
    }
}

fn user_of(client: &Client, grant: &Grant) -> Result<String, LoginError> {
    let claim = client.registration.name_claim.as_str();
    let name = caller_name(&grant.claims(), &[claim]).filter(|name| !name.is_empty());
    name.ok_or_else(|| LoginError::Refused(format!("the user has no `{claim}` that can be a name")))
}
