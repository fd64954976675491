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
pub struct Context(BTreeMap<String, Vec<String>>);

impl Context {
    pub fn set(&mut self, key: &str, values: Vec<String>) {
        self.0.insert(key.to_lowercase(), values);
    }

    /// `key` is in lower case. An absent key has no values.
    pub(crate) fn get(&self, key: &str) -> &[String] {
        self.0.get(key).map_or(&[], Vec::as_slice)
    }
}
