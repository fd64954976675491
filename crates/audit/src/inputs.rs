//! What an audit is given, and how that becomes an inventory.

use std::collections::{BTreeMap, HashMap};

use s3diode_types::{Error, Result};

use crate::accounts::{self, Account, Part};
use crate::inventory::{ANY_ACCOUNT, Attached, Endpoint, Inventory, Repeats, policy_in};
use crate::reason::Home;
use crate::workloads::{self, Workload};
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
    /// From finding the files, for the report.
    pub notes: Vec<String>,
    /// The same, where something may have been missed.
    pub doubts: Vec<String>,
}

/// What the inputs say about one account.
#[derive(Debug)]
pub struct World {
    pub inventory: Inventory,
    /// Choosing the subjects takes them.
    pub workloads: Vec<Workload>,
    /// For every audited role.
    pub identity: Vec<Attached>,
    pub boundary: Option<Attached>,
    /// For each level of the organisation. At each, one of the policies has to allow.
    pub scps: Vec<Vec<Policy>>,
    pub rcps: Vec<Policy>,
    pub sibling_rcps: Vec<Policy>,
    pub only_route: bool,
}

impl Inputs {
    /// A world for each account. There is at least one.
    pub(crate) fn read(mut self) -> Result<Vec<World>> {
        let partitions = self.partitions();
        let mut documents = Vec::new();
        for file in std::mem::take(&mut self.files) {
            documents.extend(documents_in(file)?);
        }
        let mut endpoint_policy = self
            .endpoint_policy
            .take()
            .map(only_document_in)
            .transpose()?;
        documents
            .extend(endpoint_policy.take_if(|document| document.get("VpcEndpoints").is_some()));

        let role = self
            .roles
            .iter()
            .find(|role| role.starts_with("arn:"))
            .map(String::as_str);
        let mut inventories = Vec::new();
        for account in accounts::split(&documents, self.account.as_deref(), role)? {
            inventories.push(self.inventory_of(account, &partitions, endpoint_policy.as_ref())?);
        }
        self.check_parameters(&documents)?;
        self.add_buckets(&mut inventories)?;

        let workloads = Vec::from_iter(inventories.iter().map(|one| workloads::all(&one.declared)));

        // Only now is it known which repeated keys were read.
        let repeats = Vec::from_iter(documents.iter().flat_map(Node::repeats_that_matter));
        let mut organization_policies = HashMap::new();
        for inventory in &inventories {
            organization_policies.extend(inventory.organization.policies().clone());
        }
        let mut worlds = Vec::new();
        for (mut inventory, workloads) in inventories.into_iter().zip(workloads) {
            inventory
                .doubts
                .extend(repeats.iter().chain(&self.doubts).cloned());
            inventory.notes.extend(self.notes.iter().cloned());
            inventory
                .organization
                .learn_policies_from(&organization_policies);
            worlds.push(self.world_of(inventory, workloads)?);
        }
        Ok(worlds)
    }

    /// Those whose buckets the files name.
    fn partitions(&self) -> Vec<&'static str> {
        let mut files = Vec::from_iter(
            [&self.files, &self.identity, &self.scps, &self.rcps]
                .into_iter()
                .flatten(),
        );
        files.extend(&self.endpoint_policy);
        files.extend(self.bucket_policies.iter().map(|(_, file)| file));
        let is_named = |partition: &&str| {
            let start = format!("arn:{partition}:s3");
            files.iter().any(|file| file.text.contains(&start))
        };
        PARTITIONS.into_iter().filter(is_named).collect()
    }

    fn inventory_of(
        &self,
        account: Account<'_>,
        partitions: &[&str],
        endpoint_policy: Option<&Node>,
    ) -> Result<Inventory> {
        let partition = account.arn.as_deref().and_then(|arn| arn.split(':').nth(1));
        let mut inventory = Inventory::new(Home {
            partition: partition
                .or(partitions.first().copied())
                .unwrap_or("aws")
                .to_owned(),
            account: account.id.unwrap_or_else(|| ANY_ACCOUNT.to_owned()),
            org: self.org.clone(),
        });
        inventory.doubts = account.doubts;
        if partition.is_none() && partitions.len() > 1 {
            let doubt = "the policies name several partitions; give the role's ARN with --role";
            inventory.doubts.insert(doubt.to_owned());
        }
        if let Some(document) = endpoint_policy {
            let endpoint = Endpoint::of_policy(policy_in(document)?)?;
            inventory.network.endpoints.push(Endpoint {
                id: self.endpoint_id.clone(),
                ..endpoint
            });
        }
        let mut documents = Vec::new();
        for part in &account.parts {
            if let Part::Document(document) = part {
                documents.push(*document);
            }
        }
        inventory.learn_exports(&documents, &self.parameters);
        let mut repeats = Repeats::default();
        for part in account.parts {
            match part {
                Part::Document(document) => {
                    inventory.read(document, &self.parameters, &mut repeats)?
                }
                Part::Answer(answer) => inventory.read_answer(answer, &mut repeats)?,
            }
        }
        if let Some(id) = &inventory.organization.id {
            inventory.home.org = Some(id.clone());
        }
        if !inventory.collected_regions.is_empty() {
            let regions = Vec::from_iter(inventory.collected_regions.iter().cloned()).join(", ");
            inventory.notes.insert(format!(
                "the collection covers {} in {regions}; of other places where code runs, such as EKS, Batch and \
                 Glue, it shows only the roles",
                inventory.home.account
            ));
        }
        Ok(inventory)
    }

    fn check_parameters(&self, documents: &[Node]) -> Result<()> {
        for name in self
            .parameters
            .keys()
            .filter(|name| !name.starts_with("AWS::"))
        {
            if documents
                .iter()
                .all(|document| document.at(&["Parameters", name]).is_none())
            {
                return Err(Error::new(format!("no template has the parameter {name}"))
                    .help("check its spelling"));
            }
        }
        Ok(())
    }

    fn add_buckets(&self, inventories: &mut [Inventory]) -> Result<()> {
        for (bucket, file) in &self.bucket_policies {
            let document = only_document_in(file.clone())?;
            let policy = Policy::read(policy_in(&document)?)?.attached_as(Layer::Bucket)?;
            self.owner_of(bucket, inventories)?.add_bucket_policy(
                bucket,
                &document.origin,
                policy,
            )?;
        }
        for bucket in &self.own_buckets {
            self.owner_of(bucket, inventories)?
                .buckets
                .entry(bucket.clone())
                .or_default();
        }
        Ok(())
    }

    /// The account of a bucket that a flag names.
    fn owner_of<'a>(
        &self,
        bucket: &str,
        inventories: &'a mut [Inventory],
    ) -> Result<&'a mut Inventory> {
        let listing = inventories
            .iter()
            .position(|one| one.buckets.contains_key(bucket));
        let given = inventories
            .iter()
            .position(|one| self.account.as_ref() == Some(&one.home.account));
        let only = (inventories.len() == 1).then_some(0);
        listing
            .or(given)
            .or(only)
            .and_then(|index| inventories.get_mut(index))
            .ok_or_else(|| {
                Error::new(format!(
                    "the inputs are of several accounts, and do not show which owns {bucket}"
                ))
                .help("name it with --account")
            })
    }

    fn world_of(&self, mut inventory: Inventory, workloads: Vec<Workload>) -> Result<World> {
        let attached = |file: &File| Attached::inline(policy_in(&only_document_in(file.clone())?)?);
        let mut scps = inventory.organization.scps()?;
        let mut rcps = inventory.organization.rcps()?;
        if inventory.organization.is_management_account() {
            let account = &inventory.home.account;
            inventory.notes.insert(format!(
                "{account} manages the organisation, so no SCP or RCP binds it"
            ));
        } else {
            let mut level = policies_in(&self.scps, Layer::Scp)?;
            // Those that only deny stand beside FullAWSAccess.
            if !level.iter().any(|policy| policy.has_allow) {
                level.push(Policy::open(None));
            }
            scps.push(level);
            rcps.extend(policies_in(&self.rcps, Layer::Rcp)?);
        }
        let elsewhere = "an RCP need not be attached above every account, and never binds the management account";
        Ok(World {
            inventory,
            workloads,
            identity: self.identity.iter().map(attached).collect::<Result<_>>()?,
            boundary: self.boundary.as_ref().map(attached).transpose()?,
            scps,
            sibling_rcps: rcps
                .iter()
                .map(|policy| policy.clone().doubted(elsewhere))
                .collect(),
            rcps,
            only_route: self.only_route,
        })
    }
}

fn policies_in(files: &[File], layer: Layer) -> Result<Vec<Policy>> {
    let mut policies = Vec::new();
    for file in files {
        policies
            .push(Policy::read(policy_in(&only_document_in(file.clone())?)?)?.attached_as(layer)?);
    }
    Ok(policies)
}

/// There is at least one.
fn documents_in(File { name, text }: File) -> Result<Vec<Node>> {
    let documents = Node::all_in(&name, text)?;
    if documents.is_empty() {
        return Err(Error::new(format!("{name}:1: the file is empty"))
            .help("check the command that wrote it"));
    }
    Ok(documents)
}

fn only_document_in(file: File) -> Result<Node> {
    let mut documents = documents_in(file)?;
    match documents.get(1) {
        Some(second) => Err(second.error(
            "a second document starts here",
            "give each in a file of its own",
        )),
        None => Ok(documents.swap_remove(0)),
    }
}
