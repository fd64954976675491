//! What an audit is given, and how that becomes an inventory.

use std::collections::{BTreeMap, HashMap};

use s3diode_types::{Error, Result};

use crate::accounts::{self, Account, Part};
use crate::inventory::{ANY_ACCOUNT, Attached, Endpoint, Inventory, Repeats, policy_in};
use crate::reason::Home;
use crate::wording::comma_separated;
use crate::workloads::{self, Workload};
use crate::{Layer, Node, Policy};

const PARTITIONS: [&str; 4] = ["aws", "aws-cn", "aws-us-gov", "aws-eusc"];

/// The contents of a file, with the name by which a report refers to it.
#[derive(Clone, Debug)]
pub struct File {
    pub name: String,
    pub text: String,
}

/// The files and the options of one audit.
#[derive(Debug, Default)]
pub struct Inputs {
    /// The format of each file is recognised by its content.
    pub files: Vec<File>,
    /// The only roles to audit, each by its ARN, its name or its label in a template.
    pub roles: Vec<String>,
    pub all_roles: bool,
    pub identity: Vec<File>,
    pub boundary: Option<File>,
    pub scps: Vec<File>,
    pub rcps: Vec<File>,
    /// Each policy with the name of its bucket.
    pub bucket_policies: Vec<(String, File)>,
    pub endpoint_policy: Option<File>,
    /// The id of the endpoint that has `endpoint_policy`.
    pub endpoint_id: Option<String>,
    /// The user vouches that the inputs show every way to S3.
    pub only_route: bool,
    pub account: Option<String>,
    pub org: Option<String>,
    pub own_buckets: Vec<String>,
    /// The values of CloudFormation parameters, by name.
    pub parameters: BTreeMap<String, String>,
    /// Notes for the report about how the files were found.
    pub notes: Vec<String>,
    /// Why the search for the files may have missed something.
    pub doubts: Vec<String>,
}

/// What the inputs say about one account.
#[derive(Debug)]
pub struct AccountModel {
    pub inventory: Inventory,
    /// [`crate::subjects::choose`] takes these, and leaves the list empty.
    pub workloads: Vec<Workload>,
    /// The policies of `--identity`, which every audited role has.
    pub identity: Vec<Attached>,
    pub boundary: Option<Attached>,
    /// The SCPs of each level of the organisation. At each level, some policy has to allow.
    pub scps: Vec<Vec<Policy>>,
    pub rcps: Vec<Policy>,
    /// The RCPs as they apply to the organisation's other accounts, where they may not be in force.
    pub sibling_rcps: Vec<Policy>,
    pub only_route: bool,
}

impl AccountModel {
    /// The SCPs in the form that [`crate::Policies`] takes.
    pub fn scp_levels(&self) -> Vec<Vec<&Policy>> {
        self.scps
            .iter()
            .map(|level| level.iter().collect())
            .collect()
    }
}

impl Inputs {
    /// Builds a model of each account in the inputs. There is at least one account.
    pub(crate) fn read(mut self) -> Result<Vec<AccountModel>> {
        let partitions = self.partitions();
        let mut documents = Vec::new();
        for file in std::mem::take(&mut self.files) {
            documents.extend(documents_in(file)?);
        }
        let mut endpoint_policy = None;
        if let Some(file) = self.endpoint_policy.take() {
            let document = only_document_in(file)?;
            // The output of describe-vpc-endpoints describes whole endpoints, as other inputs do.
            if document.get("VpcEndpoints").is_some() {
                documents.push(document);
            } else {
                endpoint_policy = Some(document);
            }
        }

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

        let workloads = Vec::from_iter(
            inventories
                .iter()
                .map(|inventory| workloads::all(&inventory.declared)),
        );

        // Only now is it known which repeated keys were read.
        let repeats = Vec::from_iter(documents.iter().flat_map(Node::repeats_that_matter));
        let mut organization_policies = HashMap::new();
        for inventory in &inventories {
            organization_policies.extend(inventory.organization.policies().clone());
        }
        let mut models = Vec::new();
        for (mut inventory, workloads) in inventories.into_iter().zip(workloads) {
            inventory
                .doubts
                .extend(repeats.iter().chain(&self.doubts).cloned());
            inventory.notes.extend(self.notes.iter().cloned());
            inventory
                .organization
                .learn_policies_from(&organization_policies);
            models.push(self.model_of(inventory, workloads)?);
        }
        Ok(models)
    }

    /// The partitions whose buckets the files name.
    fn partitions(&self) -> Vec<&'static str> {
        let mut files = Vec::new();
        for list in [&self.files, &self.identity, &self.scps, &self.rcps] {
            files.extend(list);
        }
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
        self.read_parts(account.parts, &mut inventory)?;
        if let Some(id) = &inventory.organization.id {
            inventory.home.org = Some(id.clone());
        }
        if !inventory.collected_regions.is_empty() {
            let regions = comma_separated(&inventory.collected_regions);
            inventory.notes.insert(format!(
                "the collection covers {} in {regions}; of other workloads, such as EKS, Batch and \
                 Glue, it shows only the roles",
                inventory.home.account
            ));
        }
        Ok(inventory)
    }

    /// Adds the documents and the collected answers of one account to its inventory.
    fn read_parts(&self, parts: Vec<Part<'_>>, inventory: &mut Inventory) -> Result<()> {
        let mut documents = Vec::new();
        for part in &parts {
            if let Part::Document(document) = part {
                documents.push(*document);
            }
        }
        inventory.learn_exports(&documents, &self.parameters);
        let mut repeats = Repeats::default();
        for part in parts {
            match part {
                Part::Document(document) => {
                    inventory.read(document, &self.parameters, &mut repeats)?
                }
                Part::Answer(answer) => inventory.read_answer(answer, &mut repeats)?,
            }
        }
        Ok(())
    }

    /// Refuses a `--parameter` that no template declares, since it is probably misspelt.
    fn check_parameters(&self, documents: &[Node]) -> Result<()> {
        for name in self.parameters.keys() {
            let is_pseudo_parameter = name.starts_with("AWS::");
            let declares = |document: &Node| document.at(&["Parameters", name]).is_some();
            if !is_pseudo_parameter && !documents.iter().any(declares) {
                let message = format!("no template has the parameter {name}");
                return Err(Error::invalid(message).help("check its spelling"));
            }
        }
        Ok(())
    }

    /// Adds the buckets of `--bucket-policy` and `--own-bucket`.
    fn add_buckets(&self, inventories: &mut [Inventory]) -> Result<()> {
        for (bucket, file) in &self.bucket_policies {
            let document = only_document_in(file.clone())?;
            let policy = Policy::read(policy_in(&document)?)?.attached_as(Layer::Bucket)?;
            let owner = self.owner_of(bucket, inventories)?;
            owner.add_bucket_policy(bucket, &document.origin, policy)?;
        }
        for bucket in &self.own_buckets {
            let owner = self.owner_of(bucket, inventories)?;
            owner.buckets.entry(bucket.clone()).or_default();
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
            .position(|inventory| inventory.buckets.contains_key(bucket));
        let given = inventories
            .iter()
            .position(|inventory| self.account.as_ref() == Some(&inventory.home.account));
        let index = if inventories.len() == 1 {
            Some(0)
        } else {
            listing.or(given)
        };
        let Some(owner) = index.and_then(|index| inventories.get_mut(index)) else {
            let message =
                format!("the inputs are of several accounts, and do not show which owns {bucket}");
            return Err(Error::invalid(message).help("name it with --account"));
        };
        Ok(owner)
    }

    fn model_of(&self, mut inventory: Inventory, workloads: Vec<Workload>) -> Result<AccountModel> {
        let mut scps = inventory.organization.scps()?;
        let mut rcps = inventory.organization.rcps()?;
        if inventory.organization.is_management_account() {
            let account = &inventory.home.account;
            inventory.notes.insert(format!(
                "{account} manages the organisation, so no SCP or RCP binds it"
            ));
        } else {
            let mut level = policies_in(&self.scps, Layer::Scp)?;
            // SCPs that only deny are taken to be attached beside FullAWSAccess.
            if !level.iter().any(|policy| policy.has_allow) {
                level.push(Policy::open(None));
            }
            scps.push(level);
            rcps.extend(policies_in(&self.rcps, Layer::Rcp)?);
        }
        let elsewhere = "an RCP need not be attached above every account, and never binds the management account";
        Ok(AccountModel {
            inventory,
            workloads,
            identity: self
                .identity
                .iter()
                .map(identity_policy_in)
                .collect::<Result<_>>()?,
            boundary: self.boundary.as_ref().map(identity_policy_in).transpose()?,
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
        let document = only_document_in(file.clone())?;
        policies.push(Policy::read(policy_in(&document)?)?.attached_as(layer)?);
    }
    Ok(policies)
}

fn identity_policy_in(file: &File) -> Result<Attached> {
    let document = only_document_in(file.clone())?;
    Attached::inline(policy_in(&document)?)
}

/// Returns at least one document.
fn documents_in(File { name, text }: File) -> Result<Vec<Node>> {
    let documents = Node::all_in(&name, text)?;
    if documents.is_empty() {
        return Err(Error::invalid(format!("{name}:1: the file is empty"))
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
