//! Listing the regular files of a folder and of its subfolders.

use std::os::unix::fs::MetadataExt;

use s3diode_types::{Context, Result};

use super::Folder;
use super::moves::{Moves, State, hash_of_name};
use super::read::{Found, version};
use crate::object::{Listed, Visitor};

impl Folder {
    pub fn list(&self, visitor: &mut impl Visitor) -> Result<()> {
        let mut moves = Moves::begin(self);
        let mut unread = vec![String::new()];
        while let Some(folder) = unread.pop() {
            let mut before = None;
            if visitor.needs_moved_files() {
                before = Some(State::of(self, &folder));
            }
            let names = self.list_folder(&folder, &mut unread, visitor)?;
            if let Some(before) = before {
                moves.note_listed(folder, before, names);
            }
        }
        moves.report(visitor)
    }

    /// Gives the visitor the files of one folder, and adds its subfolders to `unread`. Returns the
    /// hashes of the entries' names.
    fn list_folder(
        &self,
        folder: &str,
        unread: &mut Vec<String>,
        visitor: &mut impl Visitor,
    ) -> Result<Vec<u64>> {
        let mut names = Vec::new();
        let Some(entries) = self.entries(folder, visitor)? else {
            return Ok(names);
        };
        for entry in entries {
            let entry = entry.context(|| self.cannot_list(folder))?;
            names.push(hash_of_name(&entry.file_name()));
            let name = format!("{folder}{}", entry.file_name().display());
            let found = self.examine(&entry, &name, visitor);
            match found.context(|| self.cannot_list(folder))? {
                Found::File(metadata) => visitor.object(Listed {
                    name,
                    size: metadata.size(),
                    modified: metadata.mtime(),
                    version: version(&metadata),
                    revision: 0,
                    expected_refusal: None,
                })?,
                Found::Folder => unread.push(name + "/"),
                Found::Skipped(why) => visitor.skipped(&name, why),
                Found::LeftOut | Found::Gone => {}
            }
        }
        Ok(names)
    }
}
