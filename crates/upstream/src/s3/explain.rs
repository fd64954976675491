//! The SDK's errors as a cause and a next step.

use std::error::Error as StdError;

use aws_sdk_s3::error::{ProvideErrorMetadata, SdkError};
use s3diode_types::Error;

use super::cause::{deepest_cause, lacks_credentials};
use super::directory;
use super::prefix::{Prefix, status};
use super::throttle::is_throttling;
use crate::object::Refusal;

/// The right that a request needs.
#[derive(Clone, Copy, Debug)]
pub(super) enum Needs {
    List,
    Get,
    Put,
    OnBucket(&'static str),
    /// Any other action on objects.
    Other(&'static str),
}

/// The codes with which S3 rejects the credentials themselves.
const CREDENTIAL_CODES: [&str; 5] = [
    "ExpiredToken",
    "InvalidToken",
    "TokenRefreshRequired",
    "InvalidAccessKeyId",
    "SignatureDoesNotMatch",
];
const REGION_CODES: [&str; 2] = [
    "AuthorizationHeaderMalformed",
    "IllegalLocationConstraintException",
];
/// SSE-C has no code of its own. S3 answers InvalidRequest, with these words in its message.
const SSE_C_WORDS: &str = "stored using a form of Server Side Encryption";
/// How the alias of an access point ends. An alias is used in place of a bucket's name.
const ALIAS_SUFFIX: &str = "-s3alias";

impl Prefix {
    /// A missing bucket has the kind `NotFound`, and every other failure has the kind `Upstream`.
    pub(super) fn explain<E>(&self, error: &SdkError<E>, needs: Needs) -> Error
    where
        E: ProvideErrorMetadata + StdError + 'static,
    {
        let status = match status(error) {
            Some(status) if error.as_service_error().is_some() => status,
            _ => return self.explain_no_answer(error),
        };
        let answer = match (error.code(), error.message()) {
            (Some(code), Some(message)) => {
                let message = message.trim_end_matches('.');
                format!("S3 answered {status} {code} ({message:.300})")
            }
            (Some(code), None) => format!("S3 answered {status} {code}"),
            (None, _) => format!("S3 answered {status}"),
        };
        let code = error.code().unwrap_or_default();
        let said = error.message().unwrap_or_default();
        if is_throttling(error) {
            let seconds = self.patience.as_secs();
            let message = format!("every request was throttled for {seconds} s, and {answer}");
            return Error::upstream(message)
                .help("try again later, or set S3DIODE_PATIENCE to more seconds");
        }
        if code == "InvalidRequest" && said.contains(SSE_C_WORDS) {
            return Error::upstream(answer).help(
                "s3diode cannot send a customer's key (SSE-C), so copy the object with another \
                 kind of encryption, or leave it out with --exclude",
            );
        }
        if code == "NoSuchBucket" {
            let message = format!(
                "the bucket {} does not exist at {}",
                self.bucket(),
                self.server()
            );
            return Error::not_found(message)
                .help("check its name and AWS_ENDPOINT_URL, or create it");
        }
        // Several of the codes come with the status 403, which otherwise means a missing right.
        if let Some(help) = self.help_for_code(code) {
            return Error::upstream(answer).help(help);
        }
        if status == 403 {
            return self.explain_denial(answer, said, needs);
        }
        Error::upstream(answer).help(self.help_for_status(status, code))
    }

    /// Why S3 refused to give out one object. `None` for a failure that is not about the object.
    pub(super) fn refusal<E>(&self, error: &SdkError<E>) -> Option<Refusal>
    where
        E: ProvideErrorMetadata + StdError + 'static,
    {
        if is_throttling(error) {
            return None;
        }
        let code = error.code().unwrap_or_default();
        let said = error.message().unwrap_or_default();
        if code == "InvalidObjectState" {
            return Some(Refusal::Archived);
        }
        if code == "InvalidRequest" && said.contains(SSE_C_WORDS) {
            return Some(Refusal::CustomerKey);
        }
        if code.starts_with("KMS.") {
            return Some(Refusal::KmsKey);
        }
        // The other codes that have a help of their own are about the credentials or the clock.
        if status(error) != Some(403) || self.help_for_code(code).is_some() {
            return None;
        }
        match kms_action_in(said) {
            Some(_) => Some(Refusal::KmsKey),
            None => Some(Refusal::Denied),
        }
    }

    fn help_for_code(&self, code: &str) -> Option<String> {
        if CREDENTIAL_CODES.contains(&code) {
            Some(format!(
                "renew or correct the credentials {}",
                self.identity()
            ))
        } else if code == "RequestTimeTooSkewed" {
            Some("set this machine's clock".to_owned())
        } else if code == "InvalidObjectState" {
            Some("restore it from its archive tier, or leave it out with --exclude".to_owned())
        } else if code.starts_with("KMS.") {
            Some("check that the object's KMS key exists and is enabled".to_owned())
        } else {
            None
        }
    }

    fn help_for_status(&self, status: u16, code: &str) -> String {
        if status == 400 && code.is_empty() {
            // The answer to a HEAD has no body with a code, and these are its usual causes.
            format!(
                "check that the credentials {} have not expired, and that the object is not \
                 encrypted with a customer's key (SSE-C)",
                self.identity()
            )
        } else if matches!(status, 301 | 307) || REGION_CODES.contains(&code) {
            "set AWS_REGION to the bucket's region".to_owned()
        } else if matches!(status, 500 | 502..) {
            "try again later, or raise AWS_MAX_ATTEMPTS".to_owned()
        } else {
            format!(
                "check that {} is an S3 server that takes this request",
                self.server()
            )
        }
    }

    /// `said` is the server's own message.
    fn explain_denial(&self, answer: String, said: &str, needs: Needs) -> Error {
        let bucket = self.bucket();
        if self.settings.access.no_sign_request {
            let help = "check that the place is public, or read it with credentials and without --no-sign-request";
            return Error::upstream(format!("{answer} to a request without credentials"))
                .help(help);
        }
        let identity = self.identity();
        if let Some(action) = kms_action_in(said) {
            let help = format!(
                "the host needs {action} on the object's KMS key, and the key's policy must allow that"
            );
            return Error::upstream(format!("{answer} to the credentials {identity}")).help(help);
        }
        // S3 gives the same answer for a bucket that has another owner as for a missing right.
        if self.settings.access.expected_owner.is_some() {
            let help = format!(
                "check that the expected_owner owns {bucket}, and the rights of the credentials {identity}"
            );
            return Error::upstream(answer).help(help);
        }
        if self.is_in_directory_bucket() {
            let help = directory::help_for_denial(&self.url);
            return Error::upstream(format!("{answer} to the credentials {identity}")).help(help);
        }
        let key = &self.url.key;
        let wildcard = if self.url.is_prefix() { "*" } else { "" };
        let is_access_point = bucket.ends_with(ALIAS_SUFFIX);
        let mut bucket_arn = format!("arn:aws:s3:::{bucket}");
        let mut objects_arn = format!("{bucket_arn}/{key}{wildcard}");
        if is_access_point {
            // A policy cannot name an alias, and the alias does not show the parts of the ARN.
            bucket_arn = "arn:aws:s3:REGION:ACCOUNT:accesspoint/NAME".to_owned();
            objects_arn = format!("{bucket_arn}/object/{key}{wildcard}");
        }
        let right = match needs {
            Needs::List => format!("s3:ListBucket on {bucket_arn} with the prefix \"{key}\""),
            Needs::OnBucket(action) => format!("s3:{action} on {bucket_arn}"),
            Needs::Get => format!("s3:GetObject on {objects_arn}"),
            Needs::Put => format!("s3:PutObject on {objects_arn}"),
            Needs::Other(action) => format!("s3:{action} on {objects_arn}"),
        };
        let mut help = format!("the host needs {right}");
        if is_access_point {
            help += ", and the bucket behind that access point must allow the request too";
        }
        Error::upstream(format!("{answer} to the credentials {identity}")).help(help)
    }

    /// Explains a request that was never sent, or whose answer could not be read.
    pub(super) fn explain_no_answer(&self, error: &(dyn StdError + 'static)) -> Error {
        if let Some(unusable) = &self.settings.bundle_error {
            return unusable.clone();
        }
        if let Some(refused) = directory::session_error(error) {
            return self.explain(refused, Needs::OnBucket("CreateSession"));
        }
        let cause = deepest_cause(error);
        if !lacks_credentials(error) {
            let message = format!(
                "there was no usable answer from {} ({cause:.300})",
                self.server()
            );
            if self.is_in_directory_bucket() {
                // The host name has the region in it, so a wrong region gives no answer at all.
                return Error::upstream(message).help(
                    "check the network, and that AWS_REGION is the directory bucket's region",
                );
            }
            return Error::upstream(message)
                .help("check the network and AWS_ENDPOINT_URL, then try again");
        }
        self.settings.explain_missing_credentials(&cause)
    }

    fn server(&self) -> &str {
        self.settings.endpoint.as_deref().unwrap_or("AWS")
    }

    /// Where the credentials came from, by the order of the SDK's default chain. The text follows the
    /// words "the credentials".
    fn identity(&self) -> String {
        let variable = |name| std::env::var(name).unwrap_or_default();
        if let Some(profile) = &self.settings.access.profile {
            return format!("of the profile \"{profile}\"");
        }
        if !variable("AWS_ACCESS_KEY_ID").is_empty() {
            return "in AWS_ACCESS_KEY_ID".to_owned();
        }
        let profile = variable("AWS_PROFILE");
        if !profile.is_empty() {
            return format!("of the profile \"{profile}\"");
        }
        "of the default profile or role".to_owned()
    }
}

/// The action of KMS that a denial names, as in "is not authorized to perform: kms:Decrypt on".
fn kms_action_in(said: &str) -> Option<&'static str> {
    ["kms:Decrypt", "kms:GenerateDataKey"]
        .into_iter()
        .find(|action| said.contains(action))
}

/// The error for an answer that S3 itself would never give.
pub(super) fn unsound(what: &str) -> Error {
    Error::upstream(format!("the server sent {what}"))
        .help("check that AWS_ENDPOINT_URL names an S3 server, then try again")
}
