//! The small objects that the host itself writes to a stage, and reads again.

use aws_sdk_s3::error::SdkError;
use aws_sdk_s3::operation::put_object::{PutObjectError, PutObjectOutput};

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use s3diode_types::{Error, Md5, Result};

use super::{CONTENT_TYPE, Stage};
use crate::blocking::blocking;
use crate::s3::condition::{TRIES_IN_A_RACE, lost_a_race};
use crate::s3::explain::{Needs, unsound};
use crate::s3::patience::Backoff;
use crate::s3::prefix::{status, unquoted};
use crate::s3::tries;

/// No document is larger, since S3 limits an object's headers to a few KiB.
const MAX_DOCUMENT_BYTES: i64 = 64 << 10;
/// The SDK retries a request, but not a body that breaks off.
const BODY_ATTEMPTS: u32 = 4;

/// What one attempt to read a document has found.
enum Attempt {
    Done(Option<Bytes>),
    BrokenOff(Error),
}

impl Stage {
    /// Returns `None` if there is no such object, or if it is too large to be a document.
    pub async fn read_document(&self, name: &str) -> Result<Option<Bytes>> {
        let mut attempts = 1;
        loop {
            match self.try_to_read(name).await? {
                Attempt::Done(document) => return Ok(document),
                Attempt::BrokenOff(error) if attempts == BODY_ATTEMPTS => return Err(error),
                Attempt::BrokenOff(_) => attempts += 1,
            }
        }
    }

    async fn try_to_read(&self, name: &str) -> Result<Attempt> {
        let prefix = &self.prefix;
        let answer = Box::pin(prefix.send(|client| {
            let request = client.get_object().bucket(prefix.bucket());
            request.key(prefix.key(name)).send()
        }));
        let answer = match answer.await {
            Ok(answer) => answer,
            Err(error) if error.as_service_error().is_some_and(|e| e.is_no_such_key()) => {
                return Ok(Attempt::Done(None));
            }
            Err(error) => return Err(prefix.explain(&error, Needs::Get)),
        };
        match answer.content_length {
            Some(length) if length <= MAX_DOCUMENT_BYTES => {}
            Some(_) => return Ok(Attempt::Done(None)),
            None => return Err(unsound("an object without its size")),
        }
        match tokio::time::timeout(prefix.patience, answer.body.collect()).await {
            Ok(Ok(body)) => Ok(Attempt::Done(Some(body.into_bytes()))),
            Ok(Err(error)) => Ok(Attempt::BrokenOff(prefix.explain_no_answer(&error))),
            Err(elapsed) => Err(prefix.explain_no_answer(&elapsed)),
        }
    }

    /// Writes an object, and returns its ETag.
    pub async fn write_document(&self, name: &str, body: Bytes) -> Result<String> {
        let md5 = content_md5(&body).await?;
        match Box::pin(self.put(name, &body, &md5, None)).await {
            Ok(put) => required_etag(put.e_tag()),
            Err(error) => Err(self.prefix.explain(&error, Needs::Put)),
        }
    }

    /// Writes an object unless another host has written it first.
    ///
    /// A server without conditional writes gets the object all the same, so the caller has to bear
    /// that hosts which start together replace each other's object.
    pub async fn create_document(&self, name: &str, body: Bytes) -> Result<()> {
        let md5 = content_md5(&body).await?;
        let create = || Box::pin(self.put(name, &body, &md5, Some("*")));
        let mut backoff = Backoff::default();
        let mut answer = create().await;
        // The write that has won a race may be unfinished, and may yet fail.
        for _ in 1..TRIES_IN_A_RACE {
            if !lost_a_race(&answer) {
                break;
            }
            backoff.pause().await;
            answer = create().await;
        }
        match answer {
            Ok(_) => Ok(()),
            Err(error) if status(&error) == Some(412) => Ok(()),
            Err(error) if status(&error) == Some(501) => {
                self.write_document(name, body.clone()).await?;
                Ok(())
            }
            Err(error) => Err(self.prefix.explain(&error, Needs::Put)),
        }
    }

    async fn put(
        &self,
        name: &str,
        body: &Bytes,
        md5: &str,
        if_none_match: Option<&str>,
    ) -> Result<PutObjectOutput, SdkError<PutObjectError>> {
        let prefix = &self.prefix;
        let sent = prefix.send(|client| {
            client
                .put_object()
                .bucket(prefix.bucket())
                .key(prefix.key(name))
                .content_type(CONTENT_TYPE)
                .content_md5(md5)
                .set_server_side_encryption(self.encryption())
                .set_ssekms_key_id(self.kms_key())
                .set_if_none_match(if_none_match.map(str::to_owned))
                .body(body.clone().into())
                .customize()
                .config_override(tries::for_upload(prefix.patience))
                .send()
        });
        sent.await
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

/// Any web server can answer 200, so only an ETag shows that an object was written.
pub(super) fn required_etag(etag: Option<&str>) -> Result<String> {
    match unquoted(etag) {
        Some(etag) => Ok(etag.to_owned()),
        None => Err(unsound("no ETag for an object on the stage")),
    }
}

pub(super) async fn content_md5(body: &Bytes) -> Result<String> {
    let body = body.clone();
    let md5 = blocking(move || Ok(Md5::of(&body))).await?;
    Ok(BASE64_STANDARD.encode(md5))
}
