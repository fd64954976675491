//! The part of an input in which some globs can match, so that a listing can skip the rest.
//!
//! The globs themselves still decide about each name. So a reach may be wider than the globs need,
//! and must never be narrower.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Bound;

/// At most this many alternatives in the braces of one glob are followed. For the others, the text
/// before their brace stands.
const MAX_ALTERNATIVES: usize = 100;

#[derive(Debug)]
pub struct Reach {
    /// Every matching name starts with one of these prefixes, and has at most that many slashes.
    most_slashes: BTreeMap<String, usize>,
}

impl Reach {
    /// Without any glob, the reach is the whole input.
    pub fn of(globs: &[String]) -> Self {
        let mut most_slashes = BTreeMap::new();
        if globs.is_empty() {
            most_slashes.insert(String::new(), usize::MAX);
        }
        for glob in globs {
            let slashes = most_slashes_of(glob);
            for prefix in fixed_prefixes(glob.trim_start_matches("./")) {
                let most = most_slashes.entry(prefix).or_insert(slashes);
                *most = slashes.max(*most);
            }
        }
        Self { most_slashes }
    }

    pub fn prefixes(&self) -> Vec<String> {
        self.most_slashes.keys().cloned().collect()
    }

    /// Whether some name is ruled out by how it starts.
    pub fn has_fixed_prefixes(&self) -> bool {
        !self.most_slashes.contains_key("")
    }

    /// Whether a name below `folder` can match. The folder's name ends in a slash.
    pub fn enters(&self, folder: &str) -> bool {
        let from_folder = (Bound::Included(folder), Bound::Unbounded);
        if let Some((prefix, _)) = self.most_slashes.range::<str, _>(from_folder).next()
            && prefix.starts_with(folder)
        {
            return true;
        }
        let slashes = folder.matches('/').count();
        for (end, _) in folder.char_indices() {
            if let Some(most) = self.most_slashes.get(&folder[..end])
                && slashes <= *most
            {
                return true;
            }
        }
        false
    }
}

fn most_slashes_of(glob: &str) -> usize {
    if glob.contains("**") || glob.ends_with('/') {
        return usize::MAX;
    }
    // Some versions of globset let a class such as `[!a]` match a slash.
    glob.matches(['/', '[']).count()
}

/// Every name that the glob matches starts with one of the results.
fn fixed_prefixes(glob: &str) -> Vec<String> {
    let mut prefixes = Vec::new();
    let mut followed = 0;
    let mut unread = VecDeque::from([(String::new(), glob.to_owned())]);
    while let Some((mut prefix, rest)) = unread.pop_front() {
        let rest = take_literal(&rest, &mut prefix);
        match Braces::at_start_of(rest) {
            Some(braces) if followed + braces.alternatives.len() <= MAX_ALTERNATIVES => {
                followed += braces.alternatives.len();
                for alternative in braces.alternatives {
                    unread.push_back((prefix.clone(), [alternative, braces.after].concat()));
                }
            }
            _ => prefixes.push(prefix),
        }
    }
    prefixes
}

/// Adds the characters before the first wildcard or brace to `prefix`, and returns the rest of `glob`.
fn take_literal<'a>(glob: &'a str, prefix: &mut String) -> &'a str {
    let mut characters = glob.chars();
    loop {
        let rest = characters.as_str();
        let literal = match characters.next() {
            None | Some('*' | '?' | '[' | '{') => return rest,
            Some('\\') => match characters.next() {
                // Within braces, globset drops an escaped comma or brace that comes before `**`.
                Some(escaped) if !characters.as_str().starts_with("**") => escaped,
                _ => return rest,
            },
            Some(plain) => plain,
        };
        prefix.push(literal);
    }
}

/// A glob of the form `{one,other}after`.
struct Braces<'a> {
    alternatives: Vec<&'a str>,
    after: &'a str,
}

impl<'a> Braces<'a> {
    /// Returns `None` for braces with a class in them too, since a class can hold commas and braces.
    fn at_start_of(glob: &'a str) -> Option<Self> {
        let inside = glob.strip_prefix('{')?;
        let mut alternatives = Vec::new();
        let mut start = 0;
        let mut depth = 0;
        let mut characters = inside.char_indices();
        loop {
            let (at, character) = characters.next()?;
            match character {
                '[' => return None,
                '\\' => {
                    characters.next()?;
                }
                '{' => depth += 1,
                '}' if depth > 0 => depth -= 1,
                ',' if depth == 0 => {
                    alternatives.push(&inside[start..at]);
                    start = at + 1;
                }
                '}' => {
                    alternatives.push(&inside[start..at]);
                    return Some(Self {
                        alternatives,
                        after: &inside[at + 1..],
                    });
                }
                _ => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::patterns::Patterns;

    #[test]
    fn a_prefix_ends_at_the_first_wildcard() {
        for (glob, prefixes) in [
            ("./day=29/*", vec!["day=29/"]),
            ("{a,b/{c,d}}/x*", vec!["a/x", "b/c/x", "b/d/x"]),
            (r"a\*b\{/?", vec!["a*b{/"]),
            ("a,b", vec!["a,b"]),
            ("x{a[,}],b}", vec!["x"]),
            (r"{a\,**}", vec!["a"]),
            ("**/a", vec![""]),
        ] {
            assert_eq!(Reach::of(&[glob.to_owned()]).prefixes(), prefixes, "{glob}");
        }
    }

    /// Every text that is made of up to `most` of the pieces.
    fn texts(pieces: &[&str], most: usize) -> Vec<String> {
        let mut all = vec![String::new()];
        if most > 0 {
            for rest in texts(pieces, most - 1) {
                all.extend(pieces.iter().map(|piece| format!("{piece}{rest}")));
            }
        }
        all
    }

    #[test]
    fn no_short_glob_matches_outside_its_reach() {
        let names = texts(&["a", "/", ","], 3);
        let pieces = ["a", "/", "**", "{", ",", "}", r"\,", "[!a]"];
        for glob in texts(&pieces, 4) {
            let globs = [glob];
            let Ok(patterns) = Patterns::new(&globs) else {
                continue;
            };
            let reach = Reach::of(&globs);
            let prefixes = reach.prefixes();
            for name in names.iter().filter(|name| patterns.matches(name)) {
                let is_listed = prefixes.iter().any(|prefix| name.starts_with(prefix));
                assert!(is_listed, "{globs:?} {name}");
                for (at, _) in name.match_indices('/') {
                    assert!(reach.enters(&name[..=at]), "{globs:?} {name}");
                }
            }
        }
    }
}
