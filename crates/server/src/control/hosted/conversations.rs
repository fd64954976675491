//! The table of hosted conversations.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use s3diode_engine::{Engine, Receipt, Record, View};
use s3diode_types::{Error, Result, RunId};
use tokio::sync::{Notify, OwnedMutexGuard};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::capacity::{Capacity, Permit};
use super::ending::watch_to_the_end;
use super::interpreter::Interpreter;
use super::interpreters::Interpreters;
use super::running::Hosted;
use super::status::Shown;
use crate::control::locked::locked;
use crate::control::metrics::Metrics;
use crate::control::settings::Settings;
use crate::control::tenants::Tenant;

#[derive(Debug)]
pub struct Conversations {
    pub(super) engine: Engine,
    pub(super) interpreters: Interpreters,
    pub(super) capacity: Arc<Capacity>,
    pub(super) metrics: Arc<Metrics>,
    /// The conversations that are live or suspended, until their end is complete.
    table: Mutex<HashMap<RunId, Arc<Hosted>>>,
    /// Held while a stored conversation is taken, so that this process never competes with itself.
    pub(super) taking: Arc<tokio::sync::Mutex<()>>,
    /// The tasks that a stop waits for: starts, and the watch over each conversation.
    pub(super) tasks: TaskTracker,
    /// Wakes the task that removes what ended conversations leave on the disk.
    pub(super) one_has_ended: Notify,
    /// Cancelled when the server is told to stop, which interrupts the starts.
    pub(super) stopping: CancellationToken,
    /// Cancelled when a stop no longer waits for callers, which suspends every conversation.
    pub(super) drain_ended: CancellationToken,
}

impl Conversations {
    /// Fails unless every interpreter works.
    pub fn new(
        engine: &Engine,
        settings: &Settings,
        metrics: &Arc<Metrics>,
        stopping: &CancellationToken,
    ) -> Result<Self> {
        let load = || Interpreters::load(engine, settings, metrics, stopping);
        let interpreters = tokio::task::block_in_place(load)?;
        Ok(Self {
            engine: engine.clone(),
            capacity: Capacity::new(interpreters.shares.conversations, metrics.clone()),
            interpreters,
            metrics: metrics.clone(),
            table: Mutex::default(),
            taking: Arc::default(),
            tasks: TaskTracker::new(),
            one_has_ended: Notify::new(),
            stopping: stopping.clone(),
            drain_ended: CancellationToken::new(),
        })
    }

    /// How many of the process's descriptors are set aside for conversations.
    pub fn descriptors(&self) -> u64 {
        self.interpreters.shares.descriptors() + self.interpreters.tasks.descriptors
    }

    /// An interpreter that the tenant may not use gets the same answer as one that does not exist.
    pub fn interpreter(&self, tenant: &Tenant, name: &str) -> Result<Arc<Interpreter>> {
        match self.interpreters.by_name.get(name) {
            Some(interpreter) if tenant.may_use(name) => Ok(interpreter.clone()),
            _ => Err(
                Error::not_found(format!("this server has no interpreter {name:.80}"))
                    .help("use a name that the operator has given with --interpreter"),
            ),
        }
    }

    /// Adds a conversation to the table, where it stays until its own task has ended it.
    pub(super) fn insert(self: &Arc<Self>, hosted: Hosted, permit: Permit) -> Arc<Hosted> {
        let hosted = Arc::new(hosted);
        locked(&self.table).insert(hosted.id.clone(), hosted.clone());
        self.tasks.spawn(self.clone().keep(hosted.clone(), permit));
        hosted
    }

    async fn keep(self: Arc<Self>, hosted: Arc<Hosted>, permit: Permit) {
        let outcome = watch_to_the_end(&hosted, &self.stopping, &self.drain_ended).await;
        locked(&self.table).remove(&hosted.id);
        drop(permit);
        hosted.outcome.get_or_init(|| outcome);
        hosted.ended.cancel();
        self.one_has_ended.notify_one();
    }

    pub(super) fn in_table(&self, id: &RunId) -> Option<Arc<Hosted>> {
        locked(&self.table).get(id).cloned()
    }

    fn all(&self) -> Vec<Arc<Hosted>> {
        locked(&self.table).values().cloned().collect()
    }

    /// Whether the run is a conversation that counts against this replica's capacity.
    pub fn is_open(&self, id: &RunId) -> bool {
        locked(&self.table).contains_key(id)
    }

    /// How many conversations have variables that a stop would lose.
    pub fn count_live(&self) -> usize {
        let all = self.all();
        all.iter()
            .filter(|hosted| !hosted.status().is_suspended())
            .count()
    }

    /// A look at a conversation that has a sandbox here, and has not begun to end.
    pub fn view(&self, id: &RunId) -> Option<View> {
        let hosted = self.in_table(id)?;
        let status = hosted.status();
        match &status.shown {
            Shown::Live { view, .. } if status.end.is_none() => Some(view.clone()),
            _ => None,
        }
    }

    /// The receipt of a conversation that is open here. A suspended one is stored as held, and is
    /// running as far as its callers are concerned.
    pub fn receipt(&self, id: &RunId) -> Option<Receipt> {
        let hosted = self.in_table(id)?;
        let status = hosted.status();
        if status.end.is_some() {
            return None;
        }
        match &status.shown {
            Shown::Live { view, .. } => Some(view.receipt()),
            Shown::Suspended(receipt) => Some(Receipt::clone(receipt)),
        }
    }

    /// Replaces the stored records of open conversations by what their callers are to see.
    pub fn show_as_open(&self, records: &mut [Record]) {
        for record in records {
            if let Some(receipt) = self.receipt(&record.run) {
                *record = receipt.record;
            }
        }
    }

    /// Waits for a resume that is under way, and keeps another from beginning while the guard lives.
    /// Meanwhile the conversation either has a view, or has its outputs stored like a held run.
    pub async fn hold_still(&self, id: &RunId) -> Option<OwnedMutexGuard<()>> {
        let hosted = self.in_table(id)?;
        Some(hosted.resuming.clone().lock_owned().await)
    }

    /// Waits for an end that is under way, because the receipt has no outputs until it is complete.
    pub async fn wait_for_end(&self, id: &RunId) {
        if let Some(hosted) = self.in_table(id)
            && hosted.check_open().is_err()
        {
            hosted.ended.cancelled().await;
        }
    }
}
