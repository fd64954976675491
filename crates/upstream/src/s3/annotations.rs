//! Object annotations in a canary: named payloads that S3 keeps beside an object.

use aws_sdk_s3::error::ProvideErrorMetadata;
use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use s3diode_types::{Md5, Result};

use super::canary::Canary;
use super::explain::Needs;
use super::prefix::status;

const GET: Needs = Needs::Other("GetObjectAnnotation");

impl Canary {
    /// Whether the server has annotations, given an object that exists and has none.
    ///
    /// Ask this first. A server without them may ignore `?annotation`, and so overwrite or delete
    /// the object itself.
    pub async fn has_annotations(&self, name: &str) -> Result<bool> {
        let answer = self.prefix.send(|client| {
            let request = client
                .get_object_annotation()
                .bucket(self.bucket())
                .key(self.key(name));
            request.annotation_name("absent").send()
        });
        match answer.await {
            Ok(_) => Ok(false),
            Err(error) if error.code() == Some("NoSuchAnnotation") => Ok(true),
            Err(error) if matches!(status(&error), Some(405 | 501)) => Ok(false),
            Err(error) => Err(self.prefix.explain(&error, GET)),
        }
    }

    /// The start of an annotation, if it and its object exist.
    pub async fn annotation(&self, name: &str, annotation: &str) -> Result<Option<Vec<u8>>> {
        let answer = self.prefix.send(|client| {
            let request = client
                .get_object_annotation()
                .bucket(self.bucket())
                .key(self.key(name));
            request.annotation_name(annotation).send()
        });
        match answer.await {
            Ok(found) => self.start_of(found.annotation_payload).await.map(Some),
            Err(error) if matches!(error.code(), Some("NoSuchAnnotation" | "NoSuchKey")) => {
                Ok(None)
            }
            Err(error) => Err(self.prefix.explain(&error, GET)),
        }
    }

    /// The names of an object's annotations. S3 allows no more than fit on one page.
    pub async fn annotations(&self, name: &str) -> Result<Vec<String>> {
        let page = self.ask(Needs::Other("ListObjectAnnotations"), |client| {
            client
                .list_object_annotations()
                .bucket(self.bucket())
                .key(self.key(name))
                .send()
        });
        let entries = page.await?.annotations.unwrap_or_default();
        Ok(entries
            .into_iter()
            .map(|entry| entry.annotation_name)
            .collect())
    }

    /// S3 refuses an empty payload.
    pub async fn annotate(&self, name: &str, annotation: &str, payload: &str) -> Result<()> {
        let put = self.ask(Needs::Other("PutObjectAnnotation"), |client| {
            let request = client
                .put_object_annotation()
                .bucket(self.bucket())
                .key(self.key(name));
            let md5 = BASE64_STANDARD.encode(Md5::of(payload.as_bytes()));
            let request = request.annotation_name(annotation).content_md5(md5);
            request
                .annotation_payload(payload.as_bytes().to_vec().into())
                .send()
        });
        put.await?;
        Ok(())
    }

    pub async fn delete_annotation(&self, name: &str, annotation: &str) -> Result<()> {
        let delete = self.ask(Needs::Other("DeleteObjectAnnotation"), |client| {
            let request = client
                .delete_object_annotation()
                .bucket(self.bucket())
                .key(self.key(name));
            request.annotation_name(annotation).send()
        });
        delete.await?;
        Ok(())
    }
}
