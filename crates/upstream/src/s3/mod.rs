//! Requests to real S3, through the AWS SDK.

mod addressing;
mod annotations;
mod canary;
mod cause;
mod clock;
mod condition;
mod credentials;
mod delete;
mod explain;
mod fetch;
mod headers;
mod list;
mod patience;
mod piece;
mod prefix;
mod presign;
mod read;
mod region;
mod settings;
mod throttle;
mod tries;
mod write;

pub use self::canary::{Canary, Leftover};
pub use self::piece::UploadMemory;
pub(crate) use self::prefix::Prefix;
pub use self::presign::Presigner;
pub(crate) use self::settings::Settings;
