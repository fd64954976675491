//! The bearer tokens of the control API, and the files that hold them.

use std::path::Path;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use http::{HeaderMap, header};
use s3diode_types::text::read_file;
use s3diode_types::{Context, Digest, Error, Result};

const MIN_CHARACTERS: usize = 16;
const MAX_FILE_BYTES: u64 = 4096;
const HOW_TO_MAKE: &str = "make a token with `openssl rand -hex 32`";

/// The token itself is kept beside its hash, because AgentCore's clients sign with it.
#[derive(Clone)]
pub struct Token {
    secret: String,
    pub hash: Digest,
}

/// The hash of the token that a request offers.
pub struct Offered(Digest);

impl std::fmt::Debug for Token {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Token")
    }
}

impl Token {
    pub fn secret(&self) -> &str {
        &self.secret
    }

    /// Reads a file with one token, or with two during a rotation.
    pub fn read_all(path: &Path) -> Result<Vec<Self>> {
        read_file(path, MAX_FILE_BYTES)
            .and_then(|text| Self::parse_all(&text))
            .context(|| format!("cannot read the token in {}", path.display()))
    }

    fn parse_all(text: &str) -> Result<Vec<Self>> {
        let lines = text.lines().map(str::trim);
        let lines: Vec<&str> = lines.filter(|line| !line.is_empty()).collect();
        if lines.len() <= 1 {
            return Ok(vec![Self::parse(text.trim())?]);
        }
        // Whoever puts `#` before the old token means to revoke it, and not to make a new token.
        if lines.iter().any(|line| line.starts_with('#')) {
            let error = Error::invalid("a line starts with #, but a token file has no comments");
            return Err(error.help("remove that line"));
        }
        if let [first, second] = lines[..]
            && let Ok(first) = Self::parse(first)
            && let Ok(second) = Self::parse(second)
        {
            return Ok(vec![first, second]);
        }
        let message = format!(
            "it is not one word of ASCII, nor two lines with {MIN_CHARACTERS} or more characters each"
        );
        Err(Error::invalid(message).help(HOW_TO_MAKE))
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

    pub fn is(&self, offered: &Offered) -> bool {
        // Hashes have one length, so the time of the comparison says nothing about the token.
        verify_slices_are_equal(&offered.0.0, &self.hash.0).is_ok()
    }
}

impl Offered {
    /// The token of `Authorization: Bearer`, if the request has that header.
    pub fn in_headers(headers: &HeaderMap) -> Option<Self> {
        let authorization = headers.get(header::AUTHORIZATION)?.to_str().ok()?;
        let (scheme, token) = authorization.split_once(' ')?;
        if !scheme.eq_ignore_ascii_case("bearer") {
            return None;
        }
        Some(Self::of(token))
    }

    pub fn of(token: &str) -> Self {
        Self(Digest::of(token.trim().as_bytes()))
    }
}
