//! The standard AWS settings, and what one place changes in them.

use std::sync::Arc;
use std::time::Duration;

use aws_config::environment::EnvironmentVariableRegionProvider;
use aws_config::meta::region::RegionProviderChain;
use aws_config::profile::{ProfileFileCredentialsProvider, ProfileFileRegionProvider};
use aws_config::timeout::TimeoutConfig;
use aws_credential_types::provider::ProvideCredentials;
use aws_sdk_s3::config::interceptors::BeforeTransmitInterceptorContextMut;
use aws_sdk_s3::config::{
    Config, ConfigBag, Intercept, Region, RequestChecksumCalculation, RuntimeComponents,
    SharedCredentialsProvider,
};
use aws_sdk_s3::error::BoxError;
use aws_types::service_config::ServiceConfigKey;
use s3diode_types::{Access, Result};

use super::explain::{deepest_cause, no_profile};
use super::piece::Memory;

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(super) config: Config,
    pub(super) credentials: Option<SharedCredentialsProvider>,
    pub(super) access: Access,
    pub endpoint: Option<String>,
    /// Whether the user says that the server lists in the order of the keys' bytes.
    pub(super) sorts_listings: bool,
    pub(super) upload_memory: Arc<Memory>,
}

impl Settings {
    /// A profile that is named here gives the credentials even if the environment has keys too.
    pub async fn load(access: &Access) -> Self {
        let (mut loader, mut in_profile) =
            (aws_config::from_env(), ProfileFileRegionProvider::builder());
        if let Some(name) = &access.profile {
            let credentials = ProfileFileCredentialsProvider::builder()
                .profile_name(name)
                .build();
            loader = loader.profile_name(name).credentials_provider(credentials);
            in_profile = in_profile.profile_name(name);
        }
        // Each bucket says where it is, so the region is only a first guess and not worth a
        // request to the metadata service.
        let region = RegionProviderChain::first_try(access.region.clone().map(Region::new))
            .or_else(EnvironmentVariableRegionProvider::new())
            .or_else(in_profile.build())
            .or_else("us-east-1");
        let timeouts = TimeoutConfig::builder()
            .read_timeout(Duration::from_secs(30))
            .build();
        let shared = loader.region(region).timeout_config(timeouts).load().await;

        let key = ServiceConfigKey::builder()
            .service_id("S3")
            .env("AWS_ENDPOINT_URL")
            .profile("endpoint_url")
            .build();
        let for_s3 = shared
            .service_config()
            .zip(key.ok())
            .and_then(|(config, key)| config.load_config(key));
        let endpoint = access
            .endpoint
            .clone()
            .or(for_s3)
            .or_else(|| shared.endpoint_url().map(str::to_owned));
        let endpoint = endpoint.as_deref().map(without_password);

        // A freeze is thousands of requests and fails if one does, so it tries more than the SDK's
        // three times, unless the user has chosen a number.
        let retries = shared.retry_config().cloned().map(|retries| {
            let chosen =
                retries.max_attempts() != 3 || std::env::var_os("AWS_MAX_ATTEMPTS").is_some();
            let attempts = if chosen { retries.max_attempts() } else { 6 };
            retries
                .with_max_attempts(attempts)
                .with_initial_backoff(Duration::from_millis(100))
        });
        let mut config = aws_sdk_s3::config::Builder::from(&shared)
            .force_path_style(endpoint.is_some())
            // Uploads carry Content-MD5, which every S3 server checks.
            .request_checksum_calculation(RequestChecksumCalculation::WhenRequired);
        config.set_retry_config(retries);
        if let Some(endpoint) = &access.endpoint {
            config = config.endpoint_url(endpoint);
        }
        if let Some(account) = &access.expected_owner {
            config = config.interceptor(ExpectOwner(account.clone()));
        }
        Self {
            config: config.build(),
            credentials: shared.credentials_provider(),
            access: access.clone(),
            endpoint,
            sorts_listings: std::env::var_os("S3DIODE_SORTED_LISTINGS")
                .is_some_and(|value| value == "1"),
            upload_memory: Arc::default(),
        }
    }

    pub async fn check_profile(&self) -> Result<()> {
        let Some((name, provider)) = self.access.profile.as_ref().zip(self.credentials.as_ref())
        else {
            return Ok(());
        };
        provider
            .provide_credentials()
            .await
            .map(drop)
            .map_err(|cause| no_profile(name, &deepest_cause(&cause)))
    }
}

/// Set for the whole client, so that no request can be without it.
#[derive(Debug)]
struct ExpectOwner(String);

impl Intercept for ExpectOwner {
    fn name(&self) -> &'static str {
        "ExpectOwner"
    }

    fn modify_before_signing(
        &self,
        context: &mut BeforeTransmitInterceptorContextMut<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        context
            .request_mut()
            .headers_mut()
            .try_insert("x-amz-expected-bucket-owner", self.0.clone())?;
        Ok(())
    }
}

/// An endpoint is printed, and stored in receipts.
fn without_password(url: &str) -> String {
    let (scheme, rest) = url.split_at(url.find("://").map_or(0, |at| at + 3));
    let server = rest.split('/').next().unwrap_or_default();
    [
        scheme,
        rest[server.rfind('@').map_or(0, |at| at + 1)..].trim_end_matches('/'),
    ]
    .concat()
}
