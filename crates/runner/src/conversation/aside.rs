//! Starting a process in a conversation's sandbox that is no command, and has streams of its own.

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use s3diode_engine::CodeKind;
use s3diode_sandbox::Process;
use s3diode_types::{Error, ErrorKind, Result};

use super::running::Conversation;

impl Conversation {
    /// Starts a process with an empty standard input.
    pub(super) fn spawn_aside(
        &self,
        words: Vec<OsString>,
        stdout: BorrowedFd<'_>,
        stderr: BorrowedFd<'_>,
    ) -> Result<Process> {
        // A pipe without a writer reads as empty.
        let (empty_input, writer) = io::pipe()?;
        drop(writer);
        let streams = [empty_input.as_fd(), stdout, stderr];
        self.or_end_sandbox(self.session().wake())?;
        let spawned = self.or_end_sandbox(self.session().spawn(words, streams))?;
        self.session().idle();
        spawned.map_err(|cause| {
            Error::conflict(format!("the sandbox cannot start a process: {cause}"))
                .help("stop the code's processes in the background, and try again")
        })
    }

    /// Stores work that is no command with the run's code, so that a reviewer sees it.
    pub(super) fn log_aside(&mut self, shell: &str) -> Result<()> {
        self.code_log
            .add(CodeKind::Shell, shell, shell.len() as u64)
    }

    /// Takes the result of a request to the sandbox. A sandbox that does not answer properly runs
    /// no more code.
    pub(super) fn or_end_sandbox<T>(&self, answer: io::Result<T>) -> Result<T> {
        answer.map_err(|cause| {
            // `Conversation::end` reports a failure to kill the sandbox.
            let _ = self.session().end();
            Error::of_kind(ErrorKind::Gone, format!("the sandbox has ended: {cause}"))
                .help("its outputs are kept; start another conversation")
        })
    }
}
