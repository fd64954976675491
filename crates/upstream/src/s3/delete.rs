//! Deleting an object, provided that it is still as it was frozen.

use aws_sdk_s3::error::{ProvideErrorMetadata, SdkError};
use s3diode_types::Result;

use super::condition::{TRIES_IN_A_RACE, lost_a_race};
use super::explain::Needs;
use super::patience::Backoff;
use super::prefix::{Prefix, status};
use super::throttle::Next;
use super::tries;
use crate::object::Written;

const CHANGED: Written = Written::Unexpected { was_retried: false };

impl Prefix {
    /// Checks the ETag with a HEAD first, since many servers ignore `If-Match` on a delete. The HEAD
    /// is repeated before every try, because another writer may have replaced the object meanwhile.
    /// So this loop makes all the tries, and the SDK repeats nothing by itself.
    pub async fn delete(&self, name: &str, etag: &str) -> Result<Written> {
        let mut backoff = Backoff::default();
        let mut tries = 0;
        let usual_tries = tries::usual(&self.settings.config);
        let deleted = loop {
            let permit = self.delete_throttle.permit().await;
            match self.head(name).await.map_err(|refused| refused.error)? {
                None => return Ok(Written::Done),
                Some(found) if found.version != etag => return Ok(CHANGED),
                Some(_) => {}
            }
            let delete = self.send_once(|client| {
                client
                    .delete_object()
                    .bucket(self.bucket())
                    .key(self.key(name))
                    .if_match(format!("\"{etag}\""))
                    .customize()
                    .interceptor(tries::only_one())
                    .send()
            });
            let answer = delete.await;
            if permit.finish(&answer) == Next::Return {
                tries += 1;
                let repeats_race = lost_a_race(&answer) && tries < TRIES_IN_A_RACE;
                let repeats_fault = answer.as_ref().is_err_and(may_pass) && tries < usual_tries;
                if !repeats_race && !repeats_fault {
                    break answer;
                }
            }
            backoff.pause().await;
        };
        match deleted {
            Ok(_) => Ok(Written::Done),
            Err(error) if error.code() == Some("NoSuchKey") => Ok(Written::Done),
            Err(error) if matches!(status(&error), Some(409 | 412)) => Ok(CHANGED),
            Err(error) => Err(self.explain(&error, Needs::Other("DeleteObject"))),
        }
    }
}

/// Whether the failure is of a kind that another try may not meet.
fn may_pass<E: ProvideErrorMetadata>(error: &SdkError<E>) -> bool {
    match error {
        SdkError::ServiceError(_) => {
            matches!(status(error), Some(500 | 502 | 504)) || error.code() == Some("RequestTimeout")
        }
        SdkError::ConstructionFailure(_) => false,
        // The connection broke or timed out.
        _ => true,
    }
}
