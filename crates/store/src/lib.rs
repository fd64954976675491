//! A run's data on disk: the manifest of its inputs, the cache that holds them, and its outbox.

#![forbid(unsafe_code)]

mod cache;
pub mod files;
mod home;
mod manifest;
mod names;
mod outbox;
mod runs;

pub use cache::{Cache, Cached, Freed, Freezing, Incoming, Pin, Room, Tree};
pub use home::Home;
pub use manifest::{Input, Manifest, ManifestBuilder};
pub use names::{Name, Named, Names};
pub use outbox::{
    Blob, Charge, Extent, ExtentReader, Object, Objects, Outbox, OutboxLimits, Refusal, Sealed, SealedObject,
    Staged, Writer,
};
pub use runs::{RunDir, RunLock, Runs};
