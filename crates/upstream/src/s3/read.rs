//! Looking at objects, and comparing them.

use s3diode_types::{Digest, Error, Result, Sha256};

use super::explain::{Needs, unsound};
use super::{Prefix, status, unquoted};
use crate::{Existing, Listed, Visitor, Wanted};

impl Prefix {
    pub async fn list(&self, visitor: &mut impl Visitor) -> Result<()> {
        if !self.url.is_prefix() {
            return self
                .head("")
                .await
                .map_err(|refused| refused.error)?
                .map_or(Ok(()), |object| visitor.object(object));
        }
        self.list_prefix(visitor).await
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
