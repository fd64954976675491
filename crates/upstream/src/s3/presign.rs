//! Presigned URLs for a canary. The SDK presigns only a few operations, and no listing among them.

use std::time::{Duration, SystemTime};

use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
use aws_sdk_s3::presigning::PresigningConfig;
use aws_sigv4::http_request::{
    PercentEncodingMode, SignableBody, SignableRequest, SignatureLocation, SigningSettings,
    UriPathNormalizationMode, sign,
};
use aws_sigv4::sign::v4::SigningParams;
use s3diode_types::{Error, Result};

use super::canary::Canary;

/// Signs every request with the same time, so that the URLs share all their parameters but the signature.
#[derive(Debug)]
pub struct Presigner {
    /// The URL that `/KEY` follows.
    pub bucket_url: String,
    pub region: String,
    credentials: Credentials,
    from: SystemTime,
    valid_for: Duration,
}

impl Canary {
    /// Call this after a request has succeeded, because only then is the bucket's region known.
    pub async fn presigner(&self, valid_for: Duration) -> Result<Presigner> {
        let client = self.prefix.client();
        let Some(provider) = &self.prefix.settings.credentials else {
            return Err(Error::bug("no credentials"));
        };
        let credentials = provider
            .provide_credentials()
            .await
            .map_err(|error| self.prefix.explain_no_answer(&error))?;
        // A sample URL from the SDK shows which host has the bucket.
        let config = PresigningConfig::expires_in(valid_for).map_err(Error::bug)?;
        let sample = client
            .get_object()
            .bucket(self.prefix.bucket())
            .key("k")
            .presigned(config)
            .await;
        let sample = sample.map_err(|error| self.prefix.explain_no_answer(&error))?;
        let (bucket_url, _) = sample
            .uri()
            .split_once("/k?")
            .ok_or_else(|| Error::bug("a URL without its key"))?;
        let region = client
            .config()
            .region()
            .map(ToString::to_string)
            .unwrap_or_default();
        Ok(Presigner {
            bucket_url: bucket_url.to_owned(),
            region,
            credentials,
            from: SystemTime::now(),
            valid_for,
        })
    }
}

impl Presigner {
    /// The query parameters to add to `target`, which is a percent-encoded path and query in the bucket.
    pub fn sign(
        &self,
        method: &str,
        target: &str,
        headers: &[(&str, &str)],
    ) -> Result<Vec<(String, String)>> {
        let mut settings = SigningSettings::default();
        settings.percent_encoding_mode = PercentEncodingMode::Single;
        settings.uri_path_normalization_mode = UriPathNormalizationMode::Disabled;
        settings.signature_location = SignatureLocation::QueryParams;
        settings.expires_in = Some(self.valid_for);
        let identity = self.credentials.clone().into();
        let parameters = SigningParams::builder()
            .identity(&identity)
            .region(&self.region)
            .name("s3");
        let parameters = parameters
            .time(self.from)
            .settings(settings)
            .build()
            .map_err(Error::bug)?;
        let url = format!("{}{target}", self.bucket_url);
        let request = SignableRequest::new(
            method,
            url,
            headers.iter().copied(),
            SignableBody::UnsignedPayload,
        )
        .map_err(Error::bug)?;
        let signed = sign(request, &parameters.into()).map_err(Error::bug)?;
        Ok(signed
            .output()
            .params()
            .iter()
            .map(|(name, value)| (name.to_string(), value.to_string()))
            .collect())
    }
}
