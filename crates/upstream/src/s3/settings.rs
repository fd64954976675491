//! The standard AWS settings, and what one place changes in them.

use std::sync::Arc;
use std::time::Duration;

use aws_config::SdkConfig;
use aws_config::environment::EnvironmentVariableRegionProvider;
use aws_config::meta::region::RegionProviderChain;
use aws_config::profile::{ProfileFileCredentialsProvider, ProfileFileRegionProvider};
use aws_config::retry::RetryConfig;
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

use super::cause::{deepest_cause, profile_error};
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
    pub async fn load(access: &Access) -> Self {
        let shared = Box::pin(load_shared(access)).await;
        let endpoint = endpoint_of(access, &shared).map(|url| without_password(&url));
        let mut config = aws_sdk_s3::config::Builder::from(&shared)
            .force_path_style(endpoint.is_some())
            // Uploads carry Content-MD5, which every S3 server checks.
            .request_checksum_calculation(RequestChecksumCalculation::WhenRequired);
        config.set_retry_config(shared.retry_config().cloned().map(more_retries));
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

    /// If a profile is named, checks that it gives credentials.
    pub async fn check_profile(&self) -> Result<()> {
        if let Some(name) = &self.access.profile
            && let Some(provider) = &self.credentials
            && let Err(cause) = provider.provide_credentials().await
        {
            return Err(profile_error(name, &deepest_cause(&cause)));
        }
        Ok(())
    }
}

/// Loads the settings that all AWS services share.
async fn load_shared(access: &Access) -> SdkConfig {
    let mut loader = aws_config::from_env();
    let mut region_in_profile = ProfileFileRegionProvider::builder();
    // A profile that the place names gives the credentials, even if the environment has keys too.
    if let Some(name) = &access.profile {
        let credentials = ProfileFileCredentialsProvider::builder()
            .profile_name(name)
            .build();
        loader = loader.profile_name(name).credentials_provider(credentials);
        region_in_profile = region_in_profile.profile_name(name);
    }
    // Each bucket says where it is, so the region is only a first guess and not worth a request to
    // the metadata service.
    let region = RegionProviderChain::first_try(access.region.clone().map(Region::new))
        .or_else(EnvironmentVariableRegionProvider::new())
        .or_else(region_in_profile.build())
        .or_else("us-east-1");
    let timeouts = TimeoutConfig::builder()
        .read_timeout(Duration::from_secs(30))
        .build();
    loader.region(region).timeout_config(timeouts).load().await
}

/// The place's own endpoint, or else the endpoint that is set for S3, or else that for all services.
fn endpoint_of(access: &Access, shared: &SdkConfig) -> Option<String> {
    if let Some(endpoint) = &access.endpoint {
        return Some(endpoint.clone());
    }
    let key = ServiceConfigKey::builder()
        .service_id("S3")
        .env("AWS_ENDPOINT_URL")
        .profile("endpoint_url")
        .build();
    if let Ok(key) = key
        && let Some(services) = shared.service_config()
        && let Some(endpoint) = services.load_config(key)
    {
        return Some(endpoint);
    }
    shared.endpoint_url().map(str::to_owned)
}

/// A freeze is thousands of requests and fails if any of them does. So each is tried more than the
/// SDK's three times, unless the user has chosen a number.
fn more_retries(retries: RetryConfig) -> RetryConfig {
    let is_chosen = retries.max_attempts() != 3 || std::env::var_os("AWS_MAX_ATTEMPTS").is_some();
    let attempts = if is_chosen { retries.max_attempts() } else { 6 };
    retries
        .with_max_attempts(attempts)
        .with_initial_backoff(Duration::from_millis(100))
}

/// Adds the expected owner's header. It is set on the whole client, so that no request can lack it.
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

/// Removes `user:password@` and a final slash, because an endpoint is printed and stored in receipts.
fn without_password(url: &str) -> String {
    let scheme_end = url.find("://").map_or(0, |at| at + 3);
    let (scheme, rest) = url.split_at(scheme_end);
    let authority = rest.split('/').next().unwrap_or_default();
    let host_start = authority.rfind('@').map_or(0, |at| at + 1);
    let host_and_path = rest[host_start..].trim_end_matches('/');
    format!("{scheme}{host_and_path}")
}
