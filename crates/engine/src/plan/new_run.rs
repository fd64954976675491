//! A run that has an id, and nothing on disk yet.

use s3diode_store::Name;
use s3diode_types::{Backend, Result, RunId};
use s3diode_upstream::CancellationToken;

use super::pending::never_started;
use super::terms::Kind;
use crate::outcome::{Ending, Outcome};
use crate::receipt::{Hosting, Idempotency, Isolation, Receipt, Record};

/// A run that is about to be planned.
#[derive(Debug)]
pub struct NewRun {
    pub(crate) record: Record,
    pub(crate) kind: Kind,
}

impl NewRun {
    /// One command in s3diode's own sandbox.
    pub fn job(command: Vec<String>, backend: Backend) -> Result<Self> {
        Self::of(Kind::Job, backend.into(), command)
    }

    /// Many commands in s3diode's own sandbox.
    pub fn conversation(python: String, name: Option<&Name>, backend: Backend) -> Result<Self> {
        let mut new = Self::of(Kind::Conversation, backend.into(), vec![python])?;
        new.record.conversation = name.map(Name::to_string);
        Ok(new)
    }

    /// Makes this conversation one that `serve` hosts for a tenant, and returns its name. That name
    /// is the run's id.
    pub fn host(
        &mut self,
        tenant: &str,
        hosting: Hosting,
        idempotency: Option<Idempotency>,
    ) -> Result<Name> {
        let name: Name = self.id().as_str().parse()?;
        self.record.conversation = Some(name.to_string());
        self.record.tenant = Some(tenant.to_owned());
        self.record.interpreter = Some(hosting);
        self.record.idempotency = idempotency;
        Ok(name)
    }

    /// Code that a platform isolates, and that s3diode never sees.
    pub(crate) fn served() -> Result<Self> {
        Self::of(Kind::Served, Isolation::External, Vec::new())
    }

    fn of(kind: Kind, isolation: Isolation, command: Vec<String>) -> Result<Self> {
        let record = Record::new(RunId::generate()?, isolation, command);
        Ok(Self { record, kind })
    }

    pub fn id(&self) -> &RunId {
        &self.record.run
    }

    /// The first receipt, which says that the run is running.
    pub fn receipt(&self) -> Receipt {
        Receipt::of(self.record.clone())
    }

    /// Ends the run without storing anything.
    pub fn abandon(self, ending: Ending, stop: &CancellationToken) -> Box<Outcome> {
        let ending = ending.unless_interrupted(stop);
        let mut receipt = Receipt::of(self.record);
        never_started(&mut receipt.record, &ending);
        Box::new(Outcome::not_due(receipt, ending))
    }
}
