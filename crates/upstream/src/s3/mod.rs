//! Requests to real S3, through the AWS SDK.

mod annotations;
mod canary;
mod cause;
mod clock;
mod explain;
mod fetch;
mod list;
mod piece;
mod prefix;
mod presign;
mod read;
mod settings;
mod write;

pub use self::canary::{Canary, Leftover};
pub(crate) use self::prefix::Prefix;
pub use self::presign::Presigner;
pub(crate) use self::settings::Settings;
