//! Changing the sandbox's files from any thread of the host, also while a command runs.
//!
//! The requests have a socket of their own, and a thread of init that does nothing else. So an edit
//! never waits for a command, or for a session's mutex.

use std::fs::File;
use std::io;
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use crate::channel::{self, Request};
use crate::{Edit, Editor, Sandbox, edit};

/// Init answers at once, unless the code has found a way to starve it.
const ANSWER_DUE: Duration = Duration::from_secs(60);

/// Every edit fails once the sandbox has ended.
#[derive(Debug)]
pub struct SharedEditor(Mutex<UnixStream>);

impl Sandbox {
    /// Call it at most once, since the limit on processes leaves room for one such thread in init.
    pub fn shared_editor(&self) -> io::Result<SharedEditor> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_read_timeout(Some(ANSWER_DUE))?;
        ours.set_write_timeout(Some(ANSWER_DUE))?;
        channel::send(&self.channel, &Request::ServeEdits, &[theirs.as_fd()])?;
        Ok(SharedEditor(Mutex::new(ours)))
    }
}

impl Editor for SharedEditor {
    fn edit(&self, edit: Edit) -> io::Result<Option<File>> {
        let socket = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let answer = edit::ask(&socket, edit, &[]);
        // After a timeout, the late answer would be taken for the answer to the next request.
        if let Err(cause) = &answer
            && cause.kind() == io::ErrorKind::WouldBlock
        {
            let _ = socket.shutdown(Shutdown::Both);
        }
        answer
    }
}

/// Init's side: answers the edits on the socket until it closes. The thread is confined as init is.
pub(crate) fn serve(descriptors: Vec<OwnedFd>) -> io::Result<()> {
    let [socket] = channel::exactly(descriptors)?;
    let supervisor = UnixStream::from(socket);
    thread::Builder::new().spawn(move || {
        while let Ok((Request::Edit(edit), [])) = channel::receive(&supervisor) {
            if edit::answer(&supervisor, &edit, Vec::new()).is_err() {
                return;
            }
        }
    })?;
    Ok(())
}
