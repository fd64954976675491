//! From a path in a Delta log, which is a relative or absolute URI, to a name below the table's place.

use percent_encoding::percent_decode_str;
use s3diode_types::{Error, Result};
use url::Url;

use crate::roots::{Roots, goes_up, outside};

/// Where the kernel takes the table to be. No client knows this scheme.
pub const KERNEL_ROOT: &str = "place:///table/";
/// The same as a path in the kernel's object store.
pub const STORE_ROOT: &str = "table/";

/// The name for a path as the log spells it.
pub fn name_of_path(path: &str, roots: &Roots) -> Result<String> {
    let decoded = decode(path)?;
    if path.starts_with('/') || Url::parse(path).is_ok() {
        return Ok(roots.name_of(&decoded)?.to_owned());
    }
    if goes_up(&decoded) {
        return Err(outside(path));
    }
    Ok(decoded.trim_start_matches("./").to_owned())
}

/// The name for a URL that the kernel has made by joining a path to [`KERNEL_ROOT`].
pub fn name_of_url(url: &Url, roots: &Roots) -> Result<String> {
    let path = url
        .as_str()
        .strip_prefix(KERNEL_ROOT)
        .unwrap_or(url.as_str());
    name_of_path(path, roots)
}

/// The URL at which the kernel finds the object with this name.
pub fn url_of_name(name: &str) -> Result<Url> {
    let mut url = Url::parse(KERNEL_ROOT).map_err(Error::bug)?;
    let Ok(mut segments) = url.path_segments_mut() else {
        return Err(Error::bug("the kernel's root has no path"));
    };
    segments.pop_if_empty().extend(name.split('/'));
    drop(segments);
    Ok(url)
}

fn decode(path: &str) -> Result<String> {
    match percent_decode_str(path).decode_utf8() {
        Ok(decoded) => Ok(decoded.into_owned()),
        Err(_) => Err(outside(path)),
    }
}
