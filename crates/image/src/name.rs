//! Reading the value of `--image`: a path on this machine, or a name in a registry.

use std::path::{Path, PathBuf};

use oci_client::Reference;
use s3diode_types::{Error, LabelledDigest, Result, expand_tilde};

const PATH_STARTS: [&str; 3] = ["/", ".", "~"];
const ARCHIVE_ENDS: [&str; 4] = [".tar", ".tar.gz", ".tgz", ".tar.zst"];
const MAX_BYTES: usize = 4096;

#[derive(Debug)]
pub enum Name {
    /// A name in a registry, as it was typed. It is parsed only if the registry is needed, because
    /// the library's parser takes milliseconds to set up.
    Remote(String),
    Local {
        path: PathBuf,
        choice: Choice,
    },
}

/// Which image of a layout or an archive is meant.
#[derive(Debug)]
pub enum Choice {
    Only,
    Named(String),
    Digest(LabelledDigest),
}

impl Name {
    /// The spelling alone decides between a path and a registry. So a file that is missing is never
    /// looked for in a registry, and a file that appears never replaces a registry's image.
    pub fn parse(text: &str, relative_to: &Path) -> Result<Self> {
        if text.is_empty() || text.len() > MAX_BYTES {
            return Err(not_a_name(format!(
                "its name is empty or longer than {MAX_BYTES} bytes"
            )));
        }
        let starts_as_path = PATH_STARTS.iter().any(|start| text.starts_with(start));
        let ends_as_archive = ARCHIVE_ENDS.iter().any(|end| text.ends_with(end));
        if starts_as_path || ends_as_archive {
            return local(text, relative_to);
        }
        if relative_to.join(text).join("index.json").exists() {
            let error = Error::invalid("that is a name in a registry, and also a layout folder");
            return Err(error.help(format!(
                "write ./{text} for the folder, or add a tag for the registry"
            )));
        }
        Ok(Self::Remote(text.to_owned()))
    }

    /// The path of a local image.
    pub fn path(&self) -> Option<&Path> {
        match self {
            Self::Remote(_) => None,
            Self::Local { path, .. } => Some(path),
        }
    }
}

/// The digest at the end of a name in a registry, if it has one.
pub fn digest_in(text: &str) -> Result<Option<LabelledDigest>> {
    match text.split_once('@') {
        Some((_, digest)) => Ok(Some(digest.parse()?)),
        None => Ok(None),
    }
}

pub fn reference(text: &str) -> Result<Reference> {
    text.parse()
        .map_err(|cause| not_a_name(format!("its name is not valid ({cause})")))
}

/// Reads `PATH`, `PATH:NAME` or `PATH@DIGEST`. A path may have a `:` or an `@` of its own, so the
/// longest path that exists is taken.
fn local(text: &str, relative_to: &Path) -> Result<Name> {
    let mut ends = vec![text.len()];
    ends.extend(text.rmatch_indices([':', '@']).map(|(index, _)| index));
    for end in ends {
        let (path, rest) = text.split_at(end);
        let path = relative_to.join(expand_tilde(Path::new(path)));
        let Ok(path) = path.canonicalize() else {
            continue;
        };
        let choice = if let Some(name) = rest.strip_prefix(':') {
            Choice::Named(name.to_owned())
        } else if let Some(digest) = rest.strip_prefix('@') {
            Choice::Digest(digest.parse()?)
        } else {
            Choice::Only
        };
        return Ok(Name::Local { path, choice });
    }
    Err(Error::not_found("there is no such file or folder").help("check the path"))
}

fn not_a_name(message: String) -> Error {
    Error::invalid(message).help("write REGISTRY/NAME:TAG, REGISTRY/NAME@DIGEST or ./PATH")
}
