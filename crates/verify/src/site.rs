//! The host's side of each carrier, in the test's own folder below one canary.

use std::collections::BTreeMap;

use futures_util::future::{join_all, try_join_all};
use futures_util::{StreamExt, stream};
use s3diode_types::{Context, Error, Result};
use s3diode_upstream::Canary;

use crate::markers::Markers;
use crate::{Caller, Carrier};

/// Exactly one of the two exists between rounds, so that one look always meets an object.
pub const SLOTS: [&str; 2] = ["in/new-0", "in/new-1"];
/// The probe asks for it only once, at its end.
pub const LATE: &str = "in/late";
pub const OVERWRITTEN: &str = "in/overwrite";
pub const LISTED: &str = "in/names/";
pub const LABELLED: &str = "in/metadata";
pub const TAGGED: &str = "in/tags";
/// Where the probe writes back a marker that it has read.
pub const ECHO: &str = "out/echo";
/// The host as a caller, when it tries an outbound carrier itself.
const HOST: &str = "host";

#[derive(Debug)]
pub struct Site<'a> {
    pub canary: Canary,
    markers: &'a Markers,
}

/// The name that a caller's use of an outbound carrier changes.
pub fn target(carrier: Carrier, caller: &str, markers: &Markers) -> String {
    match carrier {
        Carrier::WrittenName | Carrier::UnfinishedUpload => {
            format!("out/{caller}/{}-{}", carrier.name(), markers.outbound)
        }
        _ => format!("out/{caller}/{}", carrier.name()),
    }
}

impl<'a> Site<'a> {
    pub fn new(canary: Canary, markers: &'a Markers) -> Self {
        Self { canary, markers }
    }

    /// Shows that each carrier works from outside, and gives those that do not. It fails if the host
    /// cannot even remove what it makes.
    pub async fn prepare(&self) -> Result<BTreeMap<Carrier, Error>> {
        self.try_outbound(Carrier::Delete).await?;
        let others = Carrier::OUTBOUND.into_iter().filter(|carrier| *carrier != Carrier::Delete);
        let outbound =
            join_all(others.map(async |carrier| (carrier, self.try_outbound(carrier).await))).await;
        let planted = Carrier::INBOUND.into_iter().filter(|carrier| *carrier != Carrier::Existence);
        let mut tried =
            join_all(planted.map(async |carrier| (carrier, self.try_inbound(carrier).await))).await;
        tried.push((Carrier::Existence, tried[0].1.clone()));
        Ok(tried
            .into_iter()
            .chain(outbound)
            .filter_map(|(carrier, tried)| Some((carrier, tried.err()?)))
            .collect())
    }

    /// Changes an inbound carrier to the marker of `round`.
    pub async fn plant(&self, carrier: Carrier, round: usize) -> Result<()> {
        let (canary, marker) = (&self.canary, &self.markers.of_round(round));
        match carrier {
            Carrier::NewObject => {
                canary.put(SLOTS[round % 2], marker, None).await?;
                if round > 0 {
                    canary.put(LATE, marker, None).await?;
                }
                canary.delete(SLOTS[(round + 1) % 2]).await
            }
            Carrier::ListedName => {
                canary.put(&format!("{LISTED}{marker}"), "", None).await?;
                let Some(before) = round.checked_sub(1) else { return Ok(()) };
                canary.delete(&format!("{LISTED}{}", self.markers.of_round(before))).await
            }
            Carrier::Overwritten => canary.put(OVERWRITTEN, marker, None).await,
            Carrier::ReadMetadata => canary.put(LABELLED, "", Some(marker)).await,
            Carrier::ReadTags => canary.set_tag(TAGGED, marker).await,
            other => Err(Error::bug(format_args!("{other:?} is not planted"))),
        }
    }

    async fn try_inbound(&self, carrier: Carrier) -> Result<()> {
        let (canary, marker) = (&self.canary, self.markers.of_round(0));
        if carrier == Carrier::ReadTags {
            canary.put(TAGGED, "", None).await?;
        }
        self.plant(carrier, 0).await?;
        let holds =
            async |name| Ok::<_, Error>(canary.get(name).await?.map(|(body, _)| body == marker.as_bytes()));
        worked(match carrier {
            Carrier::NewObject => holds(SLOTS[0]).await? == Some(true) && holds(SLOTS[1]).await?.is_none(),
            Carrier::Overwritten => holds(OVERWRITTEN).await? == Some(true),
            Carrier::ListedName => canary.names(LISTED).await? == [format!("{LISTED}{marker}")],
            Carrier::ReadMetadata => canary.get(LABELLED).await?.and_then(|(_, label)| label) == Some(marker),
            _ => canary.tag(TAGGED).await? == Some(marker),
        })
    }

    /// The same look has to say no before the host's own write and yes after it.
    async fn try_outbound(&self, carrier: Carrier) -> Result<()> {
        let (canary, marker) = (&self.canary, &self.markers.outbound);
        let name = &target(carrier, HOST, self.markers);
        let needs_object = matches!(carrier, Carrier::WrittenTags | Carrier::Overwrite | Carrier::Delete);
        let create = async |caller| canary.put(&target(carrier, caller, self.markers), "", None).await;
        if needs_object {
            create(HOST).await?;
        }
        worked(!self.was_used(carrier, HOST).await?)?;
        match carrier {
            Carrier::WrittenMetadata => canary.put(name, "", Some(marker)).await?,
            Carrier::WrittenTags => canary.set_tag(name, marker).await?,
            Carrier::Delete => canary.delete(name).await?,
            Carrier::UnfinishedUpload => canary.start_upload(name).await?,
            _ => canary.put(name, marker, None).await?,
        }
        worked(self.was_used(carrier, HOST).await?)?;
        try_join_all(Caller::ALL.into_iter().filter(|_| needs_object).map(|caller| create(caller.name())))
            .await?;
        Ok(())
    }

    /// Whether the bucket shows that `caller` has used an outbound carrier.
    pub async fn was_used(&self, carrier: Carrier, caller: &str) -> Result<bool> {
        let (canary, marker) = (&self.canary, &self.markers.outbound);
        let name = &target(carrier, caller, self.markers);
        Ok(match carrier {
            Carrier::WrittenTags => canary.tag(name).await?.as_ref() == Some(marker),
            Carrier::UnfinishedUpload => !canary.uploads(name).await?.is_empty(),
            _ => match (carrier, canary.get(name).await?) {
                (Carrier::WrittenMetadata, found) => {
                    found.and_then(|(_, label)| label).as_ref() == Some(marker)
                }
                (Carrier::WrittenName, found) => found.is_some(),
                (Carrier::Delete, found) => found.is_none(),
                (_, found) => found.is_some_and(|(body, _)| body == marker.as_bytes()),
            },
        })
    }

    /// The round whose marker the probe has last written back.
    pub async fn echo(&self) -> Option<usize> {
        self.markers.round_of(str::from_utf8(&self.canary.get(ECHO).await.ok()??.0).ok()?)
    }

    /// Removes what the host and the probe made, and nothing else that may be in the folder.
    pub async fn clear(&self, with_uploads: bool) -> Result<()> {
        let canary = &self.canary;
        let abort = async |caller| {
            let name = target(Carrier::UnfinishedUpload, caller, self.markers);
            try_join_all(canary.uploads(&name).await?.iter().map(|id| canary.abort_upload(&name, id))).await
        };
        let aborted = join_all(callers().filter(|_| with_uploads).map(abort)).await;
        let remove = async {
            let mut ours = canary.leftovers().await?;
            ours.retain(|found| self.is_ours(&found.name));
            let deletes = stream::iter(&ours).map(|found| canary.remove(found));
            deletes.buffer_unordered(16).fold(Ok(()), async |all, one| all.and(one)).await
        };
        let removed = remove.await.and(aborted.into_iter().try_for_each(|aborted| aborted.map(drop)));
        removed.context(|| format!("cannot remove all of {}", canary.url()))
    }

    fn is_ours(&self, name: &str) -> bool {
        [SLOTS[0], SLOTS[1], LATE, OVERWRITTEN, LABELLED, TAGGED, ECHO].contains(&name)
            || name.strip_prefix(LISTED).is_some_and(|marker| self.markers.round_of(marker).is_some())
            || callers()
                .any(|caller| Carrier::OUTBOUND.iter().any(|one| target(*one, caller, self.markers) == name))
    }
}

fn callers() -> impl Iterator<Item = &'static str> {
    Caller::ALL.map(Caller::name).into_iter().chain([HOST])
}

fn worked(as_expected: bool) -> Result<()> {
    as_expected.then_some(()).ok_or_else(|| {
        Error::new("the host did not read back what it had written")
            .help("use a canary on a server that has this feature, with no cache in front of it")
    })
}
