//! Which buckets a run knows, and which keys its code may write.

use std::collections::BTreeSet;
use std::ops::Bound;

use s3diode_store::{Changes, Manifest};
use s3diode_types::{Bucket, RESERVED_PREFIX, S3Url};
use s3diode_wire::{Code, Target};

use crate::response::Failure;

/// The longest file name that Linux file systems hold.
const MAX_NAME_BYTES: usize = 255;

/// pyarrow asks for this bucket to learn from the error what server it has. That is no cause for alarm.
const PYARROW_PROBE: &str = "$extremelyunlikelytoexist$";

/// One output, as the code sees it.
#[derive(Clone, Debug)]
pub struct Writable {
    pub url: S3Url,
    /// A local folder cannot hold everything that a bucket can.
    pub is_folder: bool,
    /// Its frozen objects can be replaced and deleted.
    pub is_update: bool,
}

#[derive(Debug)]
pub struct Scope {
    buckets: BTreeSet<String>,
    outputs: Vec<Writable>,
}

/// The right to write one key. Only [`Scope::permit`] makes one, and a commit needs it.
#[derive(Debug)]
pub(crate) struct Permit<'a> {
    target: &'a Target,
    /// Where the name starts in the path, if it goes to a local folder.
    in_folder_from: Option<usize>,
    pub is_update: bool,
}

impl Scope {
    pub fn new<'a>(
        input_buckets: impl IntoIterator<Item = &'a Bucket>,
        outputs: Vec<Writable>,
    ) -> Self {
        let mut buckets: BTreeSet<_> = input_buckets.into_iter().map(Bucket::to_string).collect();
        buckets.extend(outputs.iter().map(|output| output.url.bucket.to_string()));
        Self { buckets, outputs }
    }

    pub fn buckets(&self) -> impl Iterator<Item = &str> {
        self.buckets.iter().map(String::as_str)
    }

    pub(crate) fn check_bucket(&self, target: &Target) -> Result<(), Failure> {
        if self.buckets.contains(target.bucket()) {
            return Ok(());
        } else if target.bucket() == PYARROW_PROBE {
            return Err(Code::NoSuchBucket
                .because("The specified bucket does not exist.")
                .into());
        }
        let known = self.buckets().collect::<Vec<_>>().join(", ");
        Err(Failure::denied(match known.as_str() {
            "" => "This run has no buckets.".to_owned(),
            _ => format!("This run has no such bucket, only: {known}."),
        }))
    }

    /// Whether an output could hold this key.
    pub(crate) fn has_in_output(&self, target: &Target) -> bool {
        self.outputs_in(target.bucket())
            .any(|Writable { url, .. }| {
                target.key() == url.key || (url.is_prefix() && target.key().starts_with(&url.key))
            })
    }

    /// Whether an output could hold a key that starts with `prefix`.
    pub(crate) fn lists_an_output(&self, bucket: &str, prefix: &str) -> bool {
        self.outputs_in(bucket).any(|Writable { url, .. }| {
            url.key.starts_with(prefix) || (url.is_prefix() && prefix.starts_with(&url.key))
        })
    }

    fn outputs_in(&self, bucket: &str) -> impl Iterator<Item = &Writable> {
        self.outputs
            .iter()
            .filter(move |output| output.url.bucket.as_str() == bucket)
    }

    pub(crate) fn permit<'a>(&self, target: &'a Target) -> Result<Permit<'a>, Failure> {
        let key = target.key();
        for &Writable {
            ref url,
            is_folder,
            is_update,
        } in self.outputs_in(target.bucket())
        {
            match key.strip_prefix(&url.key) {
                Some("") => {
                    return Ok(Permit {
                        target,
                        in_folder_from: None,
                        is_update,
                    });
                }
                Some(name) if url.is_prefix() => {
                    if let Some(reason) =
                        unsafe_name(name.strip_suffix('/').unwrap_or(name), is_folder)
                    {
                        return Err(refused(reason));
                    }
                    let in_folder_from = is_folder.then(|| target.path().len() - name.len());
                    return Ok(Permit {
                        target,
                        in_folder_from,
                        is_update,
                    });
                }
                _ => {}
            }
        }
        // pyarrow makes a marker for every folder above what it writes, and stops if it cannot.
        if key.ends_with('/')
            && self
                .outputs_in(target.bucket())
                .any(|output| output.url.key.starts_with(key))
        {
            return Ok(Permit {
                target,
                in_folder_from: None,
                is_update: false,
            });
        }
        let describe = |Writable { url, .. }: &Writable| match url.is_prefix() {
            true => format!("below {url}"),
            false => format!("the one key {url}"),
        };
        Err(Failure::denied(
            match self
                .outputs
                .iter()
                .map(describe)
                .collect::<Vec<_>>()
                .join(" and ")
                .as_str()
            {
                "" => "This run has no outputs, so nothing can be written.".to_owned(),
                places => format!("This run can write only {places}."),
            },
        ))
    }
}

impl Permit<'_> {
    pub fn path(&self) -> &str {
        self.target.path()
    }

    /// Checks what depends on the object and on the run's other objects. It never looks at the real
    /// folder, whose contents could otherwise be read off the answers.
    ///
    /// A frozen object is in the way even once it is deleted, since a release deletes last.
    pub fn check_fits(
        &self,
        size: u64,
        changes: &Changes,
        frozen: &Manifest,
    ) -> Result<(), Failure> {
        let path = self.path();
        if path.ends_with('/') && size > 0 {
            return Err(refused("it ends in / but is not empty"));
        }
        let Some(from) = self.in_folder_from else {
            return Ok(());
        };
        for (at, _) in path[from..].match_indices('/') {
            let folder = &path[..from + at];
            if changes.objects.contains_key(folder) || frozen.get(folder).is_some() {
                return Err(refused("one of its folders is a file"));
            }
        }
        let folder = format!("{path}/");
        let mut written = changes
            .objects
            .range::<str, _>((Bound::Included(folder.as_str()), Bound::Unbounded));
        let has_written = written
            .next()
            .is_some_and(|(other, _)| other.starts_with(&folder));
        let has_frozen = frozen
            .from(&folder)
            .next()
            .is_some_and(|other| other.path.starts_with(&folder));
        if has_written || has_frozen {
            Err(refused("it is a folder"))
        } else {
            Ok(())
        }
    }
}

/// Why a name below an output could not safely be a file's path, if it could not.
///
/// Most of this holds for buckets too: their objects end up in folders, and some servers and
/// proxies resolve `..`.
pub fn unsafe_name(name: &str, is_folder: bool) -> Option<&'static str> {
    name.split('/').find_map(|part| match part {
        "" => Some("it has an empty part, as in /a or a//b"),
        "." | ".." => Some("it has . or .. as a part"),
        _ if part.contains('\0') => Some("it holds a NUL"),
        _ if is_folder && part.len() > MAX_NAME_BYTES => {
            Some("it has a part of more than 255 bytes")
        }
        _ if is_folder && part.starts_with(RESERVED_PREFIX) => {
            Some("names that start with .s3diode- are reserved")
        }
        _ => None,
    })
}

fn refused(reason: &str) -> Failure {
    Failure {
        error: Code::InvalidArgument
            .because(format!("A folder could not hold this key: {reason}.")),
        denied: true,
    }
}
