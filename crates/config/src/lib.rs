//! What a run is asked to do: the operator's file, a request from the network, a lock, and the plan
//! that is made from them. Nothing here sends a request.

#![forbid(unsafe_code)]

pub mod explain;
pub mod guarded;
mod limits;
mod lock;
mod plan;
mod read;

pub use crate::limits::Limits;
pub use crate::lock::{Claim, Lock, LockedObject, NewLock, Objects};
pub use crate::plan::{Destination, Filter, Plan, Source, resolve, secret_above};
pub use crate::read::{Config, InputSpec, OutputSpec, OwnFile};
