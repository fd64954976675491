//! Where a reader puts what it finds in one file: requests, counts and damage.

use std::borrow::Cow;
use std::mem;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};

use crate::coverage::{Coverage, Damage};
use crate::limits;
use crate::log::{Log, Origin, Request};
use crate::moment::Window;

/// The log that the readers of all files add to.
#[derive(Debug)]
pub struct SharedLog {
    log: Mutex<Log>,
    window: Window,
    is_full: AtomicBool,
}

impl SharedLog {
    pub fn new(window: Window) -> Self {
        Self {
            log: Mutex::default(),
            window,
            is_full: AtomicBool::new(false),
        }
    }

    /// Whether a request was dropped because the log already had [`limits::EVENTS`].
    pub fn is_full(&self) -> bool {
        self.is_full.load(Ordering::Relaxed)
    }

    pub fn into_log(self) -> Log {
        self.log
            .into_inner()
            .unwrap_or_else(PoisonError::into_inner)
    }

    fn add(&self, request: &Request<'_>, source_read: Option<&Request<'_>>) {
        let mut log = self.log.lock().unwrap_or_else(PoisonError::into_inner);
        if log.events.len() >= limits::EVENTS {
            self.is_full.store(true, Ordering::Relaxed);
            return;
        }
        log.add(request);
        if let Some(source_read) = source_read {
            log.add(source_read);
        }
    }
}

/// Takes what one file holds.
pub struct Sink<'a> {
    shared: &'a SharedLog,
    file: &'a str,
    pub coverage: Coverage,
    /// What is wrong with the current line, value or row. The reader of a record does not know the
    /// record's line, so these wait for [`Self::locate_faults`].
    faults: Vec<Cow<'static, str>>,
}

impl<'a> Sink<'a> {
    pub fn new(shared: &'a SharedLog, file: &'a str) -> Self {
        Self {
            shared,
            file,
            coverage: Coverage {
                files: 1,
                ..Coverage::default()
            },
            faults: Vec::new(),
        }
    }

    /// Adds the request of one S3 record. For a copy, `source_read` is the read of its source.
    pub fn add_s3_record(&mut self, request: &Request<'_>, source_read: Option<&Request<'_>>) {
        self.coverage.records += 1;
        self.coverage.s3_records += 1;
        if request.origin == Origin::AccessLog {
            self.coverage.access_log_records += 1;
        }
        if self.shared.window.contains(request.time) {
            self.shared.add(request, source_read);
        } else {
            self.coverage.outside_window += 1;
        }
    }

    /// Reports a record that cannot be read, for a caller that does not know the line.
    pub fn fault(&mut self, cause: impl Into<Cow<'static, str>>) {
        if self.faults.len() < limits::DAMAGE_IN_A_FILE {
            self.faults.push(cause.into());
        } else {
            self.coverage.unreadable += 1;
        }
    }

    pub fn has_faults(&self) -> bool {
        !self.faults.is_empty()
    }

    /// Turns the waiting faults into damage at this line.
    pub fn locate_faults(&mut self, line: u64) {
        for fault in mem::take(&mut self.faults) {
            self.damage(Some(line), fault);
        }
    }

    /// Reports that a line cannot be read, or with `None` the file as a whole.
    pub fn damage(&mut self, line: Option<u64>, cause: impl Into<String>) {
        self.coverage.unreadable += 1;
        if line.is_none() || self.coverage.damaged.len() < limits::DAMAGE_IN_A_FILE {
            self.coverage.damaged.push(Damage {
                file: self.file.to_owned(),
                line,
                cause: cause.into(),
            });
        }
    }

    /// A file without any record counts as one piece of damage, however many lines it has.
    pub fn finish(mut self) -> Coverage {
        let coverage = &mut self.coverage;
        if coverage.records + coverage.digest_files + coverage.control_messages > 0 {
            return self.coverage;
        }
        if coverage.unreadable == 0 {
            coverage.empty_files = 1;
        } else if coverage.unreadable > 1 {
            // The cause to keep is the damage to the whole file, or else that of the first line.
            let damaged = mem::take(&mut coverage.damaged);
            let first = damaged.into_iter().min_by_key(|damage| damage.line);
            let cause = first.map(|damage| damage.cause).unwrap_or_default();
            coverage.unreadable = 0;
            self.damage(
                None,
                format!("it holds no CloudTrail or access log record: {cause}"),
            );
        }
        self.coverage
    }
}
