//! The digest that a lock claims for its objects, and the check that the claim is true.

use s3diode_store::Digests;
use s3diode_types::{Error, LabelledDigest, Result, S3Url};

#[derive(Clone, Debug)]
pub struct Claim {
    pub(super) version: u32,
    pub(super) digest: String,
    /// The URLs of the inputs, in the lock's order.
    pub(super) urls: Vec<S3Url>,
    /// The digest that the operator insists on.
    pub(super) expected: Option<LabelledDigest>,
    /// s3diode wrote the lock into its own state, so each object is known to come from the place
    /// that the lock names.
    pub is_own: bool,
}

impl Claim {
    /// False for a lock of version 1, whose digest covers only names and contents.
    pub fn covers_everything(&self) -> bool {
        self.version > 1
    }

    /// Checks the claim against the objects' digests, and returns the digest of all that the code can see.
    pub fn check(&self, digests: &Digests) -> Result<LabelledDigest> {
        let view_digest = LabelledDigest(digests.of_view(&self.urls));
        let lock_digest = if self.version == 1 {
            LabelledDigest(digests.contents)
        } else {
            view_digest
        };
        if self.digest.parse() != Ok(lock_digest) {
            let message =
                "the lock's objects do not add up to its digest, so it has been edited or merged";
            return Err(Error::damaged(message).help("make it again with `s3diode freeze`"));
        }
        let Some(expected) = self.expected else {
            return Ok(view_digest);
        };
        if expected == view_digest {
            return Ok(view_digest);
        }
        if expected == lock_digest {
            let message = "--lock-digest names the digest of a version 1 lock, which leaves out times and metadata";
            let help = format!("if you trust the lock as it is now, pin {view_digest}");
            return Err(Error::invalid(message).help(help));
        }
        let message =
            format!("the lock has the digest {view_digest}, and --lock-digest asks for {expected}");
        Err(Error::invalid(message).help("use the lock that has that digest"))
    }
}
