//! Tells the console's own requests from those that another page has made a browser send.
//!
//! `SameSite` is not enough, because every port of a host is the same site.

use http::{HeaderMap, Method};
use s3diode_types::{Error, Result};

/// Fails if a page of another origin has caused the request. Such a page may only link to the console.
pub fn check_origin(method: &Method, headers: &HeaderMap) -> Result<()> {
    let site = text_of(headers, "sec-fetch-site");
    let is_allowed = if method == Method::GET {
        let is_a_link = text_of(headers, "sec-fetch-dest") == Some("document");
        matches!(site, None | Some("none" | "same-origin")) || is_a_link
    } else {
        match site {
            Some(site) => site == "same-origin",
            // Browsers send `Sec-Fetch-Site` only to HTTPS and to loopback, and `Origin` with every POST.
            None => origin_is_host(headers),
        }
    };
    if !is_allowed {
        let error = Error::forbidden("the request did not come from a page of this console");
        return Err(error.help("open the console itself, and try again there"));
    }
    Ok(())
}

fn origin_is_host(headers: &HeaderMap) -> bool {
    let Some(origin) = text_of(headers, "origin") else {
        return false;
    };
    let Some((_scheme, authority)) = origin.split_once("://") else {
        return false;
    };
    text_of(headers, "host") == Some(authority)
}

/// Whether the browser's page is on HTTPS, which a proxy in front of a plain port may provide.
pub fn comes_from_https(headers: &HeaderMap) -> bool {
    text_of(headers, "origin").is_some_and(|origin| origin.starts_with("https://"))
}

/// Whether the browser asked for this machine by a name that no DNS server controls. After DNS
/// rebinding, `Host` has the other site's name. The port may be that of a tunnel.
pub fn names_loopback(headers: &HeaderMap) -> bool {
    let host = text_of(headers, "host").unwrap_or_default();
    let name = match host.rsplit_once(':') {
        Some((name, _port)) => name,
        None => host,
    };
    matches!(name, "127.0.0.1" | "localhost")
}

/// A value that is not ASCII counts as present and empty, and so matches nothing.
fn text_of<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    let value = headers.get(name)?;
    Some(value.to_str().unwrap_or_default())
}
