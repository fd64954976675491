//! Listing, fetching and comparing objects.

use std::io::Write;

use aws_sdk_s3::operation::get_object::GetObjectOutput;
use aws_sdk_s3::types::{EncodingType, Object};
use percent_encoding::percent_decode_str;
use s3diode_types::{Attributes, Context, Digest, Error, Result, Sha256};

use super::explain::{Needs, unsound};
use super::{Prefix, status, unquoted};
use crate::{Existing, Fetched, Listed, Visitor, Wanted, changed};

/// The SDK retries a request, but not a body that breaks off.
const BODY_ATTEMPTS: u32 = 4;

impl Prefix {
    pub async fn list(&self, visitor: &mut impl Visitor) -> Result<()> {
        if !self.url.is_prefix() {
            return self
                .head("")
                .await
                .map_err(|refused| refused.error)?
                .map_or(Ok(()), |object| visitor.object(object));
        }
        let mut token = None;
        loop {
            let page = self.send(|client| {
                let request = client.list_objects_v2().bucket(self.bucket()).prefix(&self.url.key);
                // XML cannot carry every character that a key can hold.
                request.encoding_type(EncodingType::Url).set_continuation_token(token.clone()).send()
            });
            let page = page.await.map_err(|error| self.explain(&error, Needs::List))?;
            for object in page.contents() {
                let object = self.listed(object, page.encoding_type() == Some(&EncodingType::Url));
                let object =
                    object.ok_or_else(|| unsound("an entry that is incomplete or outside the prefix"))?;
                if !visitor.leaves_out(&object.name) {
                    visitor.object(object)?;
                }
            }
            match (page.is_truncated, page.next_continuation_token) {
                (Some(false), _) => return Ok(()),
                (_, next @ Some(_)) if next != token => token = next,
                _ => return Err(unsound("a page that neither ends the listing nor continues it")),
            }
        }
    }

    fn listed(&self, object: &Object, url_encoded: bool) -> Option<Listed> {
        let key = match object.key()? {
            key if url_encoded => percent_decode_str(&key.replace('+', " ")).decode_utf8().ok()?.into_owned(),
            key => key.to_owned(),
        };
        Some(Listed {
            name: key.strip_prefix(&self.url.key)?.to_owned(),
            size: object.size()?.try_into().ok()?,
            modified: object.last_modified()?.secs(),
            version: unquoted(object.e_tag())?.to_owned(),
        })
    }

    async fn head(&self, name: &str) -> Result<Option<Listed>, Refused> {
        let head = match self
            .send(|client| client.head_object().bucket(self.bucket()).key(self.key(name)).send())
            .await
        {
            Err(error) if status(&error) == Some(404) => return Ok(None),
            other => other.map_err(|error| Refused {
                status: status(&error),
                error: self.explain(&error, Needs::Get),
            })?,
        };
        let listed = || {
            Some(Listed {
                name: name.to_owned(),
                size: head.content_length()?.try_into().ok()?,
                modified: head.last_modified()?.secs(),
                version: unquoted(head.e_tag())?.to_owned(),
            })
        };
        listed().map(Some).ok_or_else(|| Refused {
            status: None,
            error: unsound("an object without its size, time or ETag"),
        })
    }

    pub async fn fetch<W: Write>(
        &self,
        object: &Listed,
        wanted: Wanted<'_>,
        open: impl Fn() -> Result<W>,
    ) -> Result<(W, Fetched)> {
        let etag = (wanted == Wanted::Listed).then(|| format!("\"{}\"", object.version));
        let version = if let Wanted::Version(id) = wanted { Some(id.to_owned()) } else { None };
        let needs = if version.is_some() { Needs::Other("GetObjectVersion") } else { Needs::Get };
        let mut attempt = 1;
        loop {
            let answer = self.send(|client| {
                let request = client.get_object().bucket(self.bucket()).key(self.key(&object.name));
                request.set_if_match(etag.clone()).set_version_id(version.clone()).send()
            });
            let mut answer = answer.await.map_err(|error| match status(&error) {
                Some(404 | 412) => changed(),
                _ => self.explain(&error, needs),
            })?;
            // Checked here too, because a server may ignore If-Match.
            let is_other = etag.is_some() && unquoted(answer.e_tag()) != Some(&object.version);
            if is_other || answer.content_length.is_some_and(|length| length.cast_unsigned() != object.size) {
                return Err(changed());
            }
            let (mut sink, mut size) = (open()?, 0);
            let broken = loop {
                match answer.body.try_next().await {
                    Ok(Some(bytes)) if size + bytes.len() as u64 > object.size => return Err(changed()),
                    Ok(Some(bytes)) => {
                        size += bytes.len() as u64;
                        sink.write_all(&bytes).context(|| "cannot write to the cache")?;
                    }
                    Ok(None) if size == object.size => {
                        let version_id = answer.version_id.take().filter(|id| id != "null");
                        let (etag, attributes) = (object.version.clone(), attributes(answer));
                        return Ok((
                            sink,
                            Fetched { etag, attributes, version_id, version_is_reliable: true },
                        ));
                    }
                    Ok(None) => break unsound("fewer bytes than it listed"),
                    Err(error) => break self.explain_no_answer(&error),
                }
            };
            if attempt == BODY_ATTEMPTS {
                return Err(broken);
            }
            attempt += 1;
        }
    }

    /// Compares the bytes themselves: an ETag is no hash under KMS, and MD5 can be made to collide.
    pub async fn compare(&self, name: &str, size: u64, sha256: Digest) -> Result<Existing> {
        let existing = match self.head(name).await {
            Ok(None) => return Ok(Existing::Absent),
            Ok(Some(existing)) if existing.size != size => return Ok(Existing::Different),
            Ok(Some(existing)) => existing,
            // S3 says this for a missing key too, to a host that may not list.
            Err(Refused { status: Some(403), .. }) => return Ok(Existing::Unknown),
            Err(refused) => return Err(refused.error),
        };
        let (hash, _) = self.fetch(&existing, Wanted::Listed, || Ok(Sha256::default())).await?;
        Ok(if hash.finish() == sha256 { Existing::Same } else { Existing::Different })
    }
}

struct Refused {
    status: Option<u16>,
    error: Error,
}

fn attributes(answer: GetObjectOutput) -> Attributes {
    let standard = [
        ("cache-control", answer.cache_control),
        ("content-disposition", answer.content_disposition),
        ("content-encoding", answer.content_encoding),
        ("content-language", answer.content_language),
        ("content-type", answer.content_type),
    ];
    let standard = standard.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?)));
    let metadata =
        answer.metadata.into_iter().flatten().map(|(name, value)| (format!("x-amz-meta-{name}"), value));
    let mut attributes: Attributes = standard.chain(metadata).collect();
    attributes.sort();
    attributes
}
