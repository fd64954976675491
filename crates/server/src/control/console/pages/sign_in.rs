//! The page for a browser that is not signed in.

use askama::Template;
use axum::response::Response;
use s3diode_types::{Error, Result, RunId};

use super::visit::Frame;
use super::wording::Problem;
use crate::control::api::status_of;
use crate::control::console::backend::Proof;
use crate::control::console::reply;

#[derive(Template)]
#[template(path = "console/sign_in.html")]
pub struct SignInPage {
    frame: Frame,
    takes_token: bool,
    /// The run that the browser asked for, to which the sign-in leads. It may be empty.
    run: String,
    /// The secret in the link that was opened, which the page's form sends back. It may be empty.
    pub link_secret: String,
    problem: Option<Problem>,
}

impl SignInPage {
    pub fn new(base: &str, proof: Proof, run: Option<&RunId>) -> Self {
        Self {
            frame: Frame::signed_out(base),
            takes_token: proof == Proof::Token,
            run: run.map(RunId::to_string).unwrap_or_default(),
            link_secret: String::new(),
            problem: None,
        }
    }

    /// The page after a sign-in that has failed.
    pub fn refusal(mut self, error: &Error) -> Result<Response> {
        self.problem = Some(Problem::of(error));
        reply::page(status_of(error.kind), &self)
    }
}
