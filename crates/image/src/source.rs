//! What registries, layouts and archives have in common: the way from a digest to a manifest.

use std::io::Read;

use s3diode_types::{Digest, LabelledDigest, Result};

use crate::documents::{Configuration, Descriptor, Document, for_this_machine};
use crate::limits::{Budget, MAX_INDEXES, MAX_LAYERS, exceeded};
use crate::stream::{check_digest, malformed, read_document};

/// Gives bytes by their digest. A source is not trusted, so the caller checks the bytes.
pub trait Source {
    /// An index or a manifest.
    fn document(&self, digest: LabelledDigest) -> Result<Vec<u8>>;
    /// A configuration or a layer.
    fn blob(&self, digest: LabelledDigest) -> Result<Box<dyn Read + '_>>;
}

/// The parts of one image for one platform. Their number and their sizes are within the limits.
#[derive(Debug)]
pub struct Manifest {
    pub digest: LabelledDigest,
    config: Descriptor,
    pub layers: Vec<Descriptor>,
    pub stored_bytes: u64,
}

impl Manifest {
    pub fn new(
        digest: LabelledDigest,
        config: Descriptor,
        layers: Vec<Descriptor>,
    ) -> Result<Self> {
        check_layer_count(layers.len())?;
        let budget = Budget::new();
        let mut stored_bytes = 0;
        for layer in &layers {
            budget.spend_bytes(layer.size)?;
            stored_bytes += layer.size;
        }
        Ok(Self {
            digest,
            config,
            layers,
            stored_bytes,
        })
    }

    /// Follows a digest through any indexes to this machine's manifest.
    pub fn find(source: &dyn Source, mut digest: LabelledDigest) -> Result<Self> {
        for _ in 0..=MAX_INDEXES {
            let bytes = source.document(digest)?;
            check_digest(LabelledDigest(Digest::of(&bytes)), digest)?;
            match Document::parse(&bytes)? {
                Document::Index(entries) => digest = for_this_machine(&entries)?.digest,
                Document::Manifest { config, layers } => return Self::new(digest, config, layers),
            }
        }
        Err(exceeded(format!(
            "it has more than {MAX_INDEXES} indexes inside each other"
        )))
    }

    /// Reads the configuration, which has a digest for each of the layers.
    pub fn configuration(&self, source: &dyn Source) -> Result<Configuration> {
        let bytes = read_document(source.blob(self.config.digest)?.take(self.config.size))?;
        check_digest(LabelledDigest(Digest::of(&bytes)), self.config.digest)?;
        let configuration = Configuration::parse(&bytes)?;
        if configuration.diff_ids.len() != self.layers.len() {
            return Err(malformed(
                "its manifest and its configuration list different numbers of layers",
            ));
        }
        Ok(configuration)
    }
}

pub fn check_layer_count(layers: usize) -> Result<()> {
    if layers > MAX_LAYERS {
        return Err(exceeded(format!("it has more than {MAX_LAYERS} layers")));
    }
    Ok(())
}
