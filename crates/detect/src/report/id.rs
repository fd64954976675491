//! The ids by which a baseline accepts a finding or a gap.

use s3diode_types::Digest;
use serde::Serialize;

const ID_DIGITS: usize = 16;

/// The terms on which a baseline accepts a finding or a gap.
#[derive(Clone, Debug, Serialize)]
pub struct Acceptance {
    pub reason: Option<String>,
    pub until: Option<String>,
    /// The reason and the date, in words for a person.
    #[serde(skip)]
    pub mark: String,
}

/// Hex digits that differ whenever any part differs. Users keep these ids in their baselines, so
/// the way in which they are made must not change.
pub fn short_id(parts: &[&str]) -> String {
    let mut text = String::new();
    for part in parts {
        text += &format!("{}:{part}", part.len());
    }
    let digest = Digest::of(text.as_bytes()).to_string();
    digest
        .trim_start_matches("sha256:")
        .chars()
        .take(ID_DIGITS)
        .collect()
}
