//! A made-up account or name is safe only while no policy names one that could be the real one.

use std::collections::{BTreeMap, BTreeSet};

use crate::inventory::{ANY_ACCOUNT, ANY_REGION, GENERATED, Role};
use crate::reason::{Survey, names_in};
use crate::request::{account_of, name_of};
use crate::{Effect, Layer, Policy, Statement, hole};

pub const NEEDS_ACCOUNT: &str =
    "the policies name accounts, and the inputs do not say which is yours; give --account";
const NEEDS_NAME: &str =
    "the policies name roles, and the inputs do not say what this one is called";
const NEEDS_PATH: &str = "the policies name a role by its path; give this one's ARN with --role";
const NEEDS_VALUES: &str = "a name that is not known yet may be one that another policy allows; give --parameter and \
    --account, or audit the deployed account";

/// What some policies name.
#[derive(Debug, Default)]
pub struct Names<'a> {
    has_real_account: bool,
    has_real_role: bool,
    /// The principals that are roles with a path.
    with_path: BTreeSet<&'a str>,
    /// How the resources and prefixes start that have something made up in them, each with its layer.
    made_up: BTreeSet<(u8, &'a str)>,
    /// The same for the others.
    real: BTreeSet<(u8, &'a str)>,
}

impl<'a> Names<'a> {
    /// This part is the same for every subject of an account.
    pub fn in_buckets(buckets: &'a BTreeMap<String, Option<Policy>>) -> Self {
        let mut names = Self::default();
        for (bucket, policy) in buckets {
            let Some(policy) = policy else { continue };
            names.add(Layer::Bucket, policy);
            // A policy that is not known names no resource, and is still about its bucket.
            if policy.has_allow
                && [ANY_ACCOUNT, ANY_REGION, GENERATED]
                    .iter()
                    .any(|one| bucket.contains(one))
            {
                names.made_up.insert((Layer::Bucket as u8, "arn:"));
            }
        }
        names
    }

    fn add(&mut self, layer: Layer, policy: &'a Policy) {
        for statement in &policy.statements {
            for (text, is_arn) in names_in(statement).filter(|(text, _)| !hole::is_in(text)) {
                self.add_principal(text, is_arn);
            }
            self.add_resources(layer, statement);
        }
    }

    fn add_principal(&mut self, text: &'a str, is_arn: bool) {
        let account = if is_arn {
            account_of(text).unwrap_or(text)
        } else {
            text
        };
        let is_of_anyone = text == "*"
            || [":root", ":*", ":role/*"]
                .iter()
                .any(|end| text.ends_with(end));
        self.has_real_account |=
            account != ANY_ACCOUNT && account.contains(|c: char| c.is_ascii_digit());
        self.has_real_role |= is_arn && !is_of_anyone && !text.contains(GENERATED);
        if text
            .split_once(":role/")
            .is_some_and(|(_, rest)| rest.contains('/'))
        {
            self.with_path.insert(text);
        }
    }

    fn add_resources(&mut self, layer: Layer, statement: &'a Statement) {
        // A Deny counts by what it spares.
        let is_deny = statement.effect == Effect::Deny;
        let resources = statement
            .resources
            .iter()
            .filter(|all| all.is_negated == is_deny)
            .flat_map(|all| &all.listed);
        let prefixes = statement
            .conditions
            .iter()
            .filter(|one| one.key == "s3:prefix")
            .flat_map(|one| &one.values);
        let of_s3 = resources.filter(|one| one.text.contains(":::"));
        for text in of_s3.chain(prefixes).map(|one| one.text.as_str()) {
            let bucket = text.find(":::").map_or(0, |at| at + 3);
            let stand_in = [ANY_ACCOUNT, ANY_REGION]
                .iter()
                .filter_map(|one| text.find(one))
                .min();
            if let Some(at) = text.contains(GENERATED).then_some(bucket).or(stand_in) {
                self.made_up
                    .insert((layer as u8, hole::fixed_start(text.split_at(at).0)));
            } else if !["*", "*/*"].contains(&text.split_at(bucket).1) {
                self.real.insert((layer as u8, hole::fixed_start(text)));
            }
        }
    }
}

/// Why the survey may be about other names than the real ones.
pub fn doubt(
    survey: &Survey<'_>,
    role: Option<&Role>,
    in_buckets: &Names<'_>,
) -> Option<&'static str> {
    let mut in_layers = Names::default();
    for (layer, _, policy) in survey.policies.layers() {
        in_layers.add(layer, policy);
    }
    let both = [&in_layers, in_buckets];
    if survey.home.account == ANY_ACCOUNT && both.iter().any(|names| names.has_real_account) {
        return Some(NEEDS_ACCOUNT);
    }
    if survey.roles.iter().any(|arn| arn.contains(GENERATED))
        && both.iter().any(|names| names.has_real_role)
    {
        return Some(NEEDS_NAME);
    }
    if let Some(role) = role.filter(|role| !role.is_path_known) {
        let may_be_it =
            |text: &&str| text.contains(['*', '?']) || name_of(&role.arn) == name_of(text);
        if both
            .iter()
            .flat_map(|names| &names.with_path)
            .any(may_be_it)
        {
            return Some(NEEDS_PATH);
        }
    }
    // One layer may allow a made-up name, and another the real one.
    for (layer, start) in both.iter().flat_map(|names| &names.made_up) {
        let may_meet = |(other, its): &(u8, &str)| {
            other != layer && (its.starts_with(start) || start.starts_with(its))
        };
        if both.iter().flat_map(|names| &names.real).any(may_meet) {
            return Some(NEEDS_VALUES);
        }
    }
    None
}
