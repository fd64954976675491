//! The console's answers, and the headers that every answer has.

use std::sync::LazyLock;

use askama::Template;
use axum::response::{IntoResponse, Response};
use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use http::{HeaderValue, StatusCode, header};
use s3diode_engine::served::OutputContents;
use s3diode_types::text::inert_lines;
use s3diode_types::{Digest, Error, Result};

use crate::control::api::download;

/// The one style sheet. It is a part of each page, and the policy names it by its hash.
pub const STYLE: &str = include_str!("../../../templates/console/style.css");

/// The policy allows no script, no frame and no request, even if some value were not escaped.
static POLICY: LazyLock<String> = LazyLock::new(|| {
    let hash = BASE64_STANDARD.encode(Digest::of(STYLE.as_bytes()).0);
    format!(
        "default-src 'none'; style-src 'sha256-{hash}'; img-src data:; form-action 'self'; \
         base-uri 'none'; frame-ancestors 'none'"
    )
});

const PROTECTIONS: [(&str, &str); 6] = [
    ("cache-control", "no-store"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    // With `no-referrer`, browsers would send the console's own forms with `Origin: null`.
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
];

/// A download keeps one of these endings. Any other ending could make a click run the file.
const PLAIN_ENDINGS: [&str; 11] = [
    "csv", "gif", "jpeg", "jpg", "json", "jsonl", "log", "parquet", "png", "tsv", "txt",
];
const MAX_FILE_NAME_CHARS: usize = 100;

pub fn protect(response: &mut Response) {
    let headers = response.headers_mut();
    for (name, value) in PROTECTIONS {
        headers.insert(name, HeaderValue::from_static(value));
    }
    let policy = HeaderValue::from_static(POLICY.as_str());
    headers.insert(header::CONTENT_SECURITY_POLICY, policy);
}

/// Control and direction characters are spelled out in the whole page, so that no template can
/// forget to. Line breaks and tabs stay, which is why names also pass through `inert`.
pub fn page(status: StatusCode, template: &impl Template) -> Result<Response> {
    let html = inert_lines(&template.render().map_err(Error::bug)?);
    let content_type = [(header::CONTENT_TYPE, "text/html; charset=utf-8")];
    Ok((status, content_type, html).into_response())
}

/// An answer that has no link, and so tells nothing about the console's address.
pub fn plain(status: StatusCode, text: &'static str) -> Response {
    (status, text).into_response()
}

pub fn redirect(location: &str) -> Response {
    (StatusCode::SEE_OTHER, [(header::LOCATION, location)]).into_response()
}

pub fn with_cookie(cookie: String, response: Response) -> Response {
    ([(header::SET_COOKIE, cookie)], response).into_response()
}

/// `name` is the file's name as the code chose it.
pub fn attachment(name: &str, contents: OutputContents) -> Response {
    let disposition = format!("attachment; filename=\"{}\"", harmless_file_name(name));
    let response = download(contents.bytes, contents.reader);
    ([(header::CONTENT_DISPOSITION, disposition)], response).into_response()
}

fn harmless_file_name(name: &str) -> String {
    let last_part = name.rsplit('/').next().unwrap_or_default();
    let mut harmless = String::new();
    for character in last_part.chars().take(MAX_FILE_NAME_CHARS) {
        let is_inner_mark = matches!(character, '.' | '-') && !harmless.is_empty();
        if character.is_ascii_alphanumeric() || is_inner_mark {
            harmless.push(character);
        } else {
            harmless.push('_');
        }
    }
    match harmless.rsplit_once('.') {
        Some((_, ending)) if PLAIN_ENDINGS.contains(&ending) => harmless,
        _ => harmless + ".untrusted",
    }
}
