//! The envelope of the JSON that s3diode prints and serves.

use serde::Serialize;

/// The version of the public JSON. It changes only when a field is removed or changes its meaning,
/// and it does not follow the version of any stored format.
pub const PUBLIC_VERSION: u32 = 1;

/// A public JSON document: its version and kind, and then the fields of `body`.
#[derive(Debug, Serialize)]
pub struct Document<'a, T> {
    version: u32,
    kind: &'a str,
    #[serde(flatten)]
    body: T,
}

impl<'a, T: Serialize> Document<'a, T> {
    pub fn new(kind: &'a str, body: T) -> Self {
        Self {
            version: PUBLIC_VERSION,
            kind,
            body,
        }
    }
}
