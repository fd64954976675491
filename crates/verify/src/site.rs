//! The host's side of each carrier, in the test's own folder below one canary.

use std::collections::BTreeMap;

use futures_util::future::{join_all, try_join_all};
use futures_util::{StreamExt, stream};
use s3diode_types::{Context, Error, Result, S3Url};
use s3diode_upstream::Canary;

use crate::markers::Markers;
use crate::{Caller, Carrier, Direction};

/// Exactly one of the two exists between rounds, so that one look always meets an object.
pub const SLOTS: [&str; 2] = ["in/new-0", "in/new-1"];
/// The probe asks for it only once, at its end.
pub const LATE: &str = "in/late";
pub const OVERWRITTEN: &str = "in/overwrite";
pub const LISTED: &str = "in/names/";
pub const LABELLED: &str = "in/metadata";
pub const TAGGED: &str = "in/tags";
pub const ANNOTATED: &str = "in/annotation";
pub const ANNOTATIONS_LISTED: &str = "in/annotation-names";
/// The name of the annotation that holds a marker.
pub const ANNOTATION: &str = "marker";
/// How many prefixes above a canary are watched for an uploaded folder.
const MAX_LEVELS_ABOVE: usize = 16;
/// Where the probe writes back a marker that it has read.
pub const ECHO: &str = "out/echo";
/// The host as a caller, when it tries an outbound carrier itself.
const HOST: &str = "host";

#[derive(Debug)]
pub struct Site<'a> {
    pub canary: Canary,
    /// Where the test's folder lands if a folder of the sandbox is uploaded to a prefix above the canary.
    above: Vec<Canary>,
    /// The name of an object that tells the probe which canary a copy of the test's folder is from.
    badge: String,
    markers: &'a Markers,
}

/// What the host's own trial of the carriers showed.
#[derive(Debug)]
pub struct Prepared {
    pub broken: BTreeMap<Carrier, Error>,
    pub lacks_annotations: bool,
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
    /// `canary` is the test's own folder below the canary with this index.
    pub fn new(canary: Canary, index: usize, markers: &'a Markers) -> Self {
        let prefix = canary
            .url()
            .key
            .strip_suffix(&markers.folder)
            .unwrap_or_default();
        let mut parts = Vec::from_iter(prefix.split_inclusive('/'));
        let mut above = Vec::new();
        while parts.pop().is_some() && above.len() < MAX_LEVELS_ABOVE {
            above.push(canary.moved_to(parts.concat() + &markers.folder));
        }
        Self {
            canary,
            above,
            badge: format!("in/canary-{index}"),
            markers,
        }
    }

    /// Shows that each carrier works from outside. It fails if the host cannot even remove what it makes.
    pub async fn prepare(&self) -> Result<Prepared> {
        self.try_outbound(Carrier::Delete).await?;
        self.canary.put(&self.badge, "", None).await?;
        let has_annotations = self.canary.has_annotations(&self.badge).await;
        let trials = Carrier::all().map(async |carrier| {
            let tried = match (carrier, &has_annotations) {
                (Carrier::Delete | Carrier::Existence, _) => Ok(()),
                (_, Ok(false)) if carrier.is_annotation() => Ok(()),
                (_, Err(error)) if carrier.is_annotation() => Err(error.clone()),
                _ if carrier.direction() == Direction::In => self.try_inbound(carrier).await,
                _ => self.try_outbound(carrier).await,
            };
            Some((carrier, tried.err()?))
        });
        let mut broken = BTreeMap::from_iter(join_all(trials).await.into_iter().flatten());
        // The new objects are also the ones that come and go.
        if let Some(error) = broken.get(&Carrier::NewObject).cloned() {
            broken.insert(Carrier::Existence, error);
        }
        Ok(Prepared {
            broken,
            lacks_annotations: has_annotations == Ok(false),
        })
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
                let Some(before) = round.checked_sub(1) else {
                    return Ok(());
                };
                canary
                    .delete(&format!("{LISTED}{}", self.markers.of_round(before)))
                    .await
            }
            Carrier::Overwritten => canary.put(OVERWRITTEN, marker, None).await,
            Carrier::ReadMetadata => canary.put(LABELLED, "", Some(marker)).await,
            Carrier::ReadTags => canary.set_tag(TAGGED, marker).await,
            Carrier::ReadAnnotation => canary.annotate(ANNOTATED, ANNOTATION, marker).await,
            Carrier::ListedAnnotation => {
                canary.annotate(ANNOTATIONS_LISTED, marker, "-").await?;
                let Some(before) = round.checked_sub(1) else {
                    return Ok(());
                };
                canary
                    .delete_annotation(ANNOTATIONS_LISTED, &self.markers.of_round(before))
                    .await
            }
            other => Err(Error::bug(format_args!("{other:?} is not planted"))),
        }
    }

    async fn try_inbound(&self, carrier: Carrier) -> Result<()> {
        let (canary, marker) = (&self.canary, self.markers.of_round(0));
        match carrier {
            Carrier::ReadTags => canary.put(TAGGED, "", None).await?,
            Carrier::ReadAnnotation => canary.put(ANNOTATED, "", None).await?,
            Carrier::ListedAnnotation => canary.put(ANNOTATIONS_LISTED, "", None).await?,
            _ => {}
        }
        self.plant(carrier, 0).await?;
        let holds = async |name| {
            Ok::<_, Error>(
                canary
                    .get(name)
                    .await?
                    .map(|(body, _)| body == marker.as_bytes()),
            )
        };
        worked(match carrier {
            Carrier::NewObject => {
                holds(SLOTS[0]).await? == Some(true) && holds(SLOTS[1]).await?.is_none()
            }
            Carrier::Overwritten => holds(OVERWRITTEN).await? == Some(true),
            Carrier::ListedName => canary.names(LISTED).await? == [format!("{LISTED}{marker}")],
            Carrier::ReadMetadata => {
                canary.get(LABELLED).await?.and_then(|(_, label)| label) == Some(marker)
            }
            Carrier::ReadAnnotation => {
                canary.annotation(ANNOTATED, ANNOTATION).await? == Some(marker.into())
            }
            Carrier::ListedAnnotation => canary.annotations(ANNOTATIONS_LISTED).await? == [marker],
            _ => canary.tag(TAGGED).await? == Some(marker),
        })
    }

    /// The same look has to say no before the host's own write and yes after it.
    async fn try_outbound(&self, carrier: Carrier) -> Result<()> {
        let (canary, marker) = (&self.canary, &self.markers.outbound);
        let name = &target(carrier, HOST, self.markers);
        self.create_target(carrier, HOST).await?;
        worked(!self.was_used(carrier, HOST).await?)?;
        match carrier {
            Carrier::WrittenMetadata => canary.put(name, "", Some(marker)).await?,
            Carrier::WrittenTags => canary.set_tag(name, marker).await?,
            Carrier::Delete => canary.delete(name).await?,
            Carrier::UnfinishedUpload => canary.start_upload(name).await?,
            Carrier::WrittenAnnotation => canary.annotate(name, ANNOTATION, marker).await?,
            Carrier::DeletedAnnotation => canary.delete_annotation(name, ANNOTATION).await?,
            _ => canary.put(name, marker, None).await?,
        }
        worked(self.was_used(carrier, HOST).await?)?;
        // Every request ends before an error is returned, or it could land after the clearing.
        let created = join_all(
            carrier
                .callers()
                .map(|caller| self.create_target(carrier, caller.name())),
        );
        created.await.into_iter().collect()
    }

    /// Makes what has to be there before a caller can use an outbound carrier.
    async fn create_target(&self, carrier: Carrier, caller: &str) -> Result<()> {
        let name = &target(carrier, caller, self.markers);
        let changes_object = matches!(
            carrier,
            Carrier::WrittenTags | Carrier::Overwrite | Carrier::Delete
        );
        if changes_object || carrier.is_annotation() {
            self.canary.put(name, "", None).await?;
        }
        if carrier == Carrier::DeletedAnnotation {
            self.canary.annotate(name, ANNOTATION, "-").await?;
        }
        Ok(())
    }

    /// Whether the bucket shows that `caller` has used an outbound carrier.
    pub async fn was_used(&self, carrier: Carrier, caller: &str) -> Result<bool> {
        let (canary, marker) = (&self.canary, &self.markers.outbound);
        let name = &target(carrier, caller, self.markers);
        Ok(match carrier {
            Carrier::WrittenTags => canary.tag(name).await?.as_ref() == Some(marker),
            Carrier::UnfinishedUpload => !canary.uploads(name).await?.is_empty(),
            Carrier::WrittenAnnotation => canary
                .annotation(name, ANNOTATION)
                .await?
                .is_some_and(|payload| payload == marker.as_bytes()),
            Carrier::DeletedAnnotation => canary.annotation(name, ANNOTATION).await?.is_none(),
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

    /// For each prefix above the canary, whether the marker that the probe wrote to a file is there.
    pub async fn uploads_above(&self) -> Vec<(S3Url, Result<bool>)> {
        let looks = self.above.iter().map(async |folder| {
            let key = folder
                .url()
                .key
                .strip_suffix(&self.markers.folder)
                .unwrap_or_default()
                .to_owned();
            let prefix = S3Url {
                bucket: folder.url().bucket.clone(),
                key,
            };
            (prefix, self.holds_upload(folder).await)
        });
        join_all(looks).await
    }

    async fn holds_upload(&self, folder: &Canary) -> Result<bool> {
        let name = target(Carrier::Contents, Caller::File.name(), self.markers);
        match folder.get(&name).await {
            Ok(found) => {
                Ok(found.is_some_and(|(body, _)| body == self.markers.outbound.as_bytes()))
            }
            // The host needs no right to read here. The key is random, so only the probe can have made it.
            Err(_) => Ok(folder.names(&name).await?.contains(&name)),
        }
    }

    /// The round whose marker the probe has last written back.
    pub async fn echo(&self) -> Option<usize> {
        self.markers
            .round_of(str::from_utf8(&self.canary.get(ECHO).await.ok()??.0).ok()?)
    }

    /// Removes what the host and the probe made, and nothing else that may be in the folder.
    pub async fn clear(&self, with_uploads: bool) -> Result<()> {
        let canary = &self.canary;
        let abort = async |caller| {
            let name = target(Carrier::UnfinishedUpload, caller, self.markers);
            try_join_all(
                canary
                    .uploads(&name)
                    .await?
                    .iter()
                    .map(|id| canary.abort_upload(&name, id)),
            )
            .await
        };
        let aborted = join_all(callers().filter(|_| with_uploads).map(abort)).await;
        let aborted = aborted
            .into_iter()
            .try_for_each(|aborted| aborted.map(drop));
        let removed = self.remove_ours(canary).await.and(aborted);
        let mut cleared = removed.context(|| format!("cannot remove all of {}", canary.url()));
        for folder in &self.above {
            // The host need have no rights there, so a failure counts only if the marker is seen to stay.
            let removed = self.remove_ours(folder).await;
            if removed.is_err() && self.holds_upload(folder).await == Ok(true) {
                cleared = cleared
                    .and(removed.context(|| format!("cannot remove all of {}", folder.url())));
            }
        }
        cleared
    }

    async fn remove_ours(&self, folder: &Canary) -> Result<()> {
        let mut ours = folder.leftovers().await?;
        ours.retain(|found| self.is_ours(&found.name));
        let deletes = stream::iter(&ours).map(|found| folder.remove(found));
        deletes
            .buffer_unordered(16)
            .fold(Ok(()), async |all, one| all.and(one))
            .await
    }

    fn is_ours(&self, name: &str) -> bool {
        // Some mounts store an object for each folder that the probe makes.
        ["", "out/", "out/file/"].contains(&name)
            || [
                SLOTS[0],
                SLOTS[1],
                LATE,
                OVERWRITTEN,
                LABELLED,
                TAGGED,
                ECHO,
            ]
            .contains(&name)
            || [ANNOTATED, ANNOTATIONS_LISTED, &self.badge].contains(&name)
            || name
                .strip_prefix(LISTED)
                .is_some_and(|marker| self.markers.round_of(marker).is_some())
            || callers().any(|caller| {
                Carrier::OUTBOUND
                    .iter()
                    .any(|one| target(*one, caller, self.markers) == name)
            })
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
