//! The uploads in parts that a killed freeze has left on a stage.

use aws_sdk_s3::error::ProvideErrorMetadata;
use aws_sdk_s3::types::MultipartUpload;
use s3diode_types::Result;

use super::Stage;
use crate::s3::explain::{Needs, unsound};

/// A page has up to a thousand uploads.
const MAX_PAGES: usize = 1000;

#[derive(Debug)]
pub struct UnfinishedUpload {
    /// The name below the stage's prefix.
    pub name: String,
    /// Seconds since the epoch.
    pub began: i64,
    id: String,
}

impl Stage {
    /// The unfinished uploads whose names start with `start`.
    pub async fn unfinished_uploads(&self, start: &str) -> Result<Vec<UnfinishedUpload>> {
        let key_start = self.prefix.key(start);
        let mut listed = Box::pin(self.list_uploads(&key_start)).await?;
        // MinIO lists the uploads of one whole key or of the whole bucket, and none for a prefix.
        if listed.is_empty() && !self.is_on_aws() {
            listed = Box::pin(self.list_uploads("")).await?;
        }
        let mut uploads = Vec::new();
        for upload in listed {
            if let Some(rest) = upload.key().and_then(|key| key.strip_prefix(&key_start))
                && let Some(id) = upload.upload_id()
                && let Some(began) = upload.initiated()
            {
                uploads.push(UnfinishedUpload {
                    name: [start, rest].concat(),
                    began: began.secs(),
                    id: id.to_owned(),
                });
            }
        }
        Ok(uploads)
    }

    /// An upload that has ended meanwhile counts as aborted.
    pub async fn abort(&self, upload: &UnfinishedUpload) -> Result<()> {
        let prefix = &self.prefix;
        let aborted = prefix.send(|client| {
            client
                .abort_multipart_upload()
                .bucket(prefix.bucket())
                .key(prefix.key(&upload.name))
                .upload_id(&upload.id)
                .send()
        });
        match Box::pin(aborted).await {
            Ok(_) => Ok(()),
            Err(error) if error.code() == Some("NoSuchUpload") => Ok(()),
            Err(error) => Err(prefix.explain(&error, Needs::Other("AbortMultipartUpload"))),
        }
    }

    async fn list_uploads(&self, key_start: &str) -> Result<Vec<MultipartUpload>> {
        let prefix = &self.prefix;
        let needs = Needs::OnBucket("ListBucketMultipartUploads");
        let mut uploads = Vec::new();
        let mut after_key = None;
        let mut after_id = None;
        for _ in 0..MAX_PAGES {
            let page = prefix.send(|client| {
                client
                    .list_multipart_uploads()
                    .bucket(prefix.bucket())
                    .prefix(key_start)
                    .set_key_marker(after_key.clone())
                    .set_upload_id_marker(after_id.clone())
                    .send()
            });
            let page = page.await.map_err(|error| prefix.explain(&error, needs))?;
            uploads.extend(page.uploads.unwrap_or_default());
            if page.is_truncated != Some(true) {
                return Ok(uploads);
            }
            after_key = page.next_key_marker;
            after_id = page.next_upload_id_marker;
        }
        Err(unsound("over a million unfinished uploads"))
    }
}
