//! Headers in which servers differ from what the SDK expects.

use aws_sdk_s3::config::interceptors::{
    BeforeDeserializationInterceptorContextMut, BeforeTransmitInterceptorContextMut,
};
use aws_sdk_s3::config::{ConfigBag, Intercept, RuntimeComponents};
use aws_sdk_s3::error::BoxError;

/// Reads a header that is not UTF-8 as Latin-1. The SDK would refuse the whole answer.
#[derive(Debug)]
pub(super) struct ReadLatin1;

impl Intercept for ReadLatin1 {
    fn name(&self) -> &'static str {
        "ReadLatin1"
    }

    fn modify_before_deserialization(
        &self,
        context: &mut BeforeDeserializationInterceptorContextMut<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        let headers = context.response_mut().headers_mut();
        let mut decoded = Vec::new();
        for (name, bytes) in headers.iter_bytes() {
            if str::from_utf8(bytes).is_err() {
                let text: String = bytes.iter().copied().map(char::from).collect();
                decoded.push((name.to_owned(), text));
            }
        }
        for (name, text) in decoded {
            headers.try_insert(name, text)?;
        }
        Ok(())
    }
}

/// Removes the checksums from an answer that holds a range. Older versions of Ceph send the whole
/// object's checksum there, which the SDK would compare with the bytes of the range.
#[derive(Debug)]
pub(super) struct IgnoreChecksumOfRange;

impl Intercept for IgnoreChecksumOfRange {
    fn name(&self) -> &'static str {
        "IgnoreChecksumOfRange"
    }

    fn modify_before_deserialization(
        &self,
        context: &mut BeforeDeserializationInterceptorContextMut<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        if context.response().status().as_u16() != 206 {
            return Ok(());
        }
        let headers = context.response_mut().headers_mut();
        let mut checksums = Vec::new();
        for (name, _) in headers.iter() {
            if name.starts_with("x-amz-checksum-") {
                checksums.push(name.to_owned());
            }
        }
        for name in checksums {
            headers.remove(name);
        }
        Ok(())
    }
}

/// Whether a request says that it accepts gzip.
///
/// Cloudflare R2 and Google Cloud Storage unzip an object that has `Content-Encoding: gzip` unless the
/// request accepts gzip. But a web server in front of a bucket may zip a plain object if the request
/// does. So gzip is accepted only in a second request, after an answer that did not fit the object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Gzip {
    NotAccepted,
    Accepted,
}

impl Intercept for Gzip {
    fn name(&self) -> &'static str {
        "Gzip"
    }

    /// The header is added after the signing, because Google changes it before checking the signature.
    fn modify_before_transmit(
        &self,
        context: &mut BeforeTransmitInterceptorContextMut<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        if *self == Self::Accepted {
            let headers = context.request_mut().headers_mut();
            headers.try_insert("accept-encoding", "gzip")?;
        }
        Ok(())
    }
}
