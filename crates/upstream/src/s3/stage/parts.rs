//! Copying a large object to a stage in parts, several at a time.

use std::ops::Range;

use aws_sdk_s3::types::CompletedPart;
use futures_util::{StreamExt, TryStreamExt, stream};
use s3diode_types::{Error, Result};
use tokio_util::sync::CancellationToken;

use super::copy::Copying;
use super::documents::{content_md5, required_etag};
use super::{CONTENT_TYPE, Route};
use crate::errors::{changed, interrupted};
use crate::object::Unfetched;
use crate::s3::checksum::Checksums;
use crate::s3::condition::Condition;
use crate::s3::explain::Needs;
use crate::s3::multipart::{NewObject, Started};
use crate::s3::tries;

/// How many parts of one object may be under way.
const PARTS_AT_ONCE: usize = 32;

/// Tells two writes of the same bytes apart, between which the object may have had other bytes.
#[derive(PartialEq, Eq)]
struct Write {
    modified: i64,
    version_id: Option<String>,
}

impl Copying<'_> {
    pub async fn in_parts(&self, cancel: &CancellationToken) -> Result<String, Unfetched> {
        let prefix = &self.stage.prefix;
        let object = NewObject {
            key: &prefix.key(self.name),
            content_type: CONTENT_TYPE,
            content_encoding: None,
            kms_key: self.stage.kms_key(),
            checksums: Checksums::Md5,
        };
        let create = prefix.create_upload(object);
        let created = cancel.run_until_cancelled(create).await;
        let started = created.ok_or_else(interrupted)??;
        let copied = match cancel.run_until_cancelled(self.fill_upload(&started)).await {
            Some(copied) => copied,
            None => Err(interrupted().into()),
        };
        if copied.is_err() {
            prefix.abort_upload(&started).await;
        }
        copied
    }

    async fn fill_upload(&self, started: &Started) -> Result<String, Unfetched> {
        let mut written_before = None;
        if self.route == Route::WithinServer {
            written_before = Some(self.write_of_source().await?);
        }
        let part_count = self.version.size.div_ceil(self.part_bytes());
        let parts = stream::iter(0..part_count)
            .map(|position| self.send_part(&started.id, position))
            .buffer_unordered(PARTS_AT_ONCE);
        let mut parts: Vec<CompletedPart> = parts.try_collect().await?;
        parts.sort_by_key(CompletedPart::part_number);
        // A server that checks the condition of a whole copy may still ignore it for a part. The copy
        // would then mix two versions, so this check comes before the copy appears.
        if let Some(before) = written_before
            && self.write_of_source().await? != before
        {
            return Err(changed().into());
        }
        Ok(self.join_parts(started, parts).await?)
    }

    /// `position` counts from 0, and a part's number from 1.
    async fn send_part(&self, id: &str, position: u64) -> Result<CompletedPart, Unfetched> {
        let number = i32::try_from(position + 1).map_err(Error::bug)?;
        let start = position * self.part_bytes();
        let range = start..self.version.size.min(start + self.part_bytes());
        if self.route == Route::WithinServer {
            self.copy_part(id, number, range).await
        } else {
            self.relay_part(id, number, range).await
        }
    }

    async fn copy_part(
        &self,
        id: &str,
        number: i32,
        range: Range<u64>,
    ) -> Result<CompletedPart, Unfetched> {
        let prefix = &self.stage.prefix;
        let permit = self.stage.copy_requests.acquire();
        let _permit = permit.await.map_err(Error::bug)?;
        let answer = prefix.send(|client| {
            client
                .upload_part_copy()
                .bucket(prefix.bucket())
                .key(prefix.key(self.name))
                .upload_id(id)
                .part_number(number)
                .copy_source(self.source_header())
                .copy_source_range(format!("bytes={}-{}", range.start, range.end - 1))
                .copy_source_if_match(self.condition())
                .set_expected_source_bucket_owner(self.expected_source_owner())
                .set_request_payer(self.payer())
                .customize()
                .config_override(tries::for_joining(prefix.patience))
                .send()
        });
        let answer = match answer.await {
            Ok(answer) => answer,
            Err(error) => return Err(self.explain(&error).await),
        };
        let etag = answer.copy_part_result().and_then(|part| part.e_tag());
        Ok(completed_part(number, etag)?)
    }

    async fn relay_part(
        &self,
        id: &str,
        number: i32,
        range: Range<u64>,
    ) -> Result<CompletedPart, Unfetched> {
        let prefix = &self.stage.prefix;
        let (bytes, _memory) = self.read_into_memory(range).await?;
        let md5 = content_md5(&bytes).await?;
        let answer = prefix.send(|client| {
            client
                .upload_part()
                .bucket(prefix.bucket())
                .key(prefix.key(self.name))
                .upload_id(id)
                .part_number(number)
                .content_md5(&md5)
                .body(bytes.clone().into())
                .customize()
                .config_override(tries::for_upload(prefix.patience))
                .send()
        });
        let answer = match answer.await {
            Ok(answer) => answer,
            Err(error) => return Err(prefix.explain(&error, Needs::Put).into()),
        };
        Ok(completed_part(number, answer.e_tag())?)
    }

    /// Fails with the kind `Conflict` unless the source has the version that is being copied.
    async fn write_of_source(&self) -> Result<Write, Unfetched> {
        let version = self.version;
        let now = self.source.describe(&version.name, version.id.as_deref());
        match now.await? {
            Some(now) if now.fetched.etag == version.etag && now.size == version.size => {
                Ok(Write {
                    modified: now.modified,
                    version_id: now.fetched.version_id,
                })
            }
            _ => Err(changed().into()),
        }
    }

    async fn join_parts(&self, started: &Started, parts: Vec<CompletedPart>) -> Result<String> {
        let prefix = &self.stage.prefix;
        let no_condition = Condition::default();
        let error = match prefix.complete_upload(started, parts, &no_condition).await {
            Ok(etag) => return required_etag(etag.as_deref()),
            Err(error) => error,
        };
        // The first try may have got through, and only its answer been lost. Nobody else has this name.
        match prefix.describe(self.name, None).await {
            Ok(Some(copy)) if copy.size == self.version.size => Ok(copy.fetched.etag),
            _ => Err(prefix.explain(&error, Needs::Put)),
        }
    }
}

fn completed_part(number: i32, etag: Option<&str>) -> Result<CompletedPart> {
    let etag = required_etag(etag)?;
    let part = CompletedPart::builder().part_number(number);
    Ok(part.e_tag(format!("\"{etag}\"")).build())
}
