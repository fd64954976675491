//! The random values of one test, which are all that ever travels.

use s3diode_types::{Digest, Error, Result};

/// The most times that the host changes the inbound carriers.
pub const MAX_ROUNDS: usize = 2000;

#[derive(Debug)]
pub struct Markers {
    /// A value for each round, which hashes to the value of the round before. The probe is given
    /// only the first, the anchor. So it can recognise a true marker, but cannot report a marker
    /// that it has not read.
    chain: Vec<String>,
    /// The marker that the probe writes.
    pub outbound: String,
    /// Goes into the checksum of the probe's output, so that another test's output does not count.
    pub nonce: String,
    /// The name of the test's own folder below each canary, with a slash at its end.
    pub folder: String,
}

impl Markers {
    pub fn generate() -> Result<Self> {
        let mut link = random()?;
        let mut chain = Vec::new();
        for _ in 0..=MAX_ROUNDS {
            chain.push(link.clone());
            link = digest(&link)[..32].to_owned();
        }
        chain.reverse();
        let folder = format!("s3diode-verify-{}/", &random()?[..16]);
        Ok(Self {
            chain,
            outbound: format!("m{}", random()?),
            nonce: random()?,
            folder,
        })
    }

    pub fn anchor(&self) -> &str {
        &self.chain[0]
    }

    /// The marker of a round. That of round 0 is planted before the probe starts.
    pub fn of_round(&self, round: usize) -> String {
        format!("m{}", self.chain[round])
    }

    pub fn round_of(&self, marker: &str) -> Option<usize> {
        let link = marker.strip_prefix('m')?;
        self.chain.iter().position(|known| known == link)
    }
}

pub fn digest(text: &str) -> String {
    Digest::of(text.as_bytes()).to_string()
}

fn random() -> Result<String> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes)
        .map_err(|cause| Error::io(format!("cannot get random numbers: {cause}")))?;
    Ok(hex::encode(bytes))
}
