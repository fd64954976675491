//! The settings with which the host reaches a bucket.

use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// How the host reaches one bucket, where that differs from the standard AWS settings.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Access {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub profile: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub region: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub endpoint: Option<String>,
    /// The account that has to own the bucket.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expected_owner: Option<String>,
    /// The KMS key with which uploads are encrypted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kms_key: Option<String>,
    /// Whether requests go without credentials. Only an input can have this.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub no_sign_request: bool,
    /// Whether requests accept the charges of a requester-pays bucket.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub requester_pays: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub addressing_style: Option<AddressingStyle>,
}

impl Access {
    /// Whether a setting contradicts `no_sign_request`. S3 cannot charge a requester whom it does not know.
    pub fn asks_for_credentials(&self) -> bool {
        self.profile.is_some() || self.requester_pays
    }
}

/// Where a request names its bucket. The names are those of the AWS CLI.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum AddressingStyle {
    /// In the host name on AWS, and in the path on any other server.
    Auto,
    Path,
    Virtual,
}

impl FromStr for AddressingStyle {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.to_ascii_lowercase().as_str() {
            "auto" => Ok(Self::Auto),
            "path" => Ok(Self::Path),
            "virtual" => Ok(Self::Virtual),
            _ => {
                let message = format!("\"{text:.80}\" is not an addressing style");
                Err(Error::invalid(message).help("use one of: auto, path, virtual"))
            }
        }
    }
}

/// Whether `text` has the form of an AWS account id.
pub fn is_account_id(text: &str) -> bool {
    text.len() == 12 && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Whether `text` has the form of a region. A region becomes part of a host name, so a dot or a slash
/// in it could choose another server.
pub fn is_region_name(text: &str) -> bool {
    !text.is_empty()
        && text
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}
