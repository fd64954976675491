//! The whole listing of a table's place, and which of its objects belong to the snapshot.

use std::hash::{DefaultHasher, Hash, Hasher};

use s3diode_config::Source;
use s3diode_tables::{LogEntry, is_log_entry};
use s3diode_types::{Error, Location, Result};
use s3diode_upstream::{CancellationToken, Listed, Remote, Visitor, interrupted};

use crate::table_formats::LogFile;

/// The limit for the live and dead objects of one table. Each takes about 250 bytes of memory.
const MAX_OBJECTS: usize = 10_000_000;
/// The same for a table that is updated. Its release lists the place again, and allows twice as many.
const MAX_OBJECTS_IN_AN_UPDATE: usize = 2_000_000;

pub struct TableListing {
    /// Sorted by name, and without directory markers.
    objects: Vec<Listed>,
    is_kept: Vec<bool>,
}

impl TableListing {
    pub async fn of(source: &Source, remote: &Remote, stop: &CancellationToken) -> Result<Self> {
        let mut visitor = Everything {
            source,
            objects: Vec::new(),
            skipped_log_file: None,
            stop,
        };
        remote.list(&mut visitor).await?;
        if let Some((name, why)) = visitor.skipped_log_file {
            let message =
                format!("{name:?} is part of the table's log, and cannot be frozen: {why}");
            return Err(Error::invalid(message).help("put a regular file in its place"));
        }
        let mut objects = visitor.objects;
        objects.sort_unstable_by(|first, second| first.name.cmp(&second.name));
        Ok(Self {
            is_kept: vec![false; objects.len()],
            objects,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.objects.is_empty()
    }

    /// The objects in the folders of Delta's log and of Iceberg's metadata.
    pub fn log(&self) -> impl Iterator<Item = LogEntry> {
        let in_log = self
            .objects
            .iter()
            .filter(|object| is_log_entry(&object.name));
        in_log.map(|object| LogEntry {
            name: object.name.clone(),
            size: object.size,
            modified: object.modified,
        })
    }

    /// The object that the table's metadata calls `name`.
    pub fn get(&self, name: &str) -> Result<&Listed> {
        Ok(&self.objects[self.position(name)?])
    }

    /// Adds the object to the snapshot, and fails if the listing lacks it.
    pub fn keep(&mut self, name: &str) -> Result<()> {
        let position = self.position(name)?;
        self.is_kept[position] = true;
        Ok(())
    }

    pub fn keep_if_listed(&mut self, name: &str) {
        if let Ok(position) = self.position(name) {
            self.is_kept[position] = true;
        }
    }

    fn position(&self, name: &str) -> Result<usize> {
        let found = self
            .objects
            .binary_search_by(|object| object.name.as_str().cmp(name));
        found.map_err(|_| {
            Error::not_found(format!(
                "the snapshot needs the file {name:?}, which is not among the place's objects"
            ))
            .help("restore the file, or use --table-at to name a committed version that has not been vacuumed or expired")
        })
    }

    pub fn into_kept(self) -> Vec<Listed> {
        let mut kept = Vec::new();
        for (object, is_kept) in self.objects.into_iter().zip(self.is_kept) {
            if is_kept {
                kept.push(object);
            }
        }
        kept
    }

    /// Differs between two listings if an object has been added, changed or removed.
    pub fn fingerprint(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        for object in &self.objects {
            object.name.hash(&mut hasher);
            object.version.hash(&mut hasher);
            object.revision.hash(&mut hasher);
        }
        hasher.finish()
    }

    /// Frees the listing's memory before the next listing is made.
    pub fn into_fingerprint(self) -> u64 {
        self.fingerprint()
    }
}

struct Everything<'a> {
    source: &'a Source,
    objects: Vec<Listed>,
    /// The name of a file of the log that cannot be an object, and the reason.
    skipped_log_file: Option<(String, &'static str)>,
    stop: &'a CancellationToken,
}

impl Visitor for Everything<'_> {
    /// Metadata must not be able to name what an ordinary input leaves out, such as an output or a secret.
    fn leaves_out(&self, name: &str) -> bool {
        let filter = &self.source.filter;
        if filter.leaves_out(name) {
            return true;
        }
        match &self.source.location {
            Location::Folder(folder) => filter.secret(folder, name).is_some(),
            Location::S3(_) => false,
        }
    }

    fn object(&mut self, object: Listed) -> Result<()> {
        if self.stop.is_cancelled() {
            return Err(interrupted());
        }
        if object.name.is_empty() || object.name.ends_with('/') {
            return Ok(());
        }
        let max_objects = if self.source.is_update {
            MAX_OBJECTS_IN_AN_UPDATE
        } else {
            MAX_OBJECTS
        };
        if self.objects.len() == max_objects {
            let error = Error::limit(format!(
                "the table's place holds more than {max_objects} objects"
            ));
            return Err(error.help("vacuum or compact the table"));
        }
        self.objects.push(object);
        Ok(())
    }

    /// If the snapshot needs a file that was skipped, the selection reports that file as missing.
    /// Nothing names the latest file of the log, so without it an earlier version would seem current.
    fn skipped(&mut self, name: &str, why: &'static str) {
        let is_log_file = LogFile::of(&format!("/{name}")).is_some();
        if is_log_entry(name) && (is_log_file || name == "metadata/version-hint.text") {
            self.skipped_log_file = Some((name.to_owned(), why));
        }
    }

    fn needs_restore_status(&self) -> bool {
        true
    }
}
