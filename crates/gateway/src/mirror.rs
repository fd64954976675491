//! Telling a mirror, which holds the outputs' objects as files, about the requests that concern it.

use std::fmt::Debug;
use std::ops::Range;

use s3diode_types::S3Url;
use s3diode_wire::{ByteRange, List, ListStyle, Operation, Target};

use crate::Gateway;

/// A second place where the code reads and writes the objects of its outputs.
///
/// The gateway holds none of its own mutexes during these calls, so a mirror may use the gateway's
/// direct access. The calls may block, and come from many requests at once.
pub trait Mirror: Debug + Send + Sync {
    /// A request's answer is about to depend on the object at `url`.
    fn before_lookup(&self, gateway: &Gateway, url: &S3Url);

    /// A request is about to read only these bytes of the object at `url`.
    fn before_range(&self, gateway: &Gateway, url: &S3Url, range: Range<u64>);

    /// A listing of the keys that start with `prefix` is about to begin. With `is_shallow`, the
    /// listing names each subfolder but not the keys in it.
    fn before_listing(&self, gateway: &Gateway, prefix: &S3Url, is_shallow: bool);

    /// A request has written or deleted the object at `url`, and has not been answered yet.
    fn after_change(&self, gateway: &Gateway, url: &S3Url);
}

impl Gateway {
    /// A gateway has at most one mirror, so a second call does nothing.
    pub fn set_mirror(&self, mirror: Box<dyn Mirror>) {
        let _ = self.mirror.set(mirror);
    }

    /// Lets the mirror bring in what the operation will look at. That has to come first, or the
    /// outbox would record that the code was told of a missing object which the mirror has.
    pub(crate) fn mirror_before(&self, operation: &Operation, target: &Target) {
        if let Operation::GetObject(get) = operation
            && let Some(ByteRange::Between(first, last)) = get.range
            && let Some((mirror, url)) = self.mirror_of(target)
        {
            return mirror.before_range(self, &url, first..last.saturating_add(1));
        }
        let looks_at_target = match operation {
            Operation::GetObject(_) | Operation::HeadObject(_) | Operation::GetObjectTagging => {
                true
            }
            Operation::PutObject { conditions, .. } => conditions.has_any(),
            Operation::CompleteMultipartUpload(complete) => complete.conditions.has_any(),
            Operation::CopyObject {
                source, conditions, ..
            } => {
                self.mirror_lookup(&source.target);
                conditions.has_any()
            }
            Operation::UploadPartCopy { source, .. } => {
                self.mirror_lookup(&source.target);
                false
            }
            Operation::ListObjects(list) => {
                self.mirror_listing(target.bucket(), list);
                false
            }
            // A delete calls the mirror itself, since one request can delete many keys.
            _ => false,
        };
        if looks_at_target {
            self.mirror_lookup(target);
        }
    }

    pub(crate) fn mirror_lookup(&self, target: &Target) {
        if let Some((mirror, url)) = self.mirror_of(target) {
            mirror.before_lookup(self, &url);
        }
    }

    pub(crate) fn mirror_change(&self, target: &Target) {
        if let Some((mirror, url)) = self.mirror_of(target) {
            mirror.after_change(self, &url);
        }
    }

    fn mirror_listing(&self, bucket: &str, request: &List) {
        // The listing's first page has already brought in the files for its later pages.
        if matches!(request.style, ListStyle::V2 { token: Some(_), .. }) {
            return;
        }
        if let Some(mirror) = self.mirror.get()
            && self.scope.lists_an_output(bucket, &request.prefix)
            && let Ok(prefix) = S3Url::from_path(&format!("{bucket}/{}", request.prefix))
        {
            mirror.before_listing(self, &prefix, request.delimiter == "/");
        }
    }

    /// The mirror and the URL of `target`, if there is a mirror and the key is in an output.
    fn mirror_of(&self, target: &Target) -> Option<(&dyn Mirror, S3Url)> {
        let mirror = self.mirror.get()?;
        if !self.scope.has_in_output(target) {
            return None;
        }
        let url = S3Url::from_path(target.path()).ok()?;
        Some((mirror.as_ref(), url))
    }
}
