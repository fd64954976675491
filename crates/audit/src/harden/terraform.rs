//! The same policies as Terraform resources.

use super::stage::{NONCURRENT_DAYS, RULE_ID, Stage};
use super::{Policies, Sandbox};
use crate::request::name_of;

/// The first line of the file, by which a later run knows its own work.
pub const MARK: &str =
    "# Written by `s3diode harden`, which replaces this file and the policies beside it.";

pub fn module(sandbox: &Sandbox<'_>, policies: &Policies) -> String {
    let role = name_of(sandbox.role);
    let default = match sandbox.endpoint {
        Some(id) => format!("  default     = \"{id}\"\n"),
        None => String::new(),
    };
    let mut blocks = vec![
        MARK.to_owned(),
        format!(
            r#"variable "s3diode_vpc_endpoint_id" {{
  description = "The sandbox's own S3 endpoint. Its policy is replaced."
  type        = string
{default}}}

resource "aws_vpc_endpoint_policy" "s3diode" {{
  vpc_endpoint_id = var.s3diode_vpc_endpoint_id
  policy          = {}
}}"#,
            heredoc(&policies.endpoint)
        ),
    ];
    let managed = |label: &str, document: &str| {
        let name = label.replace('_', "-");
        let document = heredoc(document);
        format!(
            "resource \"aws_iam_policy\" \"{label}\" {{\n  name   = \"{role}-{name}\"\n  policy = {document}\n}}"
        )
    };
    for (document, number) in policies.role.iter().zip(1..) {
        blocks.push(managed(&format!("s3diode_{number}"), document));
        blocks.push(format!(
            r#"resource "aws_iam_role_policy_attachment" "s3diode_{number}" {{
  role       = "{role}"
  policy_arn = aws_iam_policy.s3diode_{number}.arn
}}"#
        ));
    }
    for (document, number) in policies.host.iter().zip(1..) {
        let comment = "# For the host of `s3diode run`. Never attach it to the sandbox's role.";
        blocks.push(format!(
            "{comment}\n{}",
            managed(&format!("s3diode_host_{number}"), document)
        ));
    }

    let own: Vec<_> = policies
        .buckets
        .iter()
        .filter(|bucket| bucket.is_own)
        .collect();
    if !own.is_empty() {
        let variable = r#"variable "s3diode_existing_bucket_policies" {
  description = "The policy that each bucket has apart from these statements, by its name, or {} if none has one."
  type        = map(string)
}"#;
        blocks.push(variable.to_owned());
    }
    for bucket in own {
        let name = &bucket.name;
        // A label has no dots, and starts with a letter.
        let label = format!("s3diode_{}", name.replace('_', "__").replace('.', "_d"));
        blocks.push(format!(
            r#"data "aws_iam_policy_document" "{label}" {{
  source_policy_documents = compact([
    lookup(var.s3diode_existing_bucket_policies, "{name}", ""),
    {}
  ])
}}

resource "aws_s3_bucket_policy" "{label}" {{
  bucket = "{name}"
  policy = data.aws_iam_policy_document.{label}.minified_json
}}"#,
            heredoc(&bucket.document)
        ));
    }
    if let Some(stage) = sandbox.own_stage() {
        blocks.push(lifecycle(stage));
    }
    blocks.join("\n\n") + "\n"
}

/// The resource replaces all of a bucket's rules, so its variable has no default.
fn lifecycle(stage: &Stage) -> String {
    let bucket = &stage.url.bucket;
    let prefix = &stage.copies.key;
    let expire_days = stage.expire_after_days;
    let abort_days = stage.abort_after_days;
    format!(
        r#"variable "s3diode_set_stage_lifecycle" {{
  description = "Whether to replace the lifecycle rules of {bucket}. If it has any, choose false and add lifecycle-{bucket}.json to them."
  type        = bool
}}

resource "aws_s3_bucket_lifecycle_configuration" "s3diode_stage" {{
  count  = var.s3diode_set_stage_lifecycle ? 1 : 0
  bucket = "{bucket}"

  rule {{
    id     = "{RULE_ID}"
    status = "Enabled"
    filter {{
      prefix = "{prefix}"
    }}
    expiration {{
      days = {expire_days}
    }}
    noncurrent_version_expiration {{
      noncurrent_days = {NONCURRENT_DAYS}
    }}
    abort_incomplete_multipart_upload {{
      days_after_initiation = {abort_days}
    }}
  }}
}}"#
    )
}

/// The document as a heredoc. No line of JSON can be `POLICY`, which would end the heredoc early.
fn heredoc(document: &str) -> String {
    let lines = document
        .lines()
        .map(|line| format!("    {}\n", line.replace("${", "$${")));
    format!("<<-POLICY\n{}  POLICY", String::from_iter(lines))
}
