//! What policies allow over all requests.
//!
//! A request is a caller, an owner, an action, a resource and a value for each condition key. Each
//! of these falls into finitely many classes that no statement tells apart, so trying one of each
//! class is exact.

mod answer;
mod buckets;
mod classes;
mod findings;
mod keys;
mod opening;
mod parties;
mod prefixes;
mod search;
mod survey;
mod values;

pub use self::buckets::Buckets;
pub use self::findings::Findings;
pub use self::keys::Network;
pub use self::opening::{Opening, find_opening};
pub use self::parties::{Home, PartyName, names_in};
pub use self::survey::Survey;
