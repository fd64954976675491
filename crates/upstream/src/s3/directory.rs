//! Directory buckets, whose requests are signed with the keys of a session that the SDK creates.

use std::error::Error as StdError;

use aws_sdk_s3::error::SdkError;
use aws_sdk_s3::operation::create_session::CreateSessionError;
use s3diode_types::S3Url;

/// How the name of a directory bucket ends, and the name of an access point for a directory bucket.
const SUFFIXES: [&str; 2] = ["--x-s3", "--xa-s3"];

pub(super) fn is_directory_bucket(url: &S3Url) -> bool {
    let name = url.bucket.as_str();
    SUFFIXES.iter().any(|suffix| name.ends_with(suffix))
}

/// The failure of CreateSession, if that is why a request was never sent.
pub(super) fn session_error<'a>(
    error: &'a (dyn StdError + 'static),
) -> Option<&'a SdkError<CreateSessionError>> {
    let mut cause = error.source()?;
    loop {
        if let Some(found) = cause.downcast_ref() {
            return Some(found);
        }
        cause = cause.source()?;
    }
}

/// The help for a denial. One action stands for every right on a directory bucket's objects.
pub(super) fn help_for_denial(url: &S3Url) -> String {
    let name = url.bucket.as_str();
    let resource = if name.ends_with("--x-s3") {
        "bucket"
    } else {
        "accesspoint"
    };
    format!(
        "the host needs s3express:CreateSession on arn:aws:s3express:REGION:ACCOUNT:{resource}/{name}, \
         and a release needs the session mode ReadWrite"
    )
}
