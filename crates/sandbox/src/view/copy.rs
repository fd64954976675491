//! Copying in the files that a command line names, so that `python job.py` works.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use s3diode_types::{Context, Error, Result};

use super::{View, WORK};

/// Each takes five or more of the 9,000 arguments that bubblewrap accepts.
const MAX_COPIES: usize = 1000;

#[derive(Debug)]
pub struct Copy {
    pub file: File,
    pub path: PathBuf,
    pub size: u64,
    pub executable: bool,
}

impl Copy {
    pub(super) fn open(real: &Path, path: PathBuf) -> Result<Self> {
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let open = || -> std::io::Result<Self> {
            let file = File::from(rustix::fs::open(real, flags, Mode::empty())?);
            let found = file.metadata()?;
            Ok(Self {
                file,
                path,
                size: found.size(),
                executable: found.mode() & 0o100 != 0,
            })
        };
        open().context(|| format!("cannot copy {} into the sandbox", real.display()))
    }
}

impl View {
    /// An argument names a file by itself, or as the value in `--option=FILE`.
    pub(super) fn copy_named_files(&mut self, arguments: &[OsString]) -> Result<()> {
        for argument in arguments {
            let value = argument
                .as_bytes()
                .strip_prefix(b"-")
                .and_then(|option| option.splitn(2, |byte| *byte == b'=').nth(1));
            self.copy_in(value.map_or(argument, OsStr::from_bytes))?;
        }
        Ok(())
    }

    /// Whether `word` names a file that is now in the work folder.
    pub(super) fn copy_in(&mut self, word: &OsStr) -> Result<bool> {
        let spelled: PathBuf = self.current_folder.join(word).components().collect();
        let is_absolute = Path::new(word).is_absolute();
        let Ok(name) = spelled.strip_prefix(&self.current_folder) else {
            return Ok(false);
        };
        // Everything is beneath `/`, but `cat /etc/shadow` asks for the sandbox's file and not the host's.
        let means_the_sandbox = is_absolute && self.current_folder.parent().is_none();
        let Some(real) = spelled.canonicalize().ok().filter(|real| real.is_file()) else {
            return Ok(false);
        };
        if means_the_sandbox || name.components().any(|part| part == Component::ParentDir) {
            return Ok(false);
        }
        let path = Path::new(WORK).join(name);
        if self.links.iter().any(|(link, _)| path.starts_with(link)) {
            return Ok(true);
        }
        let is_kernel_state = ["/proc", "/sys", "/dev"]
            .iter()
            .any(|folder| real.starts_with(folder))
            && !real.starts_with("/dev/shm");
        let refusal = match self.guard.secret(&real) {
            Some(what) => Some(format!("it is part of {what}")),
            None if is_kernel_state => Some("it shows the host's kernel".to_owned()),
            None => (!real.starts_with(&self.current_folder))
                .then(|| "it links out of the current folder".to_owned()),
        };
        if let Some(why) = refusal {
            self.notices.push(format!(
                "{} is not copied into the sandbox: {why}",
                word.display()
            ));
            return Ok(false);
        }
        if is_absolute {
            self.links.push((spelled, path.clone()));
        }
        if !self.copies.iter().any(|copy| copy.path == path) {
            if self.copies.len() == MAX_COPIES {
                return Err(Error::new(format!(
                    "the command line names more than {MAX_COPIES} files"
                ))
                .help("pass their folder with --in or --mount"));
            }
            self.copies.push(Copy::open(&real, path)?);
        }
        Ok(true)
    }
}
