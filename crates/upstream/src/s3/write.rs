//! Uploading an object, in parts whose sizes depend on its size alone, and deleting one.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use aws_config::timeout::TimeoutConfig;
use aws_sdk_s3::config::http::HttpRequest;
use aws_sdk_s3::config::{Builder, Config};
use aws_sdk_s3::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_s3::types::{CompletedMultipartUpload, CompletedPart, ServerSideEncryption};
use s3diode_types::{Error, Result};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::explain::{Needs, unsound};
use super::piece::{PART_BYTES, Piece};
use super::prefix::{Prefix, status};
use crate::contents::Contents;
use crate::errors::interrupted;
use crate::object::{Expected, Upload, Written, content_type};

const MAX_PARTS: u64 = 10_000;
const ABORT_TIME: Duration = Duration::from_secs(10);

/// The wait for an answer runs from a request's start, so here it has to cover a part on a slow line.
fn patient() -> Builder {
    Config::builder().timeout_config(
        TimeoutConfig::builder()
            .read_timeout(Duration::from_secs(300))
            .build(),
    )
}

/// The condition on a write, and how often the write has been sent.
#[derive(Debug, Default)]
struct Condition {
    if_none_match: Option<String>,
    if_match: Option<String>,
    attempts: Arc<AtomicU32>,
}

impl Condition {
    fn new(expected: &Expected) -> Self {
        match expected {
            Expected::Anything => Self::default(),
            Expected::Nothing => Self {
                if_none_match: Some("*".to_owned()),
                ..Self::default()
            },
            Expected::Frozen(frozen) => Self {
                if_match: Some(format!("\"{}\"", frozen.etag)),
                ..Self::default()
            },
        }
    }

    /// The SDK calls this before each attempt.
    fn counter(&self) -> impl Fn(&mut HttpRequest) + Send + Sync + use<> {
        let attempts = self.attempts.clone();
        move |_| {
            attempts.fetch_add(1, Ordering::Relaxed);
        }
    }
}

impl Prefix {
    pub async fn upload(&self, upload: Upload, cancel: &CancellationToken) -> Result<Written> {
        let key = self.key(&upload.name);
        let condition = Condition::new(&upload.expected);
        if upload.contents.size() > PART_BYTES {
            return Box::pin(self.upload_in_parts(&key, upload, &condition, cancel)).await;
        }
        let put = async {
            upload.turn.cancelled().await;
            self.put(&key, upload.contents, upload.content_encoding, &condition)
                .await
        };
        cancel
            .run_until_cancelled(put)
            .await
            .ok_or_else(interrupted)?
    }

    async fn upload_in_parts(
        &self,
        key: &str,
        upload: Upload,
        condition: &Condition,
        cancel: &CancellationToken,
    ) -> Result<Written> {
        let created = self.send(|client| {
            client
                .create_multipart_upload()
                .bucket(self.bucket())
                .key(key)
                .content_type(content_type(key))
                .set_content_encoding(upload.content_encoding.clone())
                .set_server_side_encryption(self.encryption())
                .set_ssekms_key_id(self.settings.access.kms_key.clone())
                .send()
        });
        let created = cancel
            .run_until_cancelled(created)
            .await
            .ok_or_else(interrupted)?;
        let created = created.map_err(|error| self.explain(&error, Needs::Put))?;
        let id = created.upload_id.unwrap_or_default();
        let write = async {
            let parts = self.put_parts(key, &id, upload.contents).await?;
            upload.turn.cancelled().await;
            self.complete(key, &id, parts, condition).await
        };
        let written = match cancel.run_until_cancelled(write).await {
            Some(written) => written,
            None => Err(interrupted()),
        };
        if !matches!(written, Ok(Written::Done)) {
            self.abort(key, &id).await;
        }
        written
    }

    /// A failure is ignored. The upload's own failure is the error to report, and the bucket's
    /// lifecycle rule removes the parts that are left.
    async fn abort(&self, key: &str, id: &str) {
        let abort = self.send(|client| {
            client
                .abort_multipart_upload()
                .bucket(self.bucket())
                .key(key)
                .upload_id(id)
                .send()
        });
        let _ = tokio::time::timeout(ABORT_TIME, abort).await;
    }

    /// Checks the ETag with a HEAD first, since many servers ignore `If-Match` on a delete.
    pub async fn delete(&self, name: &str, etag: &str) -> Result<Written> {
        match self.head(name).await.map_err(|refused| refused.error)? {
            None => return Ok(Written::Done),
            Some(found) if found.version != etag => {
                return Ok(Written::Unexpected { was_retried: false });
            }
            Some(_) => {}
        }
        let deleted = self.send(|client| {
            client
                .delete_object()
                .bucket(self.bucket())
                .key(self.key(name))
                .if_match(format!("\"{etag}\""))
                .send()
        });
        match deleted.await {
            Ok(_) => Ok(Written::Done),
            Err(error) if error.code() == Some("NoSuchKey") => Ok(Written::Done),
            Err(error) if matches!(status(&error), Some(409 | 412)) => {
                Ok(Written::Unexpected { was_retried: false })
            }
            Err(error) => Err(self.explain(&error, Needs::Other("DeleteObject"))),
        }
    }

    async fn put(
        &self,
        key: &str,
        contents: Contents,
        encoding: Option<String>,
        condition: &Condition,
    ) -> Result<Written> {
        let memory = &self.settings.upload_memory;
        let (piece, _) = memory.next_piece(contents, PART_BYTES).await?;
        let md5 = piece.md5().await?;
        let put = self.send(|client| {
            let request = client
                .put_object()
                .bucket(self.bucket())
                .key(key)
                .content_type(content_type(key));
            request
                .set_server_side_encryption(self.encryption())
                .set_ssekms_key_id(self.settings.access.kms_key.clone())
                .content_md5(&md5)
                .set_content_encoding(encoding.clone())
                .set_if_none_match(condition.if_none_match.clone())
                .set_if_match(condition.if_match.clone())
                .body(piece.0.clone().into())
                .customize()
                .mutate_request(condition.counter())
                .config_override(patient())
                .send()
        });
        self.outcome(put.await.map(|put| put.e_tag), condition)
    }

    async fn put_parts(
        &self,
        key: &str,
        id: &str,
        mut contents: Contents,
    ) -> Result<Vec<CompletedPart>> {
        let part_bytes = PART_BYTES.max(contents.size().div_ceil(MAX_PARTS));
        let memory = &self.settings.upload_memory;
        let mut sending = JoinSet::new();
        let mut parts = Vec::new();
        let reading = memory.reading.lock().await;
        for number in 1.. {
            let (piece, rest) = memory.next_piece(contents, part_bytes).await?;
            contents = rest;
            let put_part = self
                .clone()
                .put_part(key.to_owned(), id.to_owned(), number, piece);
            sending.spawn(put_part);
            // A part that has failed ends the upload before more is read.
            while let Some(part) = sending.try_join_next() {
                parts.push(part.map_err(Error::bug)??);
            }
            if contents.left() == 0 {
                break;
            }
        }
        drop(reading);
        while let Some(part) = sending.join_next().await {
            parts.push(part.map_err(Error::bug)??);
        }
        parts.sort_by_key(CompletedPart::part_number);
        Ok(parts)
    }

    async fn complete(
        &self,
        key: &str,
        id: &str,
        parts: Vec<CompletedPart>,
        condition: &Condition,
    ) -> Result<Written> {
        let parts = CompletedMultipartUpload::builder()
            .set_parts(Some(parts))
            .build();
        let complete = self.send(|client| {
            let request = client
                .complete_multipart_upload()
                .bucket(self.bucket())
                .key(key)
                .upload_id(id);
            request
                .multipart_upload(parts.clone())
                .set_if_none_match(condition.if_none_match.clone())
                .set_if_match(condition.if_match.clone())
                .customize()
                .mutate_request(condition.counter())
                .config_override(patient())
                .send()
        });
        self.outcome(complete.await.map(|complete| complete.e_tag), condition)
    }

    async fn put_part(
        self,
        key: String,
        id: String,
        number: i32,
        piece: Piece,
    ) -> Result<CompletedPart> {
        let md5 = piece.md5().await?;
        let sent = self.send(|client| {
            let request = client
                .upload_part()
                .bucket(self.bucket())
                .key(&key)
                .upload_id(&id)
                .part_number(number);
            request
                .content_md5(&md5)
                .body(piece.0.clone().into())
                .customize()
                .config_override(patient())
                .send()
        });
        let sent = sent
            .await
            .map_err(|error| self.explain(&error, Needs::Put))?;
        Ok(CompletedPart::builder()
            .part_number(number)
            .set_e_tag(sent.e_tag)
            .build())
    }

    fn encryption(&self) -> Option<ServerSideEncryption> {
        if self.settings.access.kms_key.is_some() {
            Some(ServerSideEncryption::AwsKms)
        } else {
            None
        }
    }

    /// Interprets the answer to the request that makes an object appear. A success holds its ETag.
    fn outcome<E>(
        &self,
        answer: Result<Option<String>, SdkError<E>>,
        condition: &Condition,
    ) -> Result<Written>
    where
        E: ProvideErrorMetadata + std::error::Error + 'static,
    {
        let error = match answer {
            Ok(Some(_)) => return Ok(Written::Done),
            // Any web server can answer 200. The held copy is deleted after a success, so only an ETag
            // counts as one.
            Ok(None) => return Err(unsound("no ETag for an upload")),
            Err(error) => error,
        };
        // A retried Complete finds its upload gone if the first attempt got through. `If-Match` on an
        // object that has been deleted is answered with NoSuchKey.
        let is_unexpected = matches!(
            error.code(),
            Some(
                "PreconditionFailed" | "ConditionalRequestConflict" | "NoSuchUpload" | "NoSuchKey"
            )
        );
        if is_unexpected || status(&error) == Some(412) {
            Ok(Written::Unexpected {
                was_retried: condition.attempts.load(Ordering::Relaxed) > 1,
            })
        } else {
            Err(self.explain(&error, Needs::Put))
        }
    }
}
