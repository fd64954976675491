//! The Allows that a sandbox needs, as narrow as a policy has room for.

use std::collections::BTreeMap;

use s3diode_types::{RUN_PLACEHOLDER, S3Url};

use super::document::{Statement, fits_managed, literal};
use super::{Input, Output, Sandbox, Update};

pub const READS: [&str; 2] = ["s3:GetObject", "s3:GetObjectVersion"];
pub const WRITES: [&str; 2] = ["s3:PutObject", "s3:AbortMultipartUpload"];
/// An endpoint refuses a condition that has a wildcard with fewer characters beside it.
const LEAST_BESIDE_A_WILDCARD: usize = 6;
/// No managed policy has room for more objects than this.
const MAX_OBJECTS_IN_STATEMENT: usize = 1000;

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

/// An object of a lock.
struct LockedObject<'a> {
    name: &'a str,
    /// `None` if the lock does not pin the object.
    version: Option<&'a str>,
}

/// What a policy is written for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holder {
    /// A role has several small policies.
    Role,
    Endpoint,
    Bucket,
}

impl Sandbox<'_> {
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

    /// The Denies that keep the role from both reading and writing a place, which would be a
    /// mailbox.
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

        // An input around an updated place would let the role read it, and an output's `{run}`
        // could match it.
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

    /// The Allows for the objects that a lock has for one input.
    fn locked(
        &self,
        input: &Input,
        objects: &BTreeMap<String, Option<String>>,
        holder: Holder,
        detail: Detail,
    ) -> Vec<Statement> {
        let mut pinned = Vec::new();
        let mut unpinned = Vec::new();
        for (name, version) in objects {
            match version.as_deref() {
                // The version "null" is replaced by the next write, so it pins nothing.
                None | Some("null") => unpinned.push(LockedObject {
                    name,
                    version: None,
                }),
                version => pinned.push(LockedObject { name, version }),
            }
        }
        let mut statements = Vec::new();
        for mut rest in [pinned.as_slice(), unpinned.as_slice()] {
            while !rest.is_empty() {
                let count = if holder == Holder::Role && detail != Detail::Places {
                    self.most_in_managed_policy(input, rest, detail)
                } else {
                    rest.len()
                };
                let (objects, after) = rest.split_at(count);
                statements.push(self.read_objects(input, objects, detail));
                // No role has room for so many statements, so the caller will try less detail.
                if statements.len() > 2 * super::MAX_ROLE_POLICIES {
                    break;
                }
                rest = after;
            }
        }
        statements
    }

    /// How many of the first objects fit in one managed policy. The answer is at least 1.
    fn most_in_managed_policy(
        &self,
        input: &Input,
        objects: &[LockedObject<'_>],
        detail: Detail,
    ) -> usize {
        let counts: Vec<_> = (1..=objects.len().min(MAX_OBJECTS_IN_STATEMENT)).collect();
        let fits = |count: &usize| {
            let (first, _) = objects.split_at(*count);
            fits_managed(&[self.read_objects(input, first, detail)])
        };
        counts.partition_point(fits).max(1)
    }

    /// Either all of the objects are pinned, or none is.
    fn read_objects(
        &self,
        input: &Input,
        objects: &[LockedObject<'_>],
        detail: Detail,
    ) -> Statement {
        let is_pinned = objects.iter().all(|object| object.version.is_some());
        let mut read = if is_pinned {
            Statement::allow("ReadVersions").with("Action", ["s3:GetObjectVersion"])
        } else {
            Statement::allow("ReadKeys").with("Action", ["s3:GetObject"])
        };
        if detail == Detail::Places || (detail == Detail::Versions && is_pinned) {
            read = read.with("Resource", [self.read_pattern(&input.url)]);
        } else {
            let arns = objects
                .iter()
                .map(|object| self.arn(&input.url.join(object.name)));
            read = read.with("Resource", arns);
        }
        if detail != Detail::Places {
            let versions = objects.iter().filter_map(|object| object.version);
            read = read.when("StringEquals", "s3:VersionId", versions.map(literal));
        }
        self.owned(read, input.owner.as_deref())
    }

    /// The Allow to list an input. `None` for an input that is a single key.
    pub fn listing(&self, url: &S3Url, holder: Holder) -> Option<Statement> {
        if !url.is_prefix() {
            return None;
        }
        let list = Statement::allow("ListInputs")
            .with("Action", ["s3:ListBucket"])
            .with("Resource", [self.bucket_arn(url.bucket.as_str())]);
        let least = if holder == Holder::Endpoint {
            LEAST_BESIDE_A_WILDCARD
        } else {
            1
        };
        if url.key.chars().count() < least {
            return Some(list);
        }
        Some(list.when("StringLike", "s3:prefix", [literal(&url.key) + "*"]))
    }

    /// Limits the statement to the bucket's owner, so that whoever registers the name of a deleted
    /// bucket gets nothing.
    pub fn owned(&self, statement: Statement, owner: Option<&str>) -> Statement {
        statement.when(
            "StringEquals",
            "aws:ResourceAccount",
            [owner.unwrap_or(self.account)],
        )
    }

    /// The Allow that a writer needs under SSE-KMS. An upload in parts also needs to decrypt.
    pub fn key_grant(&self, key: &str) -> Statement {
        self.key_grant_in(self.account, key)
    }

    /// The same Allow, where a key that is not named by its ARN belongs to `owner`.
    pub fn key_grant_in(&self, owner: &str, key: &str) -> Statement {
        let any_key =
            |region, account| format!("arn:{}:kms:{region}:{account}:key/", self.partition);
        let (keys, name) = match Vec::from_iter(key.splitn(6, ':')).as_slice() {
            ["arn", _, _, region, account, name] => (any_key(*region, *account), *name),
            _ => (any_key("*", owner), key),
        };
        let grant = Statement::allow("EncryptOutputs")
            .with("Action", ["kms:Decrypt", "kms:GenerateDataKey"])
            .when("StringLike", "kms:ViaService", ["s3.*"]);
        if name.starts_with("alias/") {
            let grant = grant.with("Resource", [keys + "*"]);
            grant.when(
                "ForAnyValue:StringEquals",
                "kms:ResourceAliases",
                [literal(name)],
            )
        } else {
            let id = literal(name.trim_start_matches("key/"));
            grant.with("Resource", [keys + &id])
        }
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
