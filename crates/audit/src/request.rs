//! One request, as IAM sees it.

use std::collections::BTreeMap;

// The condition keys that say who calls and who owns the resource, in lower case.
pub(crate) const ACCOUNT_KEYS: [&str; 3] = [
    "aws:principalaccount",
    "aws:resourceaccount",
    "s3:resourceaccount",
];
pub(crate) const ORG_KEYS: [&str; 2] = ["aws:principalorgid", "aws:resourceorgid"];
pub(crate) const ARN_KEY: &str = "aws:principalarn";

/// All that IAM looks at to decide a request.
#[derive(Clone, Debug)]
pub struct Request {
    pub caller: Caller,
    pub action: String,
    pub resource: String,
    /// The account that owns the bucket.
    pub owner: String,
    pub context: Context,
}

/// Who signed a request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Caller {
    Anonymous,
    /// A user's ARN, or a role's ARN, which stands for any session of the role.
    Signed(String),
}

/// The condition keys that the request has. Nothing is filled in: a key that is not here is absent.
#[derive(Clone, Debug, Default)]
pub struct Context(BTreeMap<String, Option<Vec<String>>>);

impl Context {
    /// Gives the key these values. An empty list makes the key absent.
    pub fn set(&mut self, key: &str, values: Vec<String>) {
        self.0.insert(key.to_lowercase(), Some(values));
    }

    /// Records that it is not known whether the request has this key, nor with which values.
    pub(crate) fn set_unknown(&mut self, key: &str) {
        self.0.insert(key.to_lowercase(), None);
    }

    /// The values of a lower-case key. An absent key has no values, and an unknown key gives
    /// `None`.
    pub(crate) fn get(&self, key: &str) -> Option<&[String]> {
        match self.0.get(key) {
            Some(values) => values.as_deref(),
            None => Some(&[]),
        }
    }
}

/// The account field of an ARN.
pub(crate) fn account_of(arn: &str) -> Option<&str> {
    arn.split(':').nth(4)
}

/// The name of a role, a policy or a bucket, from its ARN or from the name itself.
pub(crate) fn name_of(arn: &str) -> &str {
    if crate::hole::is_in(arn) {
        arn
    } else {
        arn.rsplit(['/', ':']).next().unwrap_or(arn)
    }
}

/// Whether a lower-case condition key says who calls or who owns the resource.
pub(crate) fn is_party_key(key: &str) -> bool {
    key == ARN_KEY || ACCOUNT_KEYS.contains(&key) || ORG_KEYS.contains(&key)
}
