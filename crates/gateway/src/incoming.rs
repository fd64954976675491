//! Reading a request's body.

use bytes::Bytes;
use http::{HeaderMap, header};
use http_body_util::BodyExt;
use s3diode_wire::sigv4::Chain;
use s3diode_wire::xml::MAX_DOCUMENT_BYTES;
use s3diode_wire::{Code, MAX_PUT_BYTES, Payload, PayloadReader, Verified};

use crate::response::Outcome;

/// A request's body, which an operation may or may not read.
#[derive(Debug)]
pub(crate) struct Incoming<B> {
    body: B,
    /// The client sends no body until it gets "100 Continue", which hyper sends on the first read.
    awaits_continue: bool,
    /// The connection failed before the body ended.
    is_cut: bool,
    /// Checks the signatures of the chunks, if the request announced any.
    chain: Option<Chain>,
}

impl<B: http_body::Body<Data = Bytes> + Unpin> Incoming<B> {
    pub fn new(body: B, headers: &HeaderMap, chain: Option<Chain>) -> Self {
        Self {
            body,
            awaits_continue: headers.contains_key(header::EXPECT),
            is_cut: false,
            chain,
        }
    }

    /// Hands the contents to `sink` as they arrive. They are unverified until this returns `Ok`.
    pub async fn stream(
        &mut self,
        mut reader: PayloadReader,
        mut sink: impl FnMut(&[u8]) -> Outcome<()>,
    ) -> Outcome<Verified> {
        if let Some(chain) = self.chain.take() {
            reader.signed_by(chain);
        }
        // The read below sends "100 Continue", unless the body is empty. Old botocore then misreads
        // the next response, so in that case the flag stays set and the connection is closed.
        self.awaits_continue &= self.body.is_end_stream();
        while let Some(mut input) = self.next().await {
            while let Some(data) = reader.next(&mut input)? {
                sink(&data)?;
            }
        }
        if self.is_cut {
            return Err(Code::IncompleteBody
                .because("The connection ended before the body did.")
                .into());
        }
        Ok(reader.finish()?)
    }

    /// Reads a whole XML body into memory.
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

    /// Drops what is left of the body, and returns whether the connection can take another request.
    ///
    /// Most clients read no answer until they have sent everything. If the rest were not read, a
    /// refusal would reach them as a reset connection, which they retry.
    pub async fn finish(mut self) -> bool {
        if self.awaits_continue {
            return false;
        }
        let mut dropped = 0u64;
        loop {
            let announced = self.body.size_hint().lower();
            if dropped.saturating_add(announced) > MAX_PUT_BYTES {
                return false;
            }
            match self.next().await {
                Some(data) => dropped += data.len() as u64,
                None => return !self.is_cut,
            }
        }
    }

    async fn next(&mut self) -> Option<Bytes> {
        if self.is_cut {
            return None;
        }
        match self.body.frame().await? {
            // A frame of HTTP trailers counts as no data.
            Ok(frame) => Some(frame.into_data().unwrap_or_default()),
            Err(_) => {
                self.is_cut = true;
                None
            }
        }
    }
}
