//! The first bytes of a stored record, which say whether a conversation is still open.
//!
//! The rest of a record has the violations and the denied requests, whose length the code chose. S3
//! would see how long reading those took, so whatever comes before a freeze's request reads only the
//! head. The head is part of `run.json`, so no crash and no earlier s3diode can leave it out of date.

use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use s3diode_types::{Result, RunId};
use serde::de::{Deserializer, IgnoredAny, MapAccess, Visitor};

use super::format::{RECORD, has_sent};
use super::read;
use crate::engine::Engine;
use crate::receipt::{Record, State};

/// Every release of s3diode has written `state` within this many bytes.
const HEAD_BYTES: u64 = 256;

#[derive(Clone, Copy, Debug)]
pub struct Head {
    pub state: State,
    /// Whether a release has sent anything. An earlier s3diode did not store this in the head, so its
    /// partly released conversations count as open, and keep their inputs.
    pub has_sent: bool,
}

impl Head {
    pub fn of(record: &Record) -> Self {
        Self {
            state: record.state(),
            has_sent: has_sent(record),
        }
    }

    /// The head of a run as it was last stored. It takes no flock on the run, and recovers nothing.
    pub fn read(engine: &Engine, id: &RunId) -> Result<Self> {
        if let Ok(start) = read_start(&engine.folders.get(id).record())
            && let Some(head) = parse(&start)
        {
            return Ok(head);
        }
        // The record is missing, damaged or not as s3diode writes it, and the whole reader says which.
        Ok(Self::of(&read::record(engine, id)?))
    }
}

fn read_start(path: &Path) -> io::Result<Vec<u8>> {
    let file = File::open(path)?;
    // If the file becomes a spare meanwhile, the flock keeps it from being written over.
    file.lock_shared()?;
    let mut start = Vec::new();
    file.take(HEAD_BYTES).read_to_end(&mut start)?;
    Ok(start)
}

fn parse(start: &[u8]) -> Option<Head> {
    let mut fields = Fields::default();
    // The JSON is cut off, so this always fails. The fields that came before the cut are kept.
    let _ = serde_json::Deserializer::from_slice(start).deserialize_map(&mut fields);
    if fields.kind? != RECORD.kind || fields.version? > RECORD.version {
        return None;
    }
    Some(Head {
        state: fields.state?,
        has_sent: fields.has_sent,
    })
}

/// The fields of a record up to `state`.
#[derive(Default)]
struct Fields {
    version: Option<u32>,
    kind: Option<String>,
    has_sent: bool,
    state: Option<State>,
}

impl<'de> Visitor<'de> for &mut Fields {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a run's record")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while self.state.is_none()
            && let Some(key) = map.next_key::<String>()?
        {
            match key.as_str() {
                "version" => self.version = map.next_value()?,
                "kind" => self.kind = map.next_value()?,
                "has_sent" => self.has_sent = map.next_value()?,
                "state" => self.state = map.next_value()?,
                _ => {
                    map.next_value::<IgnoredAny>()?;
                }
            }
        }
        Ok(())
    }
}
