//! What `s3diode collect` writes: the answers of many calls, each with its account and region.

use std::collections::{BTreeMap, HashMap};

use s3diode_types::{Result, is_account_id};

use super::{Inventory, Repeats, aws_cli};
use crate::{Layer, Node, Policy};

const COLLECT_AGAIN: &str = "run `s3diode collect` again";

/// The answer to one call.
#[derive(Clone, Copy, Debug)]
pub struct Answer<'a> {
    pub account: &'a str,
    /// `None` for a global service.
    pub region: Option<&'a str>,
    collected_at: Option<&'a str>,
    service: &'a str,
    command: &'a str,
    node: &'a Node,
}

/// What the organisation puts above one account.
#[derive(Debug, Default)]
pub struct Organization {
    pub id: Option<String>,
    is_management_account: bool,
    /// A call failed, so a level or a policy may be missing.
    is_incomplete: bool,
    /// The ids of the SCPs of each level, by the id of the level.
    levels: BTreeMap<String, Vec<String>>,
    rcps: Vec<String>,
    /// The documents of the SCPs and RCPs, by their ids.
    policies: HashMap<String, Policy>,
}

pub fn recognises(document: &Node) -> bool {
    document.text_of("kind") == Some("collection")
}

/// `None` for a document that is no collection.
pub fn answers_in(document: &Node) -> Result<Option<Vec<Answer<'_>>>> {
    if !recognises(document) {
        return Ok(None);
    }
    if document.text_of("version") != Some("1") {
        return Err(document.error("this collection is not of version 1", COLLECT_AGAIN));
    }
    let mut answers = Vec::new();
    for node in document.required("answers")?.items() {
        let account = node.required_text("account")?;
        if !is_account_id(account) {
            return Err(node.error(
                "this answer's account does not have 12 digits",
                COLLECT_AGAIN,
            ));
        }
        answers.push(Answer {
            account,
            region: node.text_of("region"),
            collected_at: document.text_of("collected_at"),
            service: node.required_text("service")?,
            command: node.required_text("command")?,
            node,
        });
    }
    Ok(Some(answers))
}

impl<'a> Answer<'a> {
    /// An ARN that shows the partition.
    pub fn arn(&self) -> Option<String> {
        aws_cli::arn_in(self.node.get("output")?)
    }

    fn parameter(&self, name: &str) -> Option<&'a str> {
        self.node.get("parameters")?.text_of(name)
    }

    /// The call in words, for a message.
    fn call(&self) -> String {
        let mut call = format!("{} {}", self.service, self.command);
        if let Some(bucket) = self.parameter("Bucket") {
            call += &format!(" of {bucket}");
        }
        call += &format!(" for {}", self.account);
        if let Some(region) = self.region {
            call += &format!(" in {region}");
        }
        call
    }
}

impl Inventory {
    pub fn read_answer<'a>(&mut self, answer: Answer<'a>, repeats: &mut Repeats<'a>) -> Result<()> {
        // With two collections of one account, a Deny that has since been removed would still
        // count.
        if let Some(time) = answer.collected_at
            && self.collected_at.get_or_insert_with(|| time.to_owned()) != time
        {
            self.doubts.insert(format!(
                "the inputs have collections of {} from different times; give only the latest",
                answer.account
            ));
        }
        // Trails are for `s3diode detect`.
        if answer.service == "cloudtrail" {
            return Ok(());
        }
        if let Some(error) = answer.node.get("error") {
            let failure = format!(
                "{} failed: {}",
                answer.call(),
                error.text().unwrap_or_default()
            );
            if answer.service == "organizations" {
                // Most accounts may not read the organisation's policies. Those policies only
                // restrict, so an audit without them errs on the safe side.
                self.organization.is_incomplete = true;
                self.notes.insert(format!(
                    "no SCP or RCP of the collection was applied, since {failure}"
                ));
            } else {
                self.doubts
                    .insert(format!("the collection is incomplete: {failure}"));
            }
            return Ok(());
        }
        let output = answer.node.required("output")?;
        self.collected_regions
            .extend(answer.region.map(str::to_owned));
        if answer.service == "organizations" {
            return self.organization.read(answer, output);
        }
        if aws_cli::recognises(output) {
            let call = aws_cli::Call {
                region: answer.region,
                parameters: answer.node.get("parameters"),
            };
            return aws_cli::read(self, output, call, repeats);
        }
        let is_empty = output.is_map() && output.entries().is_empty();
        let describes_nothing =
            ["describe-regions", "get-caller-identity"].contains(&answer.command);
        if !describes_nothing && !is_empty {
            self.doubts.insert(format!(
                "the audit cannot read the collection's answer to {}",
                answer.call()
            ));
        }
        Ok(())
    }
}

impl Organization {
    fn read(&mut self, answer: Answer<'_>, output: &Node) -> Result<()> {
        match answer.command {
            "describe-organization" => {
                let organization = output.required("Organization")?;
                self.id = organization.text_of("Id").map(str::to_owned);
                self.is_management_account =
                    organization.text_of("MasterAccountId") == Some(answer.account);
            }
            "list-policies-for-target" => {
                let mut ids = Vec::new();
                for summary in output.list("Policies") {
                    ids.push(summary.required_text("Id")?.to_owned());
                }
                match (answer.parameter("Filter"), answer.parameter("TargetId")) {
                    (Some("SERVICE_CONTROL_POLICY"), Some(level)) => {
                        self.levels.entry(level.to_owned()).or_default().extend(ids);
                    }
                    (Some("RESOURCE_CONTROL_POLICY"), _) => self.rcps.extend(ids),
                    _ => {}
                }
                self.is_incomplete |= output.text_of("NextToken").is_some();
            }
            "describe-policy" => {
                let policy = output.required("Policy")?;
                let id = policy.required("PolicySummary")?.required_text("Id")?;
                self.policies
                    .insert(id.to_owned(), Policy::read(policy.required("Content")?)?);
            }
            _ => {}
        }
        Ok(())
    }

    /// A collection describes a policy once, though it may bind several accounts.
    pub fn learn_policies_from(&mut self, other: &HashMap<String, Policy>) {
        for id in self.levels.values().flatten().chain(&self.rcps) {
            if let Some(policy) = other.get(id) {
                self.policies
                    .entry(id.clone())
                    .or_insert_with(|| policy.clone());
            }
        }
    }

    pub fn policies(&self) -> &HashMap<String, Policy> {
        &self.policies
    }

    /// The SCPs of each level. A policy that is not in the inputs may allow anything.
    pub fn scps(&self) -> Result<Vec<Vec<Policy>>> {
        let mut levels = Vec::new();
        if !self.binds() {
            return Ok(levels);
        }
        // Where SCPs are enabled, every level has at least one.
        for ids in self.levels.values().filter(|ids| !ids.is_empty()) {
            let mut level = Vec::new();
            for id in ids {
                level.push(match self.policies.get(id) {
                    Some(policy) => policy.clone().attached_as(Layer::Scp)?,
                    None => Policy::open(None),
                });
            }
            levels.push(level);
        }
        Ok(levels)
    }

    pub fn rcps(&self) -> Result<Vec<Policy>> {
        if !self.binds() {
            return Ok(Vec::new());
        }
        let known = self.rcps.iter().filter_map(|id| self.policies.get(id));
        // RCPFullAWSAccess, which AWS attaches everywhere, is the only one that allows.
        known
            .filter(|policy| !policy.has_allow)
            .map(|policy| policy.clone().attached_as(Layer::Rcp))
            .collect()
    }

    /// Neither kind of policy binds the organisation's management account.
    pub fn is_management_account(&self) -> bool {
        self.is_management_account
    }

    fn binds(&self) -> bool {
        !self.is_management_account && !self.is_incomplete
    }
}
