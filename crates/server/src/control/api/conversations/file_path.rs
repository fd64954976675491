//! The run and the file that a request for a file names.

use axum::extract::{FromRequestParts, Path};
use http::request::Parts;
use s3diode_types::{Error, RunId};

use crate::control::api::reply::ErrorReply;
use crate::control::fleet::no_such_run;

/// `path` is decoded, and is otherwise as the caller sent it. Only the runner interprets it, and
/// never as a path of the host.
pub struct FilePath {
    pub run: RunId,
    pub path: String,
}

impl<S: Send + Sync> FromRequestParts<S> for FilePath {
    type Rejection = ErrorReply;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ErrorReply> {
        let extracted = Path::<(String, String)>::from_request_parts(parts, state).await;
        let Ok(Path((id, path))) = extracted else {
            let error = Error::invalid("the file's path is not UTF-8");
            return Err(error.help("encode it as UTF-8, and then with %").into());
        };
        let run = id.parse().map_err(|_| no_such_run(&id))?;
        Ok(Self { run, path })
    }
}
