//! What an audit is given, and how that becomes an inventory.

use std::collections::BTreeMap;

use s3diode_types::{Error, Result, is_account_id};

use crate::inventory::{ANY_ACCOUNT, Attached, Endpoint, Inventory, policy_in};
use crate::reason::Home;
use crate::request::account_of;
use crate::{Layer, Node, Policy};

const PARTITIONS: [&str; 4] = ["aws", "aws-cn", "aws-us-gov", "aws-eusc"];

#[derive(Clone, Debug)]
pub struct File {
    pub name: String,
    pub text: String,
}

#[derive(Debug, Default)]
pub struct Inputs {
    /// Each is recognised by its content.
    pub files: Vec<File>,
    /// ARNs, names, or what a template calls them.
    pub roles: Vec<String>,
    pub all_roles: bool,
    pub identity: Vec<File>,
    pub boundary: Option<File>,
    pub scps: Vec<File>,
    pub rcps: Vec<File>,
    pub bucket_policies: Vec<(String, File)>,
    pub endpoint_policy: Option<File>,
    /// The id of that endpoint.
    pub endpoint_id: Option<String>,
    pub only_route: bool,
    pub account: Option<String>,
    pub org: Option<String>,
    pub own_buckets: Vec<String>,
    pub parameters: BTreeMap<String, String>,
}

/// The inputs, read.
#[derive(Debug)]
pub struct World {
    pub inventory: Inventory,
    /// For every audited role.
    pub identity: Vec<Attached>,
    pub boundary: Option<Attached>,
    /// They count as one level, where any of them can allow.
    pub scps: Vec<Policy>,
    pub rcps: Vec<Policy>,
    pub sibling_rcps: Vec<Policy>,
    pub only_route: bool,
}

impl Inputs {
    pub(crate) fn read(self) -> Result<World> {
        let flagged =
            [&self.identity, &self.scps, &self.rcps].into_iter().flatten().chain(&self.endpoint_policy);
        let all = Vec::from_iter(
            self.files.iter().chain(flagged).chain(self.bucket_policies.iter().map(|(_, file)| file)),
        );
        let is_named =
            |partition: &&str| all.iter().any(|file| file.text.contains(&format!("arn:{partition}:s3")));
        let partitions = Vec::from_iter(PARTITIONS.into_iter().filter(is_named));

        let mut documents = self
            .files
            .into_iter()
            .map(documents_in)
            .collect::<Result<Vec<_>>>()?
            .into_iter()
            .flatten()
            .collect::<Vec<_>>();
        let of_role = self.roles.iter().find(|role| role.starts_with("arn:")).cloned();
        let arn = of_role.or_else(|| documents.iter().find_map(Inventory::arn_in));
        let of_arn = arn.as_deref().and_then(account_of).filter(|account| is_account_id(account));
        let account = match (self.account.as_deref(), of_arn) {
            (Some(given), Some(found)) if given != found => {
                let help = "leave --account out, or audit each account by itself";
                return Err(
                    Error::new(format!("--account is {given}, and the inputs are of {found}")).help(help)
                );
            }
            (given, found) => given.or(found).unwrap_or(ANY_ACCOUNT).to_owned(),
        };
        let partition = arn.as_deref().and_then(|arn| arn.split(':').nth(1)).or(partitions.first().copied());
        let home = Home { partition: partition.unwrap_or("aws").to_owned(), account, org: self.org };
        let mut inventory = Inventory::new(home);
        if arn.is_none() && partitions.len() > 1 {
            inventory
                .doubts
                .insert("the policies name several partitions; give the role's ARN with --role".to_owned());
        }

        if let Some(document) = self.endpoint_policy.map(only_document_in).transpose()? {
            match document.get("VpcEndpoints") {
                Some(_) => documents.push(document),
                None => inventory
                    .network
                    .endpoints
                    .push(Endpoint { id: self.endpoint_id, ..Endpoint::of_policy(policy_in(&document)?)? }),
            }
        }
        documents.iter().try_for_each(|document| inventory.read(document, &self.parameters))?;
        let is_declared = |name: &&String| {
            name.starts_with("AWS::") || documents.iter().any(|one| one.at(&["Parameters", name]).is_some())
        };
        if let Some(name) = self.parameters.keys().find(|name| !is_declared(name)) {
            return Err(
                Error::new(format!("no template has the parameter {name}")).help("check its spelling")
            );
        }
        for (bucket, file) in self.bucket_policies {
            let document = only_document_in(file)?;
            let policy = Policy::read(policy_in(&document)?)?.attached_as(Layer::Bucket)?;
            inventory.add_bucket_policy(&bucket, &document.origin, policy)?;
        }
        for bucket in self.own_buckets {
            inventory.buckets.entry(bucket).or_default();
        }

        let attached = |file| Attached::inline(policy_in(&only_document_in(file)?)?);
        let layer = |files: Vec<File>, layer| {
            let read = |file| Policy::read(policy_in(&only_document_in(file)?)?)?.attached_as(layer);
            files.into_iter().map(read).collect::<Result<Vec<_>>>()
        };
        let (mut scps, rcps) = (layer(self.scps, Layer::Scp)?, layer(self.rcps, Layer::Rcp)?);
        // Those that only deny stand beside FullAWSAccess.
        if !scps.iter().any(|policy| policy.has_allow) {
            scps.push(Policy::open(None));
        }
        let elsewhere =
            "an RCP need not be attached above every account, and never binds the management account";
        Ok(World {
            inventory,
            identity: self.identity.into_iter().map(attached).collect::<Result<_>>()?,
            boundary: self.boundary.map(attached).transpose()?,
            scps,
            sibling_rcps: rcps.iter().map(|policy| policy.clone().doubted(elsewhere)).collect(),
            rcps,
            only_route: self.only_route,
        })
    }
}

/// There is at least one.
fn documents_in(File { name, text }: File) -> Result<Vec<Node>> {
    let documents = Node::all_in(&name, text)?;
    if documents.is_empty() {
        return Err(
            Error::new(format!("{name}:1: the file is empty")).help("check the command that wrote it")
        );
    }
    Ok(documents)
}

fn only_document_in(file: File) -> Result<Node> {
    let mut documents = documents_in(file)?;
    match documents.get(1) {
        Some(second) => Err(second.error("a second document starts here", "give each in a file of its own")),
        None => Ok(documents.swap_remove(0)),
    }
}
