//! Reading the body of a request that has code in it, and getting rid of a body that is refused.

use std::time::Duration;

use axum::body::{Body, BodyDataStream, HttpBody};
use futures_util::StreamExt;
use http::{HeaderMap, header};
use s3diode_types::{Error, Result, Size};
use tokio::time::timeout;

use crate::control::api::body_memory::Charge;
use crate::control::api::extract::BODY_TIME;
use crate::mcp::MAX_LINE_BYTES;

/// How long the rest of a refused body is read. Many clients read no answer until they have sent
/// everything, and closing the connection earlier would hide the error from them.
const DRAIN_TIME: Duration = Duration::from_secs(5);

/// Reads a body that `charge` has room for. The limit is that of a message to `s3diode mcp`, which
/// is enough for the longest cell however JSON escapes it.
pub async fn read_message(body: Body, headers: &HeaderMap, charge: &mut Charge) -> Result<Vec<u8>> {
    let announced = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
    let mut chunks = body.into_data_stream();
    if let Err(error) = make_room(announced, charge) {
        drain_unread(chunks, headers).await;
        return Err(error);
    }
    match timeout(BODY_TIME, read_to_end(&mut chunks, announced, charge)).await {
        Ok(Ok(message)) => Ok(message),
        Ok(Err(error)) => {
            drain(chunks).await;
            Err(error)
        }
        Err(_elapsed) => Err(incomplete()),
    }
}

async fn read_to_end(
    chunks: &mut BodyDataStream,
    announced: usize,
    charge: &mut Charge,
) -> Result<Vec<u8>> {
    let mut message = Vec::with_capacity(announced);
    while let Some(chunk) = chunks.next().await {
        let chunk = chunk.map_err(|_| incomplete())?;
        make_room(message.len() + chunk.len(), charge)?;
        message.extend_from_slice(&chunk);
    }
    Ok(message)
}

fn make_room(length: usize, charge: &mut Charge) -> Result<()> {
    if length > MAX_LINE_BYTES {
        let error = Error::limit(format!("the body is over {}", Size(MAX_LINE_BYTES as u64)));
        return Err(error.help("send less code in one request, and upload data as a file"));
    }
    charge.grow_to(length)
}

fn incomplete() -> Error {
    Error::invalid("the body did not arrive whole").help("send it again")
}

/// Drains a body of which nothing has been read. A client that waits for `100 Continue` sends no
/// body unless the body is read.
pub async fn drain_unread(chunks: BodyDataStream, headers: &HeaderMap) {
    if !headers.contains_key(header::EXPECT) {
        drain(chunks).await;
    }
}

/// Reads the rest of a body, and keeps none of it.
pub async fn drain(mut chunks: BodyDataStream) {
    let reading = async { while let Some(Ok(_)) = chunks.next().await {} };
    // After this time, the answer is sent and the connection is closed.
    let _ = timeout(DRAIN_TIME, reading).await;
}
