//! Listing a prefix.
//!
//! A page can only be requested once the page before it has come. So a long listing is split into
//! spans of keys, which are listed at the same time.

use std::sync::atomic::Ordering;

use aws_sdk_s3::types::{EncodingType, Object, ObjectStorageClass, OptionalObjectAttributes};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use percent_encoding::percent_decode_str;
use s3diode_types::Result;

use super::explain::{Needs, unsound};
use super::prefix::{Prefix, unquoted};
use crate::object::{Listed, Refusal, Visitor};

/// Each split wastes about a page, because a span's last page runs on into the next span. So a span
/// is split only once it has had this many pages.
const PAGES_BEFORE_A_SPLIT: usize = 12;
const MAX_NEW_SPANS: usize = 8;
const SPANS_AT_ONCE: usize = 16;

/// The names above `after`, up to and including `until`.
#[derive(Debug, Default)]
struct Span {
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

impl Prefix {
    /// Which requests are sent depends on the keys alone, and not on when the answers come.
    pub(super) async fn list_prefix(&self, visitor: &mut impl Visitor) -> Result<()> {
        let mut waiting = vec![Span::default()];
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
                return Ok(());
            };
            let Page { objects, mut next } = page?;
            for object in objects {
                span.note(&object.name);
                // Spans rely on the order, so keys may have been lost between them.
                if span.is_unsorted && is_split {
                    return Err(unsound("keys that are out of order"));
                }
                if span.ends_before(&object.name) {
                    next = None;
                } else if !visitor.leaves_out(&object.name) {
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
    async fn page(&self, span: &Span, needs_restore_status: bool) -> Result<Page> {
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
    ) -> Result<Page> {
        // The span's start is only for its first page. The token takes over from there.
        let after = match &span.after {
            Some(name) if span.token.is_none() => Some(self.key(name)),
            _ => None,
        };
        let page = self.send(|client| {
            let request = client
                .list_objects_v2()
                .bucket(self.bucket())
                .prefix(&self.url.key)
                .set_optional_object_attributes(attributes.clone())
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
        let url_encoded = page.encoding_type() == Some(&EncodingType::Url);
        let mut objects = Vec::new();
        for entry in page.contents() {
            let Some(object) = self.listed(entry, url_encoded) else {
                return Err(unsound("an entry that is incomplete or outside the prefix"));
            };
            objects.push(object);
        }
        if page.is_truncated == Some(false) {
            return Ok(Page {
                objects,
                next: None,
            });
        }
        let next = page.next_continuation_token;
        if next.is_none() || next == span.token {
            return Err(unsound(
                "a page that neither ends the listing nor continues it",
            ));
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
                ..Span::default()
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
