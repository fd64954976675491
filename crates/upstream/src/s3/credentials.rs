//! Where a place's credentials come from, and loading them before the first request needs them.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use aws_config::environment::EnvironmentVariableCredentialsProvider;
use aws_config::meta::credentials::CredentialsProviderChain;
use aws_config::profile::ProfileFileCredentialsProvider;
use aws_config::provider_config::ProviderConfig;
use aws_config::{BehaviorVersion, SdkConfig};
use aws_credential_types::Credentials;
use aws_credential_types::provider::error::CredentialsError;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider, future};
use s3diode_types::Access;
use tokio::sync::Mutex;

use super::legacy_keys::LegacyKeys;
use super::profile::{Profile, variable};

/// The longest wait for a check. A `credential_process` may be waiting for a person.
const CHECK_TIME: Duration = Duration::from_secs(120);
/// Credentials that expire within this time are loaded again.
const EXPIRY_MARGIN: Duration = Duration::from_secs(60);

/// A provider of credentials that can be checked without a request to a bucket.
///
/// The SDK caches credentials, but fills its cache only when it signs a request. So a check keeps what
/// it has loaded for the SDK, and costs no second call to STS and no second prompt for a password.
#[derive(Clone, Debug)]
pub(super) struct CredentialSource {
    provider: SharedCredentialsProvider,
    latest: Arc<Mutex<Option<Loaded>>>,
}

#[derive(Debug)]
struct Loaded {
    credentials: Credentials,
    /// If the SDK asks although it has these credentials, it wants new ones: S3 may have refused them.
    is_with_sdk: bool,
}

impl CredentialSource {
    /// Returns `None` for a place whose requests are not signed. It loads nothing yet.
    pub fn of(access: &Access, profile: &Profile, shared: &SdkConfig) -> Option<Self> {
        if access.no_sign_request {
            return None;
        }
        // A profile that the place names gives the credentials, even if the environment has keys too.
        let provider = match &access.profile {
            Some(name) => provider_of_profile(name, shared),
            None => default_provider(profile, shared)?,
        };
        Some(Self {
            provider,
            latest: Arc::default(),
        })
    }

    /// Loads credentials, unless those that were loaded last are still valid.
    pub async fn check(&self) -> Result<(), CredentialsError> {
        match tokio::time::timeout(CHECK_TIME, self.load_ahead()).await {
            Ok(result) => result,
            Err(_) => Err(CredentialsError::provider_timed_out(CHECK_TIME)),
        }
    }

    async fn load_ahead(&self) -> Result<(), CredentialsError> {
        let mut latest = self.latest.lock().await;
        if let Some(loaded) = &*latest
            && loaded.is_valid()
        {
            return Ok(());
        }
        let credentials = self.provider.provide_credentials().await?;
        *latest = Some(Loaded {
            credentials,
            is_with_sdk: false,
        });
        Ok(())
    }

    async fn load_for_sdk(&self) -> Result<Credentials, CredentialsError> {
        let mut latest = self.latest.lock().await;
        let credentials = match &*latest {
            Some(loaded) if loaded.is_valid() && !loaded.is_with_sdk => loaded.credentials.clone(),
            _ => self.provider.provide_credentials().await?,
        };
        *latest = Some(Loaded {
            credentials: credentials.clone(),
            is_with_sdk: true,
        });
        Ok(credentials)
    }
}

impl ProvideCredentials for CredentialSource {
    fn provide_credentials<'a>(&'a self) -> future::ProvideCredentials<'a>
    where
        Self: 'a,
    {
        future::ProvideCredentials::new(self.load_for_sdk())
    }

    fn fallback_on_interrupt(&self) -> Option<Credentials> {
        self.provider.fallback_on_interrupt()
    }
}

impl Loaded {
    fn is_valid(&self) -> bool {
        match self.credentials.expiry() {
            Some(expiry) => SystemTime::now() + EXPIRY_MARGIN < expiry,
            None => true,
        }
    }
}

/// The SDK's default chain, changed where the AWS CLI would find other credentials.
fn default_provider(profile: &Profile, shared: &SdkConfig) -> Option<SharedCredentialsProvider> {
    // The SDK would pass over a mistyped AWS_PROFILE, and go on to the instance's role.
    if profile.chosen_name.is_some() && !profile.exists() {
        let chain = environment_or_profile(profile, shared);
        return Some(SharedCredentialsProvider::new(chain));
    }
    let sdk_chain = shared.credentials_provider()?;
    // The legacy files come after a web identity, and before the roles of a container and an instance.
    if variable("AWS_WEB_IDENTITY_TOKEN_FILE").is_none()
        && let Some(legacy_keys) = LegacyKeys::find()
    {
        let chain = environment_or_profile(profile, shared)
            .or_else("LegacyKeys", legacy_keys)
            .or_else("Default", sdk_chain);
        return Some(SharedCredentialsProvider::new(chain));
    }
    Some(sdk_chain)
}

fn environment_or_profile(profile: &Profile, shared: &SdkConfig) -> CredentialsProviderChain {
    let environment = EnvironmentVariableCredentialsProvider::new();
    CredentialsProviderChain::first_try("Environment", environment)
        .or_else("Profile", provider_of_profile(profile.name(), shared))
}

/// A profile may call STS or SSO, so its provider gets the settings that the SDK gives to its default
/// chain. It is not followed by that chain: a mistyped name must not select the instance's role.
fn provider_of_profile(name: &str, shared: &SdkConfig) -> SharedCredentialsProvider {
    let mut config = ProviderConfig::without_region()
        .with_behavior_version(Some(BehaviorVersion::latest()))
        .with_region(shared.region().cloned())
        .with_use_fips(shared.use_fips())
        .with_use_dual_stack(shared.use_dual_stack());
    if let Some(client) = shared.http_client() {
        config = config.with_http_client(client);
    }
    if let Some(retries) = shared.retry_config() {
        config = config.with_retry_config(retries.clone());
    }
    if let Some(timeouts) = shared.timeout_config() {
        config = config.with_timeout_config(timeouts.clone());
    }
    let provider = ProfileFileCredentialsProvider::builder()
        .configure(&config)
        .profile_name(name)
        .build();
    SharedCredentialsProvider::new(provider)
}
