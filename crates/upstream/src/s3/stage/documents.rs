//! The small objects that the host itself writes to a stage, and reads again.

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use s3diode_types::{Md5, Result};

use super::{CONTENT_TYPE, Stage};
use crate::s3::condition::lost_a_race;
use crate::s3::explain::{Needs, unsound};
use crate::s3::prefix::{status, unquoted};
use crate::s3::tries;

/// No document is larger, since S3 limits an object's headers to a few KiB.
const MAX_DOCUMENT_BYTES: i64 = 64 << 10;

impl Stage {
    /// Returns `None` if there is no such object, or if it is too large to be a document.
    pub async fn read_document(&self, name: &str) -> Result<Option<Bytes>> {
        let prefix = &self.prefix;
        let answer = Box::pin(prefix.send(|client| {
            let request = client.get_object().bucket(prefix.bucket());
            request.key(prefix.key(name)).send()
        }));
        let answer = match answer.await {
            Ok(answer) => answer,
            Err(error) if error.as_service_error().is_some_and(|e| e.is_no_such_key()) => {
                return Ok(None);
            }
            Err(error) => return Err(prefix.explain(&error, Needs::Get)),
        };
        match answer.content_length {
            Some(length) if length <= MAX_DOCUMENT_BYTES => {}
            Some(_) => return Ok(None),
            None => return Err(unsound("an object without its size")),
        }
        match tokio::time::timeout(prefix.patience, answer.body.collect()).await {
            Ok(Ok(body)) => Ok(Some(body.into_bytes())),
            Ok(Err(error)) => Err(prefix.explain_no_answer(&error)),
            Err(elapsed) => Err(prefix.explain_no_answer(&elapsed)),
        }
    }

    /// Writes an object, and returns its ETag.
    pub async fn write_document(&self, name: &str, body: Bytes) -> Result<String> {
        let etag = Box::pin(self.put(name, body, None)).await?;
        etag.ok_or_else(|| unsound("a failed condition for a write that had none"))
    }

    /// Writes an object unless another host has written it first.
    pub async fn create_document(&self, name: &str, body: Bytes) -> Result<()> {
        Box::pin(self.put(name, body, Some("*"))).await?;
        Ok(())
    }

    /// Returns the ETag, or `None` if the condition has failed.
    async fn put(
        &self,
        name: &str,
        body: Bytes,
        if_none_match: Option<&str>,
    ) -> Result<Option<String>> {
        let prefix = &self.prefix;
        let md5 = content_md5(&body);
        let sent = prefix.send(|client| {
            client
                .put_object()
                .bucket(prefix.bucket())
                .key(prefix.key(name))
                .content_type(CONTENT_TYPE)
                .content_md5(&md5)
                .set_server_side_encryption(self.encryption())
                .set_ssekms_key_id(self.kms_key())
                .set_if_none_match(if_none_match.map(str::to_owned))
                .body(body.clone().into())
                .customize()
                .config_override(tries::for_upload(prefix.patience))
                .send()
        });
        let answer = sent.await;
        if lost_a_race(&answer) {
            return Ok(None);
        }
        match answer {
            Ok(put) => Ok(Some(required_etag(put.e_tag())?)),
            Err(error) if status(&error) == Some(412) => Ok(None),
            Err(error) => Err(prefix.explain(&error, Needs::Put)),
        }
    }

    pub async fn delete(&self, name: &str) -> Result<()> {
        let prefix = &self.prefix;
        let deleted = Box::pin(prefix.send(|client| {
            let request = client.delete_object().bucket(prefix.bucket());
            request.key(prefix.key(name)).send()
        }));
        match deleted.await {
            Ok(_) => Ok(()),
            Err(error) => Err(prefix.explain(&error, Needs::Other("DeleteObject"))),
        }
    }
}

pub(super) fn content_md5(body: &[u8]) -> String {
    BASE64_STANDARD.encode(Md5::of(body))
}

/// Any web server can answer 200, so only an ETag shows that an object was written.
pub(super) fn required_etag(etag: Option<&str>) -> Result<String> {
    match unquoted(etag) {
        Some(etag) => Ok(etag.to_owned()),
        None => Err(unsound("no ETag for an object on the stage")),
    }
}
