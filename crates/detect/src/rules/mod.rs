//! The six rules. Each gives hits that point into the log, and the report puts them into words.
//!
//! The code in a sandbox chooses its user agent and its names, so neither ever excuses a request.

mod checkpoint;
mod credentials;
mod estimate;
mod foreign;
mod hit;
mod listings;
mod loops;
mod messages;
mod names;
mod one_way;
mod poll;

pub use self::foreign::Owners;
pub use self::hit::{CredentialUse, DataInNames, Detail, EVENTS_IN_A_ROUND, ForeignUse, Hit, Loop};
use crate::log::{Log, Symbol};
use crate::parties::Parties;
use crate::question::Question;

/// What all the rules found, and what they could not decide.
#[derive(Debug)]
pub struct Results {
    pub hits: Vec<Hit>,
    /// Whether the search for loops stopped at a limit.
    pub is_incomplete: bool,
    /// The buckets that sandboxes used, of which the logs do not say whether they are the user's.
    pub buckets_of_unknown_owner: Vec<Symbol>,
    pub owners: Owners,
}

/// Applies every rule to a sorted log. The loops come first, because `poll` and `one-way` take them
/// into account.
pub fn apply(log: &Log, parties: &Parties, question: &Question) -> Results {
    let owners = Owners::of(log, &question.accounts);
    let (mut loops, names) = rayon::join(
        || loops::find(log, parties),
        || names::find(log, parties, &owners),
    );
    checkpoint::lower(log, parties, &mut loops.hits);
    let (polls, foreign) = rayon::join(
        || poll::find(log, parties, &loops.hits),
        || foreign::find(log, parties, &owners),
    );
    let (one_way, credentials) = rayon::join(
        || one_way::find(log, parties, question, &loops.hits),
        || credentials::find(log, parties, question),
    );
    let mut hits = loops.hits;
    hits.extend(names);
    hits.extend(polls);
    hits.extend(foreign.hits);
    hits.extend(one_way);
    hits.extend(credentials);
    Results {
        hits,
        is_incomplete: loops.is_incomplete,
        buckets_of_unknown_owner: foreign.buckets_of_unknown_owner,
        owners,
    }
}
