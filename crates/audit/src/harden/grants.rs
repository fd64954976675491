//! The Allows that a sandbox needs, as narrow as a policy has room for.

use std::collections::BTreeMap;

use s3diode_types::{RUN_PLACEHOLDER, S3Url};

use super::document::{Statement, fits_managed, literal};
use super::{Input, Output, Setting, Update};

pub const READS: [&str; 2] = ["s3:GetObject", "s3:GetObjectVersion"];
pub const WRITES: [&str; 2] = ["s3:PutObject", "s3:AbortMultipartUpload"];
/// An endpoint refuses a condition that has a wildcard with fewer characters beside it.
const LEAST_BESIDE_A_WILDCARD: usize = 6;

/// How much of a lock a policy spells out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    KeysAndVersions,
    /// S3 chooses a version's id, so nobody can make another object with a pinned one.
    Versions,
    Places,
}

pub const NARROWEST_FIRST: [Detail; 3] =
    [Detail::KeysAndVersions, Detail::Versions, Detail::Places];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holder {
    /// It has several small policies.
    Role,
    Endpoint,
    Bucket,
}

impl Setting<'_> {
    pub fn grants(&self, holder: Holder, detail: Detail, bucket: Option<&str>) -> Vec<Statement> {
        let is_wanted = |url: &S3Url| bucket.is_none_or(|name| name == url.bucket.as_str());
        let mut statements = Vec::new();
        for input in self.inputs.iter().filter(|input| is_wanted(&input.url)) {
            let owned = |statement| self.owned(statement, input.owner.as_deref());
            match &input.objects {
                Some(objects) => statements.extend(self.locked(input, objects, holder, detail)),
                None => {
                    let read = Statement::allow("ReadInputs").with("Action", ["s3:GetObject"]);
                    statements.push(owned(
                        read.with("Resource", [self.read_pattern(&input.url)]),
                    ));
                    statements.extend(self.listing(&input.url, holder).map(owned));
                }
            }
        }
        for Output { url, owner, .. } in self.outputs.iter().filter(|output| is_wanted(&output.url))
        {
            let write = Statement::allow("WriteOutputs")
                .with("Action", WRITES)
                .with("Resource", [self.write_pattern(url)]);
            statements.push(self.owned(write, owner.as_deref()));
        }
        statements
    }

    /// The Denies that keep the role from both reading and writing a place, which would be a mailbox.
    pub fn separation(&self, bucket: Option<&str>) -> Vec<Statement> {
        let is_wanted = |url: &S3Url| bucket.is_none_or(|name| name == url.bucket.as_str());
        let mut denies = Vec::new();

        let mut nested = Vec::new();
        for Output { url, .. } in self.outputs {
            if is_wanted(url)
                && self
                    .inputs
                    .iter()
                    .any(|input| input.url.contains(&fixed_part(url)))
            {
                nested.push(self.write_pattern(url));
            }
        }
        if !nested.is_empty() {
            denies.push(
                Statement::deny("NeverReadOutputs")
                    .with("Action", READS)
                    .with("Resource", nested),
            );
        }

        // An input around an updated place would let the role read it, and an output's `{run}` could match it.
        let mut updated = Vec::new();
        for Update { url, .. } in self.updates {
            if is_wanted(url) {
                updated.push(self.write_pattern(url));
            }
        }
        if !updated.is_empty() {
            denies.push(
                Statement::deny("OnlyTheHostUpdates")
                    .with("Action", ["s3:*"])
                    .with("Resource", updated),
            );
        }
        denies
    }

    fn locked(
        &self,
        input: &Input,
        objects: &BTreeMap<String, Option<String>>,
        holder: Holder,
        detail: Detail,
    ) -> Vec<Statement> {
        // The version "null" is replaced by the next write, so it pins nothing.
        let objects = objects
            .iter()
            .map(|(name, version)| (name, version.as_ref().filter(|id| *id != "null")));
        let (pinned, loose): (Vec<_>, Vec<_>) = objects.partition(|(_, version)| version.is_some());
        let statement = |some: &[(&String, Option<&String>)]| {
            let is_pinned = some.iter().all(|(_, version)| version.is_some());
            let resources = match detail {
                Detail::Versions if is_pinned => vec![self.read_pattern(&input.url)],
                Detail::Places => vec![self.read_pattern(&input.url)],
                _ => some
                    .iter()
                    .map(|(name, _)| self.arn(&input.url.join(name)))
                    .collect(),
            };
            let versions = some
                .iter()
                .filter_map(|(_, version)| *version)
                .filter(|_| detail != Detail::Places);
            let read = match is_pinned {
                true => Statement::allow("ReadVersions").with("Action", ["s3:GetObjectVersion"]),
                false => Statement::allow("ReadKeys").with("Action", ["s3:GetObject"]),
            };
            let read = read.with("Resource", resources).when(
                "StringEquals",
                "s3:VersionId",
                versions.map(|id| literal(id)),
            );
            self.owned(read, input.owner.as_deref())
        };
        let mut statements = Vec::new();
        for mut rest in [pinned.as_slice(), loose.as_slice()] {
            while !rest.is_empty() {
                let counts = Vec::from_iter(1..=rest.len().min(1000));
                let fits = |count: &usize| fits_managed(&[statement(rest.split_at(*count).0)]);
                let is_split = holder == Holder::Role && detail != Detail::Places;
                let (some, after) = rest.split_at(if is_split {
                    counts.partition_point(fits).max(1)
                } else {
                    rest.len()
                });
                statements.push(statement(some));
                // No role has room for so many, and the caller goes on to less detail.
                rest = if statements.len() > 2 * super::MAX_ROLE_POLICIES {
                    &[]
                } else {
                    after
                };
            }
        }
        statements
    }

    pub fn listing(&self, url: &S3Url, holder: Holder) -> Option<Statement> {
        let least = if holder == Holder::Endpoint {
            LEAST_BESIDE_A_WILDCARD
        } else {
            1
        };
        let prefix = (url.key.chars().count() >= least).then(|| literal(&url.key) + "*");
        let list = Statement::allow("ListInputs").with("Action", ["s3:ListBucket"]);
        let list = list
            .with("Resource", [self.bucket_arn(url.bucket.as_str())])
            .when("StringLike", "s3:prefix", prefix);
        url.is_prefix().then_some(list)
    }

    /// Whoever registers the name of a deleted bucket gets nothing.
    pub fn owned(&self, statement: Statement, owner: Option<&str>) -> Statement {
        statement.when(
            "StringEquals",
            "aws:ResourceAccount",
            [owner.unwrap_or(self.account)],
        )
    }

    /// What SSE-KMS asks of a writer. An upload in parts needs to decrypt.
    pub fn key_grant(&self, key: &str) -> Statement {
        let any_key =
            |region, account| format!("arn:{}:kms:{region}:{account}:key/", self.partition);
        let (keys, name) = match Vec::from_iter(key.splitn(6, ':')).as_slice() {
            ["arn", _, _, region, account, name] => (any_key(*region, *account), *name),
            _ => (any_key("*", self.account), key),
        };
        let alias = name.starts_with("alias/").then(|| literal(name));
        let resource = keys
            + &if alias.is_some() {
                "*".to_owned()
            } else {
                literal(name.trim_start_matches("key/"))
            };
        let grant = Statement::allow("EncryptOutputs")
            .with("Action", ["kms:Decrypt", "kms:GenerateDataKey"]);
        let grant =
            grant
                .with("Resource", [resource])
                .when("StringLike", "kms:ViaService", ["s3.*"]);
        grant.when("ForAnyValue:StringEquals", "kms:ResourceAliases", alias)
    }

    pub fn bucket_arn(&self, name: &str) -> String {
        format!("arn:{}:s3:::{name}", self.partition)
    }

    fn arn(&self, url: &S3Url) -> String {
        self.bucket_arn(&literal(&url.path()))
    }

    pub fn read_pattern(&self, url: &S3Url) -> String {
        self.arn(url) + if url.is_prefix() { "*" } else { "" }
    }

    pub fn write_pattern(&self, url: &S3Url) -> String {
        self.bucket_arn(&with_any_run(&url.path())) + if url.is_prefix() { "*" } else { "" }
    }
}

/// A pattern for this text with any run's id in place of `{run}`.
pub fn with_any_run(text: &str) -> String {
    Vec::from_iter(text.split(RUN_PLACEHOLDER).map(literal)).join("*")
}

/// An output up to its `{run}`.
pub fn fixed_part(url: &S3Url) -> S3Url {
    S3Url {
        bucket: url.bucket.clone(),
        key: url
            .key
            .split(RUN_PLACEHOLDER)
            .next()
            .unwrap_or_default()
            .to_owned(),
    }
}
