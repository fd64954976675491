//! Finds the cases in which a made-up name could change the verdict.
//!
//! Where the inputs lack an account, a region or a name, the audit makes up a stand-in. That is
//! safe only while no policy names something that could be the real value.

use std::collections::{BTreeMap, BTreeSet};

use crate::inventory::{ANY_ACCOUNT, ANY_REGION, GENERATED, Role, has_stand_in};
use crate::reason::{PartyName, Survey, names_in};
use crate::request::name_of;
use crate::{Effect, Layer, Policy, Statement, hole};

/// What the inputs lack, and a policy may be naming.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lack {
    Account,
    RoleName,
    RolePath,
    /// The name of a bucket or a prefix.
    ResourceName,
}

impl Lack {
    /// The doubt for the report.
    pub fn doubt(self) -> &'static str {
        match self {
            Self::Account => {
                "the policies name accounts, and the inputs do not say which is yours; give --account"
            }
            Self::RoleName => {
                "the policies name roles, and the inputs do not say what this one is called"
            }
            Self::RolePath => {
                "the policies name a role by its path; give this one's ARN with --role"
            }
            Self::ResourceName => {
                "a name that is not known yet may be one that another policy allows; give --parameter and --account, or audit the deployed account"
            }
        }
    }
}

/// The fixed start of a resource or a prefix that a policy of some layer names.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Start<'a> {
    layer: Layer,
    text: &'a str,
}

/// What some policies name.
#[derive(Debug, Default)]
pub struct Names<'a> {
    has_real_account: bool,
    has_real_role: bool,
    /// The principals that are roles with a path.
    with_path: BTreeSet<&'a str>,
    /// The resources and prefixes that contain a stand-in.
    made_up: BTreeSet<Start<'a>>,
    /// The resources and prefixes that contain no stand-in.
    real: BTreeSet<Start<'a>>,
}

impl<'a> Names<'a> {
    /// What the buckets' policies name, which is the same for every subject of an account.
    pub fn in_buckets(buckets: &'a BTreeMap<String, Option<Policy>>) -> Self {
        let mut names = Self::default();
        for (bucket, policy) in buckets {
            let Some(policy) = policy else { continue };
            names.add(Layer::Bucket, policy);
            // A policy that is not known names no resource, and is still about its bucket.
            if policy.has_allow && has_stand_in(bucket) {
                names.made_up.insert(Start {
                    layer: Layer::Bucket,
                    text: "arn:",
                });
            }
        }
        names
    }

    fn add(&mut self, layer: Layer, policy: &'a Policy) {
        for statement in &policy.statements {
            for name in names_in(statement) {
                if !hole::is_in(name.text) {
                    self.add_principal(name);
                }
            }
            self.add_resources(layer, statement);
        }
    }

    fn add_principal(&mut self, name: PartyName<'a>) {
        let PartyName { text, is_arn } = name;
        let account = name.account();
        let is_of_anyone = text == "*"
            || [":root", ":*", ":role/*"]
                .iter()
                .any(|end| text.ends_with(end));
        self.has_real_account |= account != ANY_ACCOUNT
            && account.contains(|character: char| character.is_ascii_digit());
        self.has_real_role |= is_arn && !is_of_anyone && !text.contains(GENERATED);
        if text
            .split_once(":role/")
            .is_some_and(|(_, rest)| rest.contains('/'))
        {
            self.with_path.insert(text);
        }
    }

    fn add_resources(&mut self, layer: Layer, statement: &'a Statement) {
        // A Deny lets through only the resources that it exempts with `NotResource`.
        let is_deny = statement.effect == Effect::Deny;
        if let Some(resources) = &statement.resources
            && resources.is_negated == is_deny
        {
            for resource in &resources.listed {
                if resource.text.contains(":::") {
                    self.add_resource(layer, &resource.text);
                }
            }
        }
        for condition in &statement.conditions {
            if condition.key == "s3:prefix" {
                for prefix in &condition.values {
                    self.add_resource(layer, &prefix.text);
                }
            }
        }
    }

    /// `text` is an S3 ARN or a prefix.
    fn add_resource(&mut self, layer: Layer, text: &'a str) {
        let bucket_offset = text.find(":::").map_or(0, |offset| offset + 3);
        let stand_in_offset = if text.contains(GENERATED) {
            // `GENERATED` ends a made-up name, so all that follows the ARN's colons may be made up.
            Some(bucket_offset)
        } else {
            [ANY_ACCOUNT, ANY_REGION]
                .iter()
                .filter_map(|stand_in| text.find(stand_in))
                .min()
        };
        let (_, path) = text.split_at(bucket_offset);
        if let Some(offset) = stand_in_offset {
            let (before, _) = text.split_at(offset);
            self.made_up.insert(Start {
                layer,
                text: hole::fixed_start(before),
            });
        } else if !["*", "*/*"].contains(&path) {
            self.real.insert(Start {
                layer,
                text: hole::fixed_start(text),
            });
        }
    }
}

/// What the inputs lack, if the survey may therefore be about other names than the real ones.
pub fn lack(survey: &Survey<'_>, role: Option<&Role>, in_buckets: &Names<'_>) -> Option<Lack> {
    let mut in_layers = Names::default();
    for layered in survey.policies.layers() {
        in_layers.add(layered.layer, layered.policy);
    }
    let both = [&in_layers, in_buckets];
    if survey.home.account == ANY_ACCOUNT && both.iter().any(|names| names.has_real_account) {
        return Some(Lack::Account);
    }
    let has_made_up_role = survey.roles.iter().any(|arn| arn.contains(GENERATED));
    if has_made_up_role && both.iter().any(|names| names.has_real_role) {
        return Some(Lack::RoleName);
    }
    if let Some(role) = role
        && !role.is_path_known
    {
        for principal in both.iter().flat_map(|names| &names.with_path) {
            if principal.contains(['*', '?']) || name_of(&role.arn) == name_of(principal) {
                return Some(Lack::RolePath);
            }
        }
    }
    // One layer may allow a resource by its made-up name, and another by its real name.
    for made_up in both.iter().flat_map(|names| &names.made_up) {
        for real in both.iter().flat_map(|names| &names.real) {
            if real.layer != made_up.layer
                && (real.text.starts_with(made_up.text) || made_up.text.starts_with(real.text))
            {
                return Some(Lack::ResourceName);
            }
        }
    }
    None
}
