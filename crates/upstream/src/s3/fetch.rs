//! Fetching an object. A large one comes in ranges, since S3 is far away and slow for each connection.

use std::collections::VecDeque;
use std::io::Write;
use std::ops::Range;
use std::sync::atomic::Ordering;

use aws_sdk_s3::operation::get_object::GetObjectOutput;
use bytes::Bytes;
use s3diode_types::{Attributes, Context, Error, Result};
use tokio::sync::Semaphore;
use tokio_util::task::AbortOnDropHandle;

use super::clock::ServerClock;
use super::explain::{Needs, unsound};
use super::{Prefix, status, unquoted};
use crate::{Fetched, Listed, Wanted, changed};

/// The SDK retries a request, but not a body that breaks off.
const BODY_ATTEMPTS: u32 = 4;
const RANGE_BYTES: u64 = 8 << 20;
/// Of one object. They wait in memory for their turn, since a hash takes its bytes in order.
const RANGES_AT_ONCE: usize = 4;
/// Of all objects, beyond the one range that each can always have.
static SPARE_RANGES: Semaphore = Semaphore::const_new(6);

#[derive(Clone)]
struct Get {
    prefix: Prefix,
    name: String,
    size: u64,
    etag: Option<String>,
    version_id: Option<String>,
    clock: ServerClock,
}

impl Prefix {
    pub async fn fetch<W: Write>(
        &self,
        object: &Listed,
        wanted: Wanted<'_>,
        open: impl Fn() -> Result<W>,
    ) -> Result<(W, Fetched)> {
        let get = Get {
            prefix: self.clone(),
            name: object.name.clone(),
            size: object.size,
            etag: (wanted == Wanted::Listed).then(|| object.version.clone()),
            version_id: if let Wanted::Version(id) = wanted {
                Some(id.to_owned())
            } else {
                None
            },
            clock: ServerClock::default(),
        };
        let first = (object.size > 2 * RANGE_BYTES).then_some(0..RANGE_BYTES);
        let write = |sink: &mut W, bytes: Bytes| {
            sink.write_all(&bytes)
                .context(|| "cannot write to the cache")
        };
        let (mut sink, mut answer, length) = get.read(first, open, write).await?;

        let mut ranges = (length..object.size)
            .step_by(RANGE_BYTES as usize)
            .map(|start| start..object.size.min(start + RANGE_BYTES));
        let mut coming = VecDeque::new();
        loop {
            while coming.len() < RANGES_AT_ONCE
                && let share = if coming.is_empty() {
                    Ok(None)
                } else {
                    SPARE_RANGES.try_acquire().map(Some)
                }
                && let Ok(share) = share
                && let Some(range) = ranges.next()
            {
                coming.push_back((
                    AbortOnDropHandle::new(tokio::spawn(get.clone().range(range))),
                    share,
                ));
            }
            let Some((next, _share)) = coming.pop_front() else {
                break;
            };
            next.await
                .map_err(Error::bug)??
                .into_iter()
                .try_for_each(|bytes| write(&mut sink, bytes))?;
        }
        let version_id = answer.version_id.take().filter(|id| id != "null");
        // A write within the listed second can change the metadata and nothing that a listing shows. The
        // second second allows for a clock that rounds up.
        let is_past_its_second = get
            .clock
            .first_answer()
            .is_some_and(|now| now >= object.modified + 2);
        let version_is_reliable =
            is_past_its_second || self.shows_revisions.load(Ordering::Relaxed);
        Ok((
            sink,
            Fetched {
                etag: object.version.clone(),
                attributes: attributes(answer),
                version_id,
                version_is_reliable,
            },
        ))
    }
}

impl Get {
    async fn range(self, range: Range<u64>) -> Result<Vec<Bytes>> {
        let keep = |pieces: &mut Vec<Bytes>, bytes| {
            pieces.push(bytes);
            Ok(())
        };
        Ok(self.read(Some(range), || Ok(Vec::new()), keep).await?.0)
    }

    /// Also gives how many bytes came, which is all of the object from a server that ignores a first range.
    async fn read<S>(
        &self,
        range: Option<Range<u64>>,
        open: impl Fn() -> Result<S>,
        write: impl Fn(&mut S, Bytes) -> Result<()>,
    ) -> Result<(S, GetObjectOutput, u64)> {
        let mut attempt = 1;
        loop {
            let ((mut answer, length), mut size) = (self.ask(range.as_ref()).await?, 0);
            let mut sink = open()?;
            let broken = loop {
                match answer.body.try_next().await {
                    Ok(Some(bytes)) if size + bytes.len() as u64 > length => return Err(changed()),
                    Ok(Some(bytes)) => {
                        size += bytes.len() as u64;
                        write(&mut sink, bytes)?;
                    }
                    Ok(None) if size == length => return Ok((sink, answer, length)),
                    Ok(None) => break unsound("fewer bytes than it listed"),
                    Err(error) => break self.prefix.explain_no_answer(&error),
                }
            };
            if attempt == BODY_ATTEMPTS {
                return Err(broken);
            }
            attempt += 1;
        }
    }

    async fn ask(&self, range: Option<&Range<u64>>) -> Result<(GetObjectOutput, u64)> {
        let Self {
            prefix,
            name,
            size,
            etag,
            version_id,
            clock,
        } = self;
        let spelled = range.map(|range| format!("{}-{}", range.start, range.end - 1));
        let answer = prefix.send(|client| {
            let request = client
                .get_object()
                .bucket(prefix.bucket())
                .key(prefix.key(name));
            let request = request.set_range(spelled.as_ref().map(|range| format!("bytes={range}")));
            request
                .set_if_match(etag.as_ref().map(|etag| format!("\"{etag}\"")))
                .set_version_id(version_id.clone())
                .customize()
                .interceptor(clock.clone())
                .send()
        });
        let answer = answer.await.map_err(|error| match status(&error) {
            Some(404 | 412 | 416) => changed(),
            _ => prefix.explain(
                &error,
                if version_id.is_some() {
                    Needs::Other("GetObjectVersion")
                } else {
                    Needs::Get
                },
            ),
        })?;
        let length = match (range.zip(spelled), answer.content_range()) {
            (Some((range, spelled)), Some(given)) if given == format!("bytes {spelled}/{size}") => {
                range.end - range.start
            }
            (Some(_), Some(_)) => return Err(changed()),
            (Some((range, _)), None) if range.start > 0 => {
                return Err(unsound("a whole object for a range of it"));
            }
            _ => *size,
        };
        // Checked here too, because a server may ignore If-Match.
        let is_other = etag.is_some() && unquoted(answer.e_tag()) != etag.as_deref();
        if is_other
            || answer
                .content_length
                .is_some_and(|given| given.cast_unsigned() != length)
        {
            return Err(changed());
        }
        Ok((answer, length))
    }
}

fn attributes(answer: GetObjectOutput) -> Attributes {
    let standard = [
        ("cache-control", answer.cache_control),
        ("content-disposition", answer.content_disposition),
        ("content-encoding", answer.content_encoding),
        ("content-language", answer.content_language),
        ("content-type", answer.content_type),
    ];
    let standard = standard
        .into_iter()
        .filter_map(|(name, value)| Some((name.to_owned(), value?)));
    let metadata = answer
        .metadata
        .into_iter()
        .flatten()
        .map(|(name, value)| (format!("x-amz-meta-{name}"), value));
    let mut attributes: Attributes = standard.chain(metadata).collect();
    attributes.sort();
    attributes
}
