//! The names of conversations, each with the run that it now stands for.

use std::fmt;
use std::fs::{File, TryLockError};
use std::path::PathBuf;
use std::str::FromStr;

use s3diode_types::{Context, Digest, Error, Result, RunId};
use serde::{Deserialize, Serialize};

use crate::Format;
use crate::Home;
use crate::files::{self, Durability};

const FORMAT: Format = Format {
    kind: "conversation",
    version: 1,
};

/// It is safe as a file name. Letter case counts, as it does in the ids that clients make up.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Name(String);

#[derive(Debug, Serialize, Deserialize)]
pub struct Named {
    pub run: RunId,
    /// The name of its freeze in the cache.
    pub manifest: Digest,
}

#[derive(Debug)]
pub struct Names {
    root: PathBuf,
}

impl FromStr for Name {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let is_plain = text
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
        if is_plain
            && text.len() <= 128
            && text.starts_with(|first: char| first.is_ascii_alphanumeric())
        {
            return Ok(Self(text.to_owned()));
        }
        Err(Error::new("that is not a name for a conversation").help(
            "use up to 128 letters, digits, dots, dashes and underscores, and start with a letter or a digit",
        ))
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Names {
    pub fn of(home: &Home) -> Self {
        Self {
            root: home.state.join("conversations"),
        }
    }

    /// The sole right to use a name. `None` while another process has it.
    pub fn try_flock(&self, name: &Name) -> Result<Option<File>> {
        let folder = self.root.join(&name.0);
        let lock = || {
            let file = files::create_dirs(&folder).and_then(|()| File::open(&folder))?;
            match file.try_lock() {
                Err(TryLockError::WouldBlock) => Ok(None),
                other => other.map(|()| Some(file)).map_err(std::io::Error::from),
            }
        };
        lock().context(|| format!("cannot lock {}", folder.display()))
    }

    pub fn get(&self, name: &Name) -> Result<Option<Named>> {
        FORMAT.load(&self.path(name))
    }

    /// The caller has the name's lock.
    pub fn set(&self, name: &Name, named: &Named) -> Result<()> {
        FORMAT.save(&self.path(name), named, Durability::Synced)
    }

    pub fn all(&self) -> Result<Vec<Name>> {
        let folders = files::children(&self.root)
            .context(|| format!("cannot list {}", self.root.display()))?;
        Ok(folders
            .iter()
            .filter_map(|folder| folder.file_name()?.to_str()?.parse().ok())
            .collect())
    }

    fn path(&self, name: &Name) -> PathBuf {
        self.root.join(&name.0).join("conversation.json")
    }
}
