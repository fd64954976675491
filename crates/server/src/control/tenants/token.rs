//! The bearer token of the control API.

use std::path::Path;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use http::{HeaderMap, header};
use s3diode_types::text::read_file;
use s3diode_types::{Context, Digest, Error, Result};

const MIN_CHARACTERS: usize = 16;
const MAX_FILE_BYTES: u64 = 4096;
const HOW_TO_MAKE: &str = "make a token with `openssl rand -hex 32`";

/// The token itself is kept beside its hash, because AgentCore's clients sign with it.
pub struct Token {
    secret: String,
    hash: Digest,
}

impl std::fmt::Debug for Token {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Token")
    }
}

impl Token {
    pub fn secret(&self) -> &str {
        &self.secret
    }

    pub fn read(path: &Path) -> Result<Self> {
        read_file(path, MAX_FILE_BYTES)
            .and_then(|text| Self::parse(text.trim()))
            .context(|| format!("cannot read the token in {}", path.display()))
    }

    fn parse(token: &str) -> Result<Self> {
        if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(Error::invalid("it is not one word of ASCII").help(HOW_TO_MAKE));
        }
        if token.len() < MIN_CHARACTERS {
            let message = format!(
                "it has fewer than {MIN_CHARACTERS} characters, and so is short enough to guess"
            );
            return Err(Error::invalid(message).help(HOW_TO_MAKE));
        }
        Ok(Self {
            secret: token.to_owned(),
            hash: Digest::of(token.as_bytes()),
        })
    }

    /// Whether a request's headers have `Authorization: Bearer` with this token.
    pub fn is_in(&self, headers: &HeaderMap) -> bool {
        let Some(offered) = bearer_token(headers) else {
            return false;
        };
        // Hashes have one length, so the time of the comparison says nothing about the token.
        let offered = Digest::of(offered.as_bytes());
        verify_slices_are_equal(&offered.0, &self.hash.0).is_ok()
    }
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let authorization = headers.get(header::AUTHORIZATION)?.to_str().ok()?;
    let (scheme, token) = authorization.split_once(' ')?;
    if !scheme.eq_ignore_ascii_case("bearer") {
        return None;
    }
    Some(token.trim())
}
