//! One run on disk. Its folder holds these files:
//!
//! ```text
//! run.json       the record; writing it is what changes the stored state
//! outputs.json   the sealed objects, the deletes and the work files; it outlives the outbox
//! outbox/        what the code wrote, until the run is released or discarded
//! released.bin   how far each object and delete has come, while a release is under way
//! unsaved.json   the files that a crash would lose, while the code may run
//! code.jsonl     a conversation's cells or a job's scripts, unless the run is discarded
//! inputs.json    the places that the code could read
//! inputs.lock    the freeze of a named conversation
//! project/       the frozen project of a named conversation, for as long as the outbox
//! *.spare        disk space for the next version of a file, until the run is released or discarded
//! ```

pub mod format;
mod head;
pub mod marks;
mod outputs;
pub mod read;
pub mod room;
mod run;
pub mod unsaved;

pub use self::head::Head;
pub use self::outputs::{HeldOutputs, canonical_path};
pub use self::run::{Run, inputs_lock_path};
pub use self::unsaved::UnsavedNote;
