//! Answers S3 requests from a manifest and an outbox.
//!
//! The gateway accepts connections and never makes one: it has no S3 client and no credentials, so
//! no request can be forwarded and no answer can depend on what S3 holds now.

#![forbid(unsafe_code)]

mod direct;
mod incoming;
mod integrity;
mod journal;
mod line;
mod list;
mod multipart;
mod port;
mod read;
mod response;
mod scope;
mod server;
mod small;
mod write;

use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use http::request::Parts;
use http::{HeaderValue, Request, StatusCode, header};
use s3diode_store::{Cache, Manifest, Outbox};
use s3diode_wire::sigv4::Chain;
pub use s3diode_wire::sigv4::Secret;
use s3diode_wire::{Code, Operation, S3Error, Target, reply};
use tokio::sync::Semaphore;

pub use crate::direct::{Opened, Visible};
use crate::incoming::Incoming;
use crate::integrity::Integrity;
use crate::journal::Journal;
pub use crate::journal::{Denial, Denials};
pub use crate::list::{common_prefix, past};
use crate::multipart::Uploads;
pub use crate::port::{Admission, Counts, Lease, PORT_REGION, Port, Strangers};
pub use crate::response::{Body, Response};
use crate::response::{Failure, Outcome};
pub use crate::scope::{Scope, Writable, unsafe_name};
pub use crate::server::accept;
use crate::small::SmallInputs;

/// The one region that every bucket of a run claims to be in, unless the run is on a [`Port`].
pub const REGION: &str = "us-east-1";

/// How many XML bodies may be in memory at once.
const DOCUMENTS_AT_ONCE: usize = 8;

const ALLOWED: &str = "s3diode allows only Get, Head, List and GetObjectTagging on a run's objects, \
                       and Put, Copy, Delete and multipart uploads on its outputs.";

#[derive(Debug)]
pub struct Gateway {
    scope: Scope,
    region: &'static str,
    manifest: Arc<Manifest>,
    cache: Cache,
    integrity: Integrity,
    small: Arc<SmallInputs>,
    outbox: Outbox,
    uploads: Uploads,
    journal: Journal,
    documents: Semaphore,
    started: i64,
}

impl Gateway {
    /// At `checked_at` the cache was known to hold the manifest's bytes.
    pub fn new(
        scope: Scope,
        manifest: impl Into<Arc<Manifest>>,
        cache: Cache,
        checked_at: SystemTime,
        outbox: Outbox,
    ) -> Self {
        Self {
            scope,
            region: REGION,
            manifest: manifest.into(),
            cache,
            integrity: Integrity::new(checked_at),
            small: Arc::default(),
            outbox,
            uploads: Uploads::default(),
            journal: Journal::default(),
            documents: Semaphore::new(DOCUMENTS_AT_ONCE),
            started: now(),
        }
    }

    /// For a run that is taken up again.
    #[must_use]
    pub fn with_denials(self, earlier: Denials) -> Self {
        Self {
            journal: Journal::new(earlier),
            ..self
        }
    }

    pub fn outbox(&self) -> &Outbox {
        &self.outbox
    }

    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    pub fn denials(&self) -> Denials {
        self.journal.snapshot()
    }

    pub async fn answer<B>(&self, request: Request<B>) -> Response
    where
        B: http_body::Body<Data = Bytes> + Unpin,
    {
        let (request, body) = request.into_parts();
        self.answer_signed(request, body, None).await
    }

    async fn answer_signed<B>(&self, request: Parts, body: B, chain: Option<Chain>) -> Response
    where
        B: http_body::Body<Data = Bytes> + Unpin,
    {
        let mut body = Incoming::new(body, &request.headers, chain);
        let mut response = match Target::of_request(&request) {
            Err(error) => response::error(&error, &Target::default()),
            Ok(target) => match Operation::of_request(&request, &target) {
                Err(error) => response::error(&error, &target),
                Ok(operation) => {
                    let name = operation.name();
                    let outcome = self.perform(operation, &target, &mut body).await;
                    outcome.unwrap_or_else(|failure| {
                        response::error(&self.note(&name, &target, failure), &target)
                    })
                }
            },
        };
        if !body.finish().await {
            response
                .headers_mut()
                .insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        response
    }

    async fn perform<B>(
        &self,
        operation: Operation,
        target: &Target,
        body: &mut Incoming<B>,
    ) -> Outcome
    where
        B: http_body::Body<Data = Bytes> + Unpin,
    {
        if !matches!(operation, Operation::ListBuckets | Operation::Other(_)) {
            self.scope.check_bucket(target)?;
        }
        match operation {
            Operation::Other(_) => Err(Failure::denied(ALLOWED)),
            Operation::ListBuckets => Ok(response::xml(reply::buckets(
                self.scope.buckets(),
                self.started,
            ))),
            Operation::HeadBucket => Ok(response::with(
                response::empty(StatusCode::OK),
                [("x-amz-bucket-region", self.region)],
            )),
            Operation::GetBucketLocation => Ok(response::xml(reply::location(self.region))),
            Operation::CreateBucket => Err(Code::BucketAlreadyOwnedByYou
                .because("You already own this bucket.")
                .into()),
            Operation::ListObjects(list) => self.list(target.bucket(), &list).map(response::xml),
            Operation::GetObject(get) => self.get(target, &get, true).await,
            Operation::HeadObject(get) => self.get(target, &get, false).await,
            Operation::GetObjectTagging => {
                self.find(target).map(|_| response::xml(reply::no_tags()))
            }
            Operation::PutObject {
                payload,
                attributes,
                conditions,
            } => {
                self.put(target, payload, attributes, &conditions, body)
                    .await
            }
            Operation::CopyObject {
                source,
                attributes,
                settings,
                conditions,
            } => {
                self.copy(target, &source, attributes, settings, &conditions)
                    .await
            }
            Operation::DeleteObject(conditions) => self
                .delete(target, &conditions)
                .map(|()| response::empty(StatusCode::NO_CONTENT)),
            Operation::DeleteObjects(payload) => {
                self.delete_many(target.bucket(), payload, body).await
            }
            Operation::CreateMultipartUpload {
                attributes,
                algorithm,
            } => self.create_upload(target, attributes, algorithm),
            Operation::UploadPart { part, payload } => {
                self.upload_part(target, &part, payload, body).await
            }
            Operation::UploadPartCopy {
                part,
                source,
                range,
            } => self.copy_part(target, &part, &source, range).await,
            Operation::CompleteMultipartUpload(complete) => {
                self.complete_upload(target, complete, body).await
            }
            Operation::AbortMultipartUpload { upload } => self.abort_upload(target, &upload),
            Operation::ListParts { upload, after, max } => {
                self.list_parts(target, &upload, after, max)
            }
            Operation::ListMultipartUploads(list) => {
                Ok(response::xml(self.list_uploads(target.bucket(), &list)))
            }
        }
    }

    /// Journals a failure if it is a denial, and gives the error to send.
    fn note(&self, operation: &str, target: &Target, failure: Failure) -> S3Error {
        if failure.denied {
            self.journal.record(operation, target, &failure.error);
        }
        failure.error
    }
}

/// Seconds since the epoch.
fn now() -> i64 {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .map_or(0, |since| since.as_secs().cast_signed())
}

#[cfg(test)]
mod tests;
