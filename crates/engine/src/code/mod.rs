//! The code that a run was given, stored for its reviewer: a conversation's cells, or a job's scripts.
//!
//! The host stores each piece before the sandbox gets it, in a folder that no sandbox can reach. So
//! the code can neither change nor hide what is stored.

mod format;
mod log;
mod read;
mod share;

pub use self::format::{CodeKind, CodePiece, MAX_CODE_BYTES, MAX_PIECE_BYTES};
pub use self::log::CodeLog;
pub(crate) use self::log::remove;
pub use self::read::StoredCode;
pub(crate) use self::share::keep_within_share;
