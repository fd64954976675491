//! Notices that files have been replaced, and reads them again once they have stopped changing.
//!
//! The files are polled. Kubernetes replaces a Secret by switching a link to a folder above the file,
//! and sends no signal, so a look at each path is the one method that works everywhere.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use s3diode_types::{Error, Result};
use tracing::{info, warn};

const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// Calls `poll` twice a second, on a thread that may block, until the future is dropped.
pub async fn poll_forever<T: Send + 'static>(mut state: T, poll: fn(&mut T)) {
    loop {
        tokio::time::sleep(POLL_INTERVAL).await;
        let polling = tokio::task::spawn_blocking(move || {
            poll(&mut state);
            state
        });
        let Ok(polled) = polling.await else {
            warn!("files are no longer reloaded; restart the server");
            return;
        };
        state = polled;
    }
}

/// Some files that are read together, such as a certificate and its key.
#[derive(Debug)]
pub struct Watch {
    /// The file that the log names.
    file: PathBuf,
    /// The files that belong to `file`.
    others: Vec<PathBuf>,
    /// How the files looked when they were read, or `None` unless the last reading succeeded.
    in_use: Option<Vec<Look>>,
    /// How the files looked at the previous poll.
    previous: Vec<Look>,
    /// The failure that was logged last, which is not logged again.
    failure: Option<Error>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Look {
    File {
        device: u64,
        inode: u64,
        bytes: u64,
        /// The inode's change time, which no program can set back, in seconds and nanoseconds.
        changed: (i64, i64),
    },
    /// A pipe or a device, which can be read only once and may block.
    Stream,
    Absent,
}

impl Watch {
    /// For files that the caller is about to read itself. No change after this call is missed.
    pub fn before_reading(file: &Path, others: Vec<PathBuf>) -> Self {
        let mut watch = Self::unread(file);
        watch.others = others;
        watch.in_use = Some(watch.look());
        watch
    }

    /// For a file that [`Watch::poll`] is to read as soon as it has stopped changing.
    pub fn unread(file: &Path) -> Self {
        Self {
            file: file.to_owned(),
            others: Vec::new(),
            in_use: None,
            previous: Vec::new(),
            failure: None,
        }
    }

    /// Replaces the files that belong to the first. If their number or looks differ, all are read again.
    pub fn set_others(&mut self, others: Vec<PathBuf>) {
        self.others = others;
    }

    /// Calls `read` if the files have changed and two polls have found them the same. A failure is
    /// logged, and `read` is tried again at each poll, since its cause may lie in another file.
    pub fn poll<T>(&mut self, read: impl FnOnce() -> Result<T>) -> Option<T> {
        let now = self.look();
        let is_settled = now == self.previous;
        self.previous = now.clone();
        if !is_settled || self.in_use.as_ref() == Some(&now) || now.contains(&Look::Stream) {
            return None;
        }
        let result = read();
        if self.look() != now {
            // The files changed while they were read.
            return None;
        }
        match result {
            Ok(value) => {
                self.in_use = Some(now);
                self.failure = None;
                Some(value)
            }
            Err(error) => {
                if self.failure.as_ref() != Some(&error) {
                    log_failure(&self.file, &error);
                }
                self.in_use = None;
                self.failure = Some(error);
                None
            }
        }
    }

    fn look(&self) -> Vec<Look> {
        let mut looks = vec![Look::at(&self.file)];
        for other in &self.others {
            looks.push(Look::at(other));
        }
        looks
    }
}

impl Look {
    fn at(path: &Path) -> Self {
        match fs::metadata(path) {
            Ok(found) if found.is_file() || found.is_dir() => Self::File {
                device: found.dev(),
                inode: found.ino(),
                bytes: found.len(),
                changed: (found.ctime(), found.ctime_nsec()),
            },
            Ok(_) => Self::Stream,
            Err(_) => Self::Absent,
        }
    }
}

/// Call this once the file's new contents are in force.
pub fn log_reloaded(file: &Path) {
    info!(file = %file.display(), "reloaded");
}

/// The error's help is left out, because it can quote a line in which someone has pasted a token.
pub fn log_failure(file: &Path, error: &Error) {
    warn!(file = %file.display(), error = error.message, "reload failed");
}
