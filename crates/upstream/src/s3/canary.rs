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

use super::explain::Needs;
use super::{Prefix, Settings, status};

/// The name of the one piece of metadata, and of the one tag.
const LABEL: &str = "marker";
const REQUEST_TIME: Duration = Duration::from_secs(20);
/// A sandbox can write anything where a marker belongs.
const MAX_BODY_BYTES: usize = 1024;
const MAX_PAGES: usize = 100;

/// A prefix that the user has named for tests. Objects in it go by their name below it.
#[derive(Clone, Debug)]
pub struct Canary {
    pub(super) prefix: Prefix,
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
        let mut settings = Settings::load(&Access {
            profile,
            ..Access::default()
        })
        .await;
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
            prefix: Prefix::new(&settings, url),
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
            let request = client
                .put_object()
                .bucket(self.bucket())
                .key(self.key(name));
            let request =
                request.set_metadata(metadata.map(|value| [(LABEL.into(), value.into())].into()));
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
        Ok(Some((
            body,
            object
                .metadata
                .and_then(|mut metadata| metadata.remove(LABEL)),
        )))
    }

    pub(super) async fn start_of(&self, mut stream: ByteStream) -> Result<Vec<u8>> {
        let mut body = Vec::new();
        while body.len() < MAX_BODY_BYTES
            && let Some(bytes) = stream
                .try_next()
                .await
                .map_err(|error| self.prefix.explain_no_answer(&error))?
        {
            body.extend(bytes);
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
        put.await.map(drop)
    }

    pub async fn tag(&self, name: &str) -> Result<Option<String>> {
        let tags = self.ask(Needs::Other("GetObjectTagging"), |client| {
            client
                .get_object_tagging()
                .bucket(self.bucket())
                .key(self.key(name))
                .send()
        });
        Ok(tags
            .await?
            .tag_set
            .into_iter()
            .find(|tag| tag.key == LABEL)
            .map(|tag| tag.value))
    }

    pub async fn delete(&self, name: &str) -> Result<()> {
        self.delete_version(name, None).await
    }

    pub async fn remove(&self, leftover: &Leftover) -> Result<()> {
        match self
            .delete_version(&leftover.name, leftover.version.as_deref())
            .await
        {
            // Where there are no versions, the right to delete one is not needed.
            Err(_) if !self.has_versions.load(Ordering::Relaxed) => {
                self.delete(&leftover.name).await
            }
            removed => removed,
        }
    }

    async fn delete_version(&self, name: &str, version: Option<&str>) -> Result<()> {
        let needs = Needs::Other(if version.is_some() {
            "DeleteObjectVersion"
        } else {
            "DeleteObject"
        });
        let delete = self.ask(needs, |client| {
            let request = client
                .delete_object()
                .bucket(self.bucket())
                .key(self.key(name));
            request.set_version_id(version.map(str::to_owned)).send()
        });
        delete.await.map(drop)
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
        Ok(page
            .await?
            .contents()
            .iter()
            .filter_map(|object| self.name_of(object.key()))
            .collect())
    }

    /// Everything that is stored here: in a bucket with versions, each version and delete marker.
    pub async fn leftovers(&self) -> Result<Vec<Leftover>> {
        // A bucket whose versioning is suspended gives no sign of it, and still keeps delete markers.
        match self.versions().await {
            Err(_) if !self.has_versions.load(Ordering::Relaxed) => Ok(self
                .names("")
                .await?
                .into_iter()
                .map(|name| Leftover {
                    name,
                    version: None,
                })
                .collect()),
            listed => listed,
        }
    }

    async fn versions(&self) -> Result<Vec<Leftover>> {
        let (mut found, mut after) = (Vec::new(), (None, None));
        for _ in 0..MAX_PAGES {
            let page = self.ask(Needs::OnBucket("ListBucketVersions"), |client| {
                let request = client
                    .list_object_versions()
                    .bucket(self.bucket())
                    .prefix(self.key(""));
                request
                    .set_key_marker(after.0.clone())
                    .set_version_id_marker(after.1.clone())
                    .send()
            });
            let page = page.await?;
            let versions = page
                .versions()
                .iter()
                .map(|one| (one.key(), one.version_id()));
            let markers = page
                .delete_markers()
                .iter()
                .map(|one| (one.key(), one.version_id()));
            found.extend(versions.chain(markers).filter_map(|(key, version)| {
                Some(Leftover {
                    name: self.name_of(key)?,
                    version: version.map(str::to_owned),
                })
            }));
            if page.is_truncated != Some(true) {
                break;
            }
            after = (page.next_key_marker, page.next_version_id_marker);
        }
        Ok(found)
    }

    pub async fn start_upload(&self, name: &str) -> Result<()> {
        let start = self.ask(Needs::Put, |client| {
            client
                .create_multipart_upload()
                .bucket(self.bucket())
                .key(self.key(name))
                .send()
        });
        start.await.map(drop)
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
        let uploads = page.await?.uploads.into_iter().flatten();
        Ok(uploads
            .filter(|one| one.key == Some(self.key(name)))
            .filter_map(|one| one.upload_id)
            .collect())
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
        abort.await.map(drop)
    }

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
