//! The first names directly in a folder, for a user who may have no right to list that folder.

use std::fs;
use std::io::{self, ErrorKind};

use s3diode_types::{Error, Result};

use super::Folder;

impl Folder {
    /// Returns up to `most` names, or `None` if the system denies the listing.
    pub fn peek(&self, most: usize) -> Result<Option<Vec<String>>> {
        let cause = match self.first_names(most) {
            Ok(names) => return Ok(Some(names)),
            Err(cause) => cause,
        };
        match cause.kind() {
            ErrorKind::PermissionDenied => Ok(None),
            // No folder has this path, so there are no names in it.
            ErrorKind::NotFound | ErrorKind::NotADirectory => Ok(Some(Vec::new())),
            _ => Err(Error::from(cause)),
        }
    }

    fn first_names(&self, most: usize) -> io::Result<Vec<String>> {
        let mut names = Vec::new();
        for entry in fs::read_dir(&self.root)?.take(most) {
            names.push(entry?.file_name().to_string_lossy().into_owned());
        }
        Ok(names)
    }
}
