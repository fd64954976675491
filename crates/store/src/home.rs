//! Where state and cache live.

use std::env;
use std::path::PathBuf;

use s3diode_types::{Context, Error, Result, Size, resolve_path};

/// The two folders that s3diode owns, as absolute paths without links. They need not exist yet.
#[derive(Clone, Debug)]
pub struct Home {
    /// Held runs and receipts, which cannot be had again.
    pub state: PathBuf,
    /// Copies of inputs, which can.
    pub cache: PathBuf,
    pub cache_size: Option<u64>,
}

impl Home {
    /// Under `S3DIODE_HOME`, or else where the XDG base directory specification says.
    pub fn from_env() -> Result<Self> {
        let variable = |name| {
            env::var_os(name)
                .filter(|value| !value.is_empty())
                .map(PathBuf::from)
        };
        let folder = |own: &str, xdg, default: &str| {
            let shared = || {
                variable(xdg)
                    .filter(|path| path.is_absolute())
                    .or(Some(env::home_dir()?.join(default)))
            };
            let path = variable("S3DIODE_HOME")
                .map(|home| home.join(own))
                .or_else(|| Some(shared()?.join("s3diode")));
            let path = path.ok_or_else(|| {
                Error::new("there is no home folder to keep runs in")
                    .help("set S3DIODE_HOME to a folder")
            })?;
            resolve_path(&path).context(|| format!("cannot use {}", path.display()))
        };
        let size = variable("S3DIODE_CACHE_SIZE").map(|text| text.to_string_lossy().parse());
        Ok(Self {
            state: folder("state", "XDG_STATE_HOME", ".local/state")?,
            cache: folder("cache", "XDG_CACHE_HOME", ".cache")?,
            cache_size: size
                .transpose()
                .context(|| "cannot use S3DIODE_CACHE_SIZE")?
                .map(|Size(bytes)| bytes),
        })
    }
}
