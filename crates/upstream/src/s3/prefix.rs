//! One prefix or key in a real bucket, and the client that reaches the bucket's region.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, PoisonError, RwLock};
use std::time::{Duration, Instant};

use aws_sdk_s3::Client;
use aws_sdk_s3::config::Region;
use aws_sdk_s3::error::{ProvideErrorMetadata, SdkError};
use s3diode_types::S3Url;

use super::checksum::KnownServer;
use super::directory::{is_directory_bucket, session_error};
use super::headers::{IgnoreChecksumOfRange, ReadLatin1};
use super::patience::{Backoff, patience};
use super::piece::UploadMemory;
use super::settings::{PlaceHeaders, Settings};
use super::throttle::{Next, Throttle, is_throttling};
use super::tries;

#[derive(Clone, Debug)]
pub(crate) struct Prefix {
    pub(super) url: S3Url,
    pub(super) settings: Arc<Settings>,
    /// It is replaced when an answer names the bucket's real region.
    client: Arc<RwLock<Client>>,
    /// Whether the listing shows a change of metadata within one second. A listing from AWS has whole
    /// seconds, and does not.
    pub(super) shows_revisions: Arc<AtomicBool>,
    pub(super) server: KnownServer,
    /// How long the server may go without making progress.
    pub(super) patience: Duration,
    throttle: Arc<Throttle>,
    /// Deletes have a limit of their own. A delete holds its permit during its HEAD, and a HEAD that
    /// the server accepts is no progress for a delete that it throttles.
    pub(super) delete_throttle: Arc<Throttle>,
}

impl Prefix {
    pub fn new(settings: &Settings, url: S3Url) -> Self {
        Self::with_patience(settings, url, patience())
    }

    pub(super) fn with_patience(settings: &Settings, url: S3Url, patience: Duration) -> Self {
        let mut config = tries::for_client(&settings.config, patience).interceptor(ReadLatin1);
        config = config.interceptor(PlaceHeaders {
            expected_owner: settings.access.expected_owner.clone(),
            // A directory bucket has no such charges, and refuses the header.
            requester_pays: settings.access.requester_pays && !is_directory_bucket(&url),
        });
        if settings.endpoint.is_some() {
            config = config.interceptor(IgnoreChecksumOfRange);
        }
        let server = KnownServer::default();
        config = config.interceptor(server.clone());
        let mut settings = settings.clone();
        settings.config = config.build();
        let client = Arc::new(RwLock::new(Client::from_conf(settings.config.clone())));
        Self {
            url,
            settings: Arc::new(settings),
            client,
            shows_revisions: Arc::default(),
            server,
            patience,
            throttle: Arc::new(Throttle::new(patience)),
            delete_throttle: Arc::new(Throttle::new(patience)),
        }
    }

    /// The same prefix, with the same client and throttles, whose uploads use this memory.
    pub fn with_upload_memory(&self, memory: &UploadMemory) -> Self {
        let mut prefix = self.clone();
        Arc::make_mut(&mut prefix.settings).upload_memory = memory.0.clone();
        prefix
    }

    /// The names that start with `name`, reached by the same client.
    pub(super) fn below(&self, name: &str) -> Self {
        Self {
            url: self.url.join(name),
            ..self.clone()
        }
    }

    pub fn address(&self, name: &str) -> String {
        format!("{} {}", self.server_name(), self.url.join(name))
    }

    /// The endpoint, or else the partition of AWS. A bucket's name is unique within one of these.
    pub fn server_name(&self) -> &str {
        let partition = match self.settings.config.region().map_or("", Region::as_ref) {
            region if region.starts_with("cn-") => "aws-cn",
            region if region.starts_with("us-gov-") => "aws-us-gov",
            _ => "aws",
        };
        self.settings.endpoint.as_deref().unwrap_or(partition)
    }

    pub(super) fn client(&self) -> Client {
        let client = self.client.read().unwrap_or_else(PoisonError::into_inner);
        client.clone()
    }

    pub(super) fn bucket(&self) -> &str {
        self.url.bucket.as_str()
    }

    pub(super) fn is_in_directory_bucket(&self) -> bool {
        is_directory_bucket(&self.url)
    }

    pub(super) fn key(&self, name: &str) -> String {
        [&self.url.key, name].concat()
    }

    /// Sends a request, and repeats it while the server throttles it. The error is throttling only if
    /// the server has accepted no request for as long as the patience lasts.
    pub(super) async fn send<T, E, F>(
        &self,
        request: impl Fn(Client) -> F,
    ) -> Result<T, SdkError<E>>
    where
        F: Future<Output = Result<T, SdkError<E>>>,
        E: ProvideErrorMetadata + std::error::Error + 'static,
    {
        let mut backoff = Backoff::default();
        loop {
            let permit = self.throttle.permit().await;
            let answer = self.send_once(&request).await;
            if permit.finish(&answer) == Next::Return {
                return answer;
            }
            backoff.pause().await;
        }
    }

    /// Sends a request, and once more if the answer says that the bucket is in another region.
    ///
    /// Learning the region from the refusal needs no right beyond the rights of the request itself.
    pub(super) async fn send_once<T, E, F>(
        &self,
        request: impl Fn(Client) -> F,
    ) -> Result<T, SdkError<E>>
    where
        F: Future<Output = Result<T, SdkError<E>>>,
        E: std::error::Error + 'static,
    {
        let client = self.client();
        let tried = client.config().region().cloned();
        let error = match self.send_in_session(client, &request).await {
            Ok(answer) => return Ok(answer),
            Err(error) => error,
        };
        match region_named_by(&error) {
            Some(region) if Some(&region) != tried.as_ref() => request(self.move_to(region)).await,
            _ => Err(error),
        }
    }

    /// Repeats a request that was never sent because a directory bucket throttled its CreateSession.
    /// The `Throttle` cannot do that, since it sees only the answers to the requests themselves.
    async fn send_in_session<T, E, F>(
        &self,
        client: Client,
        request: impl Fn(Client) -> F,
    ) -> Result<T, SdkError<E>>
    where
        F: Future<Output = Result<T, SdkError<E>>>,
        E: std::error::Error + 'static,
    {
        let started = Instant::now();
        let mut backoff = Backoff::default();
        loop {
            let answer = request(client.clone()).await;
            let is_throttled = match &answer {
                Ok(_) => false,
                Err(error) => session_error(error).is_some_and(is_throttling),
            };
            if !is_throttled || started.elapsed() >= self.patience {
                return answer;
            }
            backoff.pause().await;
        }
    }

    fn move_to(&self, region: Region) -> Client {
        let mut client = self.client.write().unwrap_or_else(PoisonError::into_inner);
        if client.config().region() != Some(&region) {
            *client = Client::from_conf(self.settings.config.to_builder().region(region).build());
        }
        client.clone()
    }
}

/// The bucket's region, if the request may have failed for going to another region.
fn region_named_by<E>(error: &SdkError<E>) -> Option<Region> {
    let answer = error.raw_response()?;
    if !matches!(answer.status().as_u16(), 301 | 307 | 400) {
        return None;
    }
    let name = answer.headers().get("x-amz-bucket-region")?;
    Some(Region::new(name.to_owned()))
}

/// The HTTP status, if the server answered.
pub(super) fn status<E>(error: &SdkError<E>) -> Option<u16> {
    error.raw_response().map(|answer| answer.status().as_u16())
}

/// An ETag without its quotes. An empty ETag counts as missing.
pub(super) fn unquoted(etag: Option<&str>) -> Option<&str> {
    let etag = etag?.trim_matches('"');
    if etag.is_empty() { None } else { Some(etag) }
}
