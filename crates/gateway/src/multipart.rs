//! Multipart uploads. An upload that is not completed is no object, and ends with the run.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard};

use bytes::Bytes;
use http::StatusCode;
use s3diode_store::{Charge, Origin};
use s3diode_types::{Attributes, Md5};
use s3diode_wire::reply::{self, PartEntry, UploadEntry};
use s3diode_wire::xml::{self, ChosenPart};
use s3diode_wire::{
    Algorithm, ByteRange, Code, Complete, CopySource, ListUploads, MIN_PART_BYTES, PartOf, Payload,
    S3Error, Target, UploadChecksum,
};

use crate::completed::{Completed, Completion, Fingerprint};
use crate::incoming::Incoming;
use crate::list::common_prefix;
use crate::response::{self, Outcome};
use crate::whole_checksum::whole_checksum;
use crate::write::{Draft, Received};
use crate::{Gateway, locked, now};

/// One run's multipart uploads.
#[derive(Debug, Default)]
pub(crate) struct Uploads {
    /// The uploads that are neither completed nor aborted. They are sorted by path, so that a
    /// listing reads one range.
    open: Mutex<BTreeMap<UploadKey, Upload>>,
    /// A completion is added while `open` is still locked, so a repeated request finds its upload
    /// in one of the two. Nothing locks `open` while it holds this mutex.
    completed: Mutex<Completed>,
    next_id: AtomicU64,
}

/// Sorts by path, and then by id. Ids sort in the order in which they were made.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct UploadKey {
    path: String,
    id: String,
}

impl UploadKey {
    fn new(target: &Target, id: &str) -> Self {
        Self {
            path: target.path().to_owned(),
            id: id.to_owned(),
        }
    }
}

#[derive(Debug)]
struct Upload {
    attributes: Attributes,
    checksum: Option<UploadChecksum>,
    parts: BTreeMap<u32, Received>,
    started: i64,
    /// Counts the upload's name and metadata against the outbox's memory limit until it is dropped.
    _charge: Charge,
}

impl Uploads {
    fn lock(&self) -> MutexGuard<'_, BTreeMap<UploadKey, Upload>> {
        locked(&self.open)
    }

    pub fn open_paths(&self) -> Vec<String> {
        self.lock().keys().map(|key| key.path.clone()).collect()
    }

    /// Calls `visit` with an open upload, under the mutex.
    fn with<T>(
        &self,
        target: &Target,
        id: &str,
        visit: impl FnOnce(&mut Upload) -> T,
    ) -> Result<T, S3Error> {
        match self.lock().get_mut(&UploadKey::new(target, id)) {
            Some(upload) => Ok(visit(upload)),
            None => Err(no_such_upload()),
        }
    }

    /// Answers a CompleteMultipartUpload whose upload is not open.
    fn repeat_completion(&self, target: &Target, request: Fingerprint) -> Outcome {
        match locked(&self.completed).find(request) {
            Some(completion) => Ok(completion.response(target)),
            None => Err(no_such_upload().into()),
        }
    }
}

impl Gateway {
    pub(crate) fn create_upload(
        &self,
        target: &Target,
        attributes: Attributes,
        checksum: Option<UploadChecksum>,
    ) -> Outcome {
        let permit = self.scope.permit(target)?;
        let charge = self.outbox.charge(permit.path(), &attributes)?;
        let number = self.uploads.next_id.fetch_add(1, Ordering::Relaxed);
        let id = format!("{number:016x}");
        let upload = Upload {
            attributes,
            checksum,
            parts: BTreeMap::new(),
            started: now(),
            _charge: charge,
        };
        self.uploads
            .lock()
            .insert(UploadKey::new(target, &id), upload);
        let response = response::xml(reply::upload_created(target, &id));
        let Some(checksum) = checksum else {
            return Ok(response);
        };
        let headers = [
            ("x-amz-checksum-algorithm", checksum.algorithm.name()),
            ("x-amz-checksum-type", checksum.kind.name()),
        ];
        Ok(response::with(response, headers))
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
            .with(target, &part.upload, |upload| upload.algorithm())?;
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
            .with(target, &part.upload, |upload| upload.algorithm())?;
        let found = self.find_source(source)?;
        let size = found.summary().size;
        if matches!(range, Some(ByteRange::Between(_, last)) if last >= size) {
            return Err(Code::InvalidArgument
                .because(format!("The range does not fit a source of {size} bytes."))
                .into());
        }
        let range = match range {
            Some(range) => range.within(size)?,
            None => 0..size,
        };
        let copy = self.receive_copy(&found, range, algorithm).await?;
        let response = response::xml(reply::copied(
            true,
            &copy.etag,
            copy.modified,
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
        mut complete: Complete,
        body: &mut Incoming<B>,
    ) -> Outcome
    where
        B: http_body::Body<Data = Bytes> + Unpin,
    {
        let permit = self.scope.permit(target)?;
        let _memory_permit = self.documents.acquire().await;
        let payload = std::mem::take(&mut complete.payload);
        let chosen = xml::chosen_parts(&body.document(payload).await?)?;
        let request = Fingerprint::of(target, &complete, &chosen);
        let key = UploadKey::new(target, &complete.upload);
        let (parts, announced) = match self.uploads.lock().get(&key) {
            Some(upload) => (upload.pick(&chosen)?, upload.checksum),
            None => return self.uploads.repeat_completion(target, request),
        };
        let size: u64 = parts.iter().map(|part| part.blob.size()).sum();
        if complete.size.is_some_and(|claimed| claimed != size) {
            return Err(Code::InvalidRequest
                .because("x-amz-mp-object-size is not the size of the parts.")
                .into());
        }
        let checksum = whole_checksum(&parts, announced, &complete).await?;
        let md5s: Vec<u8> = parts.iter().flat_map(|part| part.blob.md5()).collect();
        let etag = format!("{}-{}", hex::encode(Md5::of(&md5s)), parts.len());
        let parts = parts.into_iter().map(|part| part.blob).collect();

        // The mutex is held across the commit, so that an upload's parts become one object at most.
        let mut open = self.uploads.lock();
        let Some(upload) = open.get(&key) else {
            // Another request ended the upload while this one computed the checksum.
            return self.uploads.repeat_completion(target, request);
        };
        let attributes = upload.attributes.clone();
        let draft = Draft {
            parts,
            etag: &etag,
            checksum: checksum.as_ref(),
            modified: now(),
            origin: Origin::Request,
        };
        self.commit(&permit, draft, attributes, &complete.conditions)?;
        open.remove(&key);
        let completion = Completion {
            request,
            etag,
            checksum,
        };
        let response = completion.response(target);
        locked(&self.uploads.completed).remember(completion);
        drop(open);
        self.mirror_change(target);
        Ok(response)
    }

    pub(crate) fn abort_upload(&self, target: &Target, id: &str) -> Outcome {
        self.uploads
            .lock()
            .remove(&UploadKey::new(target, id))
            .ok_or_else(no_such_upload)?;
        Ok(response::empty(StatusCode::NO_CONTENT))
    }

    pub(crate) fn list_parts(&self, target: &Target, id: &str, after: u32, max: usize) -> Outcome {
        let page = self.uploads.with(target, id, |upload| {
            let later_parts = upload.parts.range(after.saturating_add(1)..);
            let entries = later_parts.map(|(number, part)| PartEntry {
                number: *number,
                summary: part.summary(),
                checksum: part.checksum.as_ref(),
            });
            reply::parts(target, id, after, max, entries)
        });
        Ok(response::xml(page?))
    }

    pub(crate) fn list_uploads(&self, bucket: &str, request: &ListUploads) -> String {
        let open = self.uploads.lock();
        let prefix = format!("{bucket}/{}", request.prefix);
        let first = UploadKey {
            path: prefix.clone(),
            id: String::new(),
        };
        let matching = open
            .range(first..)
            .take_while(|(key, _)| key.path.starts_with(&prefix));
        let mut last_prefix = request.after_key.as_str();
        // The entries are found lazily, since the reply takes only one page of them.
        let entries = matching.filter_map(|(UploadKey { path, id }, upload)| {
            let key = &path[bucket.len() + 1..];
            if let Some(common) = common_prefix(key, &request.prefix, &request.delimiter) {
                if common <= last_prefix {
                    return None;
                }
                last_prefix = common;
                return Some(UploadEntry::Prefix(common));
            }
            if !is_after_markers(request, key, id) {
                return None;
            }
            Some(UploadEntry::Upload {
                key,
                id,
                started: upload.started,
            })
        });
        reply::uploads(bucket, request, entries)
    }
}

/// Whether an upload sorts after the last entry of the previous page.
fn is_after_markers(request: &ListUploads, key: &str, id: &str) -> bool {
    if key == request.after_key {
        request
            .after_upload
            .as_deref()
            .is_some_and(|after| id > after)
    } else {
        key > request.after_key.as_str()
    }
}

impl Upload {
    /// The algorithm for the checksum of a part whose request names none.
    fn algorithm(&self) -> Option<Algorithm> {
        self.checksum.map(|checksum| checksum.algorithm)
    }

    /// The parts that a CompleteMultipartUpload names, if they meet S3's rules.
    fn pick(&self, chosen: &[ChosenPart]) -> Result<Vec<Received>, S3Error> {
        let mut parts = Vec::new();
        for wanted in chosen {
            parts.push(self.find_part(wanted)?.clone());
        }
        if let Some((_last, others)) = parts.split_last()
            && others.iter().any(|part| part.blob.size() < MIN_PART_BYTES)
        {
            return Err(
                Code::EntityTooSmall.because("Every part but the last has to have at least 5 MiB.")
            );
        }
        Ok(parts)
    }

    fn find_part(&self, wanted: &ChosenPart) -> Result<&Received, S3Error> {
        if let Some(part) = self.parts.get(&wanted.number)
            && part.etag == wanted.etag
            && (wanted.checksum.is_none() || part.checksum == wanted.checksum)
        {
            return Ok(part);
        }
        Err(Code::InvalidPart.because(format!(
            "Part {} was not uploaded, or has another ETag or checksum.",
            wanted.number
        )))
    }
}

fn no_such_upload() -> S3Error {
    Code::NoSuchUpload.because("The upload does not exist; it may have been aborted or completed.")
}
