//! One prefix or key in a real bucket, and the client that reaches the bucket's region.

mod annotations;
mod canary;
mod clock;
mod explain;
mod fetch;
mod list;
mod piece;
mod presign;
mod read;
mod settings;
mod write;

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, PoisonError, RwLock};

use aws_sdk_s3::Client;
use aws_sdk_s3::config::Region;
use aws_sdk_s3::error::SdkError;
use s3diode_types::S3Url;

pub use self::canary::{Canary, Leftover};
pub use self::presign::Presigner;
pub(crate) use self::settings::Settings;

#[derive(Clone, Debug)]
pub(crate) struct Prefix {
    url: S3Url,
    settings: Arc<Settings>,
    client: Arc<RwLock<Client>>,
    /// Its listing shows a change of metadata within one second. AWS lists whole seconds, and does not.
    shows_revisions: Arc<AtomicBool>,
}

impl Prefix {
    pub fn new(settings: &Settings, url: S3Url) -> Self {
        let client = Arc::new(RwLock::new(Client::from_conf(settings.config.clone())));
        Self {
            url,
            settings: Arc::new(settings.clone()),
            client,
            shows_revisions: Arc::default(),
        }
    }

    pub fn address(&self, name: &str) -> String {
        let partition = match self.settings.config.region().map_or("", Region::as_ref) {
            region if region.starts_with("cn-") => "aws-cn",
            region if region.starts_with("us-gov-") => "aws-us-gov",
            _ => "aws",
        };
        format!(
            "{} {}",
            self.settings.endpoint.as_deref().unwrap_or(partition),
            self.url.join(name)
        )
    }

    fn bucket(&self) -> &str {
        self.url.bucket.as_str()
    }

    fn key(&self, name: &str) -> String {
        [&self.url.key, name].concat()
    }

    /// Sends a request, and once more if the answer says that the bucket is in another region.
    ///
    /// Learning the region from the refusal needs no right beyond those of the request itself.
    async fn send<T, E, F>(&self, request: impl Fn(Client) -> F) -> Result<T, SdkError<E>>
    where
        F: Future<Output = Result<T, SdkError<E>>>,
    {
        let client = self
            .client
            .read()
            .unwrap_or_else(PoisonError::into_inner)
            .clone();
        let tried = client.config().region().cloned();
        let error = match request(client).await {
            Ok(answer) => return Ok(answer),
            Err(error) => error,
        };
        let refusal = error
            .raw_response()
            .filter(|answer| matches!(answer.status().as_u16(), 301 | 307 | 400));
        let region = refusal.and_then(|answer| answer.headers().get("x-amz-bucket-region"));
        match region.map(|name| Region::new(name.to_owned())) {
            Some(region) if Some(&region) != tried.as_ref() => request(self.move_to(region)).await,
            _ => Err(error),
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

fn status<E>(error: &SdkError<E>) -> Option<u16> {
    error.raw_response().map(|answer| answer.status().as_u16())
}

fn unquoted(etag: Option<&str>) -> Option<&str> {
    etag.map(|etag| etag.trim_matches('"'))
        .filter(|etag| !etag.is_empty())
}
