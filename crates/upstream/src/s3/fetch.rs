//! Fetching an object. A large object comes in several ranges at once, since one connection to S3 is slow.

use std::collections::VecDeque;
use std::io::Write;
use std::num::NonZero;
use std::ops::Range;
use std::sync::LazyLock;

use aws_sdk_s3::operation::get_object::GetObjectOutput;
use bytes::Bytes;
use s3diode_types::{Attributes, Context, Error, ErrorKind, Result};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use super::attributes::{self, real_version_id};
use super::clock::ServerClock;
use super::explain::{Needs, unsound};
use super::headers::Gzip;
use super::prefix::{Prefix, status, unquoted};
use super::streamed::Streamed;
use crate::errors::changed;
use crate::object::{Fetched, Listed, Newest, Unfetched, Version, Wanted};

/// The SDK retries a request, but not a body that breaks off.
const BODY_ATTEMPTS: u32 = 4;
/// A body has to bring this many bytes, or its end, each time before the patience runs out.
const LEAST_PROGRESS: u64 = 1 << 20;
const RANGE_BYTES: u64 = 8 << 20;
/// How many ranges of one object may be fetched ahead of the range that is being written. They wait
/// in memory for their turn, since a hash takes its bytes in order.
const MAX_RANGES_AHEAD: usize = 3;

/// Has one permit for each range that is under way, of any object. An object may always fetch its
/// next range, but it fetches ahead only with a permit.
static RANGES: LazyLock<Semaphore> = LazyLock::new(|| {
    // Four connections keep one core busy with hashing and writing. More ranges would only wait in
    // memory, which costs a page fault for every 4 KiB.
    let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
    Semaphore::new((4 * cores).clamp(8, 14))
});

/// A range that is being fetched before its turn.
struct Ahead {
    pieces: AbortOnDropHandle<Result<Vec<Bytes>, Unfetched>>,
    permit: SemaphorePermit<'static>,
}

/// What every request for one object has in common.
#[derive(Clone)]
struct Get {
    prefix: Prefix,
    name: String,
    size: u64,
    etag: Option<String>,
    version_id: Option<String>,
    clock: ServerClock,
    gzip: Gzip,
}

/// How the body of an answer ended.
enum Body {
    Whole,
    /// Another attempt may succeed.
    Broken(Unread),
}

/// What an answer says about the version in its body.
struct Stated {
    size: u64,
    modified: i64,
    etag: String,
}

impl Stated {
    /// A server that unzips an object as it sends it does not know the length, or marks the ETag as weak.
    fn by(answer: &GetObjectOutput) -> Option<Self> {
        let etag = unquoted(answer.e_tag())?;
        if etag.starts_with("W/") {
            return None;
        }
        Some(Self {
            size: answer.content_length()?.try_into().ok()?,
            modified: answer.last_modified()?.secs(),
            etag: etag.to_owned(),
        })
    }
}

/// Why a read failed.
enum Unread {
    /// The server sent something, but not with the listed length or ETag.
    Misfit(Error),
    Failed(Unfetched),
}

impl From<Error> for Unread {
    fn from(error: Error) -> Self {
        Self::Failed(error.into())
    }
}

impl Unread {
    fn into_unfetched(self) -> Unfetched {
        match self {
            Self::Misfit(error) => error.into(),
            Self::Failed(unfetched) => unfetched,
        }
    }
}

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
            permit = RANGES.try_acquire().ok();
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

fn write_to_cache<W: Write>(sink: &mut W, bytes: Bytes) -> Result<()> {
    sink.write_all(&bytes)
        .context(|| "cannot write to the cache")
}

/// Removes the next range from the start of `unasked`.
fn take_range(unasked: &mut Range<u64>) -> Range<u64> {
    let start = unasked.start;
    unasked.start = unasked.end.min(start + RANGE_BYTES);
    start..unasked.start
}

impl Get {
    fn new(prefix: &Prefix, object: &Listed, wanted: Wanted<'_>) -> Self {
        let mut get = Self {
            prefix: prefix.clone(),
            name: object.name.clone(),
            size: object.size,
            etag: None,
            version_id: None,
            clock: ServerClock::default(),
            gzip: Gzip::NotAccepted,
        };
        match wanted {
            Wanted::Listed => get.etag = Some(object.version.clone()),
            Wanted::Version(id) => get.version_id = Some(id.to_owned()),
            Wanted::Current => {}
        }
        get
    }

    /// Fetches the bytes from `start` on in ranges, and writes them in order. `permit` is for the
    /// range whose turn it is.
    async fn read_rest(
        &self,
        start: u64,
        mut permit: Option<SemaphorePermit<'static>>,
        sink: &mut impl Write,
    ) -> Result<(), Unfetched> {
        let mut unasked = start..self.size;
        let mut ahead: VecDeque<Ahead> = VecDeque::new();
        loop {
            if let Some(next) = ahead.pop_front() {
                permit = Some(next.permit);
                self.fetch_ahead(&mut unasked, &mut ahead);
                for bytes in next.pieces.await.map_err(Error::bug)?? {
                    write_to_cache(sink, bytes)?;
                }
            } else if unasked.is_empty() {
                return Ok(());
            } else {
                if permit.is_none() {
                    permit = RANGES.try_acquire().ok();
                }
                let next = take_range(&mut unasked);
                self.fetch_ahead(&mut unasked, &mut ahead);
                self.stream(next, sink).await?;
            }
        }
    }

    /// Starts as many further ranges as there are permits for.
    fn fetch_ahead(&self, unasked: &mut Range<u64>, ahead: &mut VecDeque<Ahead>) {
        while !unasked.is_empty() && ahead.len() < MAX_RANGES_AHEAD {
            let Ok(permit) = RANGES.try_acquire() else {
                return;
            };
            let task = tokio::spawn(self.clone().range(take_range(unasked)));
            ahead.push_back(Ahead {
                pieces: AbortOnDropHandle::new(task),
                permit,
            });
        }
    }

    /// Writes a range as it arrives, while its bytes are still in the processor's cache. If the body
    /// breaks off, the whole range is fetched again.
    async fn stream(&self, range: Range<u64>, sink: &mut impl Write) -> Result<(), Unfetched> {
        let asked = self.ask(Some(&range)).await;
        let (mut answer, length) = asked.map_err(Unread::into_unfetched)?;
        let mut streamed = Streamed::new(&mut *sink);
        let body = self
            .read_body(&mut answer, length, &mut streamed, write_to_cache)
            .await;
        if let Body::Whole = body.map_err(Unread::into_unfetched)? {
            return Ok(());
        }
        drop(answer);
        let again = self.clone().range(range).await?;
        for bytes in streamed.rest_of(again)? {
            write_to_cache(sink, bytes)?;
        }
        Ok(())
    }

    async fn range(self, range: Range<u64>) -> Result<Vec<Bytes>, Unfetched> {
        let keep = |pieces: &mut Vec<Bytes>, bytes| {
            pieces.push(bytes);
            Ok(())
        };
        let read = self.read(Some(range), || Ok(Vec::new()), keep).await;
        let (pieces, _, _) = read.map_err(Unread::into_unfetched)?;
        Ok(pieces)
    }

    /// Reads a range, or the whole object, into a new sink for each attempt. Returns the sink, the
    /// answer and how many bytes came. A server that ignores the first range sends the whole object.
    async fn read<S>(
        &self,
        range: Option<Range<u64>>,
        open: impl Fn() -> Result<S>,
        write: impl Fn(&mut S, Bytes) -> Result<()>,
    ) -> Result<(S, GetObjectOutput, u64), Unread> {
        let mut attempt = 1;
        loop {
            let (mut answer, length) = self.ask(range.as_ref()).await?;
            let mut sink = open()?;
            match self
                .read_body(&mut answer, length, &mut sink, &write)
                .await?
            {
                Body::Whole => return Ok((sink, answer, length)),
                Body::Broken(unread) if attempt == BODY_ATTEMPTS => return Err(unread),
                Body::Broken(_) => attempt += 1,
            }
        }
    }

    /// Reads a body that must have `length` bytes.
    async fn read_body<S>(
        &self,
        answer: &mut GetObjectOutput,
        length: u64,
        sink: &mut S,
        write: impl Fn(&mut S, Bytes) -> Result<()>,
    ) -> Result<Body, Unread> {
        let mut size = 0;
        let mut deadline = Instant::now() + self.prefix.patience;
        let mut size_for_more_time = LEAST_PROGRESS;
        let broken = loop {
            let Ok(next) = timeout_at(deadline, answer.body.try_next()).await else {
                break Unread::from(self.too_slow());
            };
            let bytes = match next {
                Ok(Some(bytes)) => bytes,
                Ok(None) if size == length => return Ok(Body::Whole),
                Ok(None) => break Unread::Misfit(unsound("fewer bytes than it listed")),
                Err(error) => break Unread::from(self.prefix.explain_no_answer(&error)),
            };
            size += bytes.len() as u64;
            if size > length {
                return Err(Unread::Misfit(changed()));
            }
            write(sink, bytes)?;
            if size >= size_for_more_time {
                deadline = Instant::now() + self.prefix.patience;
                size_for_more_time = size + LEAST_PROGRESS;
            }
        };
        Ok(Body::Broken(broken))
    }

    /// Asks for the whole of whichever version is current. Returns `None` if there is no such object.
    async fn ask_newest(&mut self) -> Result<Option<(GetObjectOutput, Stated)>, Unfetched> {
        loop {
            let answer = match self.send(None).await {
                Ok(answer) => answer,
                Err(failure) if failure.error.kind == ErrorKind::Conflict => return Ok(None),
                Err(failure) => return Err(failure),
            };
            if let Some(stated) = Stated::by(&answer) {
                return Ok(Some((answer, stated)));
            }
            if self.gzip == Gzip::Accepted {
                return Err(unsound("an object without its size, time or ETag").into());
            }
            self.gzip = Gzip::Accepted;
        }
    }

    fn too_slow(&self) -> Error {
        let seconds = self.prefix.patience.as_secs();
        let message = format!("the server sent less than 1 MiB of the object in {seconds} s");
        Error::upstream(message).help("check the network, or set S3DIODE_PATIENCE to more seconds")
    }

    async fn send(&self, range: Option<&Range<u64>>) -> Result<GetObjectOutput, Unfetched> {
        let prefix = &self.prefix;
        let range_header = range.map(|range| format!("bytes={}-{}", range.start, range.end - 1));
        let if_match = self.etag.as_ref().map(|etag| format!("\"{etag}\""));
        let answer = prefix.send(|client| {
            let request = client
                .get_object()
                .bucket(prefix.bucket())
                .key(prefix.key(&self.name));
            request
                .set_range(range_header.clone())
                .set_if_match(if_match.clone())
                .set_version_id(self.version_id.clone())
                .customize()
                .interceptor(self.clock.clone())
                .interceptor(self.gzip)
                .send()
        });
        let needs = match self.version_id {
            Some(_) => Needs::Other("GetObjectVersion"),
            None => Needs::Get,
        };
        match answer.await {
            Ok(answer) => Ok(answer),
            Err(error) if matches!(status(&error), Some(404 | 412 | 416)) => Err(changed().into()),
            Err(error) => Err(Unfetched {
                error: prefix.explain(&error, needs),
                refusal: prefix.refusal(&error),
            }),
        }
    }

    /// Sends the request, and returns the answer with the length that its body must have.
    async fn ask(&self, range: Option<&Range<u64>>) -> Result<(GetObjectOutput, u64), Unread> {
        let answer = self.send(range).await.map_err(Unread::Failed)?;
        let length = match range {
            Some(range) => self
                .length_for(range, answer.content_range())
                .map_err(Unread::Misfit)?,
            None => self.size,
        };
        // The ETag is checked here too, because a server may ignore If-Match.
        if self.etag.is_some() && unquoted(answer.e_tag()) != self.etag.as_deref() {
            return Err(Unread::Misfit(changed()));
        }
        if let Some(announced) = answer.content_length
            && announced.cast_unsigned() != length
        {
            return Err(Unread::Misfit(changed()));
        }
        Ok((answer, length))
    }

    /// The length of the body that answers a request for `range` with this `Content-Range`.
    fn length_for(&self, range: &Range<u64>, content_range: Option<&str>) -> Result<u64> {
        let Some(content_range) = content_range else {
            if range.start > 0 {
                return Err(unsound("a whole object for a range of it"));
            }
            return Ok(self.size);
        };
        if content_range != format!("bytes {}-{}/{}", range.start, range.end - 1, self.size) {
            return Err(changed());
        }
        Ok(range.end - range.start)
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
