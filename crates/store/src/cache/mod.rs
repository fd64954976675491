//! Copies of inputs, named by their SHA-256 and shared by all of a user's runs.
//!
//! ```text
//! objects/ab/HASH    the contents of an object
//! seen/ab/HASH       what fetching one version of one upstream object found out
//! packs/NAME         many small objects of one freeze, and what fetching them found out
//! parsed/HASH        the manifest of a large lock, in binary form
//! manifests/HASH     the objects of one freeze; its flock pins them, and its age orders eviction
//! manifests/*.tmp    the growing pin of a freeze that is under way
//! downloads/         objects that are being fetched, named after the growing pin of their freeze
//! incoming/          the downloads of an earlier s3diode, and the mark that `usage` counts the packs
//! trees/RUN          a live run's inputs as files, where there is no FUSE
//! usage              an upper bound on the size of everything but the trees
//! all-pinned         says that the last eviction left only pinned objects
//! ```
//!
//! A freeze protects only its own objects, so an eviction can run while freezes wait for S3.
//! Nothing here records a read, so no later fetch can show what any code has read.

mod cost;
mod evict;
mod flock;
mod folder;
mod freezing;
mod futile;
mod growing;
mod incoming;
mod note;
mod pack;
mod packing;
mod parsed;
mod pins;
mod repack;
mod reserved;
mod room;
mod search;
mod shortage;
mod small;
mod space;
#[cfg(test)]
mod tests;
mod tree;
mod usage;

pub use evict::{Freed, KeptFreezes};
pub use folder::Cache;
pub use freezing::Freezing;
pub use incoming::Incoming;
pub use pack::MAX_PACKED_BYTES;
pub use pins::Pin;
pub use reserved::ReservedFile;
pub use room::Room;
pub use shortage::MAX_WAITS_FOR_ROOM;
pub use small::SmallReader;
pub use tree::Tree;
