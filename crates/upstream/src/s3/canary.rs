//! The single requests with which a live test plants markers, looks for them and clears them away.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use aws_config::timeout::TimeoutConfig;
use aws_sdk_s3::Client;
use aws_sdk_s3::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_s3::primitives::ByteStream;
use aws_sdk_s3::types::{Tag, Tagging};
use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use s3diode_types::{Access, Error, Md5, Result, S3Url};

use super::directory::is_directory_bucket;
use super::explain::Needs;
use super::prefix::{Prefix, status};
use super::settings::Settings;

/// The name of the one piece of metadata, and of the one tag.
const LABEL: &str = "marker";
const REQUEST_TIME: Duration = Duration::from_secs(20);
/// Only about this much of an object is read, since a sandbox can write anything where a marker belongs.
const MAX_BODY_BYTES: usize = 1024;
const MAX_PAGES: usize = 100;

/// A prefix that the user has named for tests. An object goes by its name below the prefix.
#[derive(Clone, Debug)]
pub struct Canary {
    pub(super) prefix: Prefix,
    /// Whether any put has been given a version id.
    has_versions: Arc<AtomicBool>,
}

/// An object, or one version of it, that is to be removed.
#[derive(Clone, Debug)]
pub struct Leftover {
    pub name: String,
    pub version: Option<String>,
}

impl Canary {
    /// Sends no request to S3.
    pub async fn open(url: S3Url, profile: Option<String>) -> Result<Self> {
        if is_directory_bucket(&url) {
            let message = format!(
                "{url} is in a directory bucket, which lacks the tags and listings that the test uses"
            );
            return Err(Error::invalid(message).help("name a prefix in a general purpose bucket"));
        }
        let access = Access {
            profile,
            ..Access::default()
        };
        let mut settings = Settings::load(&access).await;
        settings.check_profile().await?;
        let timeouts = TimeoutConfig::builder()
            .operation_timeout(REQUEST_TIME)
            .build();
        settings.config = settings
            .config
            .to_builder()
            .timeout_config(timeouts)
            .build();
        Ok(Self {
            prefix: Prefix::with_patience(&settings, url, REQUEST_TIME),
            has_versions: Arc::default(),
        })
    }

    /// Another prefix of the same bucket, reached in the same way.
    #[must_use]
    pub fn moved_to(&self, key: String) -> Self {
        let mut moved = self.clone();
        moved.prefix.url.key = key;
        moved
    }

    pub fn url(&self) -> &S3Url {
        &self.prefix.url
    }

    pub async fn put(&self, name: &str, body: &str, metadata: Option<&str>) -> Result<()> {
        let put = self.ask(Needs::Put, |client| {
            let mut request = client
                .put_object()
                .bucket(self.bucket())
                .key(self.key(name));
            if let Some(value) = metadata {
                request = request.metadata(LABEL, value);
            }
            let md5 = BASE64_STANDARD.encode(Md5::of(body.as_bytes()));
            request
                .content_md5(md5)
                .body(body.as_bytes().to_vec().into())
                .send()
        });
        let is_version = put.await?.version_id.is_some_and(|id| id != "null");
        self.has_versions.fetch_or(is_version, Ordering::Relaxed);
        Ok(())
    }

    /// The start of an object and its metadata, if it exists.
    pub async fn get(&self, name: &str) -> Result<Option<(Vec<u8>, Option<String>)>> {
        let answer = self.prefix.send(|client| {
            client
                .get_object()
                .bucket(self.bucket())
                .key(self.key(name))
                .send()
        });
        let object = match answer.await {
            Err(error) if status(&error) == Some(404) && error.code() != Some("NoSuchBucket") => {
                return Ok(None);
            }
            other => other.map_err(|error| self.prefix.explain(&error, Needs::Get))?,
        };
        let body = self.start_of(object.body).await?;
        let marker = object.metadata.unwrap_or_default().remove(LABEL);
        Ok(Some((body, marker)))
    }

    pub(super) async fn start_of(&self, mut stream: ByteStream) -> Result<Vec<u8>> {
        let mut body = Vec::new();
        while body.len() < MAX_BODY_BYTES {
            match stream.try_next().await {
                Ok(Some(bytes)) => body.extend(bytes),
                Ok(None) => break,
                Err(error) => return Err(self.prefix.explain_no_answer(&error)),
            }
        }
        Ok(body)
    }

    pub async fn set_tag(&self, name: &str, value: &str) -> Result<()> {
        let tag = Tag::builder()
            .key(LABEL)
            .value(value)
            .build()
            .map_err(Error::bug)?;
        let tags = Tagging::builder()
            .tag_set(tag)
            .build()
            .map_err(Error::bug)?;
        let put = self.ask(Needs::Other("PutObjectTagging"), |client| {
            client
                .put_object_tagging()
                .bucket(self.bucket())
                .key(self.key(name))
                .tagging(tags.clone())
                .send()
        });
        put.await?;
        Ok(())
    }

    pub async fn tag(&self, name: &str) -> Result<Option<String>> {
        let tags = self.ask(Needs::Other("GetObjectTagging"), |client| {
            client
                .get_object_tagging()
                .bucket(self.bucket())
                .key(self.key(name))
                .send()
        });
        let tags = tags.await?.tag_set;
        let marker = tags.into_iter().find(|tag| tag.key == LABEL);
        Ok(marker.map(|tag| tag.value))
    }

    pub async fn delete(&self, name: &str) -> Result<()> {
        self.delete_version(name, None).await
    }

    pub async fn remove(&self, leftover: &Leftover) -> Result<()> {
        let removed = self
            .delete_version(&leftover.name, leftover.version.as_deref())
            .await;
        // In a bucket without versions, the host does not need the right to delete a version.
        if removed.is_err() && !self.has_versions.load(Ordering::Relaxed) {
            return self.delete(&leftover.name).await;
        }
        removed
    }

    async fn delete_version(&self, name: &str, version: Option<&str>) -> Result<()> {
        let needs = match version {
            Some(_) => Needs::Other("DeleteObjectVersion"),
            None => Needs::Other("DeleteObject"),
        };
        let delete = self.ask(needs, |client| {
            let request = client
                .delete_object()
                .bucket(self.bucket())
                .key(self.key(name));
            request.set_version_id(version.map(str::to_owned)).send()
        });
        delete.await?;
        Ok(())
    }

    /// The first thousand names that start with `start`.
    pub async fn names(&self, start: &str) -> Result<Vec<String>> {
        let page = self.ask(Needs::List, |client| {
            client
                .list_objects_v2()
                .bucket(self.bucket())
                .prefix(self.key(start))
                .send()
        });
        let page = page.await?;
        let keys = page.contents().iter().map(|object| object.key());
        Ok(keys.filter_map(|key| self.name_of(key)).collect())
    }

    /// Everything that is stored here: in a bucket with versions, each version and delete marker.
    pub async fn leftovers(&self) -> Result<Vec<Leftover>> {
        // Versions are always tried first. A bucket whose versioning is suspended gives a put no
        // version id, and still keeps delete markers.
        let versions = self.versions().await;
        if versions.is_ok() || self.has_versions.load(Ordering::Relaxed) {
            return versions;
        }
        let mut leftovers = Vec::new();
        for name in self.names("").await? {
            leftovers.push(Leftover {
                name,
                version: None,
            });
        }
        Ok(leftovers)
    }

    async fn versions(&self) -> Result<Vec<Leftover>> {
        let mut found = Vec::new();
        let mut after_key = None;
        let mut after_version = None;
        for _ in 0..MAX_PAGES {
            let page = self.ask(Needs::OnBucket("ListBucketVersions"), |client| {
                let request = client
                    .list_object_versions()
                    .bucket(self.bucket())
                    .prefix(self.key(""));
                request
                    .set_key_marker(after_key.clone())
                    .set_version_id_marker(after_version.clone())
                    .send()
            });
            let page = page.await?;
            for version in page.versions() {
                found.extend(self.leftover(version.key(), version.version_id()));
            }
            for marker in page.delete_markers() {
                found.extend(self.leftover(marker.key(), marker.version_id()));
            }
            if page.is_truncated != Some(true) {
                break;
            }
            after_key = page.next_key_marker;
            after_version = page.next_version_id_marker;
        }
        Ok(found)
    }

    fn leftover(&self, key: Option<&str>, version: Option<&str>) -> Option<Leftover> {
        Some(Leftover {
            name: self.name_of(key)?,
            version: version.map(str::to_owned),
        })
    }

    pub async fn start_upload(&self, name: &str) -> Result<()> {
        let start = self.ask(Needs::Put, |client| {
            client
                .create_multipart_upload()
                .bucket(self.bucket())
                .key(self.key(name))
                .send()
        });
        start.await?;
        Ok(())
    }

    /// The ids of the unfinished uploads of one name. Some servers cannot list them by a shorter prefix.
    pub async fn uploads(&self, name: &str) -> Result<Vec<String>> {
        let page = self.ask(Needs::OnBucket("ListBucketMultipartUploads"), |client| {
            client
                .list_multipart_uploads()
                .bucket(self.bucket())
                .prefix(self.key(name))
                .send()
        });
        let mut ids = Vec::new();
        for upload in page.await?.uploads.unwrap_or_default() {
            if upload.key == Some(self.key(name)) {
                ids.extend(upload.upload_id);
            }
        }
        Ok(ids)
    }

    pub async fn abort_upload(&self, name: &str, id: &str) -> Result<()> {
        let abort = self.ask(Needs::Other("AbortMultipartUpload"), |client| {
            client
                .abort_multipart_upload()
                .bucket(self.bucket())
                .key(self.key(name))
                .upload_id(id)
                .send()
        });
        abort.await?;
        Ok(())
    }

    /// Sends a request, and explains a failure with the right that the request `needs`.
    pub(super) async fn ask<T, E, F>(
        &self,
        needs: Needs,
        request: impl Fn(Client) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T, SdkError<E>>>,
        E: ProvideErrorMetadata + std::error::Error + 'static,
    {
        self.prefix
            .send(request)
            .await
            .map_err(|error| self.prefix.explain(&error, needs))
    }

    pub(super) fn bucket(&self) -> &str {
        self.prefix.bucket()
    }

    pub(super) fn key(&self, name: &str) -> String {
        self.prefix.key(name)
    }

    fn name_of(&self, key: Option<&str>) -> Option<String> {
        Some(key?.strip_prefix(&self.prefix.url.key)?.to_owned())
    }
}
