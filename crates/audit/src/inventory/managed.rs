//! AWS's managed policies, as far as they matter for S3. `scripts/update-aws-data` writes the
//! table.

use std::collections::HashMap;
use std::sync::LazyLock;

use crate::request::{account_of, name_of};
use crate::{Node, Policy};

const TABLE: &str = include_str!("../../data/managed-policies.tsv");

/// Where the table is from, and of which day.
pub static CREDIT: LazyLock<&str> = LazyLock::new(|| {
    TABLE
        .lines()
        .next()
        .unwrap_or_default()
        .trim_matches(['#', ' ', '.'])
});

/// A policy that has nothing on S3 has no document.
static DOCUMENTS: LazyLock<HashMap<String, &str>> = LazyLock::new(|| {
    let rows = TABLE
        .lines()
        .skip(1)
        .map(|line| line.split_once('\t').unwrap_or((line, "")));
    rows.map(|(name, document)| (name.to_lowercase(), document))
        .collect()
});

pub fn is_of_aws(arn: &str) -> bool {
    account_of(arn) == Some("aws")
}

/// A name is unique in its account, whatever its path and its letter case.
pub fn key(arn: &str) -> String {
    format!(
        "{}/{}",
        if is_of_aws(arn) { "aws" } else { "" },
        name_of(arn).to_lowercase()
    )
}

/// The bundled copy of a policy that AWS manages.
pub fn find(arn: &str, partition: &str) -> Option<Policy> {
    if !is_of_aws(arn) {
        return None;
    }
    let document = DOCUMENTS.get(&name_of(arn).to_lowercase())?;
    if document.is_empty() {
        return Some(Policy::default());
    }
    let text = document.replace("arn:aws:", &format!("arn:{partition}:"));
    let node = Node::from_json(arn, text).ok()?;
    Policy::read(&node).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_policy_of_the_table_can_be_read() {
        assert!(DOCUMENTS.len() > 1500);
        for (name, document) in DOCUMENTS.iter() {
            let policy = find(
                &format!("arn:aws:iam::aws:policy/service-role/{name}"),
                "aws",
            )
            .unwrap();
            assert_eq!(policy.statements.is_empty(), document.is_empty(), "{name}");
        }
        assert!(find("arn:aws:iam::111122223333:policy/AmazonS3FullAccess", "aws").is_none());
    }
}
