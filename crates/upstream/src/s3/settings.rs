//! The standard AWS settings, and what one place changes in them.

use std::sync::Arc;
use std::time::Duration;

use aws_config::SdkConfig;
use aws_config::retry::RetryConfig;
use aws_config::timeout::TimeoutConfig;
use aws_sdk_s3::config::interceptors::BeforeTransmitInterceptorContextMut;
use aws_sdk_s3::config::{
    Config, ConfigBag, Intercept, Region, RequestChecksumCalculation, RuntimeComponents,
    SharedHttpClient,
};
use aws_sdk_s3::error::BoxError;
use aws_types::service_config::ServiceConfigKey;
use s3diode_types::{Access, Error, Result};

use super::addressing::forces_path_style;
use super::ca_bundle::{self, SendNothing};
use super::cause::{credentials_error, deepest_cause};
use super::credentials::CredentialSource;
use super::piece::Memory;
use super::profile::{Profile, SignIn};
use super::region::{LAST_RESORT, first_region};

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(super) config: Config,
    /// It is `None` if requests are not signed.
    pub(super) credentials: Option<CredentialSource>,
    /// The profile that was named to give the credentials, by the place or by the environment.
    credentials_profile: Option<String>,
    sign_in: Option<SignIn>,
    /// Why the CA bundle cannot be used. No request is then sent.
    pub(super) bundle_error: Option<Error>,
    pub(super) access: Access,
    pub endpoint: Option<String>,
    /// Whether the user says that the server lists in the order of the keys' bytes.
    pub(super) sorts_listings: bool,
    pub(super) upload_memory: Arc<Memory>,
}

impl Settings {
    pub async fn load(access: &Access) -> Self {
        let profile = Box::pin(Profile::load(access)).await;
        let with_profile = Access {
            profile: profile.chosen_name.clone(),
            ..access.clone()
        };
        let region = Box::pin(first_region(&with_profile)).await;
        let (http_client, bundle_error) = match ca_bundle::http_client(&profile) {
            Ok(client) => (client, None),
            Err(error) => (None, Some(error)),
        };
        let shared = Box::pin(load_shared(access, &profile, region, http_client)).await;
        let endpoint = endpoint_of(access, &shared).map(|url| without_password(&url));
        let is_path_style = forces_path_style(access, &profile, endpoint.is_some());
        let credentials = CredentialSource::of(access, &profile, &shared);
        let mut config = aws_sdk_s3::config::Builder::from(&shared)
            .force_path_style(is_path_style)
            // `checksum.rs` chooses the checksums of an upload.
            .request_checksum_calculation(RequestChecksumCalculation::WhenRequired);
        config.set_retry_config(shared.retry_config().cloned().map(more_retries));
        if let Some(endpoint) = &access.endpoint {
            config = config.endpoint_url(endpoint);
        }
        if let Some(credentials) = &credentials {
            config = config.credentials_provider(credentials.clone());
        }
        if let Some(error) = &bundle_error {
            config = config.interceptor(SendNothing(error.clone()));
        }
        Self {
            config: config.build(),
            credentials,
            credentials_profile: profile.chosen_name.clone(),
            sign_in: profile.sign_in(),
            bundle_error,
            access: access.clone(),
            endpoint,
            sorts_listings: std::env::var_os("S3DIODE_SORTED_LISTINGS")
                .is_some_and(|value| value == "1"),
            upload_memory: Arc::default(),
        }
    }

    /// The server that would stand in for AWS. Unlike `load`, this never asks the instance for its region.
    pub async fn find_endpoint(access: &Access) -> Option<String> {
        let profile = Box::pin(Profile::load(access)).await;
        let shared = Box::pin(load_shared(access, &profile, LAST_RESORT, None)).await;
        endpoint_of(access, &shared).map(|url| without_password(&url))
    }

    /// If a profile is named, checks that it gives credentials.
    pub async fn check_profile(&self) -> Result<()> {
        if self.access.profile.is_none() {
            return Ok(());
        }
        self.check_credentials().await
    }

    /// Checks that credentials can be loaded. That may take a request to STS, SSO or a metadata service,
    /// but never one to a bucket.
    pub async fn check_credentials(&self) -> Result<()> {
        if let Some(error) = &self.bundle_error {
            return Err(error.clone());
        }
        let Some(credentials) = &self.credentials else {
            return Ok(());
        };
        let Err(error) = credentials.check().await else {
            return Ok(());
        };
        Err(self.explain_missing_credentials(&deepest_cause(&error)))
    }

    /// The error for credentials that cannot be loaded. Its help fits the way that the profile signs in.
    pub(super) fn explain_missing_credentials(&self, cause: &str) -> Error {
        let error = credentials_error(self.credentials_profile.as_deref(), cause);
        match &self.sign_in {
            Some(SignIn::Console(name)) => error.help(format!(
                "if the session has expired, run `aws login --profile {name}`"
            )),
            Some(SignIn::Mfa(name)) => error.help(format!(
                "s3diode cannot ask for the code of an mfa_serial, so use a second profile with \
                 `credential_process = aws configure export-credentials --profile {name}`"
            )),
            None => error,
        }
    }
}

/// Loads the settings that all AWS services share. It sends no request.
async fn load_shared(
    access: &Access,
    profile: &Profile,
    region: Region,
    http_client: Option<SharedHttpClient>,
) -> SdkConfig {
    let mut loader = aws_config::from_env();
    if let Some(client) = http_client {
        loader = loader.http_client(client);
    }
    if let Some(name) = &profile.chosen_name {
        loader = loader.profile_name(name);
    }
    if access.no_sign_request {
        loader = loader.no_credentials();
    }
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

/// Adds the headers that a place asks for. They are set on the whole client, so that no request can
/// lack them.
#[derive(Debug)]
pub(super) struct PlaceHeaders {
    pub expected_owner: Option<String>,
    pub requester_pays: bool,
}

impl Intercept for PlaceHeaders {
    fn name(&self) -> &'static str {
        "PlaceHeaders"
    }

    fn modify_before_signing(
        &self,
        context: &mut BeforeTransmitInterceptorContextMut<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        let headers = context.request_mut().headers_mut();
        if let Some(account) = &self.expected_owner {
            headers.try_insert("x-amz-expected-bucket-owner", account.clone())?;
        }
        if self.requester_pays {
            headers.try_insert("x-amz-request-payer", "requester")?;
        }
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
