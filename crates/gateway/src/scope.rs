//! Which buckets a run knows, and which keys its code may write.

use std::collections::BTreeSet;
use std::ops::Bound;

use s3diode_store::{Changes, Manifest};
use s3diode_types::{Bucket, RESERVED_PREFIX, S3Url};
use s3diode_wire::{Code, Target};

use crate::response::Failure;

/// The longest file name that Linux file systems hold.
const MAX_NAME_BYTES: usize = 255;

/// pyarrow asks for this bucket to learn from the error what kind of server it has, so the request
/// is not recorded as a denial.
const PYARROW_TEST_BUCKET: &str = "$extremelyunlikelytoexist$";

/// One output, as the code sees it.
#[derive(Clone, Debug)]
pub struct Writable {
    pub url: S3Url,
    /// Whether the destination is a local folder, which cannot hold every key that a bucket can.
    pub is_folder: bool,
    /// Whether the code may replace and delete the frozen objects here.
    pub is_update: bool,
}

/// The buckets that a run's code can name, and the outputs that it can write to.
#[derive(Debug)]
pub struct Scope {
    buckets: BTreeSet<String>,
    outputs: Vec<Writable>,
}

/// The right to write one key. Only [`Scope::permit`] makes one, and a commit needs it.
#[derive(Debug)]
pub(crate) struct Permit<'a> {
    target: &'a Target,
    /// For a key that goes to a local folder, where in the path the name below that folder starts.
    file_name_start: Option<usize>,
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

    /// Refuses a bucket that is not part of the run.
    pub(crate) fn check_bucket(&self, target: &Target) -> Result<(), Failure> {
        if self.buckets.contains(target.bucket()) {
            return Ok(());
        }
        if target.bucket() == PYARROW_TEST_BUCKET {
            return Err(Code::NoSuchBucket
                .because("The specified bucket does not exist.")
                .into());
        }
        if self.buckets.is_empty() {
            return Err(Failure::denied("This run has no buckets."));
        }
        let known = self.buckets().collect::<Vec<_>>().join(", ");
        Err(Failure::denied(format!(
            "This run has no such bucket, only: {known}."
        )))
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

    /// Decides whether the code may write or delete the key of `target`.
    pub(crate) fn permit<'a>(&self, target: &'a Target) -> Result<Permit<'a>, Failure> {
        let key = target.key();
        for output in self.outputs_in(target.bucket()) {
            let Some(name) = key.strip_prefix(&output.url.key) else {
                continue;
            };
            let mut permit = Permit {
                target,
                file_name_start: None,
                is_update: output.is_update,
            };
            if name.is_empty() {
                return Ok(permit);
            }
            if !output.url.is_prefix() {
                continue;
            }
            let without_slash = name.strip_suffix('/').unwrap_or(name);
            if let Some(reason) = unsafe_name(without_slash, output.is_folder) {
                return Err(unfit_for_folder(reason));
            }
            if output.is_folder {
                permit.file_name_start = Some(target.path().len() - name.len());
            }
            return Ok(permit);
        }
        // pyarrow makes a directory marker for every folder above what it writes, and stops if it
        // cannot.
        if self.is_folder_above_an_output(target) {
            return Ok(Permit {
                target,
                file_name_start: None,
                is_update: false,
            });
        }
        Err(self.outside_the_outputs())
    }

    fn is_folder_above_an_output(&self, target: &Target) -> bool {
        let key = target.key();
        let mut outputs = self.outputs_in(target.bucket());
        key.ends_with('/') && outputs.any(|output| output.url.key.starts_with(key))
    }

    /// The denial of a write, which tells the code where it can write instead.
    fn outside_the_outputs(&self) -> Failure {
        if self.outputs.is_empty() {
            return Failure::denied("This run has no outputs, so nothing can be written.");
        }
        let mut places = Vec::new();
        for Writable { url, .. } in &self.outputs {
            if url.is_prefix() {
                places.push(format!("below {url}"));
            } else {
                places.push(format!("the one key {url}"));
            }
        }
        Failure::denied(format!("This run can write only {}.", places.join(" and ")))
    }
}

impl Permit<'_> {
    pub fn path(&self) -> &str {
        self.target.path()
    }

    /// Checks that a folder could hold an object of this size at this key, beside the run's other
    /// objects. It never looks at the real folder, whose contents the code could otherwise learn
    /// from the answers.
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
            return Err(unfit_for_folder("it ends in / but is not empty"));
        }
        let Some(name_start) = self.file_name_start else {
            return Ok(());
        };
        for (slash, _) in path[name_start..].match_indices('/') {
            let folder = &path[..name_start + slash];
            if changes.objects.contains_key(folder) || frozen.get(folder).is_some() {
                return Err(unfit_for_folder("one of its folders is a file"));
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
            Err(unfit_for_folder("it is a folder"))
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

fn unfit_for_folder(reason: &str) -> Failure {
    Failure {
        error: Code::InvalidArgument
            .because(format!("A folder could not hold this key: {reason}.")),
        denied: true,
    }
}
