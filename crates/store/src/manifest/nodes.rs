//! A manifest as files and folders, without any memory of its own.
//!
//! A key that is no file's name has no node: `a//b`, `a/../b`, one with a part that is too long, or `a/b` beside `a`.

use super::{Input, Manifest};

const MAX_NAME_BYTES: usize = 255;
/// A bucket and a key are shorter than 2 to this power.
const LENGTH_BITS: u32 = 11;

/// A file or a folder. Where a folder is asked for, `None` is the root, whose children are the buckets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Node<'a> {
    /// Without a slash at either end.
    pub path: &'a str,
    /// The file itself, or the first object below the folder.
    pub input: Input<'a>,
    index: usize,
}

impl<'a> Node<'a> {
    pub fn is_file(&self) -> bool {
        self.path.len() == self.input.path.len()
    }

    pub fn name(&self) -> &'a str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    /// For [`Manifest::node`]. It depends on the manifest alone, and is above 1.
    pub fn number(&self) -> u64 {
        ((self.index as u64) << LENGTH_BITS | self.path.len() as u64) + 1
    }
}

impl Manifest {
    pub fn node(&self, number: u64) -> Option<Node<'_>> {
        let number = usize::try_from(number.checked_sub(1)?).ok()?;
        self.node_at(number >> LENGTH_BITS, number & ((1 << LENGTH_BITS) - 1))
    }

    pub fn child(&self, folder: Option<Node<'_>>, name: &str) -> Option<Node<'_>> {
        if !is_file_name(name) {
            return None;
        }
        let path = prefix_of(folder) + name;
        let length = path.len();
        let exact = self
            .node_at(self.position(&path), length)
            .filter(|node| node.input.path == path);
        let below = path + "/";
        exact.or_else(|| {
            self.node_at(self.position(&below), length)
                .filter(|node| node.input.path.starts_with(&below))
        })
    }

    /// Each comes with the `from` that gives those after it. The first `from` is 0.
    pub fn children(
        &self,
        folder: Option<Node<'_>>,
        from: usize,
    ) -> impl Iterator<Item = (Node<'_>, usize)> + use<'_> {
        let prefix = prefix_of(folder);
        let mut next = from.max(folder.map_or(0, |folder| folder.index));
        std::iter::from_fn(move || {
            loop {
                let path = self.entries.get(next)?.path(&self.text);
                let name = path.strip_prefix(&prefix)?.split('/').next()?;
                let node = self.node_at(next, prefix.len() + name.len())?;
                // `0` is the character after `/`.
                next = if node.is_file() {
                    next + 1
                } else {
                    self.position(&format!("{}0", node.path))
                };
                if is_file_name(name) && (node.is_file() || self.get(node.path).is_none()) {
                    return Some((node, next));
                }
            }
        })
    }

    /// The objects that have no node, apart from empty directory markers.
    pub fn without_nodes(&self) -> impl Iterator<Item = &str> {
        let mut last_folder = ("", true);
        self.from("").filter_map(move |input| {
            let (folder, name) = input.path.rsplit_once('/')?;
            if last_folder.0 != folder {
                last_folder = (folder, self.is_folder(folder));
            }
            let is_marker = name.is_empty() && input.size == 0;
            let has_node = last_folder.1 && is_file_name(name);
            (!is_marker && !has_node).then_some(input.path)
        })
    }

    fn is_folder(&self, path: &str) -> bool {
        let mut ends = path
            .match_indices('/')
            .map(|(at, _)| at)
            .chain([path.len()]);
        path.split('/').all(is_file_name) && ends.all(|end| self.get(&path[..end]).is_none())
    }

    fn node_at(&self, index: usize, length: usize) -> Option<Node<'_>> {
        let input = self.input(self.entries.get(index)?);
        Some(Node {
            path: input.path.get(..length)?,
            input,
            index,
        })
    }
}

fn prefix_of(folder: Option<Node<'_>>) -> String {
    folder.map_or_else(String::new, |folder| format!("{}/", folder.path))
}

fn is_file_name(name: &str) -> bool {
    !["", ".", ".."].contains(&name) && name.len() <= MAX_NAME_BYTES && !name.contains('\0')
}

#[cfg(test)]
mod tests {
    use super::super::tests::build;
    use super::*;

    fn walk<'a>(manifest: &'a Manifest, folder: Option<Node<'a>>, found: &mut Vec<&'a str>) {
        let mut from = 0;
        while let Some((node, next)) = manifest.children(folder, from).next() {
            assert_eq!(manifest.child(folder, node.name()), Some(node));
            assert_eq!(manifest.node(node.number()), Some(node));
            found.push(node.path);
            if !node.is_file() {
                walk(manifest, Some(node), found);
            }
            from = next;
        }
    }

    #[test]
    fn every_object_is_a_file_or_is_named_as_missing() {
        let long = format!("b/{}", "x".repeat(256));
        let keys = [
            "b/a",
            "b/a-1",
            "b/a/under",
            "b/d/",
            "b/e//x",
            "b/e/../y",
            "b/e/é",
            "b/e0",
            "b.c/k",
            &long,
        ];
        let manifest = build(&keys.map(|key| (key, "", "e"))).unwrap();
        let mut found = Vec::new();
        walk(&manifest, None, &mut found);
        assert_eq!(
            found,
            [
                "b.c", "b.c/k", "b", "b/a", "b/a-1", "b/d", "b/e", "b/e/é", "b/e0"
            ]
        );
        assert_eq!(
            Vec::from_iter(manifest.without_nodes()),
            ["b/a/under", "b/e/../y", "b/e//x", &long]
        );
        assert_eq!(manifest.child(None, "c"), None);
    }
}
