//! Decides whether an outbox may leave, and bounds how much it could say. Nothing here touches a
//! network or a file.

#![forbid(unsafe_code)]

pub mod advice;
mod capacity;
mod formats;
mod rewriter;
mod rule;
mod rule_set;

pub use crate::capacity::{CONTENT_ENCODINGS, Capacity, Outlet, RunLimits, Share};
pub use crate::formats::{Allowance, Fault, MAX_PNG_PIXELS, MAX_PNG_SIDE, MAX_REASON_CHARS};
pub use crate::rewriter::{Rewriter, largest_canonical_form};
pub use crate::rule::{Column, ColumnType, Content, Rule, glob};
pub use crate::rule_set::RuleSet;
