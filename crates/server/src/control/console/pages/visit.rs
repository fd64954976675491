//! What every page is made from.

use std::sync::Arc;

use s3diode_engine::Engine;
use tokio_util::sync::CancellationToken;

use crate::control::console::backend::Reviewer;
use crate::control::console::params::Params;
use crate::control::console::reply::STYLE;

/// One request that has passed the gate.
pub struct Visit {
    pub reviewer: Arc<dyn Reviewer>,
    /// Pages read a run through this only after `reviewer` has given them the run's receipt.
    pub engine: Engine,
    /// Cancelled when the browser hangs up or the server stops. Only a preview gives up then.
    pub abandoned: CancellationToken,
    pub frame: Frame,
    /// The query string of a GET, or the form of a POST.
    pub params: Params,
}

/// The values of `layout.html`, which surrounds every page.
pub struct Frame {
    pub base: String,
    pub tenant: Option<String>,
    /// It is empty unless the browser is signed in.
    pub csrf_token: String,
}

impl Frame {
    pub fn signed_out(base: &str) -> Self {
        Self {
            base: base.to_owned(),
            tenant: None,
            csrf_token: String::new(),
        }
    }

    pub fn style(&self) -> &'static str {
        STYLE
    }
}
