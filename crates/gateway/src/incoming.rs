//! Reading a request's body.

use bytes::Bytes;
use http::{HeaderMap, header};
use http_body_util::BodyExt;
use s3diode_wire::sigv4::Chain;
use s3diode_wire::xml::MAX_DOCUMENT_BYTES;
use s3diode_wire::{Code, MAX_PUT_BYTES, Payload, PayloadReader, Verified};

use crate::response::Outcome;

#[derive(Debug)]
pub(crate) struct Incoming<B> {
    body: B,
    /// The client sends nothing until it is told to, and the first read tells it.
    awaits_continue: bool,
    cut: bool,
    chain: Option<Chain>,
}

impl<B: http_body::Body<Data = Bytes> + Unpin> Incoming<B> {
    pub fn new(body: B, headers: &HeaderMap, chain: Option<Chain>) -> Self {
        Self {
            body,
            awaits_continue: headers.contains_key(header::EXPECT),
            cut: false,
            chain,
        }
    }

    /// Hands the contents to `sink` as they arrive. They count for nothing unless this succeeds.
    pub async fn stream(
        &mut self,
        mut reader: PayloadReader,
        mut sink: impl FnMut(&[u8]) -> Outcome<()>,
    ) -> Outcome<Verified> {
        self.chain
            .take()
            .into_iter()
            .for_each(|chain| reader.signed_by(chain));
        // An empty body draws no "100 Continue", and old botocore then misreads the next response.
        self.awaits_continue &= self.body.is_end_stream();
        while let Some(mut input) = self.next().await {
            while let Some(data) = reader.next(&mut input)? {
                sink(&data)?;
            }
        }
        if self.cut {
            return Err(Code::IncompleteBody
                .because("The connection ended before the body did.")
                .into());
        }
        Ok(reader.finish()?)
    }

    pub async fn document(&mut self, payload: Payload) -> Outcome<Vec<u8>> {
        let mut document = Vec::new();
        let collect = |data: &[u8]| {
            if document.len() + data.len() > MAX_DOCUMENT_BYTES {
                return Err(Code::MaxMessageLengthExceeded
                    .because("An XML body has at most 4 MiB.")
                    .into());
            }
            document.extend_from_slice(data);
            Ok(())
        };
        self.stream(payload.reader(None), collect).await?;
        Ok(document)
    }

    /// Whether the connection can take another request.
    ///
    /// Most clients read no answer until they have sent everything, so what is left is read and
    /// dropped: otherwise a refusal would reach them as a reset connection, which they retry.
    pub async fn finish(mut self) -> bool {
        let mut dropped = 0;
        while !self.awaits_continue
            && dropped + self.body.size_hint().lower().min(u64::MAX / 2) <= MAX_PUT_BYTES
        {
            match self.next().await {
                Some(data) => dropped += data.len() as u64,
                None => return !self.cut,
            }
        }
        false
    }

    async fn next(&mut self) -> Option<Bytes> {
        if self.cut {
            return None;
        }
        let frame = self.body.frame().await?.ok();
        self.cut = frame.is_none();
        Some(frame?.into_data().unwrap_or_default())
    }
}
