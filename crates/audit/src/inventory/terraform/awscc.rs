//! The `awscc` provider, which has CloudFormation's names for what the `aws` provider also defines.

use super::super::Type;

/// Pairs of an attribute's name in `awscc` and its name in `aws`.
pub type Renames = &'static [(&'static str, &'static str)];

const POLICY: (&str, &str) = ("policy_document", "policy");

const TYPES: [(&str, &str, Renames); 14] = [
    ("awscc_ec2_route", "aws_route", &[]),
    (
        "awscc_ec2_route_server_propagation",
        "aws_vpc_route_server_propagation",
        &[],
    ),
    ("awscc_ec2_route_table", "aws_route_table", &[]),
    ("awscc_ec2_subnet", "aws_subnet", &[]),
    (
        "awscc_ec2_subnet_route_table_association",
        "aws_route_table_association",
        &[],
    ),
    ("awscc_ec2_vpc", "aws_vpc", &[]),
    ("awscc_ec2_vpc_endpoint", "aws_vpc_endpoint", &[POLICY]),
    ("awscc_iam_group_policy", "aws_iam_group_policy", &[POLICY]),
    (
        "awscc_iam_managed_policy",
        "aws_iam_policy",
        &[
            POLICY,
            ("managed_policy_name", "name"),
            ("policy_arn", "arn"),
        ],
    ),
    (
        "awscc_iam_role",
        "aws_iam_role",
        &[
            ("role_name", "name"),
            ("assume_role_policy_document", "assume_role_policy"),
            ("policies", "inline_policy"),
        ],
    ),
    (
        "awscc_iam_role_policy",
        "aws_iam_role_policy",
        &[POLICY, ("role_name", "role"), ("policy_name", "name")],
    ),
    ("awscc_iam_user_policy", "aws_iam_user_policy", &[POLICY]),
    (
        "awscc_s3_bucket",
        "aws_s3_bucket",
        &[("bucket_name", "bucket")],
    ),
    ("awscc_s3_bucket_policy", "aws_s3_bucket_policy", &[POLICY]),
];

/// The type of `aws` as which a type is read. Any other type is read as itself.
pub fn translated(kind: &str) -> (&str, Renames) {
    if let Some((_, name, renames)) = TYPES.iter().find(|(known, ..)| *known == kind) {
        return (name, renames);
    }
    (Type::name_for_awscc(kind).unwrap_or(kind), &[])
}
