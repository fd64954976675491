//! Runs whose code a platform isolates. The host gives them a gateway, and nothing else.
//!
//! They go through the same states as every other run. What is added here is that their requests
//! come from the network: a request may name only the places that the operator allows, and a key
//! that can be revoked stands in for the sandbox.

mod allowed;
mod grants;
mod host;
mod on_port;
mod outputs;
mod release;
mod required;
mod shared;
mod stored;

pub use s3diode_gateway::{Counts, Port, Senders, Unauthenticated, accept};

pub use self::grants::Grants;
pub use self::host::{Caller, Host};
pub use self::on_port::{Credentials, KeyTerms, OnPort, Revoked};
pub use self::outputs::{IndexedRun, OutputContents};
pub use self::release::{Clearance, Cleared, ReleaseRequest};
pub use self::shared::SharedInputs;
pub use crate::runs::Patience;
