//! What a receipt says of the stage from which a run has read its inputs.

use s3diode_types::S3Url;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StageUse {
    pub url: S3Url,
    /// The inputs that were read from the stage. The others were in the cache.
    pub objects: u64,
    pub bytes: u64,
    /// Those of them that the freeze had to copy.
    pub copied_objects: u64,
    pub copied_bytes: u64,
    /// What stands for the contents of those inputs in the inputs' digest.
    pub digest_rests_on: Evidence,
    /// What the freeze found when it read the policy and the ACL of the stage's bucket.
    #[serde(default)]
    pub policy: StagePolicy,
    /// Why the record's `damaged_input` could not be read from the stage.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Evidence {
    /// The sizes and ETags that the sources gave. The host has not hashed the bytes.
    Etags,
}

/// There is no value for an open stage, since a freeze refuses it.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum StagePolicy {
    /// The bucket has a policy, and neither that nor its ACL lets in anyone from another account.
    Private,
    /// The bucket has no policy, and its ACL lets in nobody from another account.
    None,
    /// The host could not read one of the two, or could not decide.
    #[default]
    Unknown,
}
