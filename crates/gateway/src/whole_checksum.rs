//! The checksum of an object that was uploaded in parts.

use s3diode_store::ExtentReader;
use s3diode_wire::{Algorithm, Checksum, ChecksumType, Code, Complete, Hasher, UploadChecksum};

use crate::body::CHUNK_BYTES;
use crate::response::Outcome;
use crate::write::Received;

/// The checksum of the completed object, if what the request claims about that checksum is true.
/// `announced` is what the upload was created with.
pub(crate) async fn whole_checksum(
    parts: &[Received],
    announced: Option<UploadChecksum>,
    complete: &Complete,
) -> Outcome<Option<Checksum>> {
    let claimed = complete.checksum.as_ref();
    if let Some(announced) = announced {
        check_type(announced.kind, complete.checksum_type)?;
        if announced.kind == ChecksumType::FullObject {
            return full_object(parts, announced.algorithm, claimed)
                .await
                .map(Some);
        }
    }
    let composite = Checksum::composite(parts.iter().map(|part| part.checksum.as_ref()));
    let Some(claimed) = claimed else {
        return Ok(composite);
    };
    // Clients may leave out the number of parts, so only the values are compared.
    if let Some(known) = &composite
        && known.algorithm == claimed.algorithm
        && known.value == claimed.value
    {
        return Ok(composite);
    }
    // The claim can still be true as a checksum of all the bytes.
    full_object(parts, claimed.algorithm, Some(claimed))
        .await
        .map(Some)
}

fn check_type(announced: ChecksumType, claimed: Option<ChecksumType>) -> Outcome<()> {
    if claimed.is_none_or(|claimed| claimed == announced) {
        return Ok(());
    }
    let reason = format!(
        "The upload was created with the checksum type {}.",
        announced.name()
    );
    Err(Code::InvalidRequest.because(reason).into())
}

/// The checksum of all the bytes, which has to be the `claimed` checksum if there is a claim.
async fn full_object(
    parts: &[Received],
    algorithm: Algorithm,
    claimed: Option<&Checksum>,
) -> Outcome<Checksum> {
    let actual = match join_crcs(parts, algorithm).await {
        Some(joined) => joined,
        None => hash_bytes(parts, algorithm).await?,
    };
    match claimed {
        Some(claimed) if *claimed != actual => Err(claimed.mismatch().into()),
        _ => Ok(actual),
    }
}

/// The CRC of all the bytes without reading them again, if every part has a CRC of `algorithm`.
async fn join_crcs(parts: &[Received], algorithm: Algorithm) -> Option<Checksum> {
    let mut joined = Hasher::new(algorithm).finish();
    for part in parts {
        joined = joined.followed_by(part.checksum.as_ref()?, part.blob.size())?;
        tokio::task::yield_now().await;
    }
    Some(joined)
}

async fn hash_bytes(parts: &[Received], algorithm: Algorithm) -> Outcome<Checksum> {
    let mut reader = ExtentReader::new(parts.iter().map(|part| part.blob.extent()), 0..u64::MAX);
    let mut hasher = Hasher::new(algorithm);
    while reader.left() > 0 {
        hasher.update(&reader.next_chunk(CHUNK_BYTES)?);
        tokio::task::yield_now().await;
    }
    Ok(hasher.finish())
}
