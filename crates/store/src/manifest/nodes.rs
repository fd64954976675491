//! A manifest as files and folders, without any memory of its own.
//!
//! A key that cannot be a file's name has no node: `a//b`, `a/../b`, a key with a part that is too
//! long, or `a/b` beside the object `a`.

use super::{Input, Manifest};

const MAX_NAME_BYTES: usize = 255;
/// The length of `bucket/key` always fits in this many bits.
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

    /// The number by which [`Manifest::node`] finds this node again. It is made of the object's index
    /// and the path's length, so it depends on the manifest alone. It is always above 1.
    pub fn number(&self) -> u64 {
        ((self.index as u64) << LENGTH_BITS | self.path.len() as u64) + 1
    }
}

impl Manifest {
    pub fn node(&self, number: u64) -> Option<Node<'_>> {
        let number = usize::try_from(number.checked_sub(1)?).ok()?;
        let index = number >> LENGTH_BITS;
        let length = number & ((1 << LENGTH_BITS) - 1);
        self.node_at(index, length)
    }

    pub fn child(&self, folder: Option<Node<'_>>, name: &str) -> Option<Node<'_>> {
        if !is_file_name(name) {
            return None;
        }
        let path = prefix_of(folder) + name;
        let length = path.len();
        if let Some(file) = self.node_at(self.position(&path), length)
            && file.input.path == path
        {
            return Some(file);
        }
        let prefix = path + "/";
        let subfolder = self.node_at(self.position(&prefix), length)?;
        if subfolder.input.path.starts_with(&prefix) {
            return Some(subfolder);
        }
        None
    }

    /// The children of a folder. Each child comes with the value of `from` that continues the
    /// listing after that child. A listing starts with a `from` of 0.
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
                // `0` is the character after `/`, so this skips everything in a subfolder.
                next = if node.is_file() {
                    next + 1
                } else {
                    self.position(&format!("{}0", node.path))
                };
                let is_hidden_by_file = !node.is_file() && self.get(node.path).is_some();
                if is_file_name(name) && !is_hidden_by_file {
                    return Some((node, next));
                }
            }
        })
    }

    /// The objects that have no node, apart from empty directory markers.
    pub fn without_nodes(&self) -> impl Iterator<Item = &str> {
        // Neighbours mostly share their folder, so the answer for the last folder is kept.
        let mut last_folder = "";
        let mut folder_has_node = true;
        self.from("").filter_map(move |input| {
            let (folder, name) = input.path.rsplit_once('/')?;
            if folder != last_folder {
                last_folder = folder;
                folder_has_node = self.is_folder(folder);
            }
            let is_marker = name.is_empty() && input.size == 0;
            let has_node = folder_has_node && is_file_name(name);
            if is_marker || has_node {
                None
            } else {
                Some(input.path)
            }
        })
    }

    /// Whether each part of the path is a file name, and no object has the path or a start of it.
    fn is_folder(&self, path: &str) -> bool {
        if !path.split('/').all(is_file_name) {
            return false;
        }
        for (end, _) in path.match_indices('/') {
            if self.get(&path[..end]).is_some() {
                return false;
            }
        }
        self.get(path).is_none()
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
    match folder {
        Some(folder) => format!("{}/", folder.path),
        None => String::new(),
    }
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
