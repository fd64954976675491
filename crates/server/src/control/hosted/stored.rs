//! Finding and ending conversations, which may be in the table or only on the disk.
//!
//! A server takes an open conversation from the disk at its start, or at the conversation's next
//! request. It leaves a conversation there if it lacks the interpreter, and ends it when its time is up.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use s3diode_engine::{HostedEnd, HostedFreeze, Runs, Suspended};
use s3diode_types::{Error, ErrorKind, Result, RunId};
use serde_json::json;
use tracing::warn;

use super::conversations::Conversations;
use super::report::Report;
use super::running::Hosted;
use super::status::{End, has_ended, is_being_stored};
use super::threads::on_own_thread;
use crate::control::audit::Entry;
use crate::control::fleet::no_such_run;
use crate::control::tenants::{Right, Tenant, owner_of};

/// The disk is tidied this often, and also after a conversation has ended, with at least the shorter pause.
const TIDY_EVERY: Duration = Duration::from_secs(60);
const MIN_TIDY_PAUSE: Duration = Duration::from_secs(1);

impl Conversations {
    /// The conversation in which a tenant wants to run code or move files. It fails with the kind
    /// `Gone` if the conversation has ended, and `NotFound` if the tenant has no such conversation.
    pub async fn get(self: &Arc<Self>, tenant: &Tenant, id: &RunId) -> Result<Arc<Hosted>> {
        tenant.require(Right::Run)?;
        let hosted = match self.in_table(id) {
            Some(hosted) => hosted,
            None => self.get_stored(tenant, id).await?,
        };
        if !tenant.sees(hosted.status().record()) {
            return Err(no_such_run(id.as_str()));
        }
        // The operator may have taken the interpreter away from the tenant since the start.
        self.interpreter(tenant, &hosted.interpreter.name)?;
        hosted.check_open()?;
        log_first_use(&hosted, tenant);
        Ok(hosted)
    }

    async fn get_stored(self: &Arc<Self>, tenant: &Tenant, id: &RunId) -> Result<Arc<Hosted>> {
        let engine = self.engine.clone();
        let run = id.clone();
        let reading = tokio::task::spawn_blocking(move || Runs::of(&engine).stored_record(&run));
        let Ok(record) = reading.await.map_err(Error::bug)? else {
            return Err(no_such_run(id.as_str()));
        };
        let hosting = match &record.interpreter {
            Some(hosting) if tenant.sees(&record) => hosting,
            _ => return Err(no_such_run(id.as_str())),
        };
        if Runs::of(&self.engine).may_be_hosted(id)
            && let Some(hosted) = self.while_taking(id, Self::adopt).await?
        {
            return Ok(hosted);
        }
        Err(has_ended(
            id,
            hosting.ended.and_then(|end| hosting.error_of(end)),
        ))
    }

    /// Runs `work` on a thread of its own, while nothing else in this process takes a stored conversation.
    async fn while_taking<T: Send + 'static>(
        self: &Arc<Self>,
        id: &RunId,
        work: impl FnOnce(&Arc<Self>, &RunId) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let taking = self.taking.clone().lock_owned().await;
        let conversations = self.clone();
        let id = id.clone();
        on_own_thread(move || {
            let _taking = taking;
            work(&conversations, &id)
        })
        .await
    }

    /// Adds a stored conversation to the table. Returns `None` if the conversation has ended.
    fn adopt(self: &Arc<Self>, id: &RunId) -> Result<Option<Arc<Hosted>>> {
        if let Some(hosted) = self.in_table(id) {
            return Ok(Some(hosted));
        }
        if self.drain_ended.is_cancelled() {
            return Err(is_being_stored(id));
        }
        let Some((suspended, last_used)) = self.take_unless_expired(id)? else {
            return Ok(None);
        };
        let name = &suspended.hosting.name;
        let Some(interpreter) = self.interpreters.by_name.get(name) else {
            let message =
                format!("run {id} needs the interpreter {name}, which this server does not have");
            let help = "seal, release or delete the run, or start the server with that interpreter";
            return Err(Error::conflict(message).help(help));
        };
        let permit = self.capacity.readmit(name, &interpreter.config);
        let hosted = Hosted::of_suspended(&self.engine, interpreter.clone(), suspended, last_used);
        Ok(Some(self.insert(hosted, permit)))
    }

    /// Takes an open conversation, with the time of its last request. One whose time is up is ended.
    fn take_unless_expired(&self, id: &RunId) -> Result<Option<(Suspended, Timestamp)>> {
        let runs = Runs::of(&self.engine);
        let Some(suspended) = runs.take_suspended(id)? else {
            return Ok(None);
        };
        let last_used = runs.last_use(id)?;
        let (deadline, timer) = suspended.hosting.deadline(last_used);
        if Timestamp::now() < deadline {
            return Ok(Some((suspended, last_used)));
        }
        self.end_suspended(id, suspended, timer)?;
        Ok(None)
    }

    fn end_suspended(&self, id: &RunId, suspended: Suspended, end: HostedEnd) -> Result<()> {
        let report = Report {
            interpreter: suspended.hosting.name.clone(),
            metrics: self.metrics.clone(),
        };
        suspended.end(end)?;
        report.sealed(id, end);
        Ok(())
    }

    /// Seals and holds the run, if it is an open conversation. It returns when the seal is complete,
    /// and fails if the seal has.
    pub async fn seal(self: &Arc<Self>, id: &RunId) -> Result<()> {
        self.end_for_good(id, End::Seal(HostedEnd::Asked)).await
    }

    /// The same, and an open conversation is held as interrupted. A suspended one is not resumed.
    pub async fn abandon(self: &Arc<Self>, id: &RunId) -> Result<()> {
        self.end_for_good(id, End::Seal(HostedEnd::Abandoned)).await
    }

    /// Ends an open conversation without sealing it. If it has no sandbox, its run is left held.
    pub async fn discard(self: &Arc<Self>, id: &RunId) -> Result<()> {
        self.end_for_good(id, End::Discard).await
    }

    async fn end_for_good(self: &Arc<Self>, id: &RunId, end: End) -> Result<()> {
        loop {
            if let Some(hosted) = self.in_table(id) {
                hosted.begin_end(end);
                hosted.ended.cancelled().await;
                // A run whose seal has failed can still be discarded.
                let is_relevant = end != End::Discard || hosted.status().end == Some(end);
                if is_relevant && let Some(Err(error)) = hosted.outcome.get() {
                    return Err(error.clone());
                }
            }
            // The conversation may have been suspended first, or never have been in the table.
            if !Runs::of(&self.engine).may_be_hosted(id) {
                return Ok(());
            }
            let end_stored =
                move |conversations: &Arc<Self>, id: &RunId| conversations.end_stored(id, end);
            if self.while_taking(id, end_stored).await? {
                return Ok(());
            }
        }
    }

    /// Returns false if another request has added the conversation to the table meanwhile.
    fn end_stored(&self, id: &RunId, end: End) -> Result<bool> {
        if self.in_table(id).is_some() {
            return Ok(false);
        }
        let runs = Runs::of(&self.engine);
        let End::Seal(cause) = end else {
            runs.close_hosted(id)?;
            return Ok(true);
        };
        match runs.take_suspended(id) {
            Ok(Some(suspended)) => self.end_suspended(id, suspended, cause)?,
            Ok(None) => {}
            // The conversation stays open, so that a repeated request can still mark its run.
            Err(error) if cause == HostedEnd::Abandoned => return Err(error),
            Err(error) => {
                // The caller has ended the conversation, even if its run cannot be sealed yet.
                runs.close_hosted(id)?;
                return Err(error);
            }
        }
        Ok(true)
    }

    /// Takes over the open conversations of earlier servers, and starts tidying up.
    pub async fn recover(self: &Arc<Self>) -> Result<()> {
        for id in self.stored_ids().await? {
            // A conflict means that another server has the conversation, or that this one lacks its interpreter.
            if let Err(error) = self.while_taking(&id, Self::adopt).await
                && error.kind != ErrorKind::Conflict
            {
                let code = json!(error.kind);
                warn!(run = %id, code.json = %code, "a conversation could not be recovered; its next request tries again");
            }
        }
        let conversations = self.clone();
        tokio::spawn(async move {
            let tidying = conversations.tidy_forever();
            conversations.drain_ended.run_until_cancelled(tidying).await;
        });
        Ok(())
    }

    async fn stored_ids(&self) -> Result<Vec<RunId>> {
        let engine = self.engine.clone();
        on_own_thread(move || Runs::of(&engine).hosted_ids()).await
    }

    /// Whatever fails here only takes room, and is tried again in the next round.
    async fn tidy_forever(self: &Arc<Self>) {
        loop {
            self.remove_leftovers().await;
            tokio::time::sleep(MIN_TIDY_PAUSE).await;
            let _ = tokio::time::timeout(TIDY_EVERY, self.one_has_ended.notified()).await;
            for id in self.stored_ids().await.unwrap_or_default() {
                if self.in_table(&id).is_none() {
                    let _ = self.while_taking(&id, Self::end_if_expired).await;
                }
            }
        }
    }

    /// The conversation may belong to another server that is restarting, so it is not taken before its time.
    fn end_if_expired(self: &Arc<Self>, id: &RunId) -> Result<()> {
        let runs = Runs::of(&self.engine);
        let record = runs.stored_record(id)?;
        let Some(hosting) = &record.interpreter else {
            return Ok(());
        };
        let (deadline, _timer) = hosting.deadline(runs.last_use(id).unwrap_or(record.started));
        if Timestamp::now() >= deadline {
            self.take_unless_expired(id)?;
        }
        Ok(())
    }

    /// The code decides how long this takes, and S3 sees when requests arrive. So no freeze and no
    /// release ever waits for it.
    async fn remove_leftovers(&self) {
        if self.interpreters.by_name.is_empty() {
            return;
        }
        let engine = self.engine.clone();
        let remove = move || {
            HostedFreeze::remove_abandoned(&engine);
            s3diode_runner::remove_scratch_after_run(&engine, &());
            Runs::of(&engine).collect_work_files()
        };
        let _ = on_own_thread(remove).await;
    }

    /// Stores every conversation, for the next server to go on with.
    pub async fn stop(&self) {
        self.drain_ended.cancel();
        // A conversation that is just being taken from the disk gets its task first.
        drop(self.taking.lock().await);
        self.tasks.close();
        self.tasks.wait().await;
        for interpreter in self.interpreters.by_name.values() {
            interpreter.freeze.forget().await;
        }
        self.remove_leftovers().await;
    }
}

/// Only the first request is logged, because the model chooses how many there are, and when.
fn log_first_use(hosted: &Hosted, tenant: &Tenant) {
    let mut status = hosted.status();
    if status.users.insert(tenant.name.clone()) {
        let owner = owner_of(status.record()).to_owned();
        drop(status);
        Entry::new("use", &tenant.name)
            .of_run(&hosted.id, &owner)
            .log(&Ok(()));
    }
}
