//! The token that a server makes for itself when the operator has named no token file.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use s3diode_engine::{Durability, Engine, replace_file};
use s3diode_types::{Context, Error, Result};
use tracing::info;

use super::address::Address;

const FILE_NAME: &str = "token";
const RANDOM_BYTES: usize = 32;

/// The token file in the state folder, which no other user can enter and no sandbox is shown. The
/// first server makes the file and later ones keep it, so callers go on working after a restart.
pub fn own_token_file(control: &Address) -> Result<PathBuf> {
    if !control.is_loopback() {
        let message = format!("cannot use --control {control} without --token-file");
        return Err(Error::invalid(message)
            .help("give the token that callers on other hosts share, or a loopback address"));
    }
    let path = Engine::from_env()?.home().state.join(FILE_NAME);
    if !path.exists() {
        create(&path).context(|| format!("cannot make the token file {}", path.display()))?;
    }
    info!(file = %path.display(), "token file");
    Ok(path)
}

/// The file appears whole or not at all. Of two servers that start together, the first one's stays.
fn create(path: &Path) -> Result<()> {
    let token = random_word()?;
    let draft = path.with_extension(random_word()?);
    replace_file(&draft, Durability::Synced, |file| writeln!(file, "{token}"))?;
    let linked = fs::hard_link(&draft, path);
    fs::remove_file(&draft)?;
    match linked {
        Err(cause) if cause.kind() != io::ErrorKind::AlreadyExists => Err(cause.into()),
        _ => Ok(()),
    }
}

fn random_word() -> Result<String> {
    let mut bytes = [0; RANDOM_BYTES];
    getrandom::fill(&mut bytes)
        .map_err(|cause| Error::io(format!("cannot get random numbers: {cause}")))?;
    Ok(hex::encode(bytes))
}
