//! Ends sessions: at the user's wish (RP-Initiated Logout), or at the provider's (Back-Channel Logout).

use std::sync::Arc;

use http::{Method, StatusCode};
use serde_json::json;

use super::browser::{self, Origin, page, redirect};
use super::claims;
use super::client::Client;
use super::sessions::Sessions;
use crate::auth::TokenRules;
use crate::message::{Failure, Outcome, Request, Response};

const MAX_FORM_SIZE: usize = 64 << 10;

/// The logout path, which `clients` share. A GET only asks, since any site can make a browser send one.
pub async fn log_out(
    clients: &[&Arc<Client>],
    sessions: &Arc<Sessions>,
    request: &mut Request,
) -> Outcome {
    if request.method != Method::POST {
        return Ok(page(
            "Sign out?",
            "<form method=\"post\"><button autofocus>Sign out</button></form>",
        ));
    }
    let with_cookie = clients
        .iter()
        .find(|client| client.cookie(request).is_some());
    let mut chosen = with_cookie
        .or(clients.first())
        .copied()
        .ok_or(Failure::NoRoute)?;
    chosen.cross_site.check(request)?;
    let mut id_token = None;
    for &client in clients {
        let Some(cookie) = client.cookie(request).map(str::to_owned) else {
            continue;
        };
        let ended = end_session(client.clone(), sessions.clone(), cookie).await?;
        if id_token.is_none() && ended.is_some() {
            chosen = client;
            id_token = ended;
        }
    }
    let metadata = chosen
        .provider
        .metadata()
        .await
        .map_err(|error| error.failure())?;
    let registration = &chosen.registration;
    let origin = Origin::of(request)?;
    let afterwards = registration.post_logout_redirect_uri.as_ref();
    let afterwards = afterwards.map(|template| registration.expand(template, &origin));
    // The provider's session may be alive even if ours had ended, and would sign the next user in unasked.
    let location = match metadata.end_session.clone() {
        Some(mut url) => {
            url.query_pairs_mut()
                .append_pair("client_id", &registration.client_id)
                .extend_pairs(id_token.map(|token| ("id_token_hint", token)))
                .extend_pairs(afterwards.map(|url| ("post_logout_redirect_uri", url)));
            Some(String::from(url))
        }
        None => afterwards,
    };
    let mut response = match location {
        location if !browser::is_navigation(request) => {
            Response::json(StatusCode::OK, &json!({"location": location}))
        }
        Some(location) => redirect(StatusCode::SEE_OTHER, &location),
        None => page(
            "Signed out",
            "<p>You are signed out of this site. You may still be signed in at its provider.",
        ),
    };
    for client in clients {
        client
            .jar(request)
            .remove(&mut response, &client.cookie_name);
    }
    Ok(response)
}

/// In a task of its own, so that the other gateways are told even if the browser leaves.
async fn end_session(
    client: Arc<Client>,
    sessions: Arc<Sessions>,
    cookie: String,
) -> Result<Option<String>, Failure> {
    let end = tokio::spawn(async move { sessions.end_by_cookie(&client, &cookie).await });
    end.await.unwrap_or(Err(Failure::AuthUnavailable))
}

/// `/logout/connect/back-channel/ID`. The specification asks for a 400 whatever has gone wrong.
pub async fn back_channel(
    client: &Arc<Client>,
    sessions: &Arc<Sessions>,
    request: &mut Request,
) -> Outcome {
    let form = request.body.collect(MAX_FORM_SIZE).await?;
    let token = form_urlencoded::parse(&form).find(|(name, _)| name == "logout_token");
    let token = token
        .map(|(_, token)| token.into_owned())
        .unwrap_or_default();
    let end = tokio::spawn(end_named_sessions(client.clone(), sessions.clone(), token));
    Ok(
        match end.await.unwrap_or_else(|error| Err(error.to_string())) {
            Ok(()) => Response::empty(StatusCode::OK),
            Err(why) => {
                client.warn("a back-channel logout has failed", &why);
                let error = json!({"error": "invalid_request", "error_description": why});
                Response::json(StatusCode::BAD_REQUEST, &error)
            }
        },
    )
}

async fn end_named_sessions(
    client: Arc<Client>,
    sessions: Arc<Sessions>,
    token: String,
) -> Result<(), String> {
    let metadata = client
        .provider
        .metadata()
        .await
        .map_err(|error| error.to_string())?;
    let rules = TokenRules {
        requires_expiry: false,
        ..client.token_rules()
    };
    let verified = metadata.verifier.claims(token.as_bytes(), &rules).await;
    let token = verified
        .ok_or("the provider's keys are out of reach")?
        .map_err(|error| error.to_string())?;
    let now = jiff::Timestamp::now().as_duration().as_secs_f64();
    let scope = claims::check_logout_token(&token, &client.registration.client_id, now)
        .map_err(|why| format!("the token is refused: {why}"))?;
    let ended = sessions.end_by_token(&client, &token, scope).await;
    ended.map_err(|_| "the sessions are out of reach".to_owned())
}
