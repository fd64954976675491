//! From a place as it was typed to where it really is, and to its URL in the sandbox.

use std::path::{Component, Path};

use s3diode_types::Guarded;
use s3diode_types::{
    Error, Location, Place, RUN_PLACEHOLDER, Result, S3Url, expand_tilde, resolve_path,
};

/// A place's real location and its URL in the sandbox. Both are prefixes, or both are keys.
pub fn resolve(place: &Place, guarded: &[Guarded]) -> Result<(Location, S3Url)> {
    let Place { location, alias } = place.clone();
    let as_prefix = |url: S3Url| if url.is_prefix() { url } else { url.join("/") };
    match location {
        Location::S3(real) => {
            let url = match alias {
                None => real.clone(),
                Some(alias) if real.is_prefix() => as_prefix(alias),
                Some(alias) if alias.is_prefix() => {
                    alias.join(real.key.rsplit('/').next().unwrap_or_default())
                }
                Some(alias) => alias,
            };
            Ok((Location::S3(real), url))
        }
        Location::Folder(typed) => {
            let typed = expand_tilde(&typed);
            let real = resolve_path(&typed)?;
            if real.to_str().is_none() {
                return Err(Error::new("its full path is not UTF-8").help("rename the folder"));
            } else if let Some(Guarded { what, .. }) =
                guarded.iter().find(|guarded| guarded.covers(&real))
            {
                return Err(Error::new(format!("it is part of {what}")).help("use another folder"));
            }
            let url = alias.map_or_else(
                || url_of_folder(&typed, &real),
                |alias| Ok(as_prefix(alias)),
            )?;
            Ok((Location::Folder(real), url))
        }
    }
}

/// `./data` is `s3://data/`, and `./results/{run}` is `s3://results/{run}/`.
fn url_of_folder(typed: &Path, real: &Path) -> Result<S3Url> {
    // A link goes by its own name, which is the one that the operator knows.
    let typed = std::path::absolute(typed)?;
    let path = if typed.components().any(|part| part == Component::ParentDir) {
        real
    } else {
        &typed
    };
    let parts: Vec<_> = path
        .iter()
        .skip(1)
        .map(|part| part.to_string_lossy())
        .collect();
    let fixed = parts
        .iter()
        .take_while(|part| !part.contains(RUN_PLACEHOLDER))
        .count();
    S3Url::from_path(&(parts[fixed.saturating_sub(1)..].join("/") + "/"))
        .map_err(|error| error.help("give the folder a URL, as in FOLDER::s3://name/"))
}
