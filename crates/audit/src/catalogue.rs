//! The actions of S3 and of related services, by what each action can carry.
//!
//! `scripts/update-aws-data` writes the table.

use std::collections::HashSet;
use std::sync::LazyLock;

use serde::Serialize;

const TABLE: &str = include_str!("../data/actions.tsv");
const BUCKET: &str = "arn:${Partition}:s3:::${BucketName}";
const OBJECT: &str = "arn:${Partition}:s3:::${BucketName}/${ObjectName}";
/// A placeholder for the actions that AWS has added since the table was written. A policy allows
/// them if it allows all actions, or all but some.
const UNLISTED: &str = "s3:UnlistedAction";
/// The condition keys that describe how a request is sent. AWS's reference omits them for some
/// actions, which need not mean that those actions' requests lack them.
const OF_ANY_REQUEST: [&str; 5] = [
    "s3:authtype",
    "s3:signatureage",
    "s3:signatureversion",
    "s3:tlsversion",
    "s3:x-amz-content-sha256",
];
/// The actions that make the plainest witnesses, and so are tried first.
const BEST_KNOWN: [&str; 4] = [
    "s3:GetObject",
    "s3:PutObject",
    "s3:ListBucket",
    "s3:GetObjectVersion",
];

/// The services beside S3 whose grants a report names by the service.
const FAMILIES: [&str; 5] = [
    "s3-outposts",
    "s3express",
    "s3files",
    "s3tables",
    "s3vectors",
];

static CATALOGUE: LazyLock<Vec<Action<'static>>> = LazyLock::new(|| {
    let mut actions: Vec<_> = TABLE
        .lines()
        .filter(|line| !line.starts_with('#'))
        .map(Action::from_row)
        .collect();
    for arn in [OBJECT, BUCKET] {
        actions.push(Action::new(
            UNLISTED,
            Primitive::Write,
            Holds::Anything,
            arn,
            None,
        ));
    }
    // The first action that fits becomes the witness, so the most familiar actions come first.
    actions.sort_by_key(|action| {
        let rank = BEST_KNOWN
            .iter()
            .position(|name| *name == action.name)
            .unwrap_or(BEST_KNOWN.len());
        (
            !action.is_known(),
            action.family.is_some(),
            rank,
            action.target,
        )
    });
    actions
});

/// One action on one type of resource.
#[derive(Clone, Debug)]
pub struct Action<'a> {
    pub name: &'a str,
    pub lower_case: String,
    pub primitive: Primitive,
    pub holds: Holds,
    pub target: Target,
    /// The form of the resource's ARN, with `${Name}` for each variable part, or else `*`.
    pub arn: &'static str,
    /// The service or feature, if the action is not about a plain S3 bucket.
    pub family: Option<&'static str>,
    /// The action's own condition keys, with spaces between them. `None` for an action that is not
    /// in the catalogue.
    keys: Option<&'static str>,
    passes_the_endpoint: bool,
}

/// What an action does with data.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Primitive {
    Read,
    List,
    Write,
}

/// What a read returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Holds {
    Anything,
    /// One version of an object, which cannot change.
    Version,
    /// A bucket's region, which cannot change.
    Location,
}

/// The kind of resource that an action names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Target {
    Object,
    Bucket,
    /// Something of the caller's own account, such as a batch job or a bucket that it creates.
    Own,
    /// Something of any account, such as an access point.
    Shared,
}

impl<'a> Action<'a> {
    /// Reads a line of the table.
    fn from_row(line: &'static str) -> Self {
        let mut cells = line.split('\t');
        let name = cells.next().unwrap_or_default();
        let carries = cells.next().unwrap_or_default();
        let arn = cells.next().unwrap_or_default();
        let keys = cells.next().unwrap_or_default();
        let primitive = match carries {
            "read" | "read-version" | "read-location" => Primitive::Read,
            "list" => Primitive::List,
            _ => Primitive::Write,
        };
        let holds = match carries {
            "read-version" => Holds::Version,
            "read-location" => Holds::Location,
            _ => Holds::Anything,
        };
        Self::new(name, primitive, holds, arn, Some(keys))
    }
    fn new(
        name: &'a str,
        primitive: Primitive,
        holds: Holds,
        arn: &'static str,
        keys: Option<&'static str>,
    ) -> Self {
        let family = match name.split(':').next() {
            Some("s3" | "s3-object-lambda") if arn.contains(":accesspoint/") => {
                Some("access-points")
            }
            Some("s3") if arn.contains(":access-grants/") => Some("access-grants"),
            Some("s3") => None,
            Some("sts") => Some("sts:AssumeRole"),
            service => FAMILIES
                .into_iter()
                .find(|family| Some(*family) == service)
                .or(Some("access-points")),
        };
        let target = match arn {
            _ if name == "s3:CreateBucket" => Target::Own,
            OBJECT => Target::Object,
            BUCKET => Target::Bucket,
            _ if family.is_some() && arn != "*" => Target::Shared,
            _ => Target::Own,
        };
        let lower_case = name.to_lowercase();
        let passes_the_endpoint =
            lower_case.starts_with("s3:") && !arn.contains("AccessPointAlias");
        Self {
            name,
            lower_case,
            primitive,
            holds,
            target,
            arn,
            family,
            keys,
            passes_the_endpoint,
        }
    }

    /// The forms of an action that a policy names and the catalogue lacks. Such an action may both
    /// read and write.
    pub fn unknown(name: &'a str) -> impl Iterator<Item = Self> {
        let arns = if name.to_lowercase().starts_with("s3:") {
            &[OBJECT, BUCKET][..]
        } else {
            &["*"]
        };
        arns.iter().flat_map(move |arn| {
            [Primitive::Read, Primitive::Write]
                .map(|primitive| Self::new(name, primitive, Holds::Anything, arn, None))
        })
    }

    /// Whether the action is in AWS's reference.
    pub fn is_known(&self) -> bool {
        self.keys.is_some()
    }

    pub fn is_best_known(&self) -> bool {
        BEST_KNOWN.contains(&self.name)
    }

    pub fn is_placeholder(&self) -> bool {
        self.name == UNLISTED
    }

    /// Whether the resource is a plain bucket, or an object in a plain bucket.
    pub fn names_bucket(&self) -> bool {
        [OBJECT, BUCKET].contains(&self.arn)
    }

    /// Whether the S3 endpoint's policy has a say. The other services have endpoints of their own.
    pub fn passes_the_endpoint(&self) -> bool {
        self.passes_the_endpoint
    }

    /// Whether every request for the action names a version. Other actions can have `s3:VersionId`
    /// too, but need not.
    pub fn needs_version(&self) -> bool {
        self.name.contains("ObjectVersion")
    }

    /// Whether a request for the action can have the lower-case condition key. `None` if that is
    /// not known.
    pub fn has_key(&self, key: &str) -> Option<bool> {
        let keys = if self.is_placeholder() {
            ""
        } else {
            self.keys.filter(|keys| !keys.is_empty())?
        };
        if !is_key_of_s3(key) {
            return None;
        }
        let stem = stem(key);
        let is_listed = keys.split(' ').any(|listed| listed == stem);
        if !is_listed && OF_ANY_REQUEST.contains(&key) {
            return None;
        }
        Some(is_listed)
    }
}

/// Every action of the catalogue, in the order in which to try them.
pub fn all() -> &'static [Action<'static>] {
    &CATALOGUE
}

/// The actions whose names start with the lower-case text, each with its index in [`all`].
pub fn starting_with(
    start: &str,
) -> impl Iterator<Item = (usize, &'static Action<'static>)> + use<> {
    static BY_NAME: LazyLock<Vec<(usize, &Action<'_>)>> = LazyLock::new(|| {
        let mut actions = Vec::from_iter(all().iter().enumerate());
        actions.sort_by_key(|(_, action)| &action.lower_case);
        actions
    });
    let first = BY_NAME.partition_point(|(_, action)| action.lower_case.as_str() < start);
    let (_, later) = BY_NAME.split_at(first);
    let count = later.partition_point(|(_, action)| action.lower_case.starts_with(start));
    later.iter().take(count).copied()
}

/// Whether an action pattern could match an action of the catalogue. The test is quick, and errs
/// towards yes.
pub fn may_matter(pattern: &str) -> bool {
    may_start_with(pattern, "s3") || may_start_with(pattern, "sts:assumerole")
}

/// Whether an action pattern is kept when a policy is read. AgentCore's actions are kept because
/// they show who may use its built-in sandboxes.
pub fn is_kept(pattern: &str) -> bool {
    may_matter(pattern) || may_start_with(pattern, "bedrock-agentcore:")
}

fn may_start_with(pattern: &str, wanted: &str) -> bool {
    let start = pattern
        .trim_start()
        .bytes()
        .take_while(|byte| byte.is_ascii() && !b"*?<".contains(byte));
    start
        .zip(wanted.bytes())
        .all(|(byte, expected)| byte.eq_ignore_ascii_case(&expected))
}

/// Whether the condition key is one that only some of S3's actions have.
pub fn is_key_of_s3(key: &str) -> bool {
    static KEYS: LazyLock<HashSet<&str>> = LazyLock::new(|| {
        all()
            .iter()
            .filter_map(|action| action.keys)
            .flat_map(|keys| keys.split(' '))
            .collect()
    });
    KEYS.contains(stem(key))
}

/// A key without the name of its tag.
fn stem(key: &str) -> &str {
    key.split_inclusive('/').next().unwrap_or(key)
}
