//! The random values of one test, which are all that ever travels.

use s3diode_types::{Digest, Error, Result};

/// The most times that the host changes the inbound carriers.
pub const MAX_ROUNDS: usize = 2000;

#[derive(Debug)]
pub struct Markers {
    /// One for each round. Each hashes to the one before it, so the probe can tell a true one from
    /// the first alone, and yet cannot name one that it has not read.
    chain: Vec<String>,
    /// What the probe writes.
    pub outbound: String,
    /// Seals the probe's output.
    pub nonce: String,
    /// Below each canary.
    pub folder: String,
}

impl Markers {
    pub fn generate() -> Result<Self> {
        let before = |link: &String| Some(digest(link)[..32].to_owned());
        let mut chain: Vec<_> = std::iter::successors(Some(random()?), before)
            .take(MAX_ROUNDS + 1)
            .collect();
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

    /// Round 0 is there before the probe starts.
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
        .map_err(|cause| Error::new(format!("no random numbers: {cause}")))?;
    Ok(hex::encode(bytes))
}
