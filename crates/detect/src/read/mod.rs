//! From files to a [`Log`]. A format is recognised by its content, and damage costs only what it touches.

mod access;
mod archive;
mod cloudtrail;
mod export;
mod json;
mod loose;
mod split;
mod unpack;

use std::borrow::Cow;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};

use rayon::prelude::*;
use s3diode_types::{Error, Result};
pub use unpack::too_large;

use self::unpack::{Budget, Form, Stream};
use crate::coverage::{Coverage, Damage};
use crate::limits;
use crate::log::{Log, Origin, Request};
use crate::moment::Window;
use crate::sources::{File, Progress};

#[derive(Debug, Default)]
struct Shared {
    log: Mutex<Log>,
    window: Window,
    is_full: AtomicBool,
}

pub fn all(
    files: impl Iterator<Item = File> + Send,
    window: Window,
    progress: &impl Progress,
) -> Result<(Log, Coverage)> {
    let shared = Shared {
        window,
        ..Shared::default()
    };
    let mut coverage = (files
        .take_while(|_| !shared.is_full.load(Ordering::Relaxed))
        .par_bridge())
    .map(|file| one(file, &shared, progress))
    .reduce(Coverage::default, Coverage::plus);
    if shared.is_full.into_inner() {
        return Err(
            Error::new(format!("the logs hold over {} S3 events", limits::EVENTS))
                .help("look at fewer days at a time, with --since and --until"),
        );
    }
    coverage.trim();
    Ok((
        shared
            .log
            .into_inner()
            .unwrap_or_else(PoisonError::into_inner),
        coverage,
    ))
}

fn one(file: File, shared: &Shared, progress: &impl Progress) -> Coverage {
    match file.contents {
        Ok(stored) => {
            let budget = Budget::default();
            contents(
                &file.name,
                budget.stored(stored, progress),
                0,
                &budget,
                shared,
            )
        }
        Err(cause) => {
            let mut sink = Sink::new(shared, &file.name);
            sink.damage(None, cause.to_string());
            sink.finish()
        }
    }
}

/// Reads a file, or a member of an archive, that is inside so many layers of packing.
fn contents<'a>(
    name: &str,
    stream: Stream<'a>,
    layers: usize,
    budget: &'a Budget,
    shared: &Shared,
) -> Coverage {
    let mut sink = Sink::new(shared, name);
    let mut members = Coverage::default();
    let result = unpack::open(stream, layers, budget).and_then(|opened| {
        let mut read_member = |member: &str, stream: Stream<'_>| {
            let found = contents(
                &format!("{name}: {member}"),
                stream,
                opened.layers,
                budget,
                shared,
            );
            members = std::mem::take(&mut members).plus(found);
        };
        match opened.form {
            Form::Text => {
                split::read(opened.stream, &mut sink);
                Ok(())
            }
            Form::Parquet => export::parquet::read(opened.stream, budget, &mut sink),
            Form::Zip => archive::zip(opened.stream, budget, &mut read_member),
            Form::Tar => archive::tar(opened.stream, budget, &mut read_member),
        }
    });
    match result {
        // An archive counts as the files in it.
        Ok(()) if members.files > 0 => return members,
        Ok(()) => {}
        Err(cause) => sink.damage(None, cause.to_string()),
    }
    sink.finish().plus(members)
}

/// Takes what one file holds.
struct Sink<'a> {
    shared: &'a Shared,
    file: &'a str,
    coverage: Coverage,
    /// What is wrong with the current piece. Only the splitter knows its line.
    faults: Vec<Cow<'static, str>>,
}

impl<'a> Sink<'a> {
    fn new(shared: &'a Shared, file: &'a str) -> Self {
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

    /// A file without any record is one piece of damage, however many lines it has.
    fn finish(mut self) -> Coverage {
        let Coverage {
            records,
            digest_files,
            control_messages,
            unreadable,
            ..
        } = self.coverage;
        let is_without_records = records + digest_files + control_messages == 0;
        self.coverage.empty_files = u64::from(is_without_records && unreadable == 0);
        if is_without_records && unreadable > 1 {
            let damaged = std::mem::take(&mut self.coverage.damaged);
            // What stopped the whole file, or else the first line.
            let cause = damaged
                .into_iter()
                .min_by_key(|one| one.line)
                .map(|one| one.cause)
                .unwrap_or_default();
            self.coverage.unreadable = 0;
            self.damage(
                None,
                format!("it holds no CloudTrail or access log record: {cause}"),
            );
        }
        self.coverage
    }

    /// The requests of one S3 record.
    fn s3_record(&mut self, request: &Request<'_>, copied_from: Option<&Request<'_>>) {
        self.coverage.records += 1;
        self.coverage.s3_records += 1;
        self.coverage.access_log_records += u64::from(request.origin == Origin::AccessLog);
        if !self.shared.window.has(request.time) {
            self.coverage.outside_window += 1;
            return;
        }
        let mut log = self
            .shared
            .log
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        match log.events.len() < limits::EVENTS {
            true => [request]
                .into_iter()
                .chain(copied_from)
                .for_each(|request| log.add(request)),
            false => self.shared.is_full.store(true, Ordering::Relaxed),
        }
    }

    fn fault(&mut self, cause: impl Into<Cow<'static, str>>) {
        match self.faults.len() < limits::DAMAGE_IN_A_FILE {
            true => self.faults.push(cause.into()),
            false => self.coverage.unreadable += 1,
        }
    }

    /// Gives the faults of the current piece their line.
    fn place_faults(&mut self, line: u64) {
        for fault in std::mem::take(&mut self.faults) {
            self.damage(Some(line), fault);
        }
    }

    fn damage(&mut self, line: Option<u64>, cause: impl Into<String>) {
        self.coverage.unreadable += 1;
        if line.is_none() || self.coverage.damaged.len() < limits::DAMAGE_IN_A_FILE {
            self.coverage.damaged.push(Damage {
                file: self.file.to_owned(),
                line,
                cause: cause.into(),
            });
        }
    }
}
