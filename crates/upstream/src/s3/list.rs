//! Listing a prefix.
//!
//! A page can only be requested once the page before it has come. So a long listing is split into
//! spans of keys, which are listed at the same time. If the visitor wants only the names with certain
//! prefixes, each of those starts as a span of its own.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;

use aws_sdk_s3::types::{EncodingType, Object, ObjectStorageClass, OptionalObjectAttributes};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use percent_encoding::percent_decode_str;
use s3diode_types::{Error, Result};

use super::explain::{Needs, unsound};
use super::narrow::prefixes_to_list;
use super::prefix::{Prefix, status, unquoted};
use crate::object::{Listed, Refusal, Visitor};

/// Each split wastes about a page, because a span's last page runs on into the next span. So a span
/// is split only once it has had this many pages.
const PAGES_BEFORE_A_SPLIT: usize = 12;
const MAX_NEW_SPANS: usize = 8;
const SPANS_AT_ONCE: usize = 16;

/// The names that start with `prefix` and are above `after`, up to and including `until`.
#[derive(Debug, Default)]
struct Span {
    prefix: String,
    after: Option<String>,
    until: Option<String>,
    /// The continuation token for the span's next page.
    token: Option<String>,
    /// How many pages have come since the span began or was last split.
    pages: usize,
    /// The first name on those pages.
    first: Option<String>,
    /// The latest name that has come.
    last: Option<String>,
    /// Names have come out of order, as they do from a directory bucket. The prefix can then only be
    /// listed from one end to the other.
    is_unsorted: bool,
}

struct Page {
    objects: Vec<Listed>,
    next: Option<String>,
}

/// A request for a page that has failed.
struct Failure {
    error: Error,
    /// The server has denied or rejected the request, as opposed to failing to answer it.
    is_refusal: bool,
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self {
            error,
            is_refusal: false,
        }
    }
}

impl Prefix {
    /// Which requests are sent depends on the visitor's prefixes and the keys alone, and not on when the
    /// answers come.
    pub(super) async fn list_prefix(&self, visitor: &mut impl Visitor) -> Result<()> {
        let prefixes = prefixes_to_list(visitor.prefixes(), self.is_in_directory_bucket());
        let listed = self.list_spans(&prefixes, &prefixes, visitor).await;
        let refused = listed.map_err(|failure| failure.error)?;
        let Some(error) = refused.values().next().cloned() else {
            return Ok(());
        };
        // A policy may allow no other prefix than the place's own, and a server may reject a prefix that
        // is no valid path. The names below the refused prefixes then come from a listing of the whole place.
        let unlisted: Vec<String> = refused.into_keys().collect();
        let whole = [String::new()];
        match self.list_spans(&whole, &unlisted, visitor).await {
            Ok(_) => Ok(()),
            // The first refusal names the smaller right that would do.
            Err(failure) if failure.is_refusal => Err(error),
            Err(failure) => Err(failure.error),
        }
    }

    /// Lists `prefixes`, and gives the visitor the names that start with one of `wanted`. Returns the
    /// narrow prefixes that the server has refused, of which the visitor has been given nothing.
    async fn list_spans(
        &self,
        prefixes: &[String],
        wanted: &[String],
        visitor: &mut impl Visitor,
    ) -> Result<BTreeMap<String, Error>, Failure> {
        let mut waiting: Vec<Span> = prefixes.iter().rev().cloned().map(Span::all_of).collect();
        let mut refused = BTreeMap::new();
        let mut pages = FuturesUnordered::new();
        let mut is_split = false;
        let needs_restore_status = visitor.needs_restore_status();
        loop {
            while pages.len() < SPANS_AT_ONCE
                && let Some(span) = waiting.pop()
            {
                pages.push(async move { (self.page(&span, needs_restore_status).await, span) });
            }
            let Some((page, mut span)) = pages.next().await else {
                return Ok(refused);
            };
            let Page { objects, mut next } = match page {
                Ok(page) => page,
                Err(failure) if failure.is_refusal && span.is_unread_narrow_prefix() => {
                    refused.insert(span.prefix, failure.error);
                    continue;
                }
                Err(failure) => return Err(failure),
            };
            for object in objects {
                span.note(&object.name);
                // Spans rely on the order, so keys may have been lost between them.
                if span.is_unsorted && is_split {
                    return Err(unsound("keys that are out of order").into());
                }
                let is_wanted = wanted.iter().any(|prefix| object.name.starts_with(prefix));
                if span.ends_before(&object.name) {
                    next = None;
                } else if is_wanted && !visitor.leaves_out(&object.name) {
                    visitor.object(object)?;
                }
            }
            if next.is_none() {
                continue;
            }
            span.token = next;
            span.pages += 1;
            if span.pages >= PAGES_BEFORE_A_SPLIT && !span.is_unsorted && self.lists_in_order() {
                for new_span in span.split() {
                    waiting.push(new_span);
                    is_split = true;
                }
            }
            waiting.push(span);
        }
    }

    /// Whether the server is known to list in the order of the keys' bytes. AWS promises that, except
    /// for directory buckets. Another server may sort folder by folder, which can look the same for
    /// many pages and would lose keys between spans.
    fn lists_in_order(&self) -> bool {
        !self.is_in_directory_bucket()
            && (self.settings.endpoint.is_none() || self.settings.sorts_listings)
    }

    /// The restore status takes a header that not every server knows. So the header is sent only in
    /// a second request for a page that has archived objects, and that request may fail.
    async fn page(&self, span: &Span, needs_restore_status: bool) -> Result<Page, Failure> {
        let page = self.ask_page(span, None).await?;
        let is_archived = |object: &Listed| object.expected_refusal.is_some();
        if !needs_restore_status || !page.objects.iter().any(is_archived) {
            return Ok(page);
        }
        let attributes = vec![OptionalObjectAttributes::RestoreStatus];
        let with_status = self.ask_page(span, Some(attributes)).await;
        Ok(with_status.unwrap_or(page))
    }

    async fn ask_page(
        &self,
        span: &Span,
        attributes: Option<Vec<OptionalObjectAttributes>>,
    ) -> Result<Page, Failure> {
        // The span's start is only for its first page. The token takes over from there.
        let after = match &span.after {
            Some(name) if span.token.is_none() => Some(self.key(name)),
            _ => None,
        };
        let page = self.send(|client| {
            let request = client
                .list_objects_v2()
                .bucket(self.bucket())
                .prefix(self.key(&span.prefix))
                .set_optional_object_attributes(attributes.clone())
                .set_start_after(after.clone());
            // XML cannot carry every character that a key can hold.
            request
                .encoding_type(EncodingType::Url)
                .set_continuation_token(span.token.clone())
                .send()
        });
        let page = page.await.map_err(|error| {
            // The help for a denial has to name the prefix that was asked for.
            let mut asked = self.clone();
            asked.url = self.url.join(&span.prefix);
            Failure {
                error: asked.explain(&error, Needs::List),
                is_refusal: matches!(status(&error), Some(400 | 403)),
            }
        })?;
        let url_encoded = page.encoding_type() == Some(&EncodingType::Url);
        let mut objects = Vec::new();
        for entry in page.contents() {
            match self.listed(entry, url_encoded) {
                Some(object) if object.name.starts_with(&span.prefix) => objects.push(object),
                _ => {
                    return Err(unsound("an entry that is incomplete or outside the prefix").into());
                }
            }
        }
        if page.is_truncated == Some(false) {
            return Ok(Page {
                objects,
                next: None,
            });
        }
        let next = page.next_continuation_token;
        if next.is_none() || next == span.token {
            return Err(unsound("a page that neither ends the listing nor continues it").into());
        }
        Ok(Page { objects, next })
    }

    fn listed(&self, object: &Object, url_encoded: bool) -> Option<Listed> {
        let key = if url_encoded {
            let with_spaces = object.key()?.replace('+', " ");
            percent_decode_str(&with_spaces)
                .decode_utf8()
                .ok()?
                .into_owned()
        } else {
            object.key()?.to_owned()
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
            expected_refusal: expected_refusal(object),
        })
    }
}

/// `GLACIER_IR` needs no restore. The archive tiers of Intelligent-Tiering do, but a listing does not
/// show an object's tier.
fn expected_refusal(object: &Object) -> Option<Refusal> {
    let is_archived = matches!(
        object.storage_class(),
        Some(ObjectStorageClass::Glacier | ObjectStorageClass::DeepArchive)
    );
    if !is_archived {
        return None;
    }
    let status = object.restore_status();
    match status.and_then(|status| status.is_restore_in_progress()) {
        None => Some(Refusal::Archived),
        Some(true) => Some(Refusal::Restoring),
        Some(false) => None,
    }
}

impl Span {
    fn all_of(prefix: String) -> Self {
        Self {
            prefix,
            ..Self::default()
        }
    }

    /// Whether the span is all of a prefix below the place's own, and has had no page yet.
    fn is_unread_narrow_prefix(&self) -> bool {
        !self.prefix.is_empty() && self.after.is_none() && self.token.is_none()
    }

    /// Takes note of the next name that the server has sent for this span.
    fn note(&mut self, name: &str) {
        let previous = self.last.as_deref().or(self.after.as_deref());
        if previous.is_some_and(|previous| previous >= name) {
            self.is_unsorted = true;
        }
        if self.first.is_none() {
            self.first = Some(name.to_owned());
        }
        // This uses the same string again for each name.
        name.clone_into(self.last.get_or_insert_default());
    }

    fn ends_before(&self, name: &str) -> bool {
        self.until.as_deref().is_some_and(|until| name > until)
    }

    /// Shortens this span, and returns new spans for the rest of it, the last span first.
    fn split(&mut self) -> Vec<Span> {
        let mut new_spans = Vec::new();
        for point in self.split_points().into_iter().rev() {
            let until = self.until.replace(point.clone());
            new_spans.push(Span {
                after: Some(point),
                until,
                ..Span::all_of(self.prefix.clone())
            });
        }
        self.pages = 0;
        self.first = None;
        new_spans
    }

    /// Guesses names that are still to come, in ascending order. A wrong guess only costs a request.
    ///
    /// It counts up from the latest name as an odometer does: first at the position where the names
    /// have been changing, and then at the two positions before that. After the names `part-1204` to
    /// `part-1371`, the guesses are `part-14`, `part-17`, `part-2`, `part-3` and so on.
    fn split_points(&self) -> Vec<String> {
        let (Some(first), Some(last)) = (&self.first, &self.last) else {
            return Vec::new();
        };
        let shared = first
            .bytes()
            .zip(last.bytes())
            .take_while(|(one, other)| one == other)
            .count();
        let positions = last
            .bytes()
            .enumerate()
            .take(shared + 1)
            .skip(self.prefix.len())
            .rev()
            .filter(|(_, byte)| byte.is_ascii_alphanumeric());
        let mut points = Vec::new();
        for (position, byte) in positions.take(3) {
            // At the finest position only every third character is taken, or the spans would have few pages.
            let step = if position == shared { 3 } else { 1 };
            let later_bytes = (byte + 1..).take_while(u8::is_ascii_alphanumeric);
            for later in later_bytes.step_by(step) {
                let point = format!("{}{}", &last[..position], char::from(later));
                if self.until.as_ref().is_none_or(|until| point < *until) {
                    points.push(point);
                }
            }
        }
        let step = points.len().div_ceil(MAX_NEW_SPANS).max(1);
        points.into_iter().step_by(step).collect()
    }
}
