//! Copying in the files that a command line names, so that `python job.py` works.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use rustix::fs::{Mode, OFlags};
use s3diode_types::{Context, Error, Result};

use super::{View, WORK};

/// Each copy takes five or more of the 9,000 arguments that bubblewrap accepts.
const MAX_COPIES: usize = 1000;

/// An open host file, which bubblewrap copies to `path` in the sandbox.
#[derive(Debug)]
pub struct Copy {
    pub file: File,
    pub path: PathBuf,
    pub size: u64,
    pub executable: bool,
    /// The file's path on the host, without links. `None` for a file of an image.
    pub(super) real: Option<PathBuf>,
}

impl Copy {
    pub(super) fn open(real: &Path, path: PathBuf) -> Result<Self> {
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let cannot = || format!("cannot copy {} into the sandbox", real.display());
        let file = File::from(rustix::fs::open(real, flags, Mode::empty()).context(cannot)?);
        let found = file.metadata().context(cannot)?;
        Ok(Self {
            file,
            path,
            size: found.size(),
            executable: found.mode() & 0o100 != 0,
            real: Some(real.to_owned()),
        })
    }
}

impl View {
    /// The host paths of the files that are copied in, both as they were named and without links.
    pub fn copied_host_paths(&self) -> Vec<PathBuf> {
        let mut paths = Vec::new();
        for copy in &self.copies {
            if let Ok(name) = copy.path.strip_prefix(WORK) {
                paths.push(self.current_folder.join(name));
            }
            paths.extend(copy.real.clone());
        }
        paths
    }

    /// Copies in each file that an argument names, by itself or as the value in `--option=FILE`.
    pub(super) fn copy_named_files(&mut self, arguments: &[OsString]) -> Result<()> {
        for argument in arguments {
            let word = option_value(argument).unwrap_or(argument);
            self.copy_in(word)?;
        }
        Ok(())
    }

    /// Copies in the file that `word` names, if that is allowed. It returns whether the file is now
    /// in the work folder.
    pub(super) fn copy_in(&mut self, word: &OsStr) -> Result<bool> {
        let spelled: PathBuf = self.current_folder.join(word).components().collect();
        let is_absolute = Path::new(word).is_absolute();
        let Ok(name) = spelled.strip_prefix(&self.current_folder) else {
            return Ok(false);
        };
        // Everything is beneath `/`, but `cat /etc/shadow` asks for the sandbox's file and not the
        // host's.
        let means_the_sandbox = is_absolute && self.current_folder.parent().is_none();
        let Ok(real) = spelled.canonicalize() else {
            return Ok(false);
        };
        let goes_up = name.components().any(|part| part == Component::ParentDir);
        if !real.is_file() || means_the_sandbox || goes_up {
            return Ok(false);
        }
        let path = Path::new(WORK).join(name);
        if self.links.iter().any(|(link, _)| path.starts_with(link)) {
            return Ok(true);
        }
        if let Some(why) = self.refusal_to_copy(&real) {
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
                return Err(Error::limit(format!(
                    "the command line names more than {MAX_COPIES} files"
                ))
                .help("pass their folder with --in or --mount"));
            }
            self.copies.push(Copy::open(&real, path)?);
        }
        Ok(true)
    }

    /// Why the file at this path without links may not be copied in, if it may not.
    fn refusal_to_copy(&self, real: &Path) -> Option<String> {
        if let Some(what) = self.guard.secret(real) {
            return Some(format!("it is part of {what}"));
        }
        let is_in_kernel_folder = ["/proc", "/sys", "/dev"]
            .iter()
            .any(|folder| real.starts_with(folder));
        if is_in_kernel_folder && !real.starts_with("/dev/shm") {
            return Some("it shows the host's kernel".to_owned());
        }
        if !real.starts_with(&self.current_folder) {
            return Some("it links out of the current folder".to_owned());
        }
        None
    }
}

/// The `VALUE` of an argument of the form `--option=VALUE`.
fn option_value(argument: &OsStr) -> Option<&OsStr> {
    let option = argument.as_bytes().strip_prefix(b"-")?;
    let value = option.splitn(2, |byte| *byte == b'=').nth(1)?;
    Some(OsStr::from_bytes(value))
}
