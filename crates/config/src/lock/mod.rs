//! A freeze as a file: every field that the gateway will serve, and where the bytes can be had again.
//!
//! A lock is JSON with one object on each line, sorted by name. Nothing in it depends on when or
//! where the freeze was made.

mod claim;
mod file;
mod objects;

pub use self::claim::Claim;
pub use self::file::{FORMAT, Lock, LockedInput, folder_of, owner_only};
pub use self::objects::{LIST_START, LockedObject, Objects};
