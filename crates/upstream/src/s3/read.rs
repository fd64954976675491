//! Looking at objects, and comparing them.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;

use aws_sdk_s3::operation::head_object::HeadObjectOutput;
use aws_sdk_s3::types::StorageClass;
use s3diode_types::{Digest, Error, Result, Sha256};

use super::explain::{Needs, unsound};
use super::headers::Gzip;
use super::prefix::{Prefix, status, unquoted};
use crate::object::{Existing, Fingerprint, Listed, Refusal, Visitor, Wanted};

/// Why a HEAD failed.
pub(super) struct Refused {
    status: Option<u16>,
    pub error: Error,
}

impl Prefix {
    pub async fn list(&self, visitor: &mut impl Visitor) -> Result<()> {
        if self.url.is_prefix() {
            return self.list_prefix(visitor).await;
        }
        // A single key is listed by a HEAD, which shows its metadata and so every change of it.
        self.shows_revisions.store(true, Ordering::Relaxed);
        match self.head("").await {
            Ok(Some(object)) => visitor.object(object),
            Ok(None) => Ok(()),
            Err(refused) => Err(refused.error),
        }
    }

    pub(super) async fn head(&self, name: &str) -> Result<Option<Listed>, Refused> {
        let mut found = self.ask_head(name, Gzip::NotAccepted).await?;
        if found.as_ref().is_some_and(may_be_unzipped) {
            found = self.ask_head(name, Gzip::Accepted).await?;
        }
        let Some(head) = found else {
            return Ok(None);
        };
        match listed(name, &head) {
            Some(object) => Ok(Some(object)),
            None => Err(Refused {
                status: None,
                error: unsound("an object without its size, time or ETag"),
            }),
        }
    }

    async fn ask_head(&self, name: &str, gzip: Gzip) -> Result<Option<HeadObjectOutput>, Refused> {
        let answer = self.send(|client| {
            client
                .head_object()
                .bucket(self.bucket())
                .key(self.key(name))
                .customize()
                .interceptor(gzip)
                .send()
        });
        match answer.await {
            Ok(head) => Ok(Some(head)),
            Err(error) if status(&error) == Some(404) => Ok(None),
            Err(error) => Err(Refused {
                status: status(&error),
                error: self.explain(&error, Needs::Get),
            }),
        }
    }

    /// Compares the bytes themselves: an ETag is no hash under KMS, and MD5 can be made to collide.
    pub async fn compare(&self, name: &str, contents: &Fingerprint) -> Result<Existing> {
        let existing = match self.head(name).await {
            Ok(None) => return Ok(Existing::Absent),
            Ok(Some(existing)) if existing.size != contents.size => return Ok(Existing::Different),
            Ok(Some(existing)) => existing,
            // A host that may not list gets a 403 for a missing key too.
            Err(Refused {
                status: Some(403), ..
            }) => return Ok(Existing::Unknown),
            Err(refused) => return Err(refused.error),
        };
        let (hash, fetched) = self
            .fetch(&existing, Wanted::Listed, || Ok(Sha256::default()))
            .await?;
        let encoding = fetched
            .attributes
            .into_iter()
            .find(|(name, _)| name == "content-encoding");
        let is_same = hash.finish() == contents.sha256
            && encoding.map(|(_, value)| value) == contents.content_encoding;
        Ok(if is_same {
            Existing::Same
        } else {
            Existing::Different
        })
    }
}

/// A server that unzips an object as it sends it does not know the length, or marks the ETag as weak.
fn may_be_unzipped(head: &HeadObjectOutput) -> bool {
    head.content_length().is_none() || head.e_tag().is_some_and(|etag| etag.starts_with("W/"))
}

fn listed(name: &str, head: &HeadObjectOutput) -> Option<Listed> {
    Some(Listed {
        name: name.to_owned(),
        size: head.content_length()?.try_into().ok()?,
        modified: head.last_modified()?.secs(),
        version: unquoted(head.e_tag())?.to_owned(),
        revision: hash_of_attributes(head),
        expected_refusal: expected_refusal(head),
    })
}

/// A HEAD succeeds for an archived object. Unlike a listing, it shows the archive tiers of
/// Intelligent-Tiering too.
fn expected_refusal(head: &HeadObjectOutput) -> Option<Refusal> {
    let has_archive_class = matches!(
        head.storage_class(),
        Some(StorageClass::Glacier | StorageClass::DeepArchive)
    );
    if !has_archive_class && head.archive_status().is_none() {
        return None;
    }
    match head.restore() {
        None => Some(Refusal::Archived),
        Some(restore) if restore.contains("ongoing-request=\"true\"") => Some(Refusal::Restoring),
        Some(_) => None,
    }
}

fn hash_of_attributes(head: &HeadObjectOutput) -> u64 {
    let standard = [
        &head.cache_control,
        &head.content_disposition,
        &head.content_encoding,
        &head.content_language,
        &head.content_type,
    ];
    let metadata = BTreeMap::from_iter(head.metadata.iter().flatten());
    let hash = Digest::of(format!("{standard:?} {metadata:?}").as_bytes());
    let [a, b, c, d, e, f, g, h, ..] = hash.0;
    u64::from_be_bytes([a, b, c, d, e, f, g, h])
}
