//! The requests that start, complete and abort an upload in parts, for a release and for a stage.

use std::time::Duration;

use aws_sdk_s3::error::SdkError;
use aws_sdk_s3::operation::complete_multipart_upload::CompleteMultipartUploadError;
use aws_sdk_s3::types::{CompletedMultipartUpload, CompletedPart, ServerSideEncryption};
use s3diode_types::Result;

use super::checksum::Checksums;
use super::condition::Condition;
use super::explain::{Needs, unsound};
use super::prefix::Prefix;
use super::tries;

const ABORT_TIME: Duration = Duration::from_secs(10);

/// The answer to CompleteMultipartUpload. A success holds the object's ETag.
pub(super) type Completion = Result<Option<String>, SdkError<CompleteMultipartUploadError>>;

/// The object that an upload in parts is to make.
pub(super) struct NewObject<'a> {
    pub key: &'a str,
    pub content_type: &'a str,
    pub content_encoding: Option<String>,
    pub kms_key: Option<String>,
    /// The checksums of its parts, unless the server's answer allows fewer.
    pub checksums: Checksums,
}

/// An upload in parts that the server has started.
#[derive(Clone)]
pub(super) struct Started {
    pub key: String,
    pub id: String,
    pub checksums: Checksums,
}

impl Prefix {
    pub(super) async fn create_upload(&self, object: NewObject<'_>) -> Result<Started> {
        let mut encryption = None;
        if object.kms_key.is_some() {
            encryption = Some(ServerSideEncryption::AwsKms);
        }
        let created = self.send(|client| {
            client
                .create_multipart_upload()
                .set_checksum_algorithm(object.checksums.algorithm())
                .bucket(self.bucket())
                .key(object.key)
                .content_type(object.content_type)
                .set_content_encoding(object.content_encoding.clone())
                .set_server_side_encryption(encryption.clone())
                .set_ssekms_key_id(object.kms_key.clone())
                .send()
        });
        let created = match created.await {
            Ok(created) => created,
            Err(error) => return Err(self.explain(&error, Needs::Put)),
        };
        let confirmed = created.checksum_algorithm();
        let checksums = object.checksums.after_confirmation(confirmed);
        match created.upload_id {
            Some(id) if !id.is_empty() => Ok(Started {
                key: object.key.to_owned(),
                id,
                checksums,
            }),
            _ => Err(unsound("no id for an upload in parts")),
        }
    }

    pub(super) async fn complete_upload(
        &self,
        started: &Started,
        parts: Vec<CompletedPart>,
        condition: &Condition,
    ) -> Completion {
        let parts = CompletedMultipartUpload::builder()
            .set_parts(Some(parts))
            .build();
        let complete = self.send(|client| {
            let request = client
                .complete_multipart_upload()
                .bucket(self.bucket())
                .key(&started.key)
                .upload_id(&started.id);
            request
                .multipart_upload(parts.clone())
                .set_if_none_match(condition.if_none_match.clone())
                .set_if_match(condition.if_match.clone())
                .customize()
                .mutate_request(condition.counter())
                .interceptor(condition.slow_down_counter())
                .config_override(tries::for_joining(self.patience))
                .send()
        });
        complete.await.map(|complete| complete.e_tag)
    }

    /// A failure is ignored. The upload's own failure is the error to report, and the bucket's
    /// lifecycle rule removes the parts that are left.
    pub(super) async fn abort_upload(&self, started: &Started) {
        let abort = self.send(|client| {
            client
                .abort_multipart_upload()
                .bucket(self.bucket())
                .key(&started.key)
                .upload_id(&started.id)
                .send()
        });
        let _ = tokio::time::timeout(ABORT_TIME, abort).await;
    }
}
