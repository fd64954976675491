//! From a place as it was typed to where it really is, and to its URL in the sandbox.

use std::path::{Component, Path};

use s3diode_types::{
    Error, Guarded, Location, Place, RUN_PLACEHOLDER, Result, S3Url, expand_tilde, resolve_path,
};

/// A place's real location and its URL in the sandbox. Both are prefixes, or both are keys.
pub fn resolve(place: &Place, guarded: &[Guarded]) -> Result<(Location, S3Url)> {
    let alias = place.alias.clone();
    match &place.location {
        Location::S3(real) => Ok((Location::S3(real.clone()), url_of_s3(real, alias))),
        Location::Folder(typed) => {
            let typed = expand_tilde(typed);
            let real = resolve_path(&typed)?;
            check_folder(&real, guarded)?;
            let url = match alias {
                Some(alias) => as_prefix(alias),
                None => url_of_folder(&typed, &real)?,
            };
            Ok((Location::Folder(real), url))
        }
    }
}

fn check_folder(real: &Path, guarded: &[Guarded]) -> Result<()> {
    if real.to_str().is_none() {
        return Err(Error::invalid("its full path is not UTF-8").help("rename the folder"));
    }
    if let Some(cover) = guarded.iter().find(|guarded| guarded.covers(real)) {
        return Err(
            Error::invalid(format!("it is part of {}", cover.what)).help("use another folder")
        );
    }
    Ok(())
}

fn as_prefix(url: S3Url) -> S3Url {
    if url.is_prefix() { url } else { url.join("/") }
}

fn url_of_s3(real: &S3Url, alias: Option<S3Url>) -> S3Url {
    let Some(alias) = alias else {
        return real.clone();
    };
    if real.is_prefix() {
        as_prefix(alias)
    } else if alias.is_prefix() {
        let last_part = real.key.rsplit('/').next().unwrap_or_default();
        alias.join(last_part)
    } else {
        alias
    }
}

/// `./data` is `s3://data/`, and `./results/{run}` is `s3://results/{run}/`.
fn url_of_folder(typed: &Path, real: &Path) -> Result<S3Url> {
    // A link goes by its own name, which is the name that the operator knows.
    let typed = std::path::absolute(typed)?;
    let goes_up = typed.components().any(|part| part == Component::ParentDir);
    let path = if goes_up { real } else { &typed };
    let parts: Vec<_> = path
        .iter()
        .skip(1)
        .map(|part| part.to_string_lossy())
        .collect();
    // The bucket is the last part before any `{run}`.
    let fixed_parts = parts
        .iter()
        .take_while(|part| !part.contains(RUN_PLACEHOLDER))
        .count();
    let bucket_and_key = parts[fixed_parts.saturating_sub(1)..].join("/") + "/";
    S3Url::from_path(&bucket_and_key)
        .map_err(|error| error.help("give the folder a URL, as in FOLDER::s3://name/"))
}
