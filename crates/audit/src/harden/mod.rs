//! The narrowest policies for a sandbox's places, and what an audit of them leaves open.

mod cloudformation;
mod document;
mod grants;
mod host;
mod notes;
mod terraform;

use std::collections::BTreeMap;

use s3diode_types::{Error, RUN_PLACEHOLDER, Result, S3Url, is_account_id};

use self::document::{MAX_ATTACHED, Statement};
use self::grants::{Detail, Holder, NARROWEST_FIRST, READS, WRITES, fixed_part};
pub use self::terraform::MARK;
use crate::request::account_of;
use crate::{File, Inputs, Report};

/// AWS's default quota of managed policies for one role.
const MAX_ROLE_POLICIES: usize = 10;
pub const TERRAFORM_FILE: &str = "s3diode.tf";
const TEMPLATE_FILE: &str = "s3diode.template";

#[derive(Debug)]
pub struct Input {
    pub url: S3Url,
    /// By default, the role's account.
    pub owner: Option<String>,
    /// From a lock: the names below the URL, each with its version.
    pub objects: Option<BTreeMap<String, Option<String>>>,
}

#[derive(Debug)]
pub struct Output {
    pub url: S3Url,
    pub owner: Option<String>,
    pub kms_key: Option<String>,
}

/// A place that is both read and written. Only the host gets rights on it.
#[derive(Debug)]
pub struct Update {
    pub url: S3Url,
    pub owner: Option<String>,
    pub kms_key: Option<String>,
    /// Whether the host fetches its objects by the versions in a lock.
    pub is_locked: bool,
}

#[derive(Debug, Default)]
pub struct Places {
    pub inputs: Vec<Input>,
    pub outputs: Vec<Output>,
    pub updates: Vec<Update>,
}

#[derive(Debug)]
pub struct Hardened {
    pub files: Vec<File>,
    /// Of those files, if the endpoint is the only route and the role has no other policy.
    pub audit: Report,
    /// The channels that no policy can close.
    pub still_open: Vec<String>,
    pub notes: Vec<String>,
}

struct Setting<'a> {
    role: &'a str,
    partition: &'a str,
    account: &'a str,
    endpoint: Option<&'a str>,
    inputs: &'a [Input],
    outputs: &'a [Output],
    updates: &'a [Update],
}

struct Policies {
    role: Vec<String>,
    role_detail: Detail,
    endpoint: String,
    endpoint_detail: Detail,
    buckets: Vec<BucketPolicy>,
    host: Vec<String>,
}

struct BucketPolicy {
    name: String,
    is_own: bool,
    document: String,
}

/// `endpoint` is the id of the sandbox's S3 endpoint.
pub fn harden(role: &str, endpoint: Option<&str>, places: &Places) -> Result<Hardened> {
    let setting = Setting::new(role, endpoint, places)?;
    let policies = setting.policies()?;
    let numbered = |stem: &str, documents: &[String]| {
        let suffix = |number| {
            if number == 1 {
                String::new()
            } else {
                format!("-{number}")
            }
        };
        let file = |(text, number): (&String, usize)| File {
            name: format!("{stem}{}.json", suffix(number)),
            text: text.clone(),
        };
        Vec::from_iter(documents.iter().zip(1..).map(file))
    };
    let identity = numbered("role", &policies.role);
    let endpoint_policy = File {
        name: "endpoint.json".to_owned(),
        text: policies.endpoint.clone(),
    };
    let of_bucket = |one: &BucketPolicy| File {
        name: format!("bucket-{}.json", one.name),
        text: one.document.clone(),
    };
    let own_buckets = policies.buckets.iter().filter(|one| one.is_own);
    let audit = crate::audit(Inputs {
        roles: vec![role.to_owned()],
        identity: identity.clone(),
        bucket_policies: own_buckets
            .map(|one| (one.name.clone(), of_bucket(one)))
            .collect(),
        endpoint_policy: Some(endpoint_policy.clone()),
        endpoint_id: endpoint.map(str::to_owned),
        only_route: true,
        ..Inputs::default()
    })?;

    let mut files = identity;
    files.push(endpoint_policy);
    files.extend(
        policies
            .buckets
            .iter()
            .map(of_bucket)
            .chain(numbered("host", &policies.host)),
    );
    let template = cloudformation::template(&setting, &policies);
    let notes = notes::notes(&setting, &policies, &template);
    files.push(File {
        name: TEMPLATE_FILE.to_owned(),
        text: template,
    });
    files.push(File {
        name: TERRAFORM_FILE.to_owned(),
        text: terraform::module(&setting, &policies),
    });
    Ok(Hardened {
        files,
        still_open: notes::still_open(&audit),
        notes,
        audit,
    })
}

impl Places {
    /// Refuses the overlaps that a run refuses too.
    fn check(&self) -> Result<()> {
        for Output { url: output, .. } in &self.outputs {
            if let Some(input) = self.input_inside(output) {
                return Err(
                    Error::new(format!("the input {input} is inside the output {output}")).help(
                        "a path that is both read and written is a mailbox; choose another output",
                    ),
                );
            }
        }
        for Update { url: update, .. } in &self.updates {
            if update.key.contains(RUN_PLACEHOLDER) {
                return Err(Error::new(format!(
                    "the updated place {update} has {RUN_PLACEHOLDER} in it"
                ))
                .help("a place that is new for each run has nothing to update; use --out"));
            }
            if let Some(input) = self.input_inside(update) {
                return Err(Error::new(format!(
                    "the input {input} is inside the updated place {update}"
                ))
                .help("leave that input out, or freeze again with the same --update"));
            }
            for Output { url: output, .. } in &self.outputs {
                if update.contains(output) || output.contains(update) {
                    return Err(Error::new(format!(
                        "the updated place {update} overlaps the output {output}"
                    ))
                    .help("keep one of them only"));
                }
            }
        }
        Ok(())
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

impl<'a> Setting<'a> {
    fn new(role: &'a str, endpoint: Option<&'a str>, places: &'a Places) -> Result<Self> {
        let is_plain = role
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b":/+=,.@_-".contains(&byte));
        let parts = Vec::from_iter(role.split(':'));
        let (partition, account) = match (
            parts.as_slice(),
            account_of(role).filter(|id| is_account_id(id)),
        ) {
            (["arn", partition, "iam", "", _, name], Some(account))
                if is_plain && name.starts_with("role/") && !name.ends_with('/') =>
            {
                (*partition, account)
            }
            _ => {
                return Err(Error::new(format!("{role} is not the ARN of a role"))
                    .help("write arn:aws:iam::ACCOUNT:role/NAME"));
            }
        };
        places.check()?;
        let Places {
            inputs,
            outputs,
            updates,
        } = places;
        Ok(Self {
            role,
            partition,
            account,
            endpoint,
            inputs,
            outputs,
            updates,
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
            statements.extend(
                self.only_through_the_endpoint()
                    .map(|deny| deny.with("Resource", ["*"])),
            );
            document::managed(&or_nothing(statements)).filter(|all| all.len() <= MAX_ROLE_POLICIES)
        })?;
        let (endpoint, endpoint_detail) = narrowest("the endpoint's policy", |detail| {
            let statements = or_nothing(self.grants(Holder::Endpoint, detail, None))
                .into_iter()
                .chain(self.separation(None));
            document::within(
                MAX_ATTACHED,
                &Vec::from_iter(statements.map(|one| one.only_for(self.role))),
            )
        })?;

        let inputs = self.inputs.iter().map(|one| (&one.url, &one.owner));
        let outputs = self.outputs.iter().map(|one| (&one.url, &one.owner));
        let updates = self.updates.iter().map(|one| (&one.url, &one.owner));
        let places = inputs.chain(outputs).chain(updates);
        let mut owners = BTreeMap::new();
        for (url, owner) in
            places.map(|(url, owner)| (url, owner.as_deref().unwrap_or(self.account)))
        {
            if let Some(other) = owners
                .insert(url.bucket.as_str(), owner)
                .filter(|other| *other != owner)
            {
                return Err(Error::new(format!(
                    "{} is said to belong to both {other} and {owner}",
                    url.bucket
                ))
                .help("give all of its places the same expected_owner"));
            }
        }
        let buckets = owners
            .into_iter()
            .map(|(name, owner)| self.bucket_policy(name, owner == self.account));
        let (host, _) = narrowest("the host's policies", |_| document::managed(&self.host()))?;
        Ok(Policies {
            role,
            role_detail,
            endpoint,
            endpoint_detail,
            buckets: buckets.collect::<Result<_>>()?,
            host,
        })
    }

    /// It binds the role whatever other policies that gets, and leaves everyone else as they were, the host too.
    fn bucket_policy(&self, name: &str, is_own: bool) -> Result<BucketPolicy> {
        let whole = [self.bucket_arn(name), self.bucket_arn(name) + "/*"];
        let inputs = Vec::from_iter(
            self.inputs
                .iter()
                .filter(|one| one.url.bucket.as_str() == name),
        );
        let outputs = self
            .outputs
            .iter()
            .filter(|one| one.url.bucket.as_str() == name);
        let reads = Vec::from_iter(inputs.iter().map(|one| self.read_pattern(&one.url)));
        let writes = Vec::from_iter(outputs.map(|one| self.write_pattern(&one.url)));

        let (mut actions, mut denies) = (Vec::new(), Vec::new());
        let listed = inputs
            .iter()
            .filter(|one| one.objects.is_none() && one.url.is_prefix());
        let prefixes = Vec::from_iter(listed.map(|one| document::literal(&one.url.key) + "*"));
        actions.extend((!prefixes.is_empty()).then_some("s3:ListBucket"));
        if !prefixes.is_empty() && prefixes.iter().all(|one| one != "*") {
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
        denies.extend(
            self.only_through_the_endpoint()
                .map(|deny| deny.with("Resource", &whole)),
        );

        let (document, _) = narrowest(&format!("the policy of {name}"), |detail| {
            // Within one account, the role's own policies grant enough.
            let mut statements = if is_own {
                Vec::new()
            } else {
                self.grants(Holder::Bucket, detail, Some(name))
            };
            statements
                .iter_mut()
                .for_each(|one| one.principal = Some(serde_json::json!({"AWS": self.role})));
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

fn narrowest<T>(what: &str, write: impl Fn(Detail) -> Option<T>) -> Result<(T, Detail)> {
    NARROWEST_FIRST
        .into_iter()
        .find_map(|detail| Some((write(detail)?, detail)))
        .ok_or_else(|| {
            Error::new(format!("{what} would be over AWS's limit of size"))
                .help("name fewer places, by their common prefixes")
        })
}

/// A policy needs a statement, and a lock may be empty.
fn or_nothing(mut statements: Vec<Statement>) -> Vec<Statement> {
    let nothing = || {
        Statement::deny("Nothing")
            .with("Action", ["s3:*"])
            .with("Resource", ["*"])
    };
    statements.extend(statements.is_empty().then(nothing));
    statements
}
