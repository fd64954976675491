//! One prefix or key in a real bucket, and the client that reaches the bucket's region.

mod canary;
mod explain;
mod presign;
mod read;
mod write;

use std::sync::{Arc, PoisonError, RwLock};
use std::time::Duration;

use aws_config::environment::EnvironmentVariableRegionProvider;
use aws_config::meta::region::RegionProviderChain;
use aws_config::profile::{ProfileFileCredentialsProvider, ProfileFileRegionProvider};
use aws_config::timeout::TimeoutConfig;
use aws_sdk_s3::Client;
use aws_sdk_s3::config::{Config, Region, RequestChecksumCalculation, SharedCredentialsProvider};
use aws_sdk_s3::error::SdkError;
use aws_types::service_config::ServiceConfigKey;
use s3diode_types::S3Url;
use tokio::sync::Semaphore;

pub use self::canary::{Canary, Leftover};
pub use self::presign::Presigner;

/// How many bytes of uploads may be in memory at once.
const UPLOAD_MEMORY: u32 = 64 << 20;

/// The standard AWS settings, as this crate uses them.
#[derive(Clone, Debug)]
pub(crate) struct Settings {
    config: Config,
    credentials: Option<SharedCredentialsProvider>,
    profile: Option<String>,
    pub endpoint: Option<String>,
    upload_memory: Arc<Semaphore>,
}

impl Settings {
    /// A `profile` that is named here gives the credentials even if the environment has keys too.
    pub async fn load(profile: Option<&str>) -> Self {
        let (mut loader, mut in_profile) = (aws_config::from_env(), ProfileFileRegionProvider::builder());
        if let Some(name) = profile {
            let credentials = ProfileFileCredentialsProvider::builder().profile_name(name).build();
            loader = loader.profile_name(name).credentials_provider(credentials);
            in_profile = in_profile.profile_name(name);
        }
        // Each bucket says where it is, so the region is only a first guess and not worth a
        // request to the metadata service.
        let region = RegionProviderChain::first_try(EnvironmentVariableRegionProvider::new())
            .or_else(in_profile.build())
            .or_else("us-east-1");
        let timeouts = TimeoutConfig::builder().read_timeout(Duration::from_secs(30)).build();
        let shared = loader.region(region).timeout_config(timeouts).load().await;

        let key = ServiceConfigKey::builder()
            .service_id("S3")
            .env("AWS_ENDPOINT_URL")
            .profile("endpoint_url")
            .build();
        let for_s3 = shared.service_config().zip(key.ok()).and_then(|(config, key)| config.load_config(key));
        let endpoint = for_s3.or_else(|| shared.endpoint_url().map(str::to_owned));
        let endpoint = endpoint.as_deref().map(without_password);

        // A freeze is thousands of requests and fails if one does, so it tries more than the SDK's
        // three times, unless the user has chosen a number.
        let retries = shared.retry_config().cloned().map(|retries| {
            let chosen = retries.max_attempts() != 3 || std::env::var_os("AWS_MAX_ATTEMPTS").is_some();
            let attempts = if chosen { retries.max_attempts() } else { 6 };
            retries.with_max_attempts(attempts).with_initial_backoff(Duration::from_millis(100))
        });
        let mut config = aws_sdk_s3::config::Builder::from(&shared)
            .force_path_style(endpoint.is_some())
            // Uploads carry Content-MD5, which every S3 server checks.
            .request_checksum_calculation(RequestChecksumCalculation::WhenRequired);
        config.set_retry_config(retries);
        Self {
            config: config.build(),
            credentials: shared.credentials_provider(),
            profile: profile.map(str::to_owned),
            endpoint,
            upload_memory: Arc::new(Semaphore::new(UPLOAD_MEMORY as usize)),
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Prefix {
    url: S3Url,
    settings: Arc<Settings>,
    client: Arc<RwLock<Client>>,
}

impl Prefix {
    pub fn new(settings: &Settings, url: S3Url) -> Self {
        let client = Arc::new(RwLock::new(Client::from_conf(settings.config.clone())));
        Self { url, settings: Arc::new(settings.clone()), client }
    }

    pub fn address(&self, name: &str) -> String {
        let partition = match self.settings.config.region().map_or("", Region::as_ref) {
            region if region.starts_with("cn-") => "aws-cn",
            region if region.starts_with("us-gov-") => "aws-us-gov",
            _ => "aws",
        };
        format!("{} {}", self.settings.endpoint.as_deref().unwrap_or(partition), self.url.join(name))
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
        let client = self.client.read().unwrap_or_else(PoisonError::into_inner).clone();
        let tried = client.config().region().cloned();
        let error = match request(client).await {
            Ok(answer) => return Ok(answer),
            Err(error) => error,
        };
        let refusal =
            error.raw_response().filter(|answer| matches!(answer.status().as_u16(), 301 | 307 | 400));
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

/// An endpoint is printed, and stored in receipts.
fn without_password(url: &str) -> String {
    let (scheme, rest) = url.split_at(url.find("://").map_or(0, |at| at + 3));
    let server = rest.split('/').next().unwrap_or_default();
    [scheme, rest[server.rfind('@').map_or(0, |at| at + 1)..].trim_end_matches('/')].concat()
}

fn status<E>(error: &SdkError<E>) -> Option<u16> {
    error.raw_response().map(|answer| answer.status().as_u16())
}

fn unquoted(etag: Option<&str>) -> Option<&str> {
    etag.map(|etag| etag.trim_matches('"')).filter(|etag| !etag.is_empty())
}
