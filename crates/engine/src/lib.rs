//! The life of a run: freeze, execute, release.
//!
//! ```text
//! running ──► held ──► releasing ──► released
//!    │         │ ▲─────────┘
//!    └─────────┴──► discarded
//! ```
//!
//! A named conversation also goes from held back to running, each time that a client connects.

#![forbid(unsafe_code)]

mod check;
mod clients;
mod config;
pub mod conversation;
mod doctor;
mod execute;
pub mod explain;
mod exposure;
mod files;
mod freeze;
mod gc;
mod guarded;
mod held;
mod job;
mod limits;
mod live;
mod lock;
mod marks;
mod metadata;
mod observer;
mod plan;
mod receipt;
mod release;
mod review;
mod run;
pub mod served;

pub use s3diode_gateway::{Denial, Denials, Opened};
pub use s3diode_store::files::{Durability, replace as replace_file};
use s3diode_store::{Cache, Home, Runs, WorkStore};
use s3diode_types::Result;
pub use s3diode_upstream::CancellationToken;
use s3diode_upstream::Upstream;

pub use crate::config::Config;
pub use crate::doctor::{Check, Status};
pub use crate::execute::Ending;
pub use crate::gc::Collected;
pub use crate::held::Held;
pub use crate::job::{Job, run_job};
pub use crate::limits::Limits;
pub use crate::live::Outcome;
pub use crate::lock::{Lock, NewLock};
pub use crate::observer::{Observer, Stage};
pub use crate::receipt::{
    Change, Delete, Idempotency, Inputs, Output, Reason, Receipt, Record, State, Violation,
    Warning, WorkFile,
};
pub use crate::release::Release;
pub use crate::run::Run;

/// One user's runs and cache, and the way to S3.
#[derive(Debug)]
pub struct Engine {
    home: Home,
    runs: Runs,
    work: WorkStore,
    cache: Cache,
    upstream: Upstream,
}

impl Engine {
    pub fn from_env() -> Result<Self> {
        let home = Home::from_env()?;
        Ok(Self {
            runs: Runs::open(&home)?,
            work: WorkStore::of(&home),
            cache: Cache::open(&home)?,
            home,
            upstream: Upstream::default(),
        })
    }
}
