//! Listing a prefix. Each page needs the one before it, so a long listing is split into spans of keys.

use std::sync::atomic::Ordering;

use aws_sdk_s3::types::{EncodingType, Object};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use percent_encoding::percent_decode_str;
use s3diode_types::Result;

use super::explain::{Needs, unsound};
use super::{Prefix, unquoted};
use crate::{Listed, Visitor};

/// A span's last page is mostly the next span's, so only one that has had this many is split.
const PAGES_BEFORE_A_SPLIT: usize = 12;
const MAX_NEW_SPANS: usize = 8;
const SPANS_AT_ONCE: usize = 16;

/// The names above `after`, up to and including `until`.
#[derive(Debug, Default)]
struct Span {
    after: Option<String>,
    until: Option<String>,
    token: Option<String>,
    /// Since it began or was last split.
    pages: usize,
    first: Option<String>,
    last: Option<String>,
    /// As in a directory bucket. It can then only be listed from one end to the other.
    is_unsorted: bool,
}

struct Page {
    objects: Vec<Listed>,
    next: Option<String>,
}

impl Prefix {
    /// Which requests it sends depends on the keys alone, and not on when the answers come.
    pub(super) async fn list_prefix(&self, visitor: &mut impl Visitor) -> Result<()> {
        let (mut waiting, mut pages, mut is_split) =
            (vec![Span::default()], FuturesUnordered::new(), false);
        loop {
            while pages.len() < SPANS_AT_ONCE
                && let Some(span) = waiting.pop()
            {
                pages.push(async move { (self.page(&span).await, span) });
            }
            let Some((page, mut span)) = pages.next().await else {
                return Ok(());
            };
            let Page { objects, mut next } = page?;
            for object in objects {
                span.is_unsorted |= span
                    .last
                    .as_ref()
                    .or(span.after.as_ref())
                    .is_some_and(|before| *before >= object.name);
                if span.is_unsorted && is_split {
                    return Err(unsound("keys that are out of order"));
                }
                span.first.get_or_insert_with(|| object.name.clone());
                span.last.get_or_insert_default().clone_from(&object.name);
                if span
                    .until
                    .as_ref()
                    .is_some_and(|until| object.name > *until)
                {
                    next = None;
                } else if !visitor.leaves_out(&object.name) {
                    visitor.object(object)?;
                }
            }
            if next.is_none() {
                continue;
            }
            (span.token, span.pages) = (next, span.pages + 1);
            if span.pages >= PAGES_BEFORE_A_SPLIT && !span.is_unsorted && self.lists_in_order() {
                for point in span.split_points().into_iter().rev() {
                    let until = span.until.replace(point.clone());
                    waiting.push(Span {
                        after: Some(point),
                        until,
                        ..Span::default()
                    });
                    is_split = true;
                }
                (span.pages, span.first) = (0, None);
            }
            waiting.push(span);
        }
    }

    /// AWS promises it, except for directory buckets. A server that sorts folder by folder can seem to, and
    /// would then lose keys between spans.
    fn lists_in_order(&self) -> bool {
        !self.bucket().ends_with("--x-s3")
            && (self.settings.endpoint.is_none() || self.settings.sorts_listings)
    }

    async fn page(&self, span: &Span) -> Result<Page> {
        let after = span
            .after
            .as_ref()
            .filter(|_| span.token.is_none())
            .map(|name| self.key(name));
        let page = self.send(|client| {
            let request = client
                .list_objects_v2()
                .bucket(self.bucket())
                .prefix(&self.url.key)
                .set_start_after(after.clone());
            // XML cannot carry every character that a key can hold.
            request
                .encoding_type(EncodingType::Url)
                .set_continuation_token(span.token.clone())
                .send()
        });
        let page = page
            .await
            .map_err(|error| self.explain(&error, Needs::List))?;
        let objects = page
            .contents()
            .iter()
            .map(|object| self.listed(object, page.encoding_type() == Some(&EncodingType::Url)));
        let objects = objects
            .collect::<Option<_>>()
            .ok_or_else(|| unsound("an entry that is incomplete or outside the prefix"))?;
        match (page.is_truncated, page.next_continuation_token) {
            (Some(false), _) => Ok(Page {
                objects,
                next: None,
            }),
            (_, next @ Some(_)) if next != span.token => Ok(Page { objects, next }),
            _ => Err(unsound(
                "a page that neither ends the listing nor continues it",
            )),
        }
    }

    fn listed(&self, object: &Object, url_encoded: bool) -> Option<Listed> {
        let key = match object.key()? {
            key if url_encoded => percent_decode_str(&key.replace('+', " "))
                .decode_utf8()
                .ok()?
                .into_owned(),
            key => key.to_owned(),
        };
        let modified = object.last_modified()?;
        if modified.has_subsec_nanos() {
            self.shows_revisions.store(true, Ordering::Relaxed);
        }
        Some(Listed {
            name: key.strip_prefix(&self.url.key)?.to_owned(),
            size: object.size()?.try_into().ok()?,
            modified: modified.secs(),
            revision: modified.subsec_nanos().into(),
            version: unquoted(object.e_tag())?.to_owned(),
        })
    }
}

impl Span {
    /// Guesses, in ascending order: the latest name counted on, from the place where the names have been
    /// changing and then from those before it, as an odometer does. A wrong one only costs a request.
    fn split_points(&self) -> Vec<String> {
        let (Some(first), Some(last)) = (&self.first, &self.last) else {
            return Vec::new();
        };
        let shared = first
            .bytes()
            .zip(last.bytes())
            .take_while(|(one, other)| one == other)
            .count();
        let places = last
            .bytes()
            .enumerate()
            .take(shared + 1)
            .rev()
            .filter(|(_, byte)| byte.is_ascii_alphanumeric());
        let points = places.take(3).flat_map(|(at, byte)| {
            let later = (byte + 1..).take_while(u8::is_ascii_alphanumeric);
            // Every third at the finest place, where a span would otherwise have few pages.
            later
                .step_by(if at == shared { 3 } else { 1 })
                .map(move |next| format!("{}{}", &last[..at], char::from(next)))
        });
        let points = Vec::from_iter(
            points.filter(|point| self.until.as_ref().is_none_or(|until| point < until)),
        );
        let step = points.len().div_ceil(MAX_NEW_SPANS).max(1);
        points.into_iter().step_by(step).collect()
    }
}
