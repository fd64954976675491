//! Answering a registry's challenge, with a password or with a token from its token service.
//!
//! The steps are those of the Token Authentication Specification of the CNCF's Distribution.

use http_auth::ChallengeParser;
use oci_client::secrets::RegistryAuth;
use reqwest::header::{HeaderValue, WWW_AUTHENTICATE};
use reqwest::{Client, RequestBuilder, Response, StatusCode};
use s3diode_types::{Result, Size};
use serde::Deserialize;

use crate::http::{Deadline, Server};
use crate::limits::{MAX_TOKEN_BYTES, exceeded};

const SERVER: Server = Server::TokenService;

/// How a registry wants its clients to sign in.
pub enum Challenge {
    None,
    Password,
    Token(TokenService),
}

pub struct TokenService {
    /// The URL of the service.
    realm: String,
    /// The name by which the service knows the registry.
    service: Option<String>,
}

/// A service may give the token under either name, or under both.
#[derive(Deserialize)]
struct Granted {
    token: Option<String>,
    access_token: Option<String>,
}

impl Challenge {
    pub fn of(answer: &Response) -> Self {
        let mut found = Self::None;
        for header in answer.headers().get_all(WWW_AUTHENTICATE) {
            if let Some(service) = TokenService::named_in(header) {
                return Self::Token(service);
            }
            found = Self::Password;
        }
        found
    }
}

impl TokenService {
    fn named_in(header: &HeaderValue) -> Option<Self> {
        let mut challenges = ChallengeParser::new(header.to_str().ok()?).flatten();
        let bearer =
            challenges.find(|challenge| challenge.scheme.eq_ignore_ascii_case("Bearer"))?;
        let parameter = |wanted: &str| {
            let mut parameters = bearer.params.iter();
            let (_, value) = parameters.find(|(name, _)| name.eq_ignore_ascii_case(wanted))?;
            Some(value.to_unescaped())
        };
        Some(Self {
            realm: parameter("realm")?,
            service: parameter("service"),
        })
    }

    /// A token for pulling from the repository, or `None` if the service refuses to give one.
    pub fn ask(
        &self,
        client: &Client,
        repository: &str,
        auth: &RegistryAuth,
        deadline: Deadline<'_>,
    ) -> Result<Option<String>> {
        let scope = format!("repository:{repository}:pull");
        let mut request = client.get(&self.realm).query(&[("scope", scope)]);
        if let Some(service) = &self.service {
            request = request.query(&[("service", service)]);
        }
        let answer = deadline.send(SERVER, with_password(request, auth))?;
        let status = answer.status();
        // The body of a failure is never quoted, since it may repeat the credentials.
        let cause = format!("the status was {}", status.as_u16());
        if status == StatusCode::UNAUTHORIZED || status == StatusCode::FORBIDDEN {
            return Ok(None);
        }
        if status == StatusCode::TOO_MANY_REQUESTS || status.is_server_error() {
            return Err(SERVER.down(&cause));
        }
        if status != StatusCode::OK {
            return Err(SERVER.wrong_answer(&cause));
        }
        let Some(body) = deadline.body(SERVER, answer, MAX_TOKEN_BYTES)? else {
            let most = Size(MAX_TOKEN_BYTES);
            return Err(exceeded(format!(
                "the answer of the registry's token service is larger than {most}"
            )));
        };
        match token_in(&body) {
            Some(token) => Ok(Some(token)),
            None => Err(SERVER.wrong_answer("it holds no usable token")),
        }
    }
}

fn token_in(body: &[u8]) -> Option<String> {
    let granted: Granted = serde_json::from_slice(body).ok()?;
    let token = granted.token.or(granted.access_token)?;
    // The token has to fit into a header.
    HeaderValue::from_str(&token).ok()?;
    Some(token)
}

pub fn with_password(request: RequestBuilder, auth: &RegistryAuth) -> RequestBuilder {
    match auth {
        RegistryAuth::Basic(user, password) => request.basic_auth(user, Some(password)),
        _ => request,
    }
}
