//! The life of a run: freeze, execute, release.
//!
//! ```text
//! running ──► held ──► releasing ──► released
//!    │         │ ▲─────────┘
//!    └─────────┴──► discarded
//! ```

#![forbid(unsafe_code)]

mod clients;
mod doctor;
mod execute;
mod freeze;
mod gc;
mod guarded;
mod job;
mod limits;
mod observer;
mod plan;
mod receipt;
mod release;
mod run;

pub use s3diode_gateway::{Denial, Denials};
pub use s3diode_store::files::{Document, Durability, replace as replace_file};
use s3diode_store::{Cache, Home, Runs};
use s3diode_types::Result;
pub use s3diode_upstream::CancellationToken;
use s3diode_upstream::Upstream;

pub use crate::doctor::{Check, Status};
pub use crate::execute::{Ending, Inside};
pub use crate::gc::Collected;
pub use crate::job::{Job, Outcome, run_job};
pub use crate::limits::Limits;
pub use crate::observer::{Observer, Stage};
pub use crate::plan::Places;
pub use crate::receipt::{Output, Reason, Receipt, Record, State, Violation};
pub use crate::run::Run;

/// One user's runs and cache, and the way to S3.
#[derive(Debug)]
pub struct Engine {
    home: Home,
    runs: Runs,
    cache: Cache,
    upstream: Upstream,
}

impl Engine {
    pub fn from_env() -> Result<Self> {
        let home = Home::from_env()?;
        Ok(Self { runs: Runs::open(&home)?, cache: Cache::open(&home)?, home, upstream: Upstream::default() })
    }
}
