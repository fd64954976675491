//! One GET of one version of an object, with the checks of its answer and of its body.

use std::io::Write;
use std::ops::Range;

use aws_sdk_s3::operation::get_object::GetObjectOutput;
use bytes::Bytes;
use s3diode_types::{Context, Error, ErrorKind, Result};
use tokio::time::{Instant, timeout_at};

use super::clock::ServerClock;
use super::explain::{Needs, unsound};
use super::headers::Gzip;
use super::prefix::{Prefix, status, unquoted};
use crate::errors::changed;
use crate::object::{Listed, Unfetched, Wanted};

/// The SDK retries a request, but not a body that breaks off.
pub(super) const BODY_ATTEMPTS: u32 = 4;
/// A body has to bring this many bytes, or its end, each time before the patience runs out.
const LEAST_PROGRESS: u64 = 1 << 20;

/// What every request for one object has in common.
#[derive(Clone)]
pub(super) struct Get {
    pub prefix: Prefix,
    pub name: String,
    pub size: u64,
    pub etag: Option<String>,
    pub version_id: Option<String>,
    pub clock: ServerClock,
    pub gzip: Gzip,
}

/// How the body of an answer ended.
pub(super) enum Body {
    Whole,
    /// Another attempt may succeed.
    Broken(Unread),
}

/// What an answer says about the version in its body.
pub(super) struct Stated {
    pub size: u64,
    pub modified: i64,
    pub etag: String,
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
pub(super) enum Unread {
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
    pub fn into_unfetched(self) -> Unfetched {
        match self {
            Self::Misfit(error) => error.into(),
            Self::Failed(unfetched) => unfetched,
        }
    }
}

impl Get {
    pub fn new(prefix: &Prefix, object: &Listed, wanted: Wanted<'_>) -> Self {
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

    /// Reads a range, or the whole object, into a new sink for each attempt. Returns the sink, the
    /// answer and how many bytes came. A server that ignores the first range sends the whole object.
    pub async fn read<S>(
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
    pub async fn read_body<S>(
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
    pub async fn ask_newest(&mut self) -> Result<Option<(GetObjectOutput, Stated)>, Unfetched> {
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

    pub async fn send(&self, range: Option<&Range<u64>>) -> Result<GetObjectOutput, Unfetched> {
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
    pub async fn ask(&self, range: Option<&Range<u64>>) -> Result<(GetObjectOutput, u64), Unread> {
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

pub(super) fn write_to_cache<W: Write>(sink: &mut W, bytes: Bytes) -> Result<()> {
    sink.write_all(&bytes)
        .context(|| "cannot write to the cache")
}
