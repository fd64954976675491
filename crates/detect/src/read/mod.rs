//! From files to a [`Log`]. A format is recognised by its content, and damage costs only what it
//! touches.
//!
//! `unpack` and `archive` take off the packing. `split`, `table` and `parquet` cut what is left
//! into values, lines and rows. `json` and `export` open the containers among those. `cloudtrail`
//! and `access` each read one record, and give its request to the `sink`.

mod access;
mod archive;
mod cloudtrail;
mod export;
mod json;
mod lookahead;
mod loose;
mod parquet;
mod record;
mod sink;
mod split;
mod table;
mod unpack;

use std::{io, mem};

use rayon::prelude::*;
use s3diode_types::{Error, Result};

use self::sink::{SharedLog, Sink};
use self::unpack::{Budget, Form, Opened, Stream};
use crate::coverage::Coverage;
use crate::limits;
use crate::log::Log;
use crate::moment::Window;
use crate::sources::{File, Progress};

/// Reads the files in parallel. The log that it returns is not sorted yet.
pub fn read_files(
    files: impl Iterator<Item = File> + Send,
    window: Window,
    progress: &impl Progress,
) -> Result<(Log, Coverage)> {
    let shared = SharedLog::new(window);
    let mut coverage = files
        .take_while(|_| !shared.is_full())
        .par_bridge()
        .map(|file| read_file(file, &shared, progress))
        .reduce(Coverage::default, Coverage::plus);
    if shared.is_full() {
        let message = format!("the logs hold over {} S3 events", limits::EVENTS);
        return Err(
            Error::limit(message).help("look at fewer days at a time, with --since and --until")
        );
    }
    coverage.trim();
    Ok((shared.into_log(), coverage))
}

fn read_file(file: File, shared: &SharedLog, progress: &impl Progress) -> Coverage {
    match file.contents {
        Ok(contents) => {
            let budget = Budget::default();
            let reader = Reader {
                shared,
                budget: &budget,
            };
            reader.read(&file.name, budget.stored(contents, progress), 0)
        }
        Err(cause) => {
            let mut sink = Sink::new(shared, &file.name);
            sink.damage(None, cause.to_string());
            sink.finish()
        }
    }
}

/// Reads one stored file, and the members of the archives in it.
struct Reader<'a> {
    shared: &'a SharedLog,
    budget: &'a Budget,
}

impl Reader<'_> {
    /// Reads a file, or a member of an archive. `layers` counts the layers of packing around it.
    fn read(&self, name: &str, stream: Stream<'_>, layers: usize) -> Coverage {
        let mut sink = Sink::new(self.shared, name);
        let mut of_members = Coverage::default();
        let result = unpack::open(stream, layers, self.budget)
            .and_then(|opened| self.read_opened(name, opened, &mut sink, &mut of_members));
        if let Err(cause) = result {
            sink.damage(None, cause.to_string());
        } else if of_members.files > 0 {
            // An archive counts as the files in it.
            return of_members;
        }
        sink.finish().plus(of_members)
    }

    fn read_opened(
        &self,
        name: &str,
        opened: Opened<'_>,
        sink: &mut Sink<'_>,
        of_members: &mut Coverage,
    ) -> io::Result<()> {
        let mut read_member = |member: &str, stream: Stream<'_>| {
            let found = self.read(&format!("{name}: {member}"), stream, opened.layers);
            *of_members = mem::take(of_members).plus(found);
        };
        match opened.form {
            Form::Text => {
                split::read(opened.stream, sink);
                Ok(())
            }
            Form::Parquet => parquet::read(opened.stream, self.budget, sink),
            Form::Zip => archive::read_zip(opened.stream, self.budget, &mut read_member),
            Form::Tar => archive::read_tar(opened.stream, self.budget, &mut read_member),
        }
    }
}
