//! Checking typed outputs in a confined process, so that no parser of theirs runs beside the credentials.
//!
//! ```text
//! s3diode (process.rs) ── socket pair (protocol.rs) ── this binary again, confined (child.rs)
//! ```
//!
//! A checking process serves one seal or one preview, and so never sees two runs. It has been reaped
//! before the seal ends, so its work is part of the seal's time and never overlaps a release.

mod child;
mod process;
mod protocol;

use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, Write};
use std::sync::RwLock;

use s3diode_rules::{Allowance, MAX_PNG_PIXELS, Rule};
use s3diode_store::{Counted, Growth};

pub use self::child::become_checking_process_if_asked;
use self::process::{Death, Failure, Process, Task};
pub use self::protocol::Finding;
use crate::confined::Limits;

/// Every check of this s3diode holds this for reading. A check whose process was killed is repeated
/// while holding it for writing, because the kernel may have lacked memory for all the checks at once.
static CHECKS_UNDER_WAY: RwLock<()> = RwLock::new(());

/// The checks of one outbox. The first check starts the process, and dropping this ends it.
#[derive(Default)]
pub struct TypedChecks<'a> {
    process: Option<Process<'a>>,
    /// Bounds the pixels that are decoded, for all the objects together.
    allowance: Allowance,
}

/// Where a canonical form goes.
pub trait Sink: Write {
    /// Takes back what a check that has failed had written.
    fn clear(&mut self) -> io::Result<()>;
}

impl Sink for io::Sink {
    fn clear(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Sink for Counted<'_, BufWriter<&File>> {
    fn clear(&mut self) -> io::Result<()> {
        let file = self.take_back();
        file.rewind()?;
        file.get_ref().set_len(0)
    }
}

impl<'a> TypedChecks<'a> {
    /// Validates an object of `size` bytes, which `open` reads from its start, and writes its canonical
    /// form. An error is the host's own, such as a full disk, and says nothing about the object.
    pub fn check<R: Read>(
        &mut self,
        rule: &'a Rule,
        size: u64,
        open: impl Fn() -> io::Result<R>,
        to: &mut impl Sink,
    ) -> io::Result<Finding> {
        let task = Task {
            rule,
            size,
            pixels: self.pixels_for_one_image(),
        };
        let limits = Limits::for_object(size);
        let mut is_alone = false;
        // Every failure ends the process, so this makes at most three attempts.
        loop {
            let used = self.process.take();
            let used = used.filter(|process| process.limits.covers(limits));
            let is_new = used.is_none();
            let attempt = || self.attempt(used, limits, &task, open()?, to);
            let death = match in_turn(is_alone, attempt) {
                Ok(finding) => {
                    self.count(&finding);
                    return Ok(finding);
                }
                Err(Failure::Host(cause)) => return Err(cause),
                Err(Failure::Process(death)) => death,
            };
            if death == Death::Killed && !is_alone {
                is_alone = true;
            } else if is_new {
                // A used process does not count, since earlier objects have spent a part of its limits.
                return Ok(Finding::refusal(death.violation(limits)));
            }
            to.clear()?;
        }
    }

    /// Like [`TypedChecks::check`], into a file that the caller keeps only if the object is valid.
    /// A canonical form can be far larger than its object, so `growth` counts it while it is written.
    pub fn check_into_file<R: Read>(
        &mut self,
        rule: &'a Rule,
        size: u64,
        open: impl Fn() -> io::Result<R>,
        file: &mut BufWriter<&File>,
        growth: &Growth,
    ) -> io::Result<Finding> {
        let mut counted = growth.count(file);
        let checked = self.check(rule, size, open, &mut counted);
        let is_valid = matches!(&checked, Ok(finding) if finding.violation.is_none());
        if !is_valid {
            counted.take_back();
        }
        checked
    }

    /// Keeps the process for the next object, unless anything has failed.
    fn attempt(
        &mut self,
        used: Option<Process<'a>>,
        limits: Limits,
        task: &Task<'a>,
        from: impl Read,
        to: &mut impl Write,
    ) -> Result<Finding, Failure> {
        let mut process = match used {
            Some(process) => process,
            None => Process::start(limits)?,
        };
        let finding = process.check(task, from, to)?;
        self.process = Some(process);
        Ok(finding)
    }

    /// Apart from the object and its rule, a finding depends only on this number.
    pub fn pixels_for_one_image(&self) -> u64 {
        self.allowance.pixels.min(MAX_PNG_PIXELS)
    }

    /// Counts an object's pixels against the allowance of the outbox.
    pub fn count(&mut self, finding: &Finding) {
        self.allowance.pixels = self.allowance.pixels.saturating_sub(finding.pixels);
    }
}

/// A poisoned lock is held like any other, since it guards no data.
fn in_turn<T>(is_alone: bool, work: impl FnOnce() -> T) -> T {
    if is_alone {
        let _turn = CHECKS_UNDER_WAY.write();
        work()
    } else {
        let _turn = CHECKS_UNDER_WAY.read();
        work()
    }
}
