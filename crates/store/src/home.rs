//! Where state and cache live.

use std::env;
use std::path::PathBuf;

use s3diode_types::{Context, Error, Result, Size, resolve_path};

/// The two folders that s3diode owns, as absolute paths without links. They need not exist yet.
#[derive(Clone, Debug)]
pub struct Home {
    /// Held runs and receipts, which cannot be had again.
    pub state: PathBuf,
    /// Copies of inputs, which can be fetched again.
    pub cache: PathBuf,
    /// The cap on the cache in bytes, if the user has set `S3DIODE_CACHE_SIZE`.
    pub cache_size: Option<u64>,
}

impl Home {
    /// Under `S3DIODE_HOME`, or else where the XDG base directory specification says.
    pub fn from_env() -> Result<Self> {
        Ok(Self {
            state: folder("state", "XDG_STATE_HOME", ".local/state")?,
            cache: folder("cache", "XDG_CACHE_HOME", ".cache")?,
            cache_size: cache_size()?,
        })
    }
}

/// `name` is the folder's name in `S3DIODE_HOME`, and `xdg_default` is relative to the home folder.
fn folder(name: &str, xdg_variable: &str, xdg_default: &str) -> Result<PathBuf> {
    let path = if let Some(own_home) = variable("S3DIODE_HOME") {
        own_home.join(name)
    } else if let Some(base) = variable(xdg_variable)
        && base.is_absolute()
    {
        base.join("s3diode")
    } else if let Some(home) = env::home_dir() {
        home.join(xdg_default).join("s3diode")
    } else {
        return Err(
            Error::unsupported("there is no home folder to keep runs in")
                .help("set S3DIODE_HOME to a folder"),
        );
    };
    resolve_path(&path).context(|| format!("cannot use {}", path.display()))
}

fn cache_size() -> Result<Option<u64>> {
    let Some(text) = variable("S3DIODE_CACHE_SIZE") else {
        return Ok(None);
    };
    let size = text.to_string_lossy().parse::<Size>();
    let Size(bytes) = size.context(|| "cannot use S3DIODE_CACHE_SIZE")?;
    Ok(Some(bytes))
}

/// An empty variable counts as not set.
fn variable(name: &str) -> Option<PathBuf> {
    let value = env::var_os(name)?;
    if value.is_empty() {
        None
    } else {
        Some(value.into())
    }
}
