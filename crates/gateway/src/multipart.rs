//! Multipart uploads. One that is not completed is no object, and ends with the run.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use http::StatusCode;
use s3diode_store::{Charge, ExtentReader, Origin};
use s3diode_types::{Attributes, Md5};
use s3diode_wire::reply::{self, Summary, UploadEntry};
use s3diode_wire::xml::{self, ChosenPart};
use s3diode_wire::{
    Algorithm, ByteRange, Checksum, Code, Complete, CopySource, Hasher, ListUploads,
    MIN_PART_BYTES, PartOf, Payload, S3Error, Target,
};

use crate::incoming::Incoming;
use crate::list::common_prefix;
use crate::response::{self, CHUNK_BYTES, Outcome};
use crate::write::{Draft, Received};
use crate::{Gateway, now};

#[derive(Debug, Default)]
pub(crate) struct Uploads {
    /// By path and id. Ids sort in the order in which they were made.
    open: Mutex<BTreeMap<(String, String), Upload>>,
    next_id: AtomicU64,
}

#[derive(Debug)]
struct Upload {
    attributes: Attributes,
    algorithm: Option<Algorithm>,
    parts: BTreeMap<u32, Received>,
    started: i64,
    _charge: Charge,
}

impl Uploads {
    fn lock(&self) -> MutexGuard<'_, BTreeMap<(String, String), Upload>> {
        self.open.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn with<T>(
        &self,
        target: &Target,
        id: &str,
        act: impl FnOnce(&mut Upload) -> T,
    ) -> Result<T, S3Error> {
        self.lock()
            .get_mut(&name(target, id))
            .map(act)
            .ok_or_else(no_such_upload)
    }
}

impl Gateway {
    pub(crate) fn create_upload(
        &self,
        target: &Target,
        attributes: Attributes,
        algorithm: Option<Algorithm>,
    ) -> Outcome {
        let permit = self.scope.permit(target)?;
        let charge = self.outbox.charge(permit.path(), &attributes)?;
        let id = format!(
            "{:016x}",
            self.uploads.next_id.fetch_add(1, Ordering::Relaxed)
        );
        let upload = Upload {
            attributes,
            algorithm,
            parts: BTreeMap::new(),
            started: now(),
            _charge: charge,
        };
        self.uploads.lock().insert(name(target, &id), upload);
        let echo = algorithm.map(|algorithm| ("x-amz-checksum-algorithm", algorithm.name()));
        Ok(response::with(
            response::xml(reply::upload_created(target, &id)),
            echo,
        ))
    }

    pub(crate) async fn upload_part<B>(
        &self,
        target: &Target,
        part: &PartOf,
        payload: Payload,
        body: &mut Incoming<B>,
    ) -> Outcome
    where
        B: http_body::Body<Data = Bytes> + Unpin,
    {
        let algorithm = self
            .uploads
            .with(target, &part.upload, |upload| upload.algorithm)?;
        let received = self.receive(payload, algorithm, body).await?;
        let response = received.response();
        self.uploads.with(target, &part.upload, |upload| {
            upload.parts.insert(part.number, received)
        })?;
        Ok(response)
    }

    pub(crate) async fn copy_part(
        &self,
        target: &Target,
        part: &PartOf,
        source: &CopySource,
        range: Option<ByteRange>,
    ) -> Outcome {
        let algorithm = self
            .uploads
            .with(target, &part.upload, |upload| upload.algorithm)?;
        let found = self.find_source(source)?;
        let size = found.summary().size;
        if matches!(range, Some(ByteRange::Between(_, last)) if last >= size) {
            return Err(Code::InvalidArgument
                .because(format!("The range does not fit a source of {size} bytes."))
                .into());
        }
        let copy = self
            .receive_copy(
                &found,
                range.map_or(Ok(0..size), |range| range.within(size))?,
                algorithm,
            )
            .await?;
        let response = response::xml(reply::copied(
            true,
            &copy.etag,
            copy.at,
            copy.checksum.as_ref(),
        ));
        self.uploads.with(target, &part.upload, |upload| {
            upload.parts.insert(part.number, copy)
        })?;
        Ok(response)
    }

    pub(crate) async fn complete_upload<B>(
        &self,
        target: &Target,
        complete: Complete,
        body: &mut Incoming<B>,
    ) -> Outcome
    where
        B: http_body::Body<Data = Bytes> + Unpin,
    {
        let permit = self.scope.permit(target)?;
        let _turn = self.documents.acquire().await;
        let chosen = xml::chosen_parts(&body.document(complete.payload).await?)?;
        let parts = self
            .uploads
            .with(target, &complete.upload, |upload| upload.pick(&chosen))??;
        if complete
            .size
            .is_some_and(|size| size != parts.iter().map(|part| part.blob.size()).sum::<u64>())
        {
            return Err(Code::InvalidRequest
                .because("x-amz-mp-object-size is not the size of the parts.")
                .into());
        }
        let checksum = whole_checksum(&parts, complete.checksum).await?;
        let md5s: Vec<u8> = parts.iter().flat_map(|part| part.blob.md5()).collect();
        let etag = format!("{}-{}", hex::encode(Md5::of(&md5s)), parts.len());
        let parts = parts.into_iter().map(|part| part.blob).collect();

        // Held across the commit, so that an upload's parts become one object at most.
        let (mut open, name) = (self.uploads.lock(), name(target, &complete.upload));
        let attributes = open
            .get(&name)
            .ok_or_else(no_such_upload)?
            .attributes
            .clone();
        let draft = Draft {
            parts,
            etag: &etag,
            checksum: checksum.as_ref(),
            at: now(),
            origin: Origin::Request,
        };
        self.commit(&permit, draft, attributes, &complete.conditions)?;
        open.remove(&name);
        Ok(response::xml(reply::upload_completed(
            target,
            &etag,
            checksum.as_ref(),
        )))
    }

    pub(crate) fn abort_upload(&self, target: &Target, id: &str) -> Outcome {
        self.uploads
            .lock()
            .remove(&name(target, id))
            .ok_or_else(no_such_upload)?;
        Ok(response::empty(StatusCode::NO_CONTENT))
    }

    pub(crate) fn list_parts(&self, target: &Target, id: &str, after: u32, max: usize) -> Outcome {
        let page = self.uploads.with(target, id, |upload| {
            let parts = upload
                .parts
                .range(after.saturating_add(1)..)
                .map(|(number, part)| {
                    (
                        *number,
                        Summary {
                            size: part.blob.size(),
                            etag: &part.etag,
                            modified: part.at,
                        },
                        part.checksum.as_ref(),
                    )
                });
            reply::parts(target, id, (after, max), parts)
        });
        Ok(response::xml(page?))
    }

    pub(crate) fn list_uploads(&self, bucket: &str, request: &ListUploads) -> String {
        let (open, prefix) = (self.uploads.lock(), format!("{bucket}/{}", request.prefix));
        let matching = open
            .range((prefix.clone(), String::new())..)
            .take_while(|((path, _), _)| path.starts_with(&prefix));
        let mut last_prefix = request.after_key.as_str();
        let entries = matching.filter_map(|((path, id), upload)| {
            let key = &path[bucket.len() + 1..];
            if let Some(common) = common_prefix(key, &request.prefix, &request.delimiter) {
                let is_new = common > last_prefix;
                last_prefix = last_prefix.max(common);
                return is_new.then_some(UploadEntry::Prefix(common));
            }
            let resumed = key == request.after_key
                && request
                    .after_upload
                    .as_ref()
                    .is_some_and(|after| id > after);
            (resumed || key > request.after_key.as_str()).then_some(UploadEntry::Upload {
                key,
                id,
                started: upload.started,
            })
        });
        reply::uploads(bucket, request, entries)
    }
}

impl Upload {
    fn pick(&self, chosen: &[ChosenPart]) -> Result<Vec<Received>, S3Error> {
        let find = |ChosenPart {
                        number,
                        etag,
                        checksum,
                    }: &ChosenPart| {
            let part = self.parts.get(number).filter(|part| part.etag == *etag);
            part.filter(|part| checksum.is_none() || part.checksum == *checksum)
                .cloned()
                .ok_or_else(|| {
                    Code::InvalidPart.because(format!(
                        "Part {number} was not uploaded, or has another ETag or checksum."
                    ))
                })
        };
        let parts: Vec<_> = chosen.iter().map(find).collect::<Result<_, _>>()?;
        if parts
            .iter()
            .rev()
            .skip(1)
            .any(|part| part.blob.size() < MIN_PART_BYTES)
        {
            return Err(
                Code::EntityTooSmall.because("Every part but the last has to have at least 5 MiB.")
            );
        }
        Ok(parts)
    }
}

/// The object's checksum, once the client's claim has held for the parts' checksums or their bytes.
async fn whole_checksum(
    parts: &[Received],
    claimed: Option<Checksum>,
) -> Outcome<Option<Checksum>> {
    let composite = Checksum::composite(parts.iter().map(|part| part.checksum.as_ref()));
    let Some(claimed) = claimed else {
        return Ok(composite);
    };
    if composite
        .as_ref()
        .is_some_and(|known| (known.algorithm, &known.value) == (claimed.algorithm, &claimed.value))
    {
        return Ok(composite);
    }
    let mut reader = ExtentReader::new(parts.iter().map(|part| part.blob.extent()), 0..u64::MAX);
    let mut hasher = Hasher::new(claimed.algorithm);
    while reader.left() > 0 {
        hasher.update(&reader.next_chunk(CHUNK_BYTES)?);
        tokio::task::yield_now().await;
    }
    if hasher.finish() == claimed {
        Ok(Some(claimed))
    } else {
        Err(claimed.mismatch().into())
    }
}

fn name(target: &Target, id: &str) -> (String, String) {
    (target.path().to_owned(), id.to_owned())
}

fn no_such_upload() -> S3Error {
    Code::NoSuchUpload.because("The upload does not exist; it may have been aborted or completed.")
}
