//! Ending a conversation's Python on request, so that the next cell starts a new one.

use std::io;
use std::net::Shutdown;

use rustix::event::{PollFd, PollFlags, Timespec};
use s3diode_sandbox::{Process, Signal};
use s3diode_types::Result;

use super::interpreter::Interpreter;
use super::notebook::Notebook;
use super::running::Conversation;

/// How long Python may take to exit by itself, and then again to die.
const EXIT_TIME: Timespec = Timespec {
    tv_sec: 5,
    tv_nsec: 0,
};

impl Conversation {
    /// Forgets Python's variables and imports. Files, outputs and tasks stay.
    pub fn restart_python(&mut self) -> Result<()> {
        self.check_running()?;
        let ended = end_python(&mut self.notebook);
        self.or_end_sandbox(ended)
    }
}

/// A Python that has died or has to be killed stays in the notebook. The next command then reports
/// its death, and treats the files that it had open as cut short.
fn end_python(notebook: &mut Notebook) -> io::Result<()> {
    let Some(Interpreter { process, line }) = &notebook.interpreter else {
        return Ok(());
    };
    if process.has_ended()? {
        return Ok(());
    }
    // The kernel exits as a script does when its line is closed, which flushes its open files.
    let _ = line.socket.shutdown(Shutdown::Both);
    if ends_in_time(process)? {
        notebook.session.wait(process)?;
        notebook.interpreter = None;
        return Ok(());
    }
    notebook.session.signal(process, Signal::Kill)?;
    ends_in_time(process)?;
    Ok(())
}

fn ends_in_time(process: &Process) -> io::Result<bool> {
    let mut polled = [PollFd::new(process, PollFlags::IN)];
    rustix::io::retry_on_intr(|| rustix::event::poll(&mut polled, Some(&EXIT_TIME)))?;
    process.has_ended()
}
