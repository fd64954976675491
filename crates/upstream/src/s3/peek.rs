//! The first names directly in a prefix, for a host that may have no right to list that prefix.

use aws_sdk_s3::error::ProvideErrorMetadata;
use aws_sdk_s3::types::EncodingType;
use percent_encoding::percent_decode_str;
use s3diode_types::Result;

use super::explain::{Needs, unsound};
use super::prefix::{Prefix, status};

impl Prefix {
    /// Stops after the page that brings the entries to `most`. Returns `None` if S3 denies the listing.
    pub async fn peek(&self, most: usize) -> Result<Option<Vec<String>>> {
        let mut names = Vec::new();
        let mut entries = 0;
        let mut token = None;
        // A page may be empty, so the number of pages needs a limit too.
        for _ in 0..most {
            let answer = self.send(|client| {
                client
                    .list_objects_v2()
                    .bucket(self.bucket())
                    .prefix(&self.url.key)
                    .delimiter("/")
                    .encoding_type(EncodingType::Url)
                    .set_continuation_token(token.clone())
                    .send()
            });
            let page = match answer.await {
                Ok(page) => page,
                // Other answers with the status 403, such as a bad signature, say nothing about rights.
                Err(error)
                    if status(&error) == Some(403) && error.code() == Some("AccessDenied") =>
                {
                    return Ok(None);
                }
                Err(error) => return Err(self.explain(&error, Needs::List)),
            };
            let is_url_encoded = page.encoding_type() == Some(&EncodingType::Url);
            for object in page.contents() {
                names.push(self.name_in_page(object.key(), is_url_encoded)?);
            }
            entries += page.contents().len() + page.common_prefixes().len();
            if page.is_truncated == Some(false) || entries >= most {
                return Ok(Some(names));
            }
            let next = page.next_continuation_token;
            if next.is_none() || next == token {
                break;
            }
            token = next;
        }
        Err(unsound("a listing that does not end"))
    }

    fn name_in_page(&self, key: Option<&str>, is_url_encoded: bool) -> Result<String> {
        let Some(key) = key else {
            return Err(unsound("an entry without a key"));
        };
        let mut key = key.to_owned();
        if is_url_encoded {
            let with_spaces = key.replace('+', " ");
            key = percent_decode_str(&with_spaces)
                .decode_utf8_lossy()
                .into_owned();
        }
        match key.strip_prefix(&self.url.key) {
            Some(name) => Ok(name.to_owned()),
            None => Err(unsound("an entry outside the prefix")),
        }
    }
}
