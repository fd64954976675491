//! Ending a conversation for a front that a model drives, with one line in the audit log.
//!
//! A line for each repetition would let the model write to the log's readers.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use s3diode_engine::State;
use s3diode_types::{Result, RunId};

use crate::control::fleet::Fleet;
use crate::control::locked::locked;
use crate::control::tenants::{Right, Tenant};

type Turn = tokio::sync::Mutex<()>;

/// The calls that end one conversation take turns, so that only the first finds it open.
#[derive(Debug, Default)]
pub struct Endings(Mutex<HashMap<RunId, Weak<Turn>>>);

impl Endings {
    /// Seals the run, and logs that only if this call is the one that ends the conversation.
    pub async fn seal(&self, fleet: &Fleet, tenant: &Tenant, run: &RunId) -> Result<()> {
        tenant.require(Right::Run)?;
        let runs = fleet.runs_of(tenant);
        runs.record(run).await?;
        let turn = self.turn_of(run);
        let _in_turn = turn.lock().await;
        let receipt = fleet.runs.receipt(run).await?;
        if receipt.record.state() == State::Running {
            runs.seal(run).await?;
        } else {
            // This changes nothing, unless the conversation is only on the disk or its seal has failed.
            fleet.runs.seal(run).await?;
        }
        Ok(())
    }

    fn turn_of(&self, run: &RunId) -> Arc<Turn> {
        let mut table = locked(&self.0);
        if let Some(turn) = table.get(run).and_then(Weak::upgrade) {
            return turn;
        }
        table.retain(|_, turn| turn.strong_count() > 0);
        let turn = Arc::default();
        table.insert(run.clone(), Arc::downgrade(&turn));
        turn
    }
}
