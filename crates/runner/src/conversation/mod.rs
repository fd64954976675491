//! A conversation: one freeze, many commands in one sandbox, and one release.

mod capture;
mod command;
mod download;
mod feed;
pub mod hosted;
mod interpreter;
pub(crate) mod kernel;
mod news;
mod notebook;
mod outputs;
mod paths;
mod running;
mod start;
mod upload;
mod watch;

pub use s3diode_store::{Input, Manifest};

pub use self::capture::MAX_TEXT_BYTES;
pub use self::command::{Command, Exception, Image, Language, Reply};
pub use self::download::Piece;
pub use self::feed::{Feed, Printed, Stream};
pub use self::interpreter::MAX_IMAGE_BYTES;
pub use self::outputs::{Deleted, Written};
pub use self::running::{Conversation, Farewell};
pub use self::start::{Settings, start};
pub use self::upload::Incoming;
pub use crate::files::ChangedFile;
