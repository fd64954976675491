//! Counts what each tenant has on this replica, and admits no more than its quotas allow.
//!
//! A run can end without a request: at its deadline, or by a command on the host. So the accounts
//! keep ids, and each admission asks which of them are still open. An id that has become stale only
//! makes a count too high, and is looked up on the disk before it causes a refusal.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use s3diode_config::tenants::Quotas;
use s3diode_types::{Error, ErrorKind, Result, RunId};

use crate::control::locked::locked;
use crate::control::tenants::Tenant;

/// The things that a quota counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Run,
    Conversation,
    Freeze,
}

/// The accounts by their tenants' names. They outlast a reload of the tenants file.
#[derive(Debug, Default)]
pub struct Accounts {
    table: Mutex<HashMap<String, Arc<Account>>>,
}

/// What one tenant has.
#[derive(Debug, Default)]
pub struct Account {
    counts: Mutex<Counts>,
    /// Held while the tenant's runs are looked up on the disk, so that a tenant which keeps asking
    /// past its quota takes only one thread.
    pub recount: tokio::sync::Mutex<()>,
}

#[derive(Debug, Default)]
struct Counts {
    /// One entry for each [`Reservation`].
    reserved: Vec<Kind>,
    /// The runs and conversations that are not known to be released or discarded.
    unfinished: HashMap<RunId, Kind>,
}

/// Counts against a quota until it is dropped, or until a run takes it over.
#[derive(Debug)]
pub struct Reservation {
    /// It is `None` for a tenant without quotas.
    account: Option<Arc<Account>>,
    kind: Kind,
}

impl Accounts {
    pub fn of(&self, tenant: &str) -> Arc<Account> {
        let mut table = locked(&self.table);
        table.entry(tenant.to_owned()).or_default().clone()
    }
}

impl Account {
    /// Counts a run that an earlier server created.
    pub fn restore(&self, run: RunId, kind: Kind) {
        locked(&self.counts).unfinished.insert(run, kind);
    }

    /// Stops counting a run that has been released or discarded.
    pub fn forget(&self, run: &RunId) {
        locked(&self.counts).unfinished.remove(run);
    }

    pub fn counts(&self, run: &RunId) -> bool {
        locked(&self.counts).unfinished.contains_key(run)
    }

    pub fn unfinished(&self) -> Vec<RunId> {
        locked(&self.counts).unfinished.keys().cloned().collect()
    }

    /// Whether `max_held_runs` would refuse one more run.
    pub fn is_full(&self, quotas: &Quotas) -> bool {
        locked(&self.counts).may_become_held() >= quotas.held_runs
    }

    /// Checks the quotas and takes one unit of them, under one lock.
    pub fn reserve(
        self: Arc<Self>,
        tenant: &Tenant,
        quotas: &Quotas,
        kind: Kind,
        is_open: impl Fn(&RunId) -> bool,
    ) -> Result<Reservation> {
        let (key, most) = match kind {
            Kind::Run => ("max_runs", quotas.runs),
            Kind::Conversation => ("max_conversations", quotas.conversations),
            Kind::Freeze => ("max_freezes", quotas.freezes),
        };
        let mut counts = locked(&self.counts);
        if counts.open(kind, is_open) >= most {
            return Err(reached(tenant, key, most).help("end some of them first"));
        }
        if kind != Kind::Freeze && counts.may_become_held() >= quotas.held_runs {
            let error = reached(tenant, "max_held_runs", quotas.held_runs);
            return Err(error.help("release or delete some open or held runs first"));
        }
        counts.reserved.push(kind);
        drop(counts);
        Ok(Reservation {
            account: Some(self),
            kind,
        })
    }
}

impl Counts {
    fn open(&self, kind: Kind, is_open: impl Fn(&RunId) -> bool) -> usize {
        let mut open = self.reserved_of(kind);
        for (run, run_kind) in &self.unfinished {
            if *run_kind == kind && is_open(run) {
                open += 1;
            }
        }
        open
    }

    fn may_become_held(&self) -> usize {
        let starting = self.reserved_of(Kind::Run) + self.reserved_of(Kind::Conversation);
        self.unfinished.len() + starting
    }

    fn reserved_of(&self, kind: Kind) -> usize {
        self.reserved.iter().filter(|one| **one == kind).count()
    }

    fn unreserve(&mut self, kind: Kind) {
        if let Some(index) = self.reserved.iter().position(|one| *one == kind) {
            self.reserved.swap_remove(index);
        }
    }
}

impl Reservation {
    /// For a tenant without quotas.
    pub fn unlimited(kind: Kind) -> Self {
        Self {
            account: None,
            kind,
        }
    }

    /// From now on the run itself counts. No other request sees it counted twice, or not at all.
    pub fn hand_to(mut self, run: &RunId) {
        if let Some(account) = self.account.take() {
            let mut counts = locked(&account.counts);
            counts.unreserve(self.kind);
            counts.unfinished.insert(run.clone(), self.kind);
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if let Some(account) = &self.account {
            locked(&account.counts).unreserve(self.kind);
        }
    }
}

fn reached(tenant: &Tenant, key: &str, most: usize) -> Error {
    let message = format!("the tenant {} has reached its {key} of {most}", tenant.name);
    Error::of_kind(ErrorKind::Busy, message)
}
