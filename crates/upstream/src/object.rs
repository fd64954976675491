//! What is said about objects when they are listed, fetched, compared and written, in any kind of place.

use s3diode_types::{Attributes, Digest, Error, Result, RunId};
use tokio_util::sync::CancellationToken;

use crate::contents::Contents;

/// An object as a listing shows it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listed {
    pub name: String,
    pub size: u64,
    /// Seconds since the epoch.
    pub modified: i64,
    /// Changes whenever the object does.
    pub version: String,
    /// Differs after a change that keeps `version` and `modified`, such as new metadata within one
    /// second. It is 0 if the place does not show such changes.
    pub revision: u64,
    /// Set if the listing shows the object in an archive. Only a request can confirm the refusal,
    /// since some servers read from every storage class.
    pub expected_refusal: Option<Refusal>,
}

/// Why a place refuses to give out one object, while it may give out others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Refusal {
    Archived,
    /// The object is archived, and its restore has begun. Only a listing tells this from `Archived`.
    Restoring,
    Denied,
    KmsKey,
    /// The object is encrypted with a key that every request has to bring (SSE-C).
    CustomerKey,
    FilePermissions,
}

/// A fetch or a probe that has failed.
#[derive(Debug)]
pub struct Unfetched {
    pub error: Error,
    /// It is `None` for every other failure, such as a broken network or expired credentials.
    pub refusal: Option<Refusal>,
}

impl From<Error> for Unfetched {
    fn from(error: Error) -> Self {
        Self {
            error,
            refusal: None,
        }
    }
}

impl From<Unfetched> for Error {
    fn from(unfetched: Unfetched) -> Self {
        unfetched.error
    }
}

/// Receives a listing.
pub trait Visitor {
    /// Whether a name, or a folder's name with its `/`, is to be treated as absent.
    fn leaves_out(&self, name: &str) -> bool;
    fn object(&mut self, object: Listed) -> Result<()>;
    /// Reports something in a folder that cannot be an object, such as a socket.
    fn skipped(&mut self, name: &str, why: &'static str);
    /// Every name that the visitor wants starts with one of these. A listing on S3 asks for little
    /// else, but the visitor may still be given other names.
    fn prefixes(&self) -> Vec<String> {
        vec![String::new()]
    }
    /// Whether to read a subfolder of a local folder. The subfolder's name ends in a slash.
    fn enters(&mut self, _folder: &str) -> bool {
        true
    }
    /// Whether the file of this name must not be reached through a link.
    fn excludes(&self, _name: &str) -> bool {
        false
    }
    /// Whether it is worth a second look at a folder to find what was moved during its listing.
    fn needs_moved_files(&self) -> bool {
        false
    }
    /// Reports a name, or a folder's name with its `/`, that was moved or removed during the listing
    /// of a folder. The listing may lack those files under both their old and their new names.
    fn missed(&mut self, _name: &str) {}
    /// Whether it is worth further requests to learn which archived objects have been restored.
    fn needs_restore_status(&self) -> bool {
        false
    }
}

/// Which version of an object to fetch. Unless it is `Listed`, the caller has to check the contents.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wanted<'a> {
    Listed,
    Version(&'a str),
    Current,
}

/// Exactly one version of an object in a bucket. Each request for it is conditional on its ETag.
#[derive(Clone, Debug)]
pub struct Version {
    pub name: String,
    pub size: u64,
    pub etag: String,
    /// Without an id, the object has to have this version now.
    pub id: Option<String>,
    /// Whether the object has a `Content-Encoding`, which some servers would undo.
    pub is_encoded: bool,
}

#[derive(Debug)]
pub struct Fetched {
    pub etag: String,
    pub attributes: Attributes,
    /// Only a bucket that has versions gives this.
    pub version_id: Option<String>,
    /// False for an object so new that another write could leave its listing the same.
    pub version_is_reliable: bool,
}

/// The version that an object had when it was read, whatever a listing showed before.
#[derive(Debug)]
pub struct Newest<W> {
    pub sink: W,
    pub size: u64,
    /// Seconds since the epoch.
    pub modified: i64,
    pub fetched: Fetched,
}

/// What a destination holds under a name, compared with what is to go there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Existing {
    Absent,
    Same,
    Different,
    /// The host may not look.
    Unknown,
}

/// What identifies the contents of an object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fingerprint {
    pub size: u64,
    pub sha256: Digest,
    /// It is always `None` in a folder.
    pub content_encoding: Option<String>,
}

/// An object as it was frozen. A bucket knows it again by its ETag, and a folder by its contents.
#[derive(Clone, Debug)]
pub struct FrozenObject {
    pub etag: String,
    pub contents: Fingerprint,
}

/// What a name has to hold for an upload to go through.
#[derive(Clone, Debug)]
pub enum Expected {
    Nothing,
    Anything,
    Frozen(FrozenObject),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Written {
    Done,
    /// The name did not hold what was expected. After a retry, the first attempt may be the reason.
    Unexpected {
        was_retried: bool,
    },
    /// The condition failed, and S3 answered every earlier try with SlowDown. Such a try has almost
    /// certainly had no effect, but S3 does not promise that.
    UnexpectedAfterSlowDown,
}

#[derive(Debug)]
pub struct Upload {
    pub run: RunId,
    pub name: String,
    pub contents: Contents,
    pub content_encoding: Option<String>,
    pub expected: Expected,
    /// The caller cancels this token when it is the object's turn to appear. The parts of a large
    /// object may be sent before then.
    pub turn: CancellationToken,
}

/// The `Content-Type` that a release gives an object.
pub fn content_type(name: &str) -> &'static str {
    mime_guess::from_path(name)
        .first_raw()
        .unwrap_or("application/octet-stream")
}
