//! Finding the objects that cannot be read, by asking for their first byte.

use std::time::Duration;

use futures_util::{Stream, StreamExt, stream};
use s3diode_types::{ErrorKind, Result};
use s3diode_upstream::{Unfetched, Wanted};

use super::unreadable::Findings;
use super::work::Work;

const PROBES_AT_ONCE: usize = 64;
/// If this many objects that are listed as archived are all refused, the listing is believed.
const PROBES_OF_ARCHIVED: usize = 100;
/// A download of up to this many bytes meets its own refusals soon enough.
const SHORT_DOWNLOAD_BYTES: u64 = 64 << 20;
/// From this size on, a probe costs little beside the object's download.
const LARGE_OBJECT_BYTES: u64 = 8 << 20;
/// The bounds on the search for further refusals, once the freeze is sure to fail.
const PROBES_AFTER_A_REFUSAL: usize = 1000;
const TIME_AFTER_A_REFUSAL: Duration = Duration::from_secs(30);

impl Work<'_> {
    /// Probes the objects that are listed as archived, and then the large objects until one is refused.
    pub(super) async fn probe_before_download(
        &self,
        order: &[usize],
        findings: &mut Findings,
    ) -> Result<()> {
        self.probe_archived(order, findings).await?;
        if self.total_size(order) <= SHORT_DOWNLOAD_BYTES {
            return Ok(());
        }
        let mut large = Vec::new();
        for &index in order {
            if self.builder.listed(index).size >= LARGE_OBJECT_BYTES && !findings.knows(index) {
                large.push(index);
            }
        }
        let mut probes = self.probes(&large);
        while !findings.has_refusals()
            && let Some((index, result)) = probes.next().await
        {
            findings.note_probe(self, index, result)?;
        }
        Ok(())
    }

    /// The listing alone never fails a freeze: a server may read from every storage class, or leave
    /// the restore status out.
    async fn probe_archived(&self, order: &[usize], findings: &mut Findings) -> Result<()> {
        let mut archived = order.to_vec();
        archived.retain(|index| self.archived.contains_key(index));
        let (sample, rest) = archived.split_at(archived.len().min(PROBES_OF_ARCHIVED));
        let mut probes = self.probes(sample);
        while let Some((index, result)) = probes.next().await {
            findings.note_probe(self, index, result)?;
        }
        if sample.iter().all(|index| findings.is_archived(*index)) {
            for &index in rest {
                findings.believe_listing(self, index);
            }
        }
        Ok(())
    }

    /// Probes the objects of which nothing is known yet, so that one error can name all that is wrong.
    pub(super) async fn probe_after_refusal(&self, order: &[usize], findings: &mut Findings) {
        let unknown = order
            .iter()
            .copied()
            .filter(|index| !findings.knows(*index));
        let unknown: Vec<usize> = unknown.take(PROBES_AFTER_A_REFUSAL).collect();
        let mut probes = self.probes(&unknown);
        let search = async {
            while let Some((index, result)) = probes.next().await {
                findings.note_probe(self, index, result)?;
            }
            Result::<()>::Ok(())
        };
        // The deadline or another failure only ends the search. The report counts what is left unchecked.
        let _ = tokio::time::timeout(TIME_AFTER_A_REFUSAL, search).await;
    }

    fn probes(&self, indices: &[usize]) -> impl Stream<Item = (usize, Result<(), Unfetched>)> {
        let probe = move |&index: &usize| async move { (index, self.probe(index).await) };
        stream::iter(indices)
            .map(probe)
            .buffer_unordered(PROBES_AT_ONCE)
    }

    /// An object that has vanished passes, since its download deals with that.
    async fn probe(&self, index: usize) -> Result<(), Unfetched> {
        let listing = self.listing_of(index);
        let version_id = self.version_id(index);
        // These are the versions that the download would try.
        let versions = match (&listing.source.pinned, &version_id) {
            (None, _) => vec![Wanted::Current],
            (Some(_), Some(id)) => vec![Wanted::Version(id), Wanted::Current],
            (Some(_), None) => vec![Wanted::Current, Wanted::Version("null")],
        };
        let mut first_failure = None;
        for wanted in versions {
            let Err(failure) = listing.remote.probe(self.object(index), wanted).await else {
                return Ok(());
            };
            if failure.error.kind != ErrorKind::Conflict && first_failure.is_none() {
                first_failure = Some(failure);
            }
        }
        match first_failure {
            Some(failure) => Err(failure),
            None => Ok(()),
        }
    }
}
