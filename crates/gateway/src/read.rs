//! GetObject and HeadObject.

use std::ops::Range;
use std::sync::Arc;

use http::{HeaderValue, StatusCode, header};
use s3diode_store::{Extent, ExtentReader, Input, Object};
use s3diode_wire::reply::{Summary, http_date};
use s3diode_wire::{Code, Get, Target};

use crate::Gateway;
use crate::response::{self, Body, Contents, Outcome, quoted};
use crate::small::MAX_SMALL_BYTES;

/// An object that the code can read.
#[derive(Debug)]
pub(crate) enum Found<'a> {
    Input(Input<'a>),
    Written(Arc<Object>),
}

impl Found<'_> {
    pub fn summary(&self) -> Summary<'_> {
        match self {
            Self::Input(input) => Summary { size: input.size, etag: input.etag, modified: input.modified },
            Self::Written(object) => {
                Summary { size: object.size(), etag: &object.etag, modified: object.modified }
            }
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
        let written = || self.outbox.read(|objects| objects.get(target.path()).cloned());
        let found =
            self.manifest.get(target.path()).map(Found::Input).or_else(|| written().map(Found::Written));
        Ok(found.ok_or_else(|| Code::NoSuchKey.because("The specified key does not exist."))?)
    }

    pub(crate) fn contents(&self, found: &Found<'_>, range: Range<u64>) -> Contents {
        match found {
            Found::Input(input) => {
                let extent = Extent { path: self.cache.object_path(input.sha256), range: 0..input.size };
                Contents { reader: ExtentReader::new([extent], range), _object: None }
            }
            Found::Written(object) => {
                let extents = object.parts.iter().map(|part| part.extent());
                Contents { reader: ExtentReader::new(extents, range), _object: Some(object.clone()) }
            }
        }
    }

    pub(crate) fn get(&self, target: &Target, get: &Get, with_body: bool) -> Outcome {
        let found = self.find(target)?;
        let Summary { size, etag, modified } = found.summary();
        let mut headers = vec![("etag", quoted(etag)), ("last-modified", http_date(modified))];
        match get.conditions.check(etag, modified) {
            Err(error) if error.code == Code::NotModified => {
                return Ok(response::with(response::empty(StatusCode::NOT_MODIFIED), headers));
            }
            other => other?,
        }

        let mut partial = get.range.map(|range| range.within(size)).transpose()?;
        if let Some(number) = get.part {
            let sizes = found.part_sizes();
            let Some([before @ .., length]) = sizes.get(..number as usize) else {
                return Err(Code::InvalidPartNumber.because("The object has no such part.").into());
            };
            let start: u64 = before.iter().sum();
            partial = Some(start..start + length).filter(|range| !range.is_empty() || size > 0);
            headers.push(("x-amz-mp-parts-count", sizes.len().to_string()));
        }
        let range = partial.clone().unwrap_or(0..size);
        headers.push(("content-length", (range.end - range.start).to_string()));
        if partial.is_some() {
            headers.push((
                "content-range",
                format!("bytes {}-{}/{size}", range.start, range.end.saturating_sub(1)),
            ));
        }

        let status = if partial.is_some() { StatusCode::PARTIAL_CONTENT } else { StatusCode::OK };
        let defaults = [(header::ACCEPT_RANGES, "bytes"), (header::CONTENT_TYPE, "binary/octet-stream")];
        let mut response = response::empty(status);
        response.headers_mut().reserve(8);
        response.headers_mut().extend(defaults.map(|(name, value)| (name, HeaderValue::from_static(value))));
        let checksum = match &found {
            Found::Written(object) if get.wants_checksum && partial.is_none() => object.checksum.as_slice(),
            _ => &[],
        };
        let described = found.attributes().iter().chain(&get.overrides).chain(checksum);
        response = response::with(response, described.map(|(name, value)| (name, value)));
        if with_body {
            *response.body_mut() = match &found {
                Found::Input(input) if size <= MAX_SMALL_BYTES => {
                    let whole = self
                        .small
                        .get(input, || self.contents(&found, 0..size).reader.next_chunk(usize::MAX))?;
                    whole.slice(range.start as usize..range.end as usize).into()
                }
                _ => Body::of(self.contents(&found, range))?,
            };
        }
        Ok(response::with(response, headers))
    }
}
