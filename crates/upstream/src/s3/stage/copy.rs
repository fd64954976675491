//! Copying one version of an object to a stage. The copy has the bytes, and none of the metadata.

use std::ops::Range;

use aws_sdk_s3::Client;
use aws_sdk_s3::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_s3::operation::copy_object::builders::CopyObjectFluentBuilder;
use aws_sdk_s3::types::{AnnotationDirective, MetadataDirective, RequestPayer, TaggingDirective};
use bytes::Bytes;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use s3diode_types::{Error, ErrorKind, Result};
use tokio::sync::SemaphorePermit;
use tokio_util::sync::CancellationToken;

use super::documents::required_etag;
use super::{CONTENT_TYPE, RELAY_MEMORY_BYTES, Route, Stage};
use crate::errors::{changed, interrupted};
use crate::object::{Refusal, Unfetched, Version};
use crate::remote::Remote;
use crate::s3::explain::Needs;
use crate::s3::prefix::{Prefix, status};
use crate::s3::tries;

/// S3 copies a part of this size in a second or two.
const COPIED_PART_BYTES: u64 = 128 << 20;
const RELAYED_PART_BYTES: u64 = 8 << 20;
const MAX_PARTS: u64 = 10_000;
/// The characters that are escaped in `x-amz-copy-source`.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'/')
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'~');

/// Where the object is that a copy is made of.
#[derive(Clone, Copy, Debug)]
pub enum CopyFrom<'a> {
    Source(&'a Remote),
    /// An earlier copy, which will soon expire.
    Stage,
}

/// One copy that is being made.
#[derive(Clone, Copy)]
pub(super) struct Copying<'a> {
    pub stage: &'a Stage,
    pub source: &'a Prefix,
    pub version: &'a Version,
    /// The copy's name on the stage.
    pub name: &'a str,
    pub route: Route,
}

impl Stage {
    /// Returns the copy's ETag. It fails with the kind `Conflict` if the source no longer has this
    /// version.
    pub async fn copy(
        &self,
        from: CopyFrom<'_>,
        version: &Version,
        name: &str,
        route: Route,
        cancel: &CancellationToken,
    ) -> Result<String, Unfetched> {
        let source = match from {
            CopyFrom::Source(remote) => remote.prefix()?,
            CopyFrom::Stage => &self.prefix,
        };
        let copying = Copying {
            stage: self,
            source,
            version,
            name,
            route,
        };
        if version.size > copying.part_bytes() {
            return Box::pin(copying.in_parts(cancel)).await;
        }
        let whole = cancel.run_until_cancelled(Box::pin(copying.whole()));
        whole.await.ok_or_else(interrupted)?
    }

    /// A CopyObject that still lacks its source.
    pub(super) fn copy_request(&self, client: &Client, name: &str) -> CopyObjectFluentBuilder {
        client
            .copy_object()
            .bucket(self.prefix.bucket())
            .key(self.prefix.key(name))
            .metadata_directive(MetadataDirective::Replace)
            .tagging_directive(TaggingDirective::Replace)
            .annotation_directive(AnnotationDirective::Exclude)
            .content_type(CONTENT_TYPE)
            .set_server_side_encryption(self.encryption())
            .set_ssekms_key_id(self.kms_key())
    }
}

impl Copying<'_> {
    pub fn part_bytes(&self) -> u64 {
        let usual = match self.route {
            Route::WithinServer => COPIED_PART_BYTES,
            Route::BetweenServers | Route::AroundServersCopy => RELAYED_PART_BYTES,
        };
        usual.max(self.version.size.div_ceil(MAX_PARTS))
    }

    async fn whole(&self) -> Result<String, Unfetched> {
        let stage = self.stage;
        if self.version.size == 0 {
            return Ok(stage.write_document(self.name, Bytes::new()).await?);
        }
        if self.route != Route::WithinServer {
            let (bytes, _memory) = self.read_into_memory(0..self.version.size).await?;
            return Ok(stage.write_document(self.name, bytes).await?);
        }
        let _permit = stage.copy_requests.acquire().await.map_err(Error::bug)?;
        let answer = stage.prefix.send(|client| {
            stage
                .copy_request(&client, self.name)
                .copy_source(self.source_header())
                .copy_source_if_match(self.condition())
                .set_expected_source_bucket_owner(self.expected_source_owner())
                .set_request_payer(self.payer())
                .customize()
                .config_override(tries::for_joining(stage.prefix.patience))
                .send()
        });
        let answer = match answer.await {
            Ok(answer) => answer,
            Err(error) => return Err(self.explain(&error).await),
        };
        let etag = answer.copy_object_result().and_then(|copy| copy.e_tag());
        Ok(required_etag(etag)?)
    }

    /// Waits for memory. The caller keeps the permits for as long as it keeps the bytes.
    pub async fn read_into_memory(
        &self,
        range: Range<u64>,
    ) -> Result<(Bytes, SemaphorePermit<'_>), Unfetched> {
        // A part that is larger than all the memory takes all of it.
        let length = u32::try_from(range.end - range.start).unwrap_or(u32::MAX);
        let memory = &self.stage.relay_memory;
        let permits = memory.acquire_many(length.min(RELAY_MEMORY_BYTES));
        let permits = permits.await.map_err(Error::bug)?;
        let pieces = self.source.fetch_range(self.version, range).await?;
        Ok((pieces.concat().into(), permits))
    }

    pub fn source_header(&self) -> String {
        copy_source(self.source, &self.version.name, self.version.id.as_deref())
    }

    pub fn condition(&self) -> String {
        format!("\"{}\"", self.version.etag)
    }

    pub fn expected_source_owner(&self) -> Option<String> {
        self.source.settings.access.expected_owner.clone()
    }

    pub fn payer(&self) -> Option<RequestPayer> {
        if self.source.settings.access.requester_pays {
            Some(RequestPayer::Requester)
        } else {
            None
        }
    }

    /// Explains the failure of a request that both reads the source and writes to the stage.
    pub async fn explain<E>(&self, error: &SdkError<E>) -> Unfetched
    where
        E: ProvideErrorMetadata + std::error::Error + 'static,
    {
        // S3 can send the error of a copy after the status 200, so the code counts too.
        let has_changed = matches!(
            error.code(),
            Some("NoSuchKey" | "NoSuchVersion" | "PreconditionFailed")
        );
        if has_changed || status(error) == Some(412) {
            return changed().into();
        }
        if matches!(status(error), Some(400 | 403 | 404 | 405 | 416))
            && let Some(failure) = Box::pin(self.failure_of_source()).await
        {
            return failure;
        }
        let prefix = &self.stage.prefix;
        let explained = prefix.explain(error, Needs::Put);
        if prefix.refusal(error) != Some(Refusal::Denied) {
            return explained.into();
        }
        let help = format!(
            "S3 makes the copy with the stage's credentials, which need s3:GetObject on {} and s3:PutObject on {}",
            self.source.url, prefix.url
        );
        explained.help(help).into()
    }

    /// S3 does not say whether it has refused a copy because of its source or because of the stage.
    /// Asking the source for the first byte shows whether the object is refused or has changed.
    async fn failure_of_source(&self) -> Option<Unfetched> {
        let failure = self.source.fetch_range(self.version, 0..1).await.err()?;
        if failure.refusal.is_some() || failure.error.kind == ErrorKind::Conflict {
            return Some(failure);
        }
        None
    }
}

/// The value of `x-amz-copy-source`.
pub(super) fn copy_source(source: &Prefix, name: &str, version_id: Option<&str>) -> String {
    let path = source.url.join(name).path();
    let mut header = utf8_percent_encode(&path, ESCAPED).to_string();
    if let Some(id) = version_id {
        header.push_str("?versionId=");
        header.extend(utf8_percent_encode(id, ESCAPED));
    }
    header
}
