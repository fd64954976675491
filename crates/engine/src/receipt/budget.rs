//! What a receipt says of a run's budgets.

use jiff::Timestamp;
use s3diode_config::Budget;
use s3diode_types::{Error, LabelledDigest};
use serde::{Deserialize, Serialize};

/// The budgets that every release of a run is charged to, and what the run has cost.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct BudgetUse {
    pub accounts: Vec<Balance>,
    /// The sum of this run's charges. Each account was charged that much.
    pub charged_bits: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub overrides: Option<Overrides>,
}

/// One budget, and what is left of it. Earlier code could sway what is left, so neither the code
/// nor the model may see it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Balance {
    #[serde(flatten)]
    pub budget: Budget,
    /// Null while the code may run, and if the ledger cannot be read.
    pub left_bits: Option<u64>,
    /// When the account will have room for the run's charge, if it has none now.
    pub room_at: Option<Timestamp>,
    /// Why the ledger cannot be read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<Error>,
}

/// The releases of a run that the operator has let past a budget.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Overrides {
    pub count: u64,
    /// The digest that the operator gave for the last of them.
    pub digest: LabelledDigest,
    /// The time of the last of them.
    pub at: Timestamp,
}

impl Balance {
    /// A budget whose ledger has not been looked at.
    pub(crate) fn unread(budget: Budget) -> Self {
        Self {
            budget,
            left_bits: None,
            room_at: None,
            error: None,
        }
    }
}
