//! What a run's updated places held at its freeze. The release applies the difference from this.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use s3diode_types::{Digest, Error, Result, S3Url};
use serde::{Deserialize, Serialize};

use crate::files::Durability;
use crate::format::Format;
use crate::manifest::Manifest;

/// On disk, this document has the name "baseline".
const FORMAT: Format = Format {
    kind: "baseline",
    version: 1,
};
/// Each object takes about 300 bytes of memory during the release.
const MAX_OBJECTS: usize = 2_000_000;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Originals {
    /// By `bucket/key`, as the code sees them.
    pub objects: BTreeMap<String, Original>,
}

/// One frozen object.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Original {
    pub size: u64,
    pub sha256: Digest,
    pub etag: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub content_encoding: Option<String>,
}

impl Originals {
    pub fn of<'a>(manifest: &Manifest, places: impl Iterator<Item = &'a S3Url>) -> Result<Self> {
        let mut objects = BTreeMap::new();
        for place in places {
            for input in manifest.within(place) {
                if objects.len() == MAX_OBJECTS {
                    return Err(Error::limit(format!(
                        "the places to update hold over {MAX_OBJECTS} objects"
                    ))
                    .help("give --update the prefix that changes, and --in the rest"));
                }
                let encoding = input
                    .attributes
                    .iter()
                    .find(|(name, _)| name == "content-encoding");
                let original = Original {
                    size: input.size,
                    sha256: input.sha256,
                    etag: input.etag.to_owned(),
                    content_encoding: encoding.map(|(_, value)| value.clone()),
                };
                objects.insert(input.path.to_owned(), original);
            }
        }
        Ok(Self { objects })
    }

    pub fn save(&self, outbox: &Path) -> Result<()> {
        FORMAT.save(&path(outbox), self, Durability::Synced)
    }

    pub fn load(outbox: &Path) -> Result<Self> {
        let path = path(outbox);
        FORMAT.load(&path)?.ok_or_else(|| {
            Error::damaged(format!("{} is missing", path.display()))
                .help("restore it from a backup, or discard the run and run the command again")
        })
    }
}

fn path(outbox: &Path) -> PathBuf {
    outbox.join("baseline.json")
}
