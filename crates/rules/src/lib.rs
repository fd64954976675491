//! Decides whether an outbox may leave, and bounds how much it could say. Nothing here touches a
//! network or a file.

#![forbid(unsafe_code)]

pub mod advice;
mod capacity;
mod formats;
mod rule;
mod rule_set;

pub use crate::capacity::{Budget, CONTENT_ENCODINGS, Capacity, Outlet, Share};
pub use crate::formats::{Allowance, Fault, MAX_PNG_SIDE};
pub use crate::rule::{Column, ColumnType, Content, Rule, glob};
pub use crate::rule_set::RuleSet;
