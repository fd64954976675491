//! What the user asks of the logs: which principals, which accounts and which time.

use crate::collection::Collection;
use crate::moment::Window;
use crate::select::{Account, Pattern};
use crate::severity::Severity;

/// The options of one search.
#[derive(Debug)]
pub struct Question {
    /// The sandboxes. If this is empty they are the collection's roles, or else every assumed role.
    pub principals: Vec<Pattern>,
    /// The principals that sandboxes are meant to talk to.
    pub peers: Vec<Pattern>,
    /// The owners of the user's own buckets.
    pub accounts: Vec<Account>,
    pub collection: Option<Collection>,
    pub window: Window,
    /// Milder findings are counted, but not listed.
    pub min_severity: Severity,
}

impl Question {
    /// The collection, if its roles are the sandboxes. `--principal` takes precedence over them.
    pub(crate) fn collected_sandboxes(&self) -> Option<&Collection> {
        let collection = self.collection.as_ref()?;
        if !self.principals.is_empty() || collection.roles.is_empty() {
            return None;
        }
        Some(collection)
    }

    /// Whether the user said who the sandboxes are. If not, every assumed role counts as a sandbox.
    pub(crate) fn names_sandboxes(&self) -> bool {
        !self.principals.is_empty() || self.collected_sandboxes().is_some()
    }
}
