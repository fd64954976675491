//! Choosing the few prefixes that are listed for a visitor that wants only some names.

/// Each prefix costs a request even if nothing is below it, so more than this many are merged.
const MAX_PREFIXES: usize = 32;

/// Returns at most [`MAX_PREFIXES`] prefixes in ascending order. A name that starts with a wanted
/// prefix starts with exactly one of them, so no name is listed twice.
///
/// A directory bucket needs `whole_folders`, since it refuses a prefix that does not end in a slash.
pub(super) fn prefixes_to_list(wanted: Vec<String>, whole_folders: bool) -> Vec<String> {
    let mut prefixes = outermost(wanted, whole_folders);
    if prefixes.len() > MAX_PREFIXES {
        prefixes = outermost(merge_closest(&prefixes), whole_folders);
    }
    prefixes
}

/// Sorts the prefixes, and drops each that starts with another.
fn outermost(mut prefixes: Vec<String>, whole_folders: bool) -> Vec<String> {
    if whole_folders {
        for prefix in &mut prefixes {
            let end = prefix.rfind('/').map_or(0, |slash| slash + 1);
            prefix.truncate(end);
        }
    }
    prefixes.sort_unstable();
    prefixes.dedup_by(|later, kept| later.starts_with(kept.as_str()));
    prefixes
}

/// Replaces the neighbours that have the most in common by their common prefix. `prefixes` is sorted,
/// and has more than [`MAX_PREFIXES`] items.
fn merge_closest(prefixes: &[String]) -> Vec<String> {
    let mut lengths = Vec::new();
    for pair in prefixes.windows(2) {
        lengths.push(common_prefix(&pair[0], &pair[1]).len());
    }
    lengths.sort_unstable();
    // Fewer than `MAX_PREFIXES` pairs of neighbours share less than this, and only they stay apart.
    let enough = lengths[MAX_PREFIXES - 1];
    let mut merged = Vec::new();
    for group in prefixes.chunk_by(|one, next| common_prefix(one, next).len() >= enough) {
        merged.push(common_prefix(&group[0], &group[group.len() - 1]).to_owned());
    }
    merged
}

fn common_prefix<'a>(one: &'a str, other: &str) -> &'a str {
    let pairs = one.bytes().zip(other.bytes());
    let shared = pairs.take_while(|(left, right)| left == right).count();
    &one[..one.floor_char_boundary(shared)]
}
