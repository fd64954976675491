//! The SDK's errors as a cause and a next step.

use std::error::Error as StdError;

use aws_sdk_s3::error::{ProvideErrorMetadata, SdkError};
use s3diode_types::Error;

use super::{Prefix, status};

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

impl Prefix {
    pub(super) fn explain<E>(&self, error: &SdkError<E>, needs: Needs) -> Error
    where
        E: ProvideErrorMetadata + StdError + 'static,
    {
        let Some(status) = status(error).filter(|_| error.as_service_error().is_some()) else {
            return self.explain_no_answer(error);
        };
        let bucket = self.bucket();
        let answer = match (error.code(), error.message()) {
            (Some(code), Some(message)) => {
                format!(
                    "S3 answered {status} {code} ({:.300})",
                    message.trim_end_matches('.')
                )
            }
            (Some(code), None) => format!("S3 answered {status} {code}"),
            (None, _) => format!("S3 answered {status}"),
        };
        match (status, error.code().unwrap_or_default()) {
            (_, "NoSuchBucket") => {
                Error::new(format!("the bucket {bucket} does not exist at {}", self.server()))
                    .help("check its name and AWS_ENDPOINT_URL, or create it")
            }
            (
                _,
                "ExpiredToken"
                | "InvalidToken"
                | "TokenRefreshRequired"
                | "InvalidAccessKeyId"
                | "SignatureDoesNotMatch",
            ) => Error::new(answer).help(format!("renew or correct the credentials {}", self.identity())),
            // The answer to a HEAD has no body to say more in, and this is its usual cause.
            (400, "") => Error::new(answer)
                .help(format!("check that the credentials {} have not expired", self.identity())),
            (_, "RequestTimeTooSkewed") => Error::new(answer).help("set this machine's clock"),
            (_, "InvalidObjectState") => {
                Error::new(answer).help("restore it from its archive tier, or leave it out with --include")
            }
            (403, _) if self.settings.access.expected_owner.is_some() => Error::new(answer).help(format!(
                "check that the expected_owner owns {bucket}, and the rights of the credentials {}",
                self.identity()
            )),
            (403, _) => {
                let (key, wildcard) = (&self.url.key, if self.url.is_prefix() { "*" } else { "" });
                let on_objects =
                    |action| format!("the host needs s3:{action} on arn:aws:s3:::{bucket}/{key}{wildcard}");
                Error::new(format!("{answer} to the credentials {}", self.identity())).help(match needs {
                    Needs::List => format!(
                        "the host needs s3:ListBucket on arn:aws:s3:::{bucket} with the prefix \"{key}\""
                    ),
                    Needs::OnBucket(action) => format!("the host needs s3:{action} on arn:aws:s3:::{bucket}"),
                    Needs::Get => on_objects("GetObject"),
                    Needs::Put => on_objects("PutObject"),
                    Needs::Other(action) => on_objects(action),
                })
            }
            (301 | 307, _) | (_, "AuthorizationHeaderMalformed" | "IllegalLocationConstraintException") => {
                Error::new(answer).help("set AWS_REGION to the bucket's region")
            }
            (429 | 500 | 502.., _) => Error::new(answer).help("try again later, or raise AWS_MAX_ATTEMPTS"),
            _ => Error::new(answer)
                .help(format!("check that {} is an S3 server that takes this request", self.server())),
        }
    }

    pub(super) fn explain_no_answer(&self, error: &(dyn StdError + 'static)) -> Error {
        let cause = deepest_cause(error);
        if causes(error).any(|cause| cause.contains("credential")) {
            if let Some(name) = &self.settings.access.profile {
                return no_profile(name, &cause);
            }
            return Error::new(format!("no AWS credentials could be loaded ({cause:.300})")).help(
                "set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or run `aws sso login`",
            );
        }
        Error::new(format!(
            "there was no usable answer from {} ({cause:.300})",
            self.server()
        ))
        .help("check the network and AWS_ENDPOINT_URL, then try again")
    }

    fn server(&self) -> &str {
        self.settings.endpoint.as_deref().unwrap_or("AWS")
    }

    /// Where the credentials came from, by the order of the SDK's default chain.
    fn identity(&self) -> String {
        let set = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        match (
            self.settings.access.profile.clone(),
            set("AWS_ACCESS_KEY_ID"),
            set("AWS_PROFILE"),
        ) {
            (Some(profile), ..) | (None, None, Some(profile)) => {
                format!("of the profile \"{profile}\"")
            }
            (None, Some(_), _) => "in AWS_ACCESS_KEY_ID".to_owned(),
            (None, None, None) => "of the default profile or role".to_owned(),
        }
    }
}

pub(super) fn unsound(what: &str) -> Error {
    Error::new(format!("the server sent {what}"))
        .help("check that AWS_ENDPOINT_URL names an S3 server, then try again")
}

fn causes<'a>(error: &'a (dyn StdError + 'static)) -> impl Iterator<Item = String> + 'a {
    std::iter::successors(Some(error), |&error| error.source()).map(ToString::to_string)
}

/// The deepest cause is the most exact, and a chain of providers lists its attempts on later lines.
pub(super) fn deepest_cause(error: &(dyn StdError + 'static)) -> String {
    causes(error)
        .last()
        .unwrap_or_default()
        .lines()
        .next()
        .unwrap_or_default()
        .to_owned()
}

pub(super) fn no_profile(name: &str, cause: &str) -> Error {
    Error::new(format!(
        "the profile \"{name}\" gives no credentials ({cause:.300})"
    ))
    .help(format!(
        "check its name, or run `aws sso login --profile {name}`"
    ))
}
