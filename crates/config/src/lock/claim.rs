//! What a lock says that its objects come to, and the check that they do.

use s3diode_store::Digests;
use s3diode_types::{Error, LabelledDigest, Result, S3Url};

#[derive(Clone, Debug)]
pub struct Claim {
    pub(super) version: u32,
    pub(super) digest: String,
    /// Of the inputs, in the lock's order.
    pub(super) urls: Vec<S3Url>,
    /// The operator's own word on the digest.
    pub(super) expected: Option<LabelledDigest>,
    /// s3diode wrote the lock into its own state, so each object is known to be from the place that it names.
    pub is_own: bool,
}

impl Claim {
    /// Gives the digest of all that the code can see.
    pub fn check(&self, digests: &Digests) -> Result<LabelledDigest> {
        let whole = LabelledDigest(digests.of_view(&self.urls));
        let own = if self.version == 1 {
            LabelledDigest(digests.contents)
        } else {
            whole
        };
        if self.digest.parse() != Ok(own) {
            return Err(Error::new(
                "the lock's objects do not add up to its digest, so it has been edited or merged",
            )
            .help("make it again with `s3diode freeze`"));
        }
        match self.expected {
            Some(expected) if expected != whole && expected == own => Err(Error::new(
                "--lock-digest names the digest of a version 1 lock, which leaves out times and metadata",
            )
            .help(format!("if you trust the lock as it is now, pin {whole}"))),
            Some(expected) if expected != whole => Err(Error::new(format!(
                "the lock has the digest {whole}, and --lock-digest asks for {expected}"
            ))
            .help("use the lock that has that digest")),
            _ => Ok(whole),
        }
    }
}
