//! Put, Copy and Delete.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use http::StatusCode;
use s3diode_store::{Blob, Object, Origin, Question, Writer};
use s3diode_types::Attributes;
use s3diode_wire::reply::Summary;
use s3diode_wire::{
    Algorithm, Checksum, Code, CopySource, MAX_PUT_BYTES, Payload, Target, WriteConditions, reply,
    xml,
};

use crate::body::CHUNK_BYTES;
use crate::incoming::Incoming;
use crate::read::Found;
use crate::response::{self, Failure, Outcome, Response, quoted};
use crate::scope::Permit;
use crate::{Gateway, now};

/// Bytes that arrived whole and are not an object yet.
#[derive(Clone, Debug)]
pub(crate) struct Received {
    pub blob: Arc<Blob>,
    pub etag: String,
    pub checksum: Option<Checksum>,
    pub modified: i64,
}

impl Received {
    fn new(blob: Arc<Blob>, checksum: Option<Checksum>) -> Self {
        Self {
            etag: hex::encode(blob.md5()),
            blob,
            checksum,
            modified: now(),
        }
    }

    pub fn summary(&self) -> Summary<'_> {
        Summary {
            size: self.blob.size(),
            etag: &self.etag,
            modified: self.modified,
        }
    }

    /// The response to a PutObject or an UploadPart of these bytes.
    pub fn response(&self) -> Response {
        let mut response = response::empty(StatusCode::OK);
        if let Some(checksum) = &self.checksum {
            let header = (checksum.algorithm.header(), checksum.to_string());
            response = response::with(response, [header]);
        }
        response::with(response, [("etag", quoted(&self.etag))])
    }
}

/// An object that is about to be committed.
#[derive(Debug)]
pub(crate) struct Draft<'a> {
    pub parts: Vec<Arc<Blob>>,
    pub etag: &'a str,
    pub checksum: Option<&'a Checksum>,
    pub modified: i64,
    pub origin: Origin,
}

impl<'a> From<&'a Received> for Draft<'a> {
    fn from(received: &'a Received) -> Self {
        Self {
            parts: vec![received.blob.clone()],
            etag: &received.etag,
            checksum: received.checksum.as_ref(),
            modified: received.modified,
            origin: Origin::Request,
        }
    }
}

impl Gateway {
    pub(crate) async fn put<B>(
        &self,
        target: &Target,
        payload: Payload,
        attributes: Attributes,
        conditions: &WriteConditions,
        body: &mut Incoming<B>,
    ) -> Outcome
    where
        B: http_body::Body<Data = Bytes> + Unpin,
    {
        let permit = self.scope.permit(target)?;
        let received = self.receive(payload, None, body).await?;
        self.commit(&permit, Draft::from(&received), attributes, conditions)?;
        self.mirror_change(target);
        Ok(received.response())
    }

    pub(crate) async fn copy(
        &self,
        target: &Target,
        source: &CopySource,
        attributes: Option<Attributes>,
        settings: Attributes,
        conditions: &WriteConditions,
    ) -> Outcome {
        let permit = self.scope.permit(target)?;
        let found = self.find_source(source)?;
        if source.target == *target && attributes.is_none() && settings.is_empty() {
            return Err(Code::InvalidRequest
                .because("A copy onto itself has to replace the metadata.")
                .into());
        }
        let copy = self
            .receive_copy(&found, 0..found.summary().size, None)
            .await?;
        let mut attributes = attributes.unwrap_or_else(|| found.attributes().to_vec());
        attributes.retain(|(name, _)| settings.iter().all(|(setting, _)| setting != name));
        attributes.extend(settings);
        self.commit(&permit, Draft::from(&copy), attributes, conditions)?;
        self.mirror_change(target);
        Ok(response::xml(reply::copied(
            false,
            &copy.etag,
            copy.modified,
            None,
        )))
    }

    pub(crate) fn delete(&self, target: &Target, conditions: &WriteConditions) -> Outcome<()> {
        let permit = self.scope.permit(target)?;
        if conditions.has_any() {
            self.mirror_lookup(target);
        }
        self.delete_permitted(&permit, conditions)?;
        self.mirror_change(target);
        Ok(())
    }

    fn delete_permitted(&self, permit: &Permit<'_>, conditions: &WriteConditions) -> Outcome<()> {
        let path = permit.path();
        let is_frozen = self.manifest.get(path).is_some();
        if is_frozen && !permit.is_update {
            return Err(input_is_frozen());
        }
        let mut outbox = self.outbox.write();
        self.check_conditions(conditions, path, &mut outbox)?;
        if is_frozen {
            return Ok(outbox.delete_frozen(path)?);
        }
        outbox.ask(Question::Delete(path.to_owned()))?;
        Ok(outbox.set(path, None)?)
    }

    /// Checks the conditions of a write or a delete. A condition tells the code whether an object
    /// exists, so the outbox records a condition on a missing object as a lookup.
    fn check_conditions(
        &self,
        conditions: &WriteConditions,
        path: &str,
        outbox: &mut Writer<'_>,
    ) -> Outcome<()> {
        let current = self.current(path, outbox.changes());
        if current.is_none() && conditions.has_any() {
            outbox.ask(Question::Lookup(path.to_owned()))?;
        }
        Ok(conditions.check(current.as_ref().map(|found| found.summary().etag))?)
    }

    pub(crate) async fn delete_many<B>(
        &self,
        bucket: &str,
        payload: Payload,
        body: &mut Incoming<B>,
    ) -> Outcome
    where
        B: http_body::Body<Data = Bytes> + Unpin,
    {
        let _memory_permit = self.documents.acquire().await;
        let deletes = xml::deletes(&body.document(payload).await?)?;
        // Every key is parsed first, so that a request with an invalid key deletes nothing.
        let mut targets = Vec::new();
        for (key, _) in &deletes.keys {
            targets.push(Target::new(bucket, key)?);
        }
        let mut results = Vec::new();
        for ((key, conditions), target) in deletes.keys.into_iter().zip(targets) {
            let result = match conditions {
                Ok(conditions) => self
                    .delete(&target, &conditions)
                    .map_err(|failure| self.record_failure("DeleteObjects", &target, failure)),
                Err(error) => Err(error),
            };
            results.push((key, result));
        }
        Ok(response::xml(reply::deleted(&results, deletes.quiet)))
    }

    /// Streams a request's body into the outbox's files, and checks every claim about it.
    pub(crate) async fn receive<B>(
        &self,
        payload: Payload,
        algorithm: Option<Algorithm>,
        body: &mut Incoming<B>,
    ) -> Outcome<Received>
    where
        B: http_body::Body<Data = Bytes> + Unpin,
    {
        payload.check_framed()?;
        let mut new_blob = self.outbox.begin_blob(payload.length())?;
        let verified = body
            .stream(payload.reader(algorithm), |data| Ok(new_blob.write(data)?))
            .await?;
        Ok(Received::new(
            new_blob.finish(verified.md5),
            verified.checksum,
        ))
    }

    /// The object that a copy reads, if the copy's conditions on it hold.
    pub(crate) fn find_source(&self, source: &CopySource) -> Outcome<Found<'_>> {
        self.scope.check_bucket(&source.target)?;
        let found = self.find(&source.target)?;
        source
            .conditions
            .check_for_copy(found.summary().etag, found.summary().modified)?;
        Ok(found)
    }

    /// Copies a range of an object into the outbox's files. A copy is a write like any other: it
    /// counts against the quota, and does not depend on the cache afterwards.
    pub(crate) async fn receive_copy(
        &self,
        found: &Found<'_>,
        range: Range<u64>,
        algorithm: Option<Algorithm>,
    ) -> Outcome<Received> {
        self.check_cached(found).await?;
        let mut reader = self.reader(found, range);
        if reader.left() > MAX_PUT_BYTES {
            return Err(Code::InvalidRequest
                .because("One request copies at most 5 GiB; copy it in parts.")
                .into());
        }
        let mut new_blob = self.outbox.begin_blob(Some(reader.left()))?;
        let mut hashes = Payload::default().reader(algorithm);
        loop {
            let mut chunk = reader.next_chunk(CHUNK_BYTES).await?;
            let Some(data) = hashes.next(&mut chunk)? else {
                break;
            };
            new_blob.write(&data)?;
            tokio::task::yield_now().await;
        }
        let verified = hashes.finish()?;
        Ok(Received::new(
            new_blob.finish(verified.md5),
            verified.checksum,
        ))
    }

    /// Makes a draft the object at the permitted key. Every write ends here.
    pub(crate) fn commit(
        &self,
        permit: &Permit<'_>,
        draft: Draft<'_>,
        attributes: Attributes,
        conditions: &WriteConditions,
    ) -> Outcome<()> {
        let path = permit.path();
        let charge = self.outbox.charge(path, &attributes)?;
        let object = Arc::new(Object {
            parts: draft.parts,
            etag: draft.etag.to_owned(),
            modified: draft.modified,
            attributes,
            checksum: draft.checksum.map(checksum_headers).unwrap_or_default(),
            origin: draft.origin,
            charge,
        });
        let mut outbox = self.outbox.write();
        permit.check_fits(object.size(), outbox.changes(), &self.manifest)?;
        let is_directory_marker = path.ends_with('/');
        if is_directory_marker {
            outbox.note_folder_made(path)?;
        }
        if self.manifest.get(path).is_some() {
            if is_directory_marker {
                // The frozen directory marker serves. If the code had deleted it, this brings it
                // back.
                return Ok(outbox.set(path, None)?);
            }
            if !permit.is_update {
                return Err(input_is_frozen());
            }
        }
        self.check_conditions(conditions, path, &mut outbox)?;
        Ok(outbox.set(path, Some(object))?)
    }
}

/// The headers with which a read returns an object's checksum.
fn checksum_headers(checksum: &Checksum) -> Attributes {
    vec![
        (checksum.algorithm.header().to_owned(), checksum.to_string()),
        (
            "x-amz-checksum-type".to_owned(),
            checksum.kind().name().to_owned(),
        ),
    ]
}

fn input_is_frozen() -> Failure {
    Failure::denied("An input cannot be changed.")
}
