//! A made-up account or name is safe only while no policy names one that could be the real one.

use crate::inventory::{ANY_ACCOUNT, ANY_REGION, GENERATED, Role};
use crate::reason::{Survey, names_in};
use crate::request::{account_of, name_of};
use crate::{Effect, Layer, Policy, hole};

/// Why the survey may be about other names than the real ones.
pub fn doubt(survey: &Survey<'_>, role: Option<&Role>) -> Option<&'static str> {
    let has_guessed_path = role.is_some_and(|role| !role.is_path_known);
    let is_name_made_up = survey.roles.iter().any(|arn| arn.contains(GENERATED));
    let is_account_made_up = survey.home.account == ANY_ACCOUNT;
    let policies = || {
        let buckets = survey.own_buckets.values().flatten().map(|policy| (Layer::Bucket, policy));
        survey.policies.layers().map(|(layer, _, policy)| (layer, policy)).chain(buckets)
    };
    let names = policies().flat_map(|(_, policy)| &policy.statements).flat_map(names_in);
    let mut names = names.filter(|(text, _)| !hole::is_in(text));
    let of_principal = |(text, is_arn): (&str, bool)| {
        let account = if is_arn { account_of(text).unwrap_or(text) } else { text };
        let is_of_anyone = text == "*" || [":root", ":*", ":role/*"].iter().any(|end| text.ends_with(end));
        let has_path = text.split_once(":role/").is_some_and(|(_, rest)| rest.contains('/'));
        let may_be_role =
            text.contains(['*', '?']) || role.is_some_and(|role| name_of(&role.arn) == name_of(text));
        if is_account_made_up && account != ANY_ACCOUNT && account.contains(|c: char| c.is_ascii_digit()) {
            Some("the policies name accounts, and the inputs do not say which is yours; give --account")
        } else if is_arn && is_name_made_up && !is_of_anyone && !text.contains(GENERATED) {
            Some("the policies name roles, and the inputs do not say what this one is called")
        } else {
            (has_guessed_path && has_path && may_be_role)
                .then_some("the policies name a role by its path; give this one's ARN with --role")
        }
    };
    let is_guess = has_guessed_path || is_name_made_up || is_account_made_up;
    is_guess.then(|| names.find_map(of_principal)).flatten().or_else(|| of_resources(survey, policies()))
}

/// One layer may allow a made-up name, and another the real one.
fn of_resources<'a>(
    survey: &Survey<'_>,
    policies: impl Iterator<Item = (Layer, &'a Policy)>,
) -> Option<&'static str> {
    let any_bucket = format!("arn:{}:s3:::", survey.home.partition);
    let (mut made_up, mut real) = (Vec::new(), Vec::new());
    // A policy that is not known names no resource, and is still about its bucket.
    let mut granting =
        survey.own_buckets.iter().filter(|(_, policy)| policy.as_ref().is_some_and(|one| one.has_allow));
    if granting.any(|(name, _)| [ANY_ACCOUNT, ANY_REGION, GENERATED].iter().any(|one| name.contains(one))) {
        made_up.push((Layer::Bucket, any_bucket.as_str()));
    }
    for (layer, statement) in
        policies.flat_map(|(layer, all)| all.statements.iter().map(move |one| (layer, one)))
    {
        // A Deny counts by what it spares.
        let is_deny = statement.effect == Effect::Deny;
        let resources =
            statement.resources.iter().filter(|all| all.is_negated == is_deny).flat_map(|all| &all.listed);
        let prefixes =
            statement.conditions.iter().filter(|one| one.key == "s3:prefix").flat_map(|one| &one.values);
        let of_s3 = resources.filter(|one| one.text.contains(":::"));
        for text in of_s3.chain(prefixes).map(|one| one.text.as_str()) {
            let bucket = text.find(":::").map_or(0, |at| at + 3);
            let stand_in = [ANY_ACCOUNT, ANY_REGION].iter().filter_map(|one| text.find(one)).min();
            match text.contains(GENERATED).then_some(bucket).or(stand_in) {
                Some(at) => made_up.push((layer, hole::fixed_start(text.split_at(at).0))),
                None if ["*", "*/*"].contains(&text.split_at(bucket).1) => {}
                None => real.push((layer, hole::fixed_start(text))),
            }
        }
    }
    made_up.sort_unstable_by_key(|(layer, start)| (*layer as u8, *start));
    made_up.dedup();
    let may_meet = |(layer, start): &(Layer, &str)| {
        real.iter().any(|(other, its)| other != layer && (its.starts_with(start) || start.starts_with(its)))
    };
    made_up.iter().any(may_meet).then_some(
        "a name that is not known yet may be one that another policy allows; give --parameter and --account, \
         or audit the deployed account",
    )
}
