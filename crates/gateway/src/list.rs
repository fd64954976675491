//! ListObjects over the inputs and the outbox together.

use std::ops::Bound;

use s3diode_store::{Changes, Listing, Question};
use s3diode_wire::List;
use s3diode_wire::reply::{ListPage, Summary};

use crate::Gateway;
use crate::response::Outcome;

impl Gateway {
    /// A page costs the same however many keys a common prefix hides, because each one is skipped.
    pub(crate) fn list(&self, bucket: &str, request: &List) -> Outcome<String> {
        let mut page = ListPage::new(request);
        if request.max == 0 {
            return Ok(page.finish(bucket, false));
        }
        let listing = self
            .outbox
            .read(|changes| self.fill(&mut page, bucket, request, changes));
        let is_truncated = listing.until.is_some();
        if self.scope.lists_an_output(bucket, &request.prefix) {
            if !asks_for_folder(request) {
                self.outbox.write().ask(Question::List(listing))?;
            } else if !page.is_full() {
                self.outbox.write().ask_for_folder(&listing.prefix)?;
            }
        }
        Ok(page.finish(bucket, is_truncated))
    }

    /// Gives the stretch of keys that the page covers.
    fn fill(
        &self,
        page: &mut ListPage<'_>,
        bucket: &str,
        request: &List,
        changes: &Changes,
    ) -> Listing {
        let mut listing = Listing {
            prefix: format!("{bucket}/{}", request.prefix),
            delimiter: request.delimiter.clone(),
            after: format!("{bucket}/{}", request.after),
            until: None,
            folders: Vec::new(),
        };
        let key_start = bucket.len() + 1;
        let mut objects = self.objects_from(changes, listing.prefix.as_str().max(&listing.after));
        let mut last = "";
        while let Some((path, object)) = objects
            .next()
            .filter(|(path, _)| path.starts_with(&listing.prefix))
        {
            let folder = common_prefix(path, &listing.prefix, &listing.delimiter);
            let entry = folder.unwrap_or(path);
            if entry > listing.after.as_str() {
                if page.is_full() {
                    listing.until = Some(last.to_owned());
                    break;
                }
                last = entry;
                match folder {
                    Some(folder) => {
                        page.prefix(&folder[key_start..]);
                        listing.folders.push(folder.to_owned());
                    }
                    None => page.object(&path[key_start..], object),
                }
            }
            if let Some(folder) = folder {
                objects = self.objects_from(changes, &past(folder));
            }
        }
        listing
    }

    fn objects_from<'a>(
        &'a self,
        changes: &'a Changes,
        from: &str,
    ) -> impl Iterator<Item = (&'a str, Summary<'a>)> + use<'a> {
        let mut inputs = self.manifest.from(from).peekable();
        let mut written = changes
            .objects
            .range::<str, _>((Bound::Included(from), Bound::Unbounded))
            .peekable();
        std::iter::from_fn(move || {
            let first = written.peek().map(|(path, _)| path.as_str());
            while let Some(input) =
                inputs.next_if(|input| first.is_none_or(|first| input.path <= first))
            {
                let is_replaced = first == Some(input.path);
                if !is_replaced && !changes.deleted.contains(input.path) {
                    let summary = Summary {
                        size: input.size,
                        etag: input.etag,
                        modified: input.modified,
                    };
                    return Some((input.path, summary));
                }
            }
            let (path, object) = written.next()?;
            Some((
                path.as_str(),
                Summary {
                    size: object.size(),
                    etag: &object.etag,
                    modified: object.modified,
                },
            ))
        })
    }
}

/// This is how pyarrow and s3fs ask whether a folder exists. More objects would not change a yes.
fn asks_for_folder(request: &List) -> bool {
    request.max == 1
        && request.delimiter == "/"
        && request.prefix.ends_with('/')
        && request.after.is_empty()
}

/// The start of `key` up to and including the first delimiter after `prefix`.
pub fn common_prefix<'a>(key: &'a str, prefix: &str, delimiter: &str) -> Option<&'a str> {
    let at = key
        .strip_prefix(prefix)
        .filter(|_| !delimiter.is_empty())?
        .find(delimiter)?;
    key.get(..prefix.len() + at + delimiter.len())
}

/// The least string that sorts after everything that starts with `path`, which holds a `/`.
pub fn past(path: &str) -> String {
    let mut past = path.trim_end_matches(char::MAX).to_owned();
    let next = past.pop().and_then(|last| (last..=char::MAX).nth(1));
    past.extend(next);
    past
}
