//! Errors in the forms that AgentCore's clients know.

use axum::response::{IntoResponse, Response};
use http::StatusCode;
use s3diode_types::text::inert;
use s3diode_types::{Error, ErrorKind};
use serde_json::{Value, json};

#[derive(Debug)]
pub struct Fault {
    exception: Exception,
    message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exception {
    AccessDenied,
    /// The SDKs that correct for a wrong clock look for this name.
    InvalidSignature,
    Validation,
    /// A `ValidationException` for a body that is not JSON.
    CannotParse,
    ResourceNotFound,
    Conflict,
    ServiceQuotaExceeded,
    Throttling,
    InternalServer,
}

impl Exception {
    fn name_and_status(self) -> (&'static str, StatusCode) {
        match self {
            Self::AccessDenied => ("AccessDeniedException", StatusCode::FORBIDDEN),
            Self::InvalidSignature => ("InvalidSignatureException", StatusCode::FORBIDDEN),
            Self::Validation | Self::CannotParse => {
                ("ValidationException", StatusCode::BAD_REQUEST)
            }
            Self::ResourceNotFound => ("ResourceNotFoundException", StatusCode::NOT_FOUND),
            Self::Conflict => ("ConflictException", StatusCode::CONFLICT),
            Self::ServiceQuotaExceeded => (
                "ServiceQuotaExceededException",
                StatusCode::PAYMENT_REQUIRED,
            ),
            Self::Throttling => ("ThrottlingException", StatusCode::TOO_MANY_REQUESTS),
            Self::InternalServer => ("InternalServerException", StatusCode::INTERNAL_SERVER_ERROR),
        }
    }

    /// SDKs send a request again after `Throttling` and `InternalServer`.
    fn of(kind: ErrorKind) -> Self {
        match kind {
            ErrorKind::Invalid => Self::Validation,
            ErrorKind::Unauthenticated | ErrorKind::Forbidden | ErrorKind::Refused => {
                Self::AccessDenied
            }
            // Clients take this exception as the sign that a session has ended.
            ErrorKind::NotFound | ErrorKind::Gone => Self::ResourceNotFound,
            ErrorKind::Conflict => Self::Conflict,
            ErrorKind::Limit => Self::ServiceQuotaExceeded,
            // A stop of the session or of the server interrupts a request before its code has begun.
            // The request's repetition finds out which of the two has stopped.
            ErrorKind::Busy | ErrorKind::Unavailable | ErrorKind::Interrupted => Self::Throttling,
            ErrorKind::Upstream
            | ErrorKind::Command
            | ErrorKind::Unsupported
            | ErrorKind::Io
            | ErrorKind::Damaged
            | ErrorKind::Bug
            | ErrorKind::Unknown => Self::InternalServer,
        }
    }
}

impl Fault {
    /// The message can quote names that the code chose, so it is escaped.
    pub fn new(exception: Exception, message: &str) -> Self {
        Self {
            exception,
            message: inert(message),
        }
    }

    /// The exception's name in an event stream, which starts with a small letter.
    pub fn name_in_stream(&self) -> String {
        let (name, _status) = self.exception.name_and_status();
        let (first, rest) = name.split_at(1);
        first.to_ascii_lowercase() + rest
    }

    pub fn document(&self) -> Value {
        let mut document = json!({"message": self.message});
        match self.exception {
            Exception::Validation => document["reason"] = "FieldValidationFailed".into(),
            Exception::CannotParse => document["reason"] = "CannotParse".into(),
            _ => {}
        }
        document
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::new(Exception::of(error.kind), &error.to_string())
    }
}

impl IntoResponse for Fault {
    fn into_response(self) -> Response {
        let (name, status) = self.exception.name_and_status();
        let headers = [
            ("content-type", "application/json"),
            ("x-amzn-errortype", name),
        ];
        (status, headers, self.document().to_string()).into_response()
    }
}
