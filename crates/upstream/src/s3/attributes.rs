//! The headers of an object that the gateway serves again, and the request that asks only for them.

use std::collections::HashMap;
use std::sync::atomic::Ordering;

use aws_sdk_s3::error::SdkError;
use aws_sdk_s3::operation::head_object::{HeadObjectError, HeadObjectOutput};
use s3diode_types::{Attributes, Result};

use super::clock::ServerClock;
use super::explain::{Needs, unsound};
use super::headers::Gzip;
use super::prefix::{Prefix, status, unquoted};
use crate::object::{Fetched, Newest, Unfetched};

/// The standard headers, in the order of [`attributes`]' first argument.
const STANDARD: [&str; 5] = [
    "cache-control",
    "content-disposition",
    "content-encoding",
    "content-language",
    "content-type",
];

pub(super) fn attributes(
    standard: [Option<String>; 5],
    metadata: Option<HashMap<String, String>>,
) -> Attributes {
    let mut attributes = Attributes::new();
    for (name, value) in STANDARD.into_iter().zip(standard) {
        if let Some(value) = value {
            attributes.push((name.to_owned(), value));
        }
    }
    for (name, value) in metadata.unwrap_or_default() {
        attributes.push((format!("x-amz-meta-{name}"), value));
    }
    attributes.sort();
    attributes
}

/// S3 gives the id "null" to an object that was written while its bucket had no versions.
pub(super) fn real_version_id(id: Option<String>) -> Option<String> {
    id.filter(|id| id != "null")
}

impl Prefix {
    /// Whether a later listing would show every change to an object that was listed with this time.
    ///
    /// A write within the listed second can change the metadata and nothing that a listing shows.
    /// So that second must be over, and one more for a clock that rounds up.
    pub(super) fn would_show_changes(&self, modified: i64, clock: &ServerClock) -> bool {
        let is_past_its_second = clock.first_answer().is_some_and(|now| now >= modified + 2);
        is_past_its_second || self.shows_revisions.load(Ordering::Relaxed)
    }

    /// All that a fetch would find out about an object, without its bytes. Returns `None` if there
    /// is no such object. Without `version_id`, it describes the current version.
    pub async fn describe(
        &self,
        name: &str,
        version_id: Option<&str>,
    ) -> Result<Option<Newest<()>>, Unfetched> {
        // The second request is for a server that has unzipped the object. See `Gzip`.
        for gzip in [Gzip::NotAccepted, Gzip::Accepted] {
            let clock = ServerClock::default();
            let answer = self.send(|client| {
                client
                    .head_object()
                    .bucket(self.bucket())
                    .key(self.key(name))
                    .set_version_id(version_id.map(str::to_owned))
                    .customize()
                    .interceptor(clock.clone())
                    .interceptor(gzip)
                    .send()
            });
            let head = match answer.await {
                Ok(head) => head,
                Err(error) if status(&error) == Some(404) => return Ok(None),
                Err(error) => return Err(self.explain_head(&error, name, version_id).await),
            };
            if let Some(described) = self.described(head, &clock) {
                return Ok(Some(described));
            }
        }
        Err(unsound("an object without its size, time or ETag").into())
    }

    /// The answer to a HEAD has no body, and so names no cause. A GET of the first byte finds that.
    async fn explain_head(
        &self,
        error: &SdkError<HeadObjectError>,
        name: &str,
        version_id: Option<&str>,
    ) -> Unfetched {
        let needs = match version_id {
            Some(_) => Needs::Other("GetObjectVersion"),
            None => Needs::Get,
        };
        if matches!(status(error), Some(400 | 403)) {
            let answer = self.send(|client| {
                client
                    .get_object()
                    .bucket(self.bucket())
                    .key(self.key(name))
                    .set_version_id(version_id.map(str::to_owned))
                    .range("bytes=0-0")
                    .send()
            });
            if let Err(with_cause) = Box::pin(answer).await
                && status(&with_cause) == status(error)
            {
                return Unfetched {
                    error: self.explain(&with_cause, needs),
                    refusal: self.refusal(&with_cause),
                };
            }
        }
        self.explain(error, needs).into()
    }

    fn described(&self, head: HeadObjectOutput, clock: &ServerClock) -> Option<Newest<()>> {
        let etag = unquoted(head.e_tag())?.to_owned();
        if etag.starts_with("W/") {
            return None;
        }
        let size = head.content_length()?.try_into().ok()?;
        let modified = head.last_modified()?.secs();
        let standard = [
            head.cache_control,
            head.content_disposition,
            head.content_encoding,
            head.content_language,
            head.content_type,
        ];
        let fetched = Fetched {
            etag,
            attributes: attributes(standard, head.metadata),
            version_id: real_version_id(head.version_id),
            version_is_reliable: self.would_show_changes(modified, clock),
        };
        Some(Newest {
            sink: (),
            size,
            modified,
            fetched,
        })
    }
}
