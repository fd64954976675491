//! What a run's code has written.
//!
//! ```text
//! blobs/ID       the bytes of one Put or one part, never named after a key
//! log.jsonl      every commit, delete and question, so that the outbox outlives its process
//! sealed.json    what the log came to, with the SHA-256 of each object
//! earlier.json   the last seal of a reopened outbox, until the next seal
//! baseline.json  the frozen objects of the places that the run updates
//! ```

mod blob;
mod earlier;
mod extent;
mod log;
mod object;
mod open;
mod question;
mod quota;
mod seal;
#[cfg(test)]
mod tests;

pub(crate) use blob::folder as blobs_folder;
pub use blob::{Blob, NewBlob};
pub use extent::{Extent, ExtentReader};
pub use object::{Changes, Object, Objects, Origin};
pub use open::{Outbox, Writer};
pub use question::{Listing, Question};
pub use quota::{Charge, OutboxLimits, Refusal};
pub use seal::{SealedObject, SealedOutbox};
