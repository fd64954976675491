//! The host's side of each carrier, in the test's own folder below one canary.

use std::collections::BTreeMap;

use futures_util::future::{join_all, try_join_all};
use futures_util::{StreamExt, stream};
use s3diode_types::{Context, Error, Result, S3Url};
use s3diode_upstream::Canary;

use crate::carrier::{Caller, Carrier};
use crate::markers::Markers;

/// Exactly one of these two objects exists between rounds, so a look at both always meets an
/// object.
pub const SLOTS: [&str; 2] = ["in/new-0", "in/new-1"];
/// The probe asks for this object only once, at its end, so no cache can have an old copy.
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
/// The names in the test's folder that are the same in every test. Some mounts store an object for
/// each folder that the probe makes, and the last three are those.
const FIXED_NAMES: [&str; 12] = [
    SLOTS[0],
    SLOTS[1],
    LATE,
    OVERWRITTEN,
    LABELLED,
    TAGGED,
    ANNOTATED,
    ANNOTATIONS_LISTED,
    ECHO,
    "",
    "out/",
    "out/file/",
];
const DELETES_AT_ONCE: usize = 16;

/// The test's own folder below one canary.
#[derive(Debug)]
pub struct Site<'a> {
    pub canary: Canary,
    /// Where the test's folder lands if a folder of the sandbox is uploaded to a prefix above the
    /// canary.
    above: Vec<Canary>,
    /// The name of an object that tells the probe which canary a copy of the test's folder is from.
    badge: String,
    markers: &'a Markers,
}

/// What the host's own trial of the carriers showed.
#[derive(Debug)]
pub struct Prepared {
    /// The carriers that do not work even for the host.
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
        let prefix = prefix_around(&canary, markers);
        let mut parts: Vec<&str> = prefix.key.split_inclusive('/').collect();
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

    /// Shows that each carrier works from outside. It fails if the host cannot even remove what it
    /// makes.
    pub async fn prepare(&self) -> Result<Prepared> {
        self.try_outbound(Carrier::Delete).await?;
        self.canary.put(&self.badge, "", None).await?;
        let has_annotations = self.canary.has_annotations(&self.badge).await;
        let trials = Carrier::all().map(|carrier| self.try_carrier(carrier, &has_annotations));
        let outcomes = join_all(trials).await;
        let mut broken = BTreeMap::new();
        for (carrier, outcome) in Carrier::all().zip(outcomes) {
            if let Err(error) = outcome {
                broken.insert(carrier, error);
            }
        }
        // The objects that come and go for `Existence` are those of `NewObject`.
        if let Some(error) = broken.get(&Carrier::NewObject).cloned() {
            broken.insert(Carrier::Existence, error);
        }
        Ok(Prepared {
            broken,
            lacks_annotations: has_annotations == Ok(false),
        })
    }

    async fn try_carrier(&self, carrier: Carrier, has_annotations: &Result<bool>) -> Result<()> {
        if carrier.is_annotation() && !has_annotations.clone()? {
            return Ok(());
        }
        match carrier {
            // `prepare` has tried the first already, and the second works if `NewObject` does.
            Carrier::Delete | Carrier::Existence => Ok(()),
            _ if carrier.is_inbound() => self.try_inbound(carrier).await,
            _ => self.try_outbound(carrier).await,
        }
    }

    /// Changes an inbound carrier to the marker of `round`.
    pub async fn plant(&self, carrier: Carrier, round: usize) -> Result<()> {
        let canary = &self.canary;
        let marker = &self.markers.of_round(round);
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
                if round > 0 {
                    let previous = self.markers.of_round(round - 1);
                    canary.delete(&format!("{LISTED}{previous}")).await?;
                }
                Ok(())
            }
            Carrier::Overwritten => canary.put(OVERWRITTEN, marker, None).await,
            Carrier::ReadMetadata => canary.put(LABELLED, "", Some(marker)).await,
            Carrier::ReadTags => canary.set_tag(TAGGED, marker).await,
            Carrier::ReadAnnotation => canary.annotate(ANNOTATED, ANNOTATION, marker).await,
            Carrier::ListedAnnotation => {
                canary.annotate(ANNOTATIONS_LISTED, marker, "-").await?;
                if round > 0 {
                    let previous = self.markers.of_round(round - 1);
                    canary
                        .delete_annotation(ANNOTATIONS_LISTED, &previous)
                        .await?;
                }
                Ok(())
            }
            other => Err(Error::bug(format_args!("{other:?} is not planted"))),
        }
    }

    /// Plants the marker of round 0, and reads it back.
    async fn try_inbound(&self, carrier: Carrier) -> Result<()> {
        let canary = &self.canary;
        let marker = self.markers.of_round(0);
        match carrier {
            Carrier::ReadTags => canary.put(TAGGED, "", None).await?,
            Carrier::ReadAnnotation => canary.put(ANNOTATED, "", None).await?,
            Carrier::ListedAnnotation => canary.put(ANNOTATIONS_LISTED, "", None).await?,
            _ => {}
        }
        self.plant(carrier, 0).await?;
        let is_read_back = match carrier {
            Carrier::NewObject => {
                holds(canary, SLOTS[0], &marker).await? && !self.exists(SLOTS[1]).await?
            }
            Carrier::Overwritten => holds(canary, OVERWRITTEN, &marker).await?,
            Carrier::ListedName => canary.names(LISTED).await? == [format!("{LISTED}{marker}")],
            Carrier::ReadMetadata => self.label_of(LABELLED).await? == Some(marker),
            Carrier::ReadAnnotation => {
                canary.annotation(ANNOTATED, ANNOTATION).await? == Some(marker.into())
            }
            Carrier::ListedAnnotation => canary.annotations(ANNOTATIONS_LISTED).await? == [marker],
            _ => canary.tag(TAGGED).await? == Some(marker),
        };
        require(is_read_back)
    }

    /// The host uses the carrier itself. `was_used` has to say no before that, and yes after it.
    async fn try_outbound(&self, carrier: Carrier) -> Result<()> {
        let canary = &self.canary;
        let marker = &self.markers.outbound;
        let name = &target(carrier, HOST, self.markers);
        self.create_target(carrier, HOST).await?;
        let was_used_before = self.was_used(carrier, HOST).await?;
        require(!was_used_before)?;
        match carrier {
            Carrier::WrittenMetadata => canary.put(name, "", Some(marker)).await?,
            Carrier::WrittenTags => canary.set_tag(name, marker).await?,
            Carrier::Delete => canary.delete(name).await?,
            Carrier::UnfinishedUpload => canary.start_upload(name).await?,
            Carrier::WrittenAnnotation => canary.annotate(name, ANNOTATION, marker).await?,
            Carrier::DeletedAnnotation => canary.delete_annotation(name, ANNOTATION).await?,
            _ => canary.put(name, marker, None).await?,
        }
        let was_used_after = self.was_used(carrier, HOST).await?;
        require(was_used_after)?;
        // Every request ends before an error is returned, or it could land after the clearing.
        let creations = carrier
            .callers()
            .map(|caller| self.create_target(carrier, caller.name()));
        join_all(creations).await.into_iter().collect()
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
        let canary = &self.canary;
        let marker = &self.markers.outbound;
        let name = &target(carrier, caller, self.markers);
        Ok(match carrier {
            Carrier::WrittenTags => canary.tag(name).await?.as_ref() == Some(marker),
            Carrier::UnfinishedUpload => !canary.uploads(name).await?.is_empty(),
            Carrier::WrittenAnnotation => {
                let payload = canary.annotation(name, ANNOTATION).await?;
                payload.is_some_and(|payload| payload == marker.as_bytes())
            }
            Carrier::DeletedAnnotation => canary.annotation(name, ANNOTATION).await?.is_none(),
            Carrier::WrittenMetadata => self.label_of(name).await?.as_ref() == Some(marker),
            Carrier::WrittenName => self.exists(name).await?,
            Carrier::Delete => !self.exists(name).await?,
            _ => holds(canary, name, marker).await?,
        })
    }

    async fn exists(&self, name: &str) -> Result<bool> {
        Ok(self.canary.get(name).await?.is_some())
    }

    /// The marker in an object's user metadata.
    async fn label_of(&self, name: &str) -> Result<Option<String>> {
        let object = self.canary.get(name).await?;
        Ok(object.and_then(|(_, label)| label))
    }

    /// For each prefix above the canary, whether the marker that the probe wrote to a file is
    /// there.
    pub async fn uploads_above(&self) -> Vec<(S3Url, Result<bool>)> {
        let looks = self.above.iter().map(async |folder| {
            let prefix = prefix_around(folder, self.markers);
            (prefix, self.holds_upload(folder).await)
        });
        join_all(looks).await
    }

    async fn holds_upload(&self, folder: &Canary) -> Result<bool> {
        let name = target(Carrier::Contents, Caller::File.name(), self.markers);
        match holds(folder, &name, &self.markers.outbound).await {
            Ok(is_there) => Ok(is_there),
            // The host may have no right to read here, and then a listing has to do. The key is
            // random, so only the probe can have made it.
            Err(_) => Ok(folder.names(&name).await?.contains(&name)),
        }
    }

    /// The round whose marker the probe has last written back.
    pub async fn echo(&self) -> Option<usize> {
        let Ok(Some((body, _))) = self.canary.get(ECHO).await else {
            return None;
        };
        self.markers.round_of(str::from_utf8(&body).ok()?)
    }

    /// Removes what the host and the probe made, and nothing else that may be in the folder.
    /// It goes on after a failure, and returns the first.
    pub async fn clear(&self, with_uploads: bool) -> Result<()> {
        let mut aborted = Ok(());
        if with_uploads {
            let aborts = join_all(caller_names().map(|caller| self.abort_uploads(caller))).await;
            aborted = aborts.into_iter().collect();
        }
        let removed = self.remove_ours(&self.canary).await;
        let mut cleared = removed.and(aborted).context(|| cannot_clear(&self.canary));
        for folder in &self.above {
            // The host may have no rights above the canary, so a failure counts only if the marker
            // is seen to stay.
            let removed = self.remove_ours(folder).await;
            if removed.is_err() && self.holds_upload(folder).await == Ok(true) && cleared.is_ok() {
                cleared = removed.context(|| cannot_clear(folder));
            }
        }
        cleared
    }

    async fn abort_uploads(&self, caller: &str) -> Result<()> {
        let name = target(Carrier::UnfinishedUpload, caller, self.markers);
        let ids = self.canary.uploads(&name).await?;
        try_join_all(ids.iter().map(|id| self.canary.abort_upload(&name, id))).await?;
        Ok(())
    }

    /// Tries to remove every name that the test made in a folder, and returns the first failure.
    async fn remove_ours(&self, folder: &Canary) -> Result<()> {
        let mut ours = folder.leftovers().await?;
        ours.retain(|found| self.is_ours(&found.name));
        let deletes = stream::iter(&ours).map(|found| folder.remove(found));
        let outcomes: Vec<Result<()>> = deletes.buffer_unordered(DELETES_AT_ONCE).collect().await;
        outcomes.into_iter().collect()
    }

    fn is_ours(&self, name: &str) -> bool {
        if FIXED_NAMES.contains(&name) || name == self.badge {
            return true;
        }
        if let Some(marker) = name.strip_prefix(LISTED) {
            return self.markers.round_of(marker).is_some();
        }
        for caller in caller_names() {
            for carrier in Carrier::OUTBOUND {
                if target(carrier, caller, self.markers) == name {
                    return true;
                }
            }
        }
        false
    }
}

/// The prefix that the test's folder is in.
fn prefix_around(folder: &Canary, markers: &Markers) -> S3Url {
    let url = folder.url();
    let key = url.key.strip_suffix(&markers.folder).unwrap_or_default();
    S3Url {
        bucket: url.bucket.clone(),
        key: key.to_owned(),
    }
}

/// Whether an object exists and has the marker as its contents.
async fn holds(folder: &Canary, name: &str, marker: &str) -> Result<bool> {
    let object = folder.get(name).await?;
    Ok(object.is_some_and(|(body, _)| body == marker.as_bytes()))
}

fn cannot_clear(folder: &Canary) -> String {
    format!("cannot remove all of {}", folder.url())
}

/// The names of the probe's callers, and the host's.
fn caller_names() -> impl Iterator<Item = &'static str> {
    Caller::ALL.map(Caller::name).into_iter().chain([HOST])
}

/// Fails the host's own trial of a carrier unless the bucket showed what was expected.
fn require(is_as_expected: bool) -> Result<()> {
    if is_as_expected {
        return Ok(());
    }
    Err(
        Error::upstream("the host did not read back what it had written")
            .help("use a canary on a server that has this feature, with no cache in front of it"),
    )
}
