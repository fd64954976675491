//! Whether S3 can make a copy by itself.

use s3diode_types::Result;

use super::Stage;
use super::copy::copy_source;
use crate::remote::Remote;
use crate::s3::explain::Needs;
use crate::s3::prefix::status;

/// No object has this ETag.
const WRONG_ETAG: &str = "\"00000000000000000000000000000000\"";

/// The way that the bytes of a copy take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    WithinServer,
    /// The host reads the bytes and writes them again, since the stage is on another server.
    BetweenServers,
    /// The host does that because the server would also copy another version than the listed one.
    AroundServersCopy,
}

impl Stage {
    /// Whether a place is on the stage's server. It sends no request.
    pub fn is_on_server_of(&self, source: &Remote) -> Result<bool> {
        Ok(source.server_name()? == self.prefix.server_name())
    }

    /// The route within the stage's own server. AWS documents that it checks a copy's condition. Any
    /// other server is tried once, with a copy from the object `existing` to the name `unused`.
    pub async fn route_within(&self, existing: &str, unused: &str) -> Result<Route> {
        if self.prefix.settings.endpoint.is_none() {
            return Ok(Route::WithinServer);
        }
        let try_once = || Box::pin(self.refuses_wrong_etag(existing, unused));
        if *self
            .checks_copy_conditions
            .get_or_try_init(try_once)
            .await?
        {
            Ok(Route::WithinServer)
        } else {
            Ok(Route::AroundServersCopy)
        }
    }

    async fn refuses_wrong_etag(&self, existing: &str, unused: &str) -> Result<bool> {
        let prefix = &self.prefix;
        let answer = prefix.send(|client| {
            self.copy_request(&client, unused)
                .copy_source(copy_source(prefix, existing, None))
                .copy_source_if_match(WRONG_ETAG)
                .send()
        });
        match answer.await {
            Err(error) if status(&error) == Some(412) => Ok(true),
            Err(error) if status(&error) == Some(501) => Ok(false),
            Err(error) => Err(prefix.explain(&error, Needs::Put)),
            Ok(_) => {
                // If the host may not delete, the object expires with the copies.
                let _ = self.delete(unused).await;
                Ok(false)
            }
        }
    }
}
