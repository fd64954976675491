//! ListObjects over the inputs and the outbox together.

use std::ops::Bound;

use s3diode_store::Objects;
use s3diode_wire::List;
use s3diode_wire::reply::{ListPage, Summary};

use crate::Gateway;

impl Gateway {
    /// A page costs the same however many keys a common prefix hides, because each one is skipped.
    pub(crate) fn list(&self, bucket: &str, request: &List) -> String {
        let mut page = ListPage::new(request);
        let truncated =
            request.max > 0 && self.outbox.read(|written| self.fill(&mut page, bucket, request, written));
        page.finish(bucket, truncated)
    }

    /// Returns whether there is more than the page holds.
    fn fill(&self, page: &mut ListPage<'_>, bucket: &str, request: &List, written: &Objects) -> bool {
        let prefix = format!("{bucket}/{}", request.prefix);
        let mut objects =
            self.objects_from(written, &prefix.clone().max(format!("{bucket}/{}", request.after)));
        while let Some((path, object)) = objects.next().filter(|(path, _)| path.starts_with(&prefix)) {
            let key = &path[bucket.len() + 1..];
            let common = common_prefix(key, &request.prefix, &request.delimiter);
            if common.unwrap_or(key) > request.after.as_str() {
                if page.is_full() {
                    return true;
                }
                match common {
                    Some(common) => page.prefix(common),
                    None => page.object(key, object),
                }
            }
            if let Some(common) = common {
                objects = self.objects_from(written, &past(&path[..bucket.len() + 1 + common.len()]));
            }
        }
        false
    }

    fn objects_from<'a>(
        &'a self,
        written: &'a Objects,
        from: &str,
    ) -> impl Iterator<Item = (&'a str, Summary<'a>)> + use<'a> {
        let mut inputs = self.manifest.from(from).peekable();
        let mut written = written.range::<str, _>((Bound::Included(from), Bound::Unbounded)).peekable();
        std::iter::from_fn(move || {
            let first = written.peek().map(|(path, _)| path.as_str());
            match inputs.next_if(|input| first.is_none_or(|first| input.path < first)) {
                Some(input) => Some((
                    input.path,
                    Summary { size: input.size, etag: input.etag, modified: input.modified },
                )),
                None => written.next().map(|(path, object)| {
                    (
                        path.as_str(),
                        Summary { size: object.size(), etag: &object.etag, modified: object.modified },
                    )
                }),
            }
        })
    }
}

/// The start of `key` up to and including the first delimiter after `prefix`.
pub(crate) fn common_prefix<'a>(key: &'a str, prefix: &str, delimiter: &str) -> Option<&'a str> {
    let at = key.strip_prefix(prefix).filter(|_| !delimiter.is_empty())?.find(delimiter)?;
    key.get(..prefix.len() + at + delimiter.len())
}

/// The least string that sorts after everything that starts with `path`, which holds a `/`.
fn past(path: &str) -> String {
    let mut past = path.trim_end_matches(char::MAX).to_owned();
    let next = past.pop().and_then(|last| (last..=char::MAX).nth(1));
    past.extend(next);
    past
}
