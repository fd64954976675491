//! Uploading an object, in parts whose sizes depend on its size alone.

use aws_sdk_s3::Client;
use aws_sdk_s3::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_s3::types::{CompletedPart, ServerSideEncryption};
use s3diode_types::{Error, Result};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::checksum::Checksums;
use super::condition::{Condition, TRIES_IN_A_RACE, lost_a_race};
use super::explain::{Needs, unsound};
use super::multipart::{NewObject, Started};
use super::patience::Backoff;
use super::piece::{PART_BYTES, Piece};
use super::prefix::{Prefix, status};
use super::tries;
use crate::contents::Contents;
use crate::errors::interrupted;
use crate::object::{Upload, Written, content_type};

const MAX_PARTS: u64 = 10_000;
/// How often an upload in parts is started while S3 answers that it has lost a race. This is fewer
/// than for a single request, because each start sends every part again.
const STARTS_IN_A_RACE: u32 = 3;

impl Prefix {
    pub async fn upload(&self, upload: Upload, cancel: &CancellationToken) -> Result<Written> {
        let key = self.key(&upload.name);
        let condition = Condition::new(&upload.expected);
        if upload.contents.size() > PART_BYTES {
            return Box::pin(self.upload_in_parts(&key, upload, &condition, cancel)).await;
        }
        let put = async {
            upload.turn.cancelled().await;
            self.put(&key, upload.contents, upload.content_encoding, &condition)
                .await
        };
        cancel
            .run_until_cancelled(put)
            .await
            .ok_or_else(interrupted)?
    }

    /// After a lost race, S3 wants a new upload with all of its parts. Every start shares one
    /// `condition`, which remembers whether an earlier try may have taken effect.
    async fn upload_in_parts(
        &self,
        key: &str,
        upload: Upload,
        condition: &Condition,
        cancel: &CancellationToken,
    ) -> Result<Written> {
        let mut contents = upload.contents;
        let repeater = contents.repeater();
        let mut backoff = Backoff::default();
        let mut starts = 0;
        loop {
            let create = self.start_upload(key, upload.content_encoding.clone());
            let Some(created) = cancel.run_until_cancelled(create).await else {
                return Err(interrupted());
            };
            let started = created?;
            starts += 1;
            let write = async {
                let parts = self.put_parts(&started, contents).await?;
                upload.turn.cancelled().await;
                Ok(self.complete_upload(&started, parts, condition).await)
            };
            let completion = match cancel.run_until_cancelled(write).await {
                Some(completion) => completion,
                None => Err(interrupted()),
            };
            let is_done = matches!(completion, Ok(Ok(Some(_))));
            if !is_done {
                self.abort_upload(&started).await;
            }
            let answer = completion?;
            let starts_anew = lost_a_race(&answer) && starts < STARTS_IN_A_RACE;
            match &repeater {
                Some(repeat) if starts_anew => contents = repeat()?,
                _ => return self.outcome(answer, condition),
            }
            // The condition stays the same, so the next upload fails if the other writer has won.
            condition.forget_latest_try();
            backoff.pause().await;
        }
    }

    async fn start_upload(&self, key: &str, encoding: Option<String>) -> Result<Started> {
        if encoding.is_some() && self.is_in_directory_bucket() {
            let message =
                "a directory bucket takes no Content-Encoding for an object of over 8 MiB";
            return Err(Error::unsupported(message)
                .help("write the object without that header, or to a general purpose bucket"));
        }
        let object = NewObject {
            key,
            content_type: content_type(key),
            content_encoding: encoding,
            kms_key: self.settings.access.kms_key.clone(),
            checksums: self.checksums_to_offer(),
        };
        self.create_upload(object).await
    }

    async fn put(
        &self,
        key: &str,
        contents: Contents,
        encoding: Option<String>,
        condition: &Condition,
    ) -> Result<Written> {
        let memory = &self.settings.upload_memory;
        let (piece, _) = memory.next_piece(contents, PART_BYTES).await?;
        let checksums = self.checksums_of_whole_object();
        let md5 = content_md5(&piece, checksums).await?;
        let put = |client: Client| {
            let request = client
                .put_object()
                .bucket(self.bucket())
                .key(key)
                .content_type(content_type(key));
            request
                .set_server_side_encryption(self.encryption())
                .set_ssekms_key_id(self.settings.access.kms_key.clone())
                .set_content_md5(md5.clone())
                .set_checksum_algorithm(checksums.algorithm())
                .set_content_encoding(encoding.clone())
                .set_if_none_match(condition.if_none_match.clone())
                .set_if_match(condition.if_match.clone())
                .body(piece.0.clone().into())
                .customize()
                .mutate_request(condition.counter())
                .interceptor(condition.slow_down_counter())
                .config_override(tries::for_upload(self.patience))
                .send()
        };
        let mut backoff = Backoff::default();
        let mut answer = self.send(put).await;
        for _ in 1..TRIES_IN_A_RACE {
            if !lost_a_race(&answer) {
                break;
            }
            // The condition stays the same, so the next try fails if the other writer has won.
            condition.forget_latest_try();
            backoff.pause().await;
            answer = self.send(put).await;
        }
        self.outcome(answer.map(|put| put.e_tag), condition)
    }

    async fn put_parts(
        &self,
        started: &Started,
        mut contents: Contents,
    ) -> Result<Vec<CompletedPart>> {
        let part_bytes = PART_BYTES.max(contents.size().div_ceil(MAX_PARTS));
        let memory = &self.settings.upload_memory;
        let mut sending = JoinSet::new();
        let mut parts = Vec::new();
        let reading = memory.reading.lock().await;
        for number in 1.. {
            let (piece, rest) = memory.next_piece(contents, part_bytes).await?;
            contents = rest;
            let put_part = self.clone().put_part(started.clone(), number, piece);
            sending.spawn(put_part);
            // A part that has failed ends the upload before more is read.
            while let Some(part) = sending.try_join_next() {
                parts.push(part.map_err(Error::bug)??);
            }
            if contents.left() == 0 {
                break;
            }
        }
        drop(reading);
        while let Some(part) = sending.join_next().await {
            parts.push(part.map_err(Error::bug)??);
        }
        parts.sort_by_key(CompletedPart::part_number);
        Ok(parts)
    }

    async fn put_part(self, started: Started, number: i32, piece: Piece) -> Result<CompletedPart> {
        let md5 = content_md5(&piece, started.checksums).await?;
        let sent = self.send(|client| {
            let request = client
                .upload_part()
                .bucket(self.bucket())
                .key(&started.key)
                .upload_id(&started.id)
                .part_number(number);
            request
                .set_content_md5(md5.clone())
                .set_checksum_algorithm(started.checksums.algorithm())
                .body(piece.0.clone().into())
                .customize()
                .config_override(tries::for_upload(self.patience))
                .send()
        });
        let sent = sent
            .await
            .map_err(|error| self.explain(&error, Needs::Put))?;
        let mut part = CompletedPart::builder()
            .part_number(number)
            .set_e_tag(sent.e_tag);
        if started.checksums.algorithm().is_some() {
            // An upload that names an algorithm has to repeat each part's checksum at its end.
            part = part.set_checksum_crc32(sent.checksum_crc32);
        }
        Ok(part.build())
    }

    /// The checksums of an object that is sent in one request, before which the server confirms
    /// nothing. A directory bucket answers 501 to Content-MD5.
    fn checksums_of_whole_object(&self) -> Checksums {
        if self.is_in_directory_bucket() {
            Checksums::Crc32
        } else {
            Checksums::Md5
        }
    }

    /// The checksums of an upload in parts, unless the server's answer allows fewer.
    fn checksums_to_offer(&self) -> Checksums {
        if self.is_in_directory_bucket() {
            Checksums::Crc32
        } else if self.server.takes_crc32() {
            Checksums::Both
        } else {
            Checksums::Md5
        }
    }

    fn encryption(&self) -> Option<ServerSideEncryption> {
        if self.settings.access.kms_key.is_some() {
            Some(ServerSideEncryption::AwsKms)
        } else {
            None
        }
    }

    /// Interprets the answer to the request that makes an object appear. A success holds its ETag.
    fn outcome<E>(
        &self,
        answer: Result<Option<String>, SdkError<E>>,
        condition: &Condition,
    ) -> Result<Written>
    where
        E: ProvideErrorMetadata + std::error::Error + 'static,
    {
        let error = match answer {
            Ok(Some(_)) => return Ok(Written::Done),
            // Any web server can answer 200. The held copy is deleted after a success, so only an ETag
            // counts as one.
            Ok(None) => return Err(unsound("no ETag for an upload")),
            Err(error) => error,
        };
        // A retried Complete finds its upload gone if the first attempt got through. `If-Match` on an
        // object that has been deleted is answered with NoSuchKey.
        let is_unexpected = matches!(
            error.code(),
            Some(
                "PreconditionFailed" | "ConditionalRequestConflict" | "NoSuchUpload" | "NoSuchKey"
            )
        );
        if is_unexpected || status(&error) == Some(412) {
            Ok(condition.failed())
        } else if status(&error) == Some(501) {
            Err(self.explain_unimplemented_write(&error, condition))
        } else {
            Err(self.explain(&error, Needs::Put))
        }
    }

    /// Backblaze B2 answers 501 to a conditional write. The write is never repeated without its
    /// condition, which is all that protects another writer's object.
    fn explain_unimplemented_write<E>(&self, error: &SdkError<E>, condition: &Condition) -> Error
    where
        E: ProvideErrorMetadata + std::error::Error + 'static,
    {
        let explained = self.explain(error, Needs::Put);
        if condition.if_none_match.is_some() {
            explained.help(
                "this server may lack conditional writes (If-None-Match); for an output, release \
                 with --overwrite, which replaces any object of the same name",
            )
        } else if condition.if_match.is_some() {
            explained.help(
                "this server may lack conditional writes (If-Match), which --update needs; \
                 write to an output with --out and --overwrite instead",
            )
        } else {
            explained
        }
    }
}

async fn content_md5(piece: &Piece, checksums: Checksums) -> Result<Option<String>> {
    if !checksums.has_md5() {
        return Ok(None);
    }
    Ok(Some(piece.md5().await?))
}
