//! The console's addresses. Only a POST changes anything.

use http::Method;
use s3diode_types::RunId;

#[derive(Debug)]
pub enum Route {
    SignInForm,
    SignIn,
    SignOut,
    Queue,
    Run(RunId, RunRoute),
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunRoute {
    Changes,
    Code,
    Inputs,
    Denied,
    WorkFiles,
    PreviewOutput,
    DownloadOutput,
    PreviewWorkFile,
    DownloadWorkFile,
    ConfirmRelease,
    Release,
    ConfirmDiscard,
    Discard,
}

impl Route {
    /// `path` is what follows the console's base.
    pub fn parse(method: &Method, path: &str) -> Self {
        let parts: Vec<&str> = path.split('/').filter(|part| !part.is_empty()).collect();
        match (method.as_str(), parts.as_slice()) {
            ("GET", []) => Self::Queue,
            ("GET", ["sign-in"]) => Self::SignInForm,
            ("POST", ["sign-in"]) => Self::SignIn,
            ("POST", ["sign-out"]) => Self::SignOut,
            (method, ["runs", id, rest @ ..]) => {
                match (id.parse(), RunRoute::parse(method, rest)) {
                    (Ok(id), Some(route)) => Self::Run(id, route),
                    _ => Self::Unknown,
                }
            }
            _ => Self::Unknown,
        }
    }

    pub fn run(&self) -> Option<&RunId> {
        match self {
            Self::Run(id, _) => Some(id),
            _ => None,
        }
    }
}

impl RunRoute {
    fn parse(method: &str, parts: &[&str]) -> Option<Self> {
        let route = match (method, parts) {
            ("GET", []) => Self::Changes,
            ("GET", ["code"]) => Self::Code,
            ("GET", ["inputs"]) => Self::Inputs,
            ("GET", ["denied"]) => Self::Denied,
            ("GET", ["files"]) => Self::WorkFiles,
            ("GET", ["output"]) => Self::PreviewOutput,
            ("GET", ["output", "download"]) => Self::DownloadOutput,
            ("GET", ["file"]) => Self::PreviewWorkFile,
            ("GET", ["file", "download"]) => Self::DownloadWorkFile,
            ("GET", ["release"]) => Self::ConfirmRelease,
            ("POST", ["release"]) => Self::Release,
            ("GET", ["discard"]) => Self::ConfirmDiscard,
            ("POST", ["discard"]) => Self::Discard,
            _ => return None,
        };
        Some(route)
    }
}
