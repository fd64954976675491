//! The release: check a sealed outbox locally, then against its destinations, and only then change them.
//!
//! `due.rs` and `held.rs` are the two ways in, and both lead to the approval in `approved.rs`. Its
//! upload is the only code that can open a writer to a destination, and it charges the run's budgets
//! before its first request.
//!
//! Which requests are sent depends on the places and on the approved names alone. What the code
//! asked about a place only decides whether the release goes on.

mod above;
mod approved;
mod changes;
mod charge;
mod due;
mod environments;
mod exact;
mod existing;
mod held;
mod inspect;
mod judge;
mod left_out;
mod misled;
mod pace;
mod questions;
mod review;
mod schedule;
mod send;
mod stamps;
mod steps;
mod stop;
mod survey;
mod table_base;
mod tables;
mod target;
mod transfer;
mod turn;
mod withdraw;

pub use self::approved::{Approved, Attempt, NotReleased, Released};
pub use self::due::{Due, Handover};
pub use self::environments::is_python_environment;
pub use self::exact::ExactPart;
pub use self::held::{Ended, Held, Taken};
pub use self::review::{Review, Selection};
pub(crate) use self::stamps::Stamp;
