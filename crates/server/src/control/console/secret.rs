//! The random texts behind sessions, CSRF tokens and the link of `s3diode review`.

use aws_lc_rs::constant_time::verify_slices_are_equal;
use s3diode_types::{Error, Result};

/// 128 random bits, in hex.
#[derive(Clone)]
pub struct Secret(String);

impl Secret {
    pub fn generate() -> Result<Self> {
        let mut bytes = [0; 16];
        getrandom::fill(&mut bytes)
            .map_err(|cause| Error::io(format!("cannot get random numbers: {cause}")))?;
        Ok(Self(hex::encode(bytes)))
    }

    pub fn text(&self) -> &str {
        &self.0
    }

    /// The time that this takes says nothing about the secret.
    pub fn is(&self, offered: &str) -> bool {
        verify_slices_are_equal(self.0.as_bytes(), offered.as_bytes()).is_ok()
    }
}
