//! What a set of AWS policies lets a sandbox do on S3. Nothing here touches a network.

#![forbid(unsafe_code)]
#![cfg_attr(not(test), deny(clippy::indexing_slicing))]

mod condition;
mod evaluate;
mod pattern;
mod policy;
mod request;
mod tree;
mod truth;

pub use crate::evaluate::{Decision, Policies};
pub use crate::policy::{Effect, Policy, Statement};
pub use crate::request::{Caller, Context, Request};
pub use crate::tree::{Node, Origin};
pub use crate::truth::Truth;
