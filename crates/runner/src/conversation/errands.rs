//! Errands: listing a folder, removing files and looking for node, on a caller's behalf.
//!
//! A small program does each errand inside the sandbox, with no more rights than the code has. So
//! the host follows no path, whatever links the code has left. The code can interfere with that
//! program, so its answer is untrusted, is bounded in size and time, and only ever becomes data in a reply.

use std::ffi::OsString;
use std::io::{self, PipeReader, Read};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use s3diode_engine::{CancellationToken, interrupted};
use s3diode_sandbox::Signal;
use s3diode_types::{Error, Result, Size};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::running::Conversation;

const PROGRAM: &str = include_str!("../../kernel/errands.py");
/// `errands.py` has the same number.
const MAX_ENTRIES: usize = 1000;
/// This is enough for that many of the longest names, with every byte escaped.
const MAX_ANSWER_BYTES: usize = 2 << 20;
/// The paths become the program's arguments, whose size Linux limits.
const MAX_BYTES_OF_PATHS: usize = 100 << 10;
const ANSWER_DUE: Duration = Duration::from_secs(30);
/// A cancellation does not end a poll, so each poll lasts at most this long.
const LOOK_EVERY: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 20_000_000,
};

/// What is directly in one folder, sorted by name.
#[derive(Debug, Deserialize)]
pub struct FolderListing {
    pub entries: Vec<FolderEntry>,
    /// The folder has more entries than a listing takes.
    pub has_more: bool,
}

#[derive(Debug, Deserialize)]
pub struct FolderEntry {
    pub name: String,
    pub kind: EntryKind,
    pub bytes: u64,
}

/// A link counts as what it leads to in the sandbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum EntryKind {
    File,
    Folder,
    Other,
}

/// What the sandbox's node does with TypeScript.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TypeScriptSupport {
    None,
    /// It removes the types.
    Strips,
    /// With `--experimental-transform-types`, it also translates enums and the like.
    Transforms,
}

impl Conversation {
    /// Lists a folder as the code sees it. The inner error is what the sandbox's file system has answered.
    pub fn list_folder(
        &self,
        path: &str,
        cancel: &CancellationToken,
    ) -> Result<io::Result<FolderListing>> {
        let answer: Result<FolderListing, i32> = self.errand("list", &[path.to_owned()], cancel)?;
        let mut listing = match answer {
            Ok(listing) => listing,
            Err(errno) => return Ok(Err(io::Error::from_raw_os_error(errno))),
        };
        if listing.entries.len() > MAX_ENTRIES {
            return Err(no_answer());
        }
        listing
            .entries
            .sort_by(|first, second| first.name.cmp(&second.name));
        Ok(Ok(listing))
    }

    /// Removes files, links and empty folders, as the code could. It gives one result for each path.
    pub fn remove_files(
        &mut self,
        paths: &[String],
        cancel: &CancellationToken,
    ) -> Result<Vec<io::Result<()>>> {
        self.log_aside(&format!("# the caller removes {paths:?}"))?;
        let errnos: Vec<i32> = self.errand("remove", paths, cancel)?;
        self.collect_between_commands();
        self.live.open.checkpoint();
        if errnos.len() != paths.len() {
            return Err(no_answer());
        }
        let mut results = Vec::new();
        for errno in errnos {
            results.push(match errno {
                0 => Ok(()),
                _ => Err(io::Error::from_raw_os_error(errno)),
            });
        }
        Ok(results)
    }

    pub fn has_node(&self, cancel: &CancellationToken) -> Result<bool> {
        self.errand("node", &[], cancel)
    }

    pub fn typescript_support(&self, cancel: &CancellationToken) -> Result<TypeScriptSupport> {
        self.errand("typescript", &[], cancel)
    }

    fn errand<T: DeserializeOwned>(
        &self,
        name: &str,
        paths: &[String],
        cancel: &CancellationToken,
    ) -> Result<T> {
        check_paths(paths)?;
        self.check_running()?;
        // The kernel's command line ends with `-c` and the kernel's text.
        let kernel = &self.notebook.python;
        let mut words = kernel[..kernel.len().saturating_sub(2)].to_vec();
        // With these flags, Python imports nothing from the folders that the code can write to.
        words.extend(["-I", "-S", "-c", PROGRAM, name].map(OsString::from));
        words.extend(paths.iter().map(OsString::from));

        let (answers, writer) = io::pipe()?;
        rustix::io::ioctl_fionbio(&answers, true)?;
        let process = self.spawn_aside(words, writer.as_fd(), writer.as_fd())?;
        drop(writer);
        let line = read_line(&answers, cancel);
        // The program answers after its work, so nothing is lost if it has not exited yet.
        let session = self.session();
        self.or_end_sandbox(session.signal(&process, Signal::Kill))?;
        self.or_end_sandbox(session.wait(&process))?;
        serde_json::from_slice(&line?).map_err(|_| no_answer())
    }
}

fn check_paths(paths: &[String]) -> Result<()> {
    let bytes: usize = paths.iter().map(String::len).sum();
    if bytes > MAX_BYTES_OF_PATHS || paths.iter().any(|path| path.contains('\0')) {
        let error = Error::invalid(format!(
            "the paths have a NUL, or over {} together",
            Size(MAX_BYTES_OF_PATHS as u64)
        ));
        return Err(error.help("name fewer files at a time"));
    }
    Ok(())
}

/// Reads up to the end of a line, from a pipe that never blocks.
fn read_line(pipe: &PipeReader, cancel: &CancellationToken) -> Result<Vec<u8>> {
    let began = Instant::now();
    let mut line = Vec::new();
    while began.elapsed() < ANSWER_DUE {
        if cancel.is_cancelled() {
            return Err(interrupted());
        }
        let room = MAX_ANSWER_BYTES - line.len();
        let read = pipe.take(room as u64).read_to_end(&mut line);
        if line.ends_with(b"\n") {
            return Ok(line);
        }
        match read {
            Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {}
            // The pipe is closed or has failed, or the answer is too long.
            Ok(_) | Err(_) => break,
        }
        let mut polled = [PollFd::new(pipe, PollFlags::IN)];
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut polled, Some(&LOOK_EVERY)))?;
    }
    Err(no_answer())
}

fn no_answer() -> Error {
    Error::conflict("the program that s3diode started in the sandbox gave no proper answer")
        .help("stop the code's processes in the background, and try again")
}
