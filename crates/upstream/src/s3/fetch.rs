//! The ways to fetch an object: a listed version, the newest version, a range, or one byte as a probe.

use std::io::Write;
use std::ops::Range;

use aws_sdk_s3::operation::get_object::GetObjectOutput;
use bytes::Bytes;
use s3diode_types::{Attributes, Result};
use tokio::time::timeout;

use super::attributes::{self, real_version_id};
use super::clock::ServerClock;
use super::explain::unsound;
use super::get::{BODY_ATTEMPTS, Body, Get, Unread, write_to_cache};
use super::headers::Gzip;
use super::prefix::Prefix;
use super::ranges::{RANGE_BYTES, try_take_permit};
use crate::object::{Fetched, Listed, Newest, Unfetched, Version, Wanted};

impl Prefix {
    pub async fn fetch<W: Write>(
        &self,
        object: &Listed,
        wanted: Wanted<'_>,
        open: impl Fn() -> Result<W>,
    ) -> Result<(W, Fetched), Unfetched> {
        let mut get = Get::new(self, object, wanted);
        let mut first_range = None;
        let mut permit = None;
        if object.size > 2 * RANGE_BYTES {
            first_range = Some(0..RANGE_BYTES);
            permit = try_take_permit();
        }
        let mut first = get.read(first_range.clone(), &open, write_to_cache).await;
        // The server may have unzipped the object. AWS never does that.
        if matches!(first, Err(Unread::Misfit(_))) && self.settings.endpoint.is_some() {
            get.gzip = Gzip::Accepted;
            first = get.read(first_range, &open, write_to_cache).await;
        }
        let (mut sink, answer, length) = first.map_err(Unread::into_unfetched)?;
        get.read_rest(length, permit, &mut sink).await?;

        let fetched = Fetched {
            etag: object.version.clone(),
            version_id: version_id(&answer),
            attributes: attributes(answer),
            version_is_reliable: self.would_show_changes(object.modified, &get.clock),
        };
        Ok((sink, fetched))
    }

    /// Takes the object in one request without a condition, however large it is. S3 answers a request
    /// from one version, so no writer can make this fail or mix two versions.
    pub async fn fetch_newest<W: Write>(
        &self,
        object: &Listed,
        open: impl Fn(u64) -> Result<W>,
    ) -> Result<Option<Newest<W>>, Unfetched> {
        let mut get = Get::new(self, object, Wanted::Current);
        let mut attempt = 1;
        loop {
            let Some((mut answer, stated)) = get.ask_newest().await? else {
                return Ok(None);
            };
            if stated.etag == object.version && stated.size != object.size {
                return Err(unsound("the listed ETag with another size").into());
            }
            let mut sink = open(stated.size)?;
            let body = get
                .read_body(&mut answer, stated.size, &mut sink, write_to_cache)
                .await;
            if let Body::Broken(unread) = body.map_err(Unread::into_unfetched)? {
                if attempt == BODY_ATTEMPTS {
                    return Err(unread.into_unfetched());
                }
                attempt += 1;
                continue;
            }
            let fetched = Fetched {
                etag: stated.etag,
                version_id: version_id(&answer),
                attributes: attributes(answer),
                version_is_reliable: false,
            };
            return Ok(Some(Newest {
                sink,
                size: stated.size,
                modified: stated.modified,
                fetched,
            }));
        }
    }

    /// Reads a range that is not empty into memory. It fails with the kind `Conflict` unless the
    /// answer has the version's ETag and size.
    pub(super) async fn fetch_range(
        &self,
        version: &Version,
        range: Range<u64>,
    ) -> Result<Vec<Bytes>, Unfetched> {
        let mut get = Get {
            prefix: self.clone(),
            name: version.name.clone(),
            size: version.size,
            etag: Some(version.etag.clone()),
            version_id: version.id.clone(),
            clock: ServerClock::default(),
            gzip: Gzip::NotAccepted,
        };
        if version.is_encoded {
            get.gzip = Gzip::Accepted;
        }
        let wanted_bytes = range.end - range.start;
        let keep = |(pieces, kept_bytes): &mut (Vec<Bytes>, u64), bytes: Bytes| {
            *kept_bytes += bytes.len() as u64;
            if *kept_bytes > wanted_bytes {
                return Err(unsound("a whole object for a range of it"));
            }
            pieces.push(bytes);
            Ok(())
        };
        let read = get.read(Some(range), || Ok((Vec::new(), 0)), keep).await;
        let ((pieces, _), _, _) = read.map_err(Unread::into_unfetched)?;
        Ok(pieces)
    }

    /// Asks for the first byte. A HEAD would not do: it succeeds for an archived object and without
    /// the right to the object's KMS key, and its refusals name no cause.
    pub async fn probe(&self, object: &Listed, wanted: Wanted<'_>) -> Result<(), Unfetched> {
        let mut get = Get::new(self, object, wanted);
        get.etag = None;
        let first_byte = if object.size == 0 { None } else { Some(0..1) };
        let answer = get.send(first_byte.as_ref()).await?;
        // Reading the byte frees the connection for the next request. A server that ignores the range
        // is cut off instead.
        if answer.content_length() == Some(1) {
            let _ = timeout(self.patience, answer.body.collect()).await;
        }
        Ok(())
    }
}

fn version_id(answer: &GetObjectOutput) -> Option<String> {
    real_version_id(answer.version_id.clone())
}

fn attributes(answer: GetObjectOutput) -> Attributes {
    let standard = [
        answer.cache_control,
        answer.content_disposition,
        answer.content_encoding,
        answer.content_language,
        answer.content_type,
    ];
    attributes::attributes(standard, answer.metadata)
}
