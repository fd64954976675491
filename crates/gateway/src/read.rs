//! GetObject and HeadObject.

use std::ops::Range;
use std::sync::Arc;

use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};
use s3diode_store::{Changes, Extent, ExtentReader, Input, Object, Question};
use s3diode_wire::reply::{Summary, http_date};
use s3diode_wire::{Code, Get, SETTINGS, Target};

use crate::Gateway;
use crate::response::{self, Body, Contents, Outcome, Response, quoted};
use crate::small::MAX_SMALL_BYTES;

const OWN_HEADERS: [&str; 4] = ["content-length", "content-range", "etag", "last-modified"];

/// An object that the code can read.
#[derive(Debug)]
pub(crate) enum Found<'a> {
    Input(Input<'a>),
    Written(Arc<Object>),
}

impl Found<'_> {
    pub fn summary(&self) -> Summary<'_> {
        match self {
            Self::Input(input) => Summary {
                size: input.size,
                etag: input.etag,
                modified: input.modified,
            },
            Self::Written(object) => Summary {
                size: object.size(),
                etag: &object.etag,
                modified: object.modified,
            },
        }
    }

    pub fn attributes(&self) -> &[(String, String)] {
        match self {
            Self::Input(input) => input.attributes,
            Self::Written(object) => &object.attributes,
        }
    }

    /// An input is one part, however it was uploaded.
    fn part_sizes(&self) -> Vec<u64> {
        match self {
            Self::Input(input) => vec![input.size],
            Self::Written(object) => object.parts.iter().map(|part| part.size()).collect(),
        }
    }
}

impl Gateway {
    /// Every key that is not in the run is missing in the same way, whatever S3 holds.
    pub(crate) fn find(&self, target: &Target) -> Outcome<Found<'_>> {
        if let Some(found) = self
            .outbox
            .read(|changes| self.current(target.path(), changes))
        {
            return Ok(found);
        }
        if self.scope.has_in_output(target) {
            self.outbox
                .write()
                .ask(Question::Lookup(target.path().to_owned()))?;
        }
        Err(Code::NoSuchKey
            .because("The specified key does not exist.")
            .into())
    }

    /// What the code has at `path`: its own write, or else the frozen object unless it deleted that.
    pub(crate) fn current(&self, path: &str, changes: &Changes) -> Option<Found<'_>> {
        if let Some(object) = changes.objects.get(path) {
            return Some(Found::Written(object.clone()));
        }
        if changes.deleted.contains(path) {
            return None;
        }
        self.manifest.get(path).map(Found::Input)
    }

    pub(crate) fn contents(&self, found: &Found<'_>, range: Range<u64>) -> Contents {
        match found {
            Found::Input(input) => {
                let extent = Extent {
                    path: self.cache.object_path(input.sha256),
                    range: 0..input.size,
                };
                Contents {
                    reader: ExtentReader::new([extent], range),
                    _object: None,
                }
            }
            Found::Written(object) => {
                let extents = object.parts.iter().map(|part| part.extent());
                Contents {
                    reader: ExtentReader::new(extents, range),
                    _object: Some(object.clone()),
                }
            }
        }
    }

    pub(crate) async fn get(&self, target: &Target, get: &Get, with_body: bool) -> Outcome {
        let found = self.find(target)?;
        if with_body {
            self.check_cached(&found).await?;
        }
        let Summary {
            size,
            etag,
            modified,
        } = found.summary();
        let mut response = Response::default();
        let headers = response.headers_mut();
        headers.reserve(8);
        set(headers, header::ETAG, quoted(etag));
        set(headers, header::LAST_MODIFIED, http_date(modified));
        match get.conditions.check(etag, modified) {
            Err(error) if error.code == Code::NotModified => {
                *response.status_mut() = StatusCode::NOT_MODIFIED;
                return Ok(response);
            }
            other => other?,
        }

        let mut partial = get.range.map(|range| range.within(size)).transpose()?;
        if let Some(number) = get.part {
            let sizes = found.part_sizes();
            let Some([before @ .., length]) = sizes.get(..number as usize) else {
                return Err(Code::InvalidPartNumber
                    .because("The object has no such part.")
                    .into());
            };
            let start: u64 = before.iter().sum();
            partial = Some(start..start + length).filter(|range| !range.is_empty() || size > 0);
            headers.insert("x-amz-mp-parts-count", sizes.len().into());
        }
        let range = partial.clone().unwrap_or(0..size);
        headers.insert(header::CONTENT_LENGTH, (range.end - range.start).into());
        headers.insert(header::ACCEPT_RANGES, HeaderValue::from_static("bytes"));
        headers.insert(
            header::CONTENT_TYPE,
            HeaderValue::from_static("binary/octet-stream"),
        );
        if partial.is_some() {
            let last = range.end.saturating_sub(1);
            set(
                headers,
                header::CONTENT_RANGE,
                format!("bytes {}-{last}/{size}", range.start),
            );
            *response.status_mut() = StatusCode::PARTIAL_CONTENT;
        }
        let checksum = match &found {
            Found::Written(object) if get.wants_checksum && partial.is_none() => {
                object.checksum.as_slice()
            }
            _ => &[],
        };
        let described = found
            .attributes()
            .iter()
            .chain(&get.overrides)
            .chain(checksum);
        // A lock is a file that anyone may have edited, and its attributes may not reframe the response.
        let described = described
            .filter(|(name, _)| !OWN_HEADERS.iter().any(|own| name.eq_ignore_ascii_case(own)));
        let described = described.filter(|(name, _)| !SETTINGS.contains(&name.as_str()));
        response = response::with(response, described.map(|(name, value)| (name, value)));
        if with_body {
            *response.body_mut() = match &found {
                Found::Input(input) if size <= MAX_SMALL_BYTES => {
                    let whole = self.small.get(input, || {
                        self.contents(&found, 0..size).reader.next_chunk(usize::MAX)
                    })?;
                    whole.slice(range.start as usize..range.end as usize).into()
                }
                _ => Body::of(self.contents(&found, range))?,
            };
        }
        Ok(response)
    }
}

/// Leaves out a value that HTTP cannot carry.
fn set(headers: &mut HeaderMap, name: HeaderName, value: String) {
    if let Ok(value) = HeaderValue::try_from(value) {
        headers.insert(name, value);
    }
}
