//! Requests to real S3, through the AWS SDK.

mod addressing;
mod annotations;
mod attributes;
mod ca_bundle;
mod canary;
mod cause;
mod clock;
mod condition;
mod credentials;
mod delete;
mod directory;
mod explain;
mod fetch;
mod headers;
mod legacy_keys;
mod list;
mod narrow;
mod patience;
mod peek;
mod piece;
mod prefix;
mod presign;
mod profile;
mod read;
mod region;
mod settings;
mod stage;
mod throttle;
mod tries;
mod write;

pub use self::canary::{Canary, Leftover};
pub use self::piece::UploadMemory;
pub(crate) use self::prefix::Prefix;
pub use self::presign::Presigner;
pub(crate) use self::settings::Settings;
pub use self::stage::{BucketAcl, BucketPolicy, CopyFrom, Route, Stage};
