//! Requests to real S3, through the AWS SDK.

mod addressing;
mod annotations;
mod ca_bundle;
mod canary;
mod cause;
mod checksum;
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
mod patience;
mod peek;
mod piece;
mod prefix;
mod presign;
mod profile;
mod read;
mod region;
mod settings;
mod streamed;
mod throttle;
mod tries;
mod write;

pub use self::canary::{Canary, Leftover};
pub use self::piece::UploadMemory;
pub(crate) use self::prefix::Prefix;
pub use self::presign::Presigner;
pub(crate) use self::settings::Settings;
