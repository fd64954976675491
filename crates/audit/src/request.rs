//! One request, as IAM sees it.

use std::collections::BTreeMap;

#[derive(Clone, Debug)]
pub struct Request {
    pub caller: Caller,
    pub action: String,
    pub resource: String,
    /// The account that owns the bucket.
    pub owner: String,
    pub context: Context,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Caller {
    Anonymous,
    /// A role's ARN, which stands for any session of it, or a user's.
    Signed(String),
}

/// The condition keys that the request has. Nothing is filled in: a key that is not here is absent.
#[derive(Clone, Debug, Default)]
pub struct Context(BTreeMap<String, Option<Vec<String>>>);

impl Context {
    pub fn set(&mut self, key: &str, values: Vec<String>) {
        self.0.insert(key.to_lowercase(), Some(values));
    }

    /// It is not known whether the request has this key, nor with which values.
    pub(crate) fn set_unknown(&mut self, key: &str) {
        self.0.insert(key.to_lowercase(), None);
    }

    /// `key` is in lower case. An absent key has no values, and an unknown one is `None`.
    pub(crate) fn get(&self, key: &str) -> Option<&[String]> {
        self.0.get(key).map_or(Some(&[]), Option::as_deref)
    }
}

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
