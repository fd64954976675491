//! Looking into the chain of causes of an error from the SDK.

use std::error::Error as StdError;

use aws_credential_types::provider::error::CredentialsError;
use s3diode_types::Error;

/// The error itself, and then each of its causes.
fn chain<'a>(
    error: &'a (dyn StdError + 'static),
) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}

/// Whether a request was never sent because no credentials could be loaded.
pub(super) fn lacks_credentials(error: &(dyn StdError + 'static)) -> bool {
    chain(error).any(|cause| cause.is::<CredentialsError>())
}

/// The first line of the deepest cause, which is the most exact. A chain of credential providers
/// lists its attempts on the later lines.
pub(super) fn deepest_cause(error: &(dyn StdError + 'static)) -> String {
    let text = chain(error).last().unwrap_or(error).to_string();
    text.lines().next().unwrap_or_default().to_owned()
}

fn profile_error(name: &str, cause: &str) -> Error {
    Error::upstream(format!(
        "the profile \"{name}\" gives no credentials ({cause:.300})"
    ))
    .help(format!(
        "check its name, or run `aws sso login --profile {name}`"
    ))
}

/// The error for credentials that cannot be loaded, from a place's profile or from the default chain.
pub(super) fn credentials_error(profile: Option<&str>, cause: &str) -> Error {
    if let Some(name) = profile {
        return profile_error(name, cause);
    }
    let help = "set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or run `aws login` or `aws sso login`";
    Error::upstream(format!("no AWS credentials could be loaded ({cause:.300})")).help(help)
}
