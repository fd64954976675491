//! Refusing a stage that outsiders can reach, since they would see the inputs and could change them.

use futures_util::future::join3;
use s3diode_audit::Who;
use s3diode_audit::stage::{Exposure, Opening, exposure};
use s3diode_types::{Error, Result};
use s3diode_upstream::{BucketAcl, BucketPolicy, Stage};

use crate::observer::Observer;
use crate::receipt::StagePolicy;

/// What the host has found out about a stage that is not known to be open.
enum Finding {
    Known(StagePolicy),
    /// It says why, and what would make it known.
    Unknown(String),
}

/// Fails if the bucket's policy or ACL opens the stage. `reading` runs meanwhile, which saves a round
/// trip, and so it must not write.
pub async fn check_while<T>(
    stage: &Stage,
    observer: &dyn Observer,
    reading: impl Future<Output = Result<T>>,
) -> Result<(StagePolicy, T)> {
    let (policy, acl, read) = join3(stage.bucket_policy(), stage.bucket_acl(), reading).await;
    // A failed read comes first, since its error says best what is wrong with the credentials.
    let read = read?;
    match judge(stage, &policy?, &acl?)? {
        Finding::Known(policy) => Ok((policy, read)),
        Finding::Unknown(why) => {
            let url = stage.url();
            observer.notice(&format!(
                "cannot tell whether the stage {url} is private: {why}"
            ));
            Ok((StagePolicy::Unknown, read))
        }
    }
}

fn judge(stage: &Stage, policy: &BucketPolicy, acl: &BucketAcl) -> Result<Finding> {
    if let BucketAcl::OpenTo(whom) = acl {
        let message = format!("its bucket's ACL gives access to {whom}");
        return Err(Error::forbidden(message).help("remove that grant, or use a private bucket"));
    }
    let finding = match policy {
        BucketPolicy::Missing => Finding::Known(StagePolicy::None),
        BucketPolicy::Text(text) => judge_text(stage, text)?,
        BucketPolicy::Withheld => Finding::Unknown(withheld("policy", "GetBucketPolicy")),
    };
    match (finding, acl) {
        (Finding::Known(_), BucketAcl::Withheld) => {
            Ok(Finding::Unknown(withheld("ACL", "GetBucketAcl")))
        }
        (finding, _) => Ok(finding),
    }
}

fn judge_text(stage: &Stage, text: &str) -> Result<Finding> {
    match exposure(text, stage.url(), stage.expected_owner()) {
        Ok(Exposure::Closed) => Ok(Finding::Known(StagePolicy::Private)),
        Ok(Exposure::Open(opening)) => Err(refusal(&opening)),
        Ok(Exposure::DependsOnOwner) => Ok(Finding::Unknown(
            "its policy lets in an account that may not be the bucket's own; set the stage's expected_owner"
                .to_owned(),
        )),
        Err(error) => Ok(Finding::Unknown(format!(
            "its policy is not understood ({})",
            error.message
        ))),
    }
}

/// The error quotes nothing from the policy, since the callers of `serve` see it too.
fn refusal(opening: &Opening) -> Error {
    let allows = if opening.is_certain {
        "allows"
    } else {
        "may allow"
    };
    let whom = match opening.who {
        Who::Anonymous => "callers without credentials",
        _ => "another account",
    };
    let action = &opening.action;
    Error::forbidden(format!("its bucket's policy {allows} {action} to {whom}"))
        .help("use a private bucket; `s3diode harden --stage` writes a policy for one")
}

fn withheld(what: &str, action: &str) -> String {
    format!("its bucket's {what} cannot be read, which takes s3:{action}")
}
