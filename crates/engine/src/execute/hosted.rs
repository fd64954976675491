//! The steps that only a hosted conversation takes while it is open.

use s3diode_types::Result;

use super::Open;
use crate::receipt::{HostedEnd, Hosting};
use crate::runs::close_name;
use crate::seal::Sealed;

impl Open {
    /// The terms of a conversation that `serve` hosts.
    pub fn hosting(&self) -> Option<&Hosting> {
        self.run.record().interpreter.as_ref()
    }

    /// Notes that a command has run to its end, so that an earlier sandbox's end no longer counts.
    /// The seal stores that, and a crash before the seal marks the run again anyway.
    pub fn note_finished_command(&mut self) {
        self.run.receipt.record.unfinished = None;
    }

    /// Makes sure that the conversation never resumes, even if the seal that follows fails.
    pub fn end_for_good(&mut self, end: HostedEnd) -> Result<()> {
        if let Some(hosting) = &mut self.run.receipt.record.interpreter {
            hosting.ended = Some(end);
        }
        close_name(&self.run.engine, self.run.id())
    }

    /// Deletes the outbox and the work files without looking at them. The sandbox has been killed.
    pub fn discard(mut self) -> Result<()> {
        self.gateway.close_stage();
        self.gateway.outbox().close();
        self.note_what_the_gateway_saw();
        self.run.discard()?;
        self.run.engine.work_files.remove(self.run.id())
    }
}

impl Sealed {
    /// Lets go of a run that only a request releases. It fails if the seal has failed, and the next
    /// look at the run then seals it from the outbox's log.
    pub fn leave_held(self) -> Result<()> {
        match self.failure() {
            Some(error) => Err(error.clone()),
            None => Ok(()),
        }
    }
}
