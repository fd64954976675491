//! Real S3 and local folders. This is the only crate with an S3 client or real credentials.
//!
//! Every request is built here from names and contents alone, so nothing else that the code chose
//! has a way to reach it.

#![forbid(unsafe_code)]

mod blocking;
mod contents;
mod errors;
mod folder;
mod object;
mod remote;
mod s3;

pub use tokio_util::sync::CancellationToken;

pub use crate::contents::Contents;
pub use crate::errors::{changed, interrupted};
pub use crate::object::{
    Existing, Expected, Fetched, Fingerprint, FrozenObject, Listed, Newest, Refusal, Unfetched,
    Upload, Version, Visitor, Wanted, Written, content_type,
};
pub use crate::remote::{Remote, Upstream, Writer};
pub use crate::s3::{
    BucketAcl, BucketPolicy, Canary, CopyFrom, Leftover, Presigner, Route, Stage, UploadMemory,
};
