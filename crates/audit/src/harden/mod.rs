//! The narrowest policies for a sandbox's places, and what an audit of them leaves open.

mod cloudformation;
mod directory;
mod document;
mod grants;
mod host;
mod notes;
mod stage;
mod terraform;

use std::collections::BTreeMap;

use s3diode_types::{Error, RUN_PLACEHOLDER, Result, S3Url, is_account_id};

use self::directory::{Directory, is_directory_bucket};
use self::document::{MAX_ATTACHED, Statement};
use self::grants::{Detail, Holder, NARROWEST_FIRST, READS, WRITES, fixed_part};
pub use self::stage::Stage;
pub use self::terraform::MARK;

use crate::{File, Inputs, Report};

/// AWS's default quota of managed policies for one role.
const MAX_ROLE_POLICIES: usize = 10;
pub const TERRAFORM_FILE: &str = "s3diode.tf";
const TEMPLATE_FILE: &str = "s3diode.template";

#[derive(Clone, Debug)]
pub struct Input {
    pub url: S3Url,
    /// The account that owns the bucket. The default is the role's account.
    pub owner: Option<String>,
    /// From a lock: the names below the URL, each with its version.
    pub objects: Option<BTreeMap<String, Option<String>>>,
}

#[derive(Clone, Debug)]
pub struct Output {
    pub url: S3Url,
    pub owner: Option<String>,
    pub kms_key: Option<String>,
}

/// A place that is both read and written. Only the host gets rights on it.
#[derive(Clone, Debug)]
pub struct Update {
    pub url: S3Url,
    pub owner: Option<String>,
    pub kms_key: Option<String>,
    /// Whether the host fetches its objects by the versions in a lock.
    pub is_locked: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Places {
    pub inputs: Vec<Input>,
    pub outputs: Vec<Output>,
    pub updates: Vec<Update>,
    /// The caller has checked that no other place is in the stage's bucket.
    pub stage: Option<Stage>,
}

#[derive(Debug)]
pub struct Hardened {
    pub files: Vec<File>,
    /// The audit of those files, on the terms that the endpoint is the only route and the role has
    /// no other policy.
    pub audit: Report,
    /// The channels that no policy can close.
    pub still_open: Vec<String>,
    pub notes: Vec<String>,
}

struct Sandbox<'a> {
    role: &'a str,
    partition: &'a str,
    account: &'a str,
    endpoint: Option<&'a str>,
    /// The account that owns each bucket, by the bucket's name.
    owners: BTreeMap<&'a str, &'a str>,
    directories: Vec<Directory>,
    /// These inputs, outputs and updated places are only those in general purpose buckets.
    inputs: &'a [Input],
    outputs: &'a [Output],
    updates: &'a [Update],
    /// The stage, and the account that owns it.
    stage: Option<(&'a Stage, &'a str)>,
}

struct Policies {
    role: Vec<String>,
    role_detail: Detail,
    endpoint: String,
    endpoint_detail: Detail,
    /// The policy of the endpoint for directory buckets, if any place is in a directory bucket.
    directory_endpoint: Option<String>,
    buckets: Vec<BucketPolicy>,
    host: Vec<String>,
}

struct BucketPolicy {
    name: String,
    is_own: bool,
    document: String,
}

/// Writes the policies for a role and audits them. `endpoint` is the id of the sandbox's S3
/// endpoint.
pub fn harden(role: &str, endpoint: Option<&str>, places: &Places) -> Result<Hardened> {
    let general = places.without_directories();
    let sandbox = Sandbox::new(role, endpoint, places, &general)?;
    let policies = sandbox.policies()?;
    let identity = numbered("role", &policies.role);
    let endpoint_policy = File {
        name: "endpoint.json".to_owned(),
        text: policies.endpoint.clone(),
    };
    let mut bucket_policies = Vec::new();
    for bucket in &policies.buckets {
        // The audit does not follow sessions, so it has no use for a directory bucket's policy.
        if bucket.is_own && !is_directory_bucket(&bucket.name) {
            bucket_policies.push((bucket.name.clone(), bucket.file()));
        }
    }
    let audit = crate::audit(Inputs {
        roles: vec![role.to_owned()],
        identity: identity.clone(),
        bucket_policies,
        endpoint_policy: Some(endpoint_policy.clone()),
        endpoint_id: endpoint.map(str::to_owned),
        only_route: true,
        ..Inputs::default()
    })?;

    let mut files = identity;
    files.push(endpoint_policy);
    if let Some(text) = &policies.directory_endpoint {
        files.push(File {
            name: directory::ENDPOINT_FILE.to_owned(),
            text: text.clone(),
        });
    }
    files.extend(policies.buckets.iter().map(BucketPolicy::file));
    if let Some(stage) = &places.stage {
        files.push(stage.lifecycle_file());
    }
    files.extend(numbered("host", &policies.host));
    let template = cloudformation::template(&sandbox, &policies);
    let notes = notes::notes(&sandbox, &policies, &template);
    files.push(File {
        name: TEMPLATE_FILE.to_owned(),
        text: template,
    });
    files.push(File {
        name: TERRAFORM_FILE.to_owned(),
        text: terraform::module(&sandbox, &policies),
    });
    let mut still_open = notes::still_open(&audit);
    still_open.extend(sandbox.open_through_sessions());
    Ok(Hardened {
        files,
        still_open,
        notes,
        audit,
    })
}

/// The files `STEM.json`, `STEM-2.json` and so on.
fn numbered(stem: &str, documents: &[String]) -> Vec<File> {
    let mut files = Vec::new();
    for (text, number) in documents.iter().zip(1..) {
        let name = if number == 1 {
            format!("{stem}.json")
        } else {
            format!("{stem}-{number}.json")
        };
        files.push(File {
            name,
            text: text.clone(),
        });
    }
    files
}

impl BucketPolicy {
    fn file(&self) -> File {
        File {
            name: format!("bucket-{}.json", self.name),
            text: self.document.clone(),
        }
    }
}

impl Places {
    /// Refuses the overlaps that a run refuses too.
    fn check(&self) -> Result<()> {
        for Output { url: output, .. } in &self.outputs {
            if let Some(input) = self.input_inside(output) {
                return Err(Error::invalid(format!(
                    "the input {input} is inside the output {output}"
                ))
                .help("a path that is both read and written is a mailbox; choose another output"));
            }
        }
        for Update { url: update, .. } in &self.updates {
            if update.key.contains(RUN_PLACEHOLDER) {
                return Err(Error::invalid(format!(
                    "the updated place {update} has {RUN_PLACEHOLDER} in it"
                ))
                .help("a place that is new for each run has nothing to update; use --out"));
            }
            if let Some(input) = self.input_inside(update) {
                return Err(Error::invalid(format!(
                    "the input {input} is inside the updated place {update}"
                ))
                .help("leave that input out, or freeze again with the same --update"));
            }
            for Output { url: output, .. } in &self.outputs {
                if update.contains(output) || output.contains(update) {
                    return Err(Error::invalid(format!(
                        "the updated place {update} overlaps the output {output}"
                    ))
                    .help("keep one of them only"));
                }
            }
        }
        Ok(())
    }

    /// The account that owns each bucket, by the bucket's name. The default is `account`.
    fn bucket_owners<'a>(&'a self, account: &'a str) -> Result<BTreeMap<&'a str, &'a str>> {
        let inputs = self.inputs.iter().map(|input| (&input.url, &input.owner));
        let outputs = self
            .outputs
            .iter()
            .map(|output| (&output.url, &output.owner));
        let updates = self
            .updates
            .iter()
            .map(|update| (&update.url, &update.owner));
        let mut owners = BTreeMap::new();
        for (url, owner) in inputs.chain(outputs).chain(updates) {
            let bucket = url.bucket.as_str();
            let owner = owner.as_deref().unwrap_or(account);
            if let Some(other) = owners.insert(bucket, owner)
                && other != owner
            {
                let message = format!("{bucket} is said to belong to both {other} and {owner}");
                return Err(
                    Error::invalid(message).help("give all of its places the same expected_owner")
                );
            }
        }
        Ok(owners)
    }

    /// An input, or an object of a lock, that a write to this place could replace.
    fn input_inside(&self, written: &S3Url) -> Option<S3Url> {
        let fixed = fixed_part(written);
        let is_written = |url: &S3Url| {
            if fixed == *written {
                written.contains(url)
            } else {
                url.path().starts_with(&fixed.path())
            }
        };
        for input in &self.inputs {
            if is_written(&input.url) {
                return Some(input.url.clone());
            }
            for name in input.objects.iter().flat_map(BTreeMap::keys) {
                let object = input.url.join(name);
                if is_written(&object) {
                    return Some(object);
                }
            }
        }
        None
    }
}

impl<'a> Sandbox<'a> {
    /// `general` has those of the `places` that are in general purpose buckets.
    fn new(
        role: &'a str,
        endpoint: Option<&'a str>,
        places: &'a Places,
        general: &'a Places,
    ) -> Result<Self> {
        let (partition, account) = parse_role(role)?;
        places.check()?;
        let owners = places.bucket_owners(account)?;
        let directories = places.directories(&owners)?;
        let Places {
            inputs,
            outputs,
            updates,
            stage: _,
        } = general;
        let mut stage = None;
        if let Some(named) = &places.stage {
            stage = Some((named, named.check(role)?));
        }
        Ok(Self {
            role,
            partition,
            account,
            endpoint,
            owners,
            directories,
            inputs,
            outputs,
            updates,
            stage,
        })
    }

    fn policies(&self) -> Result<Policies> {
        let (role, role_detail) = narrowest("the role's policies", |detail| {
            let mut statements = self.grants(Holder::Role, detail, None);
            for output in self.outputs {
                if let Some(key) = &output.kms_key {
                    statements.push(self.key_grant(key));
                }
            }
            statements.extend(self.separation(None));
            statements.extend(self.role_sessions());
            if let Some(deny) = self.only_through_the_endpoint() {
                statements.push(deny.with("Resource", ["*"]));
            }
            document::managed(&or_nothing(statements)).filter(|all| all.len() <= MAX_ROLE_POLICIES)
        })?;
        let (endpoint, endpoint_detail) = narrowest("the endpoint's policy", |detail| {
            let mut statements = or_nothing(self.grants(Holder::Endpoint, detail, None));
            statements.extend(self.separation(None));
            let statements: Vec<_> = statements
                .into_iter()
                .map(|statement| statement.only_for(self.role))
                .collect();
            document::within(MAX_ATTACHED, &statements)
        })?;
        let (host, _) = narrowest("the host's policies", |_| document::managed(&self.host()))?;
        let mut buckets = Vec::new();
        for (&name, &owner) in &self.owners {
            if !is_directory_bucket(name) {
                buckets.push(self.bucket_policy(name, owner == self.account)?);
            }
        }
        for directory in &self.directories {
            buckets.push(self.directory_policy(directory)?);
        }
        if let Some((stage, owner)) = self.stage {
            buckets.push(self.stage_policy(stage, owner)?);
        }
        Ok(Policies {
            role,
            role_detail,
            endpoint,
            endpoint_detail,
            directory_endpoint: self.directory_endpoint()?,
            buckets,
            host,
        })
    }

    fn directory_endpoint(&self) -> Result<Option<String>> {
        if self.directories.is_empty() {
            return Ok(None);
        }
        let mut statements = self.endpoint_sessions();
        if statements.is_empty() {
            let deny = Statement::deny("Nothing").with("Action", ["s3express:*"]);
            statements.push(deny.with("Resource", ["*"]));
        }
        let statements: Vec<_> = statements
            .into_iter()
            .map(|statement| statement.only_for(self.role))
            .collect();
        let (document, _) = narrowest("the policy of the endpoint for directory buckets", |_| {
            document::within(MAX_ATTACHED, &statements)
        })?;
        Ok(Some(document))
    }

    fn directory_policy(&self, directory: &Directory) -> Result<BucketPolicy> {
        let name = directory.name.clone();
        let (document, _) = narrowest(&format!("the policy of {name}"), |_| {
            document::within(MAX_ATTACHED, &self.bucket_sessions(directory))
        })?;
        Ok(BucketPolicy {
            name,
            is_own: directory.owner == self.account,
            document,
        })
    }

    /// A bucket's policy binds the role whatever other policies the role gets. It changes nothing
    /// for anyone else, including the host.
    fn bucket_policy(&self, name: &str, is_own: bool) -> Result<BucketPolicy> {
        let whole = [self.bucket_arn(name), self.bucket_arn(name) + "/*"];
        let inputs = Vec::from_iter(
            self.inputs
                .iter()
                .filter(|place| place.url.bucket.as_str() == name),
        );
        let outputs = self
            .outputs
            .iter()
            .filter(|place| place.url.bucket.as_str() == name);
        let reads = Vec::from_iter(inputs.iter().map(|place| self.read_pattern(&place.url)));
        let writes = Vec::from_iter(outputs.map(|place| self.write_pattern(&place.url)));

        // The actions that the role needs on this bucket.
        let mut actions = Vec::new();
        let mut denies = Vec::new();
        let listed = inputs
            .iter()
            .filter(|place| place.objects.is_none() && place.url.is_prefix());
        let prefixes = Vec::from_iter(listed.map(|place| document::literal(&place.url.key) + "*"));
        if !prefixes.is_empty() {
            actions.push("s3:ListBucket");
        }
        if !prefixes.is_empty() && prefixes.iter().all(|prefix| prefix != "*") {
            let deny = Statement::deny("ListOnlyInputs")
                .with("Action", &actions)
                .with("Resource", &whole);
            denies.push(deny.when("StringNotLike", "s3:prefix", prefixes));
        }
        for (purpose, needed, paths) in [
            ("ReadOnlyInputs", READS, reads),
            ("WriteOnlyOutputs", WRITES, writes),
        ] {
            if !paths.is_empty() {
                actions.extend(needed);
                denies.push(
                    Statement::deny(purpose)
                        .with("Action", needed)
                        .with("NotResource", paths),
                );
            }
        }
        if actions.is_empty() {
            // The bucket has only updated places, and a `NotAction` may not be empty.
            denies.push(
                Statement::deny("Nothing")
                    .with("Action", ["s3:*"])
                    .with("Resource", &whole),
            );
        } else {
            denies.push(
                Statement::deny("NothingElse")
                    .with("NotAction", actions)
                    .with("Resource", &whole),
            );
        }
        denies.extend(self.separation(Some(name)));
        if let Some(deny) = self.only_through_the_endpoint() {
            denies.push(deny.with("Resource", &whole));
        }

        let (document, _) = narrowest(&format!("the policy of {name}"), |detail| {
            // Within one account, the role's own policies grant enough.
            let mut statements = if is_own {
                Vec::new()
            } else {
                self.grants(Holder::Bucket, detail, Some(name))
            };
            for statement in &mut statements {
                statement.principal = Some(serde_json::json!({"AWS": self.role}));
            }
            statements.extend(denies.iter().map(|deny| deny.clone().only_for(self.role)));
            document::within(MAX_ATTACHED, &statements)
        })?;
        Ok(BucketPolicy {
            name: name.to_owned(),
            is_own,
            document,
        })
    }

    fn only_through_the_endpoint(&self) -> Option<Statement> {
        let deny = Statement::deny("OnlyThroughTheEndpoint").with("Action", ["s3:*"]);
        self.endpoint
            .map(|id| deny.when("StringNotEquals", "aws:SourceVpce", [id]))
    }
}

/// The partition and the account of a role's ARN.
fn parse_role(role: &str) -> Result<(&str, &str)> {
    let is_plain = role
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b":/+=,.@_-".contains(&byte));
    let parts = Vec::from_iter(role.split(':'));
    match parts.as_slice() {
        ["arn", partition, "iam", "", account, name]
            if is_plain
                && is_account_id(account)
                && name.starts_with("role/")
                && !name.ends_with('/') =>
        {
            Ok((partition, account))
        }
        _ => Err(Error::invalid(format!("{role} is not the ARN of a role"))
            .help("write arn:aws:iam::ACCOUNT:role/NAME")),
    }
}

/// Writes a policy in the most detail that fits. `write` gives `None` for a policy that is too
/// large.
fn narrowest<T>(what: &str, write: impl Fn(Detail) -> Option<T>) -> Result<(T, Detail)> {
    for detail in NARROWEST_FIRST {
        if let Some(written) = write(detail) {
            return Ok((written, detail));
        }
    }
    let message = format!("{what} would be over AWS's limit of size");
    Err(Error::limit(message).help("name fewer places, by their common prefixes"))
}

/// A policy needs a statement, and a lock may be empty.
fn or_nothing(mut statements: Vec<Statement>) -> Vec<Statement> {
    if statements.is_empty() {
        let deny = Statement::deny("Nothing").with("Action", ["s3:*"]);
        statements.push(deny.with("Resource", ["*"]));
    }
    statements
}
