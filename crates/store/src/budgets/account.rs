//! One account on disk: the folder `budgets/NAME` in the state folder, which holds its ledger.
//!
//! The folder never exists without a ledger, unless someone has removed the file. So a lost ledger
//! cannot pass for a new account.

use std::fmt;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use s3diode_types::{Context, Error, ErrorKind, Result, RunId};
use serde::{Deserialize, Serialize};

use super::ledger::Ledger;
use crate::files::{self, Durability};
use crate::format::Format;
use crate::home::Home;
use crate::names::{MAX_NAME_BYTES, is_plain_name};
use crate::spare;

const FORMAT: Format = Format {
    kind: "ledger",
    version: 1,
};
const LEDGER: &str = "ledger.json";
/// How much a ledger can grow on a full disk. An entry has about 50 bytes.
const SLACK_BYTES: u64 = 4 << 10;

/// An account's name, which is safe as a file name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct AccountName(String);

#[derive(Debug)]
pub struct Account {
    root: PathBuf,
    folder: PathBuf,
}

/// The sole right to change an account's ledger, which lasts until this is dropped.
#[derive(Debug)]
pub struct AccountFlock {
    folder: PathBuf,
    file: File,
}

impl FromStr for AccountName {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if is_plain_name(text) {
            return Ok(Self(text.to_owned()));
        }
        let error = Error::invalid(format!("\"{text:.80}\" is not a name for a budget"));
        Err(error.help(format!(
            "use up to {MAX_NAME_BYTES} letters, digits, dots, dashes and underscores, \
             and start with a letter or a digit"
        )))
    }
}

impl TryFrom<String> for AccountName {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl fmt::Display for AccountName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Account {
    pub fn of(home: &Home, name: &AccountName) -> Self {
        let root = home.state.join("budgets");
        Self {
            folder: root.join(&name.0),
            root,
        }
    }

    pub fn exists(&self) -> Result<bool> {
        let cannot = || format!("cannot read {}", self.folder.display());
        self.folder.try_exists().context(cannot)
    }

    /// Makes the account with an empty ledger, unless it exists. It never reads a ledger. `run` is
    /// the run that needs the account, and only makes the name of a temporary folder unique.
    pub fn create_if_new(&self, run: &RunId) -> Result<()> {
        if self.exists()? {
            return Ok(());
        }
        // No account's name starts with a dot.
        let temporary = self.root.join(format!(".new-{run}"));
        let created = self.create_through(&temporary);
        let _ = fs::remove_dir_all(&temporary);
        created.context(|| format!("cannot create {}", self.folder.display()))
    }

    fn create_through(&self, temporary: &Path) -> Result<()> {
        files::create_dirs(temporary)?;
        save(temporary, &Ledger::default())?;
        keep_room(temporary)?;
        // If another run has made the account meanwhile, its folder is not empty and so stays.
        if let Err(cause) = fs::rename(temporary, &self.folder)
            && !self.exists()?
        {
            return Err(cause.into());
        }
        files::sync_path(&self.root)?;
        if let Some(state) = self.root.parent() {
            files::sync_path(state)?;
        }
        Ok(())
    }

    /// The ledger as it was last stored. It fails with the kind `Damaged` if there is none.
    pub fn read(&self) -> Result<Ledger> {
        let path = self.folder.join(LEDGER);
        match FORMAT.load(&path) {
            Ok(Some(ledger)) => Ok(ledger),
            Ok(None) => Err(self.missing(&path)),
            Err(error) if error.kind == ErrorKind::Damaged => Err(self.with_remedy(error)),
            Err(error) => Err(error),
        }
    }

    /// Takes the account. Returns `None` while another release has it.
    pub fn try_flock(&self) -> Result<Option<AccountFlock>> {
        let cannot = || format!("cannot lock {}", self.folder.display());
        let Some(file) = files::if_present(File::open(&self.folder)).context(cannot)? else {
            return Err(self.missing(&self.folder));
        };
        if !files::try_flock(&file).context(cannot)? {
            return Ok(None);
        }
        Ok(Some(AccountFlock {
            folder: self.folder.clone(),
            file,
        }))
    }

    fn missing(&self, path: &Path) -> Error {
        self.with_remedy(Error::damaged(format!("{} is missing", path.display())))
    }

    fn with_remedy(&self, error: Error) -> Error {
        error.help(format!(
            "restore it from a backup; or, to forget what was charged, remove the folder {} \
             and start a run with this budget",
            self.folder.display()
        ))
    }
}

impl AccountFlock {
    /// Replaces the ledger. Once this has returned, the new ledger survives a power cut.
    pub fn save(&self, ledger: &Ledger) -> Result<()> {
        save(&self.folder, ledger)?;
        // The ledger is saved, so a failure to enlarge its spare is no failure of the save.
        let _ = keep_room(&self.folder);
        Ok(())
    }
}

impl Drop for AccountFlock {
    /// Closing the file alone would not end the flock while a child process that another thread is
    /// just starting has a copy of the descriptor.
    fn drop(&mut self) {
        let _ = self.file.unlock();
    }
}

fn save(folder: &Path, ledger: &Ledger) -> Result<()> {
    let path = folder.join(LEDGER);
    FORMAT.save_with_spare(&path, ledger, Durability::Synced, SLACK_BYTES)
}

/// Keeps the disk space for the next version of the ledger.
fn keep_room(folder: &Path) -> Result<()> {
    let path = folder.join(LEDGER);
    let bytes = fs::metadata(&path)?.len();
    Ok(spare::reserve(&path, bytes)?)
}
