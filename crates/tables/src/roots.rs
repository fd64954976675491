//! From a path in a table's metadata to a name below the table's place.

use std::path::Path;

use s3diode_types::{Error, Result};

use crate::selection::Query;

/// Hadoop's file systems have their own schemes for S3.
const S3_SCHEMES: [&str; 3] = ["s3://", "s3a://", "s3n://"];
/// What can stand before the absolute path of a local file.
const FILE_SCHEMES: [&str; 3] = ["", "file:", "file://"];

/// The ways in which metadata can spell the table's place. Each ends with a slash.
#[derive(Clone, Debug)]
pub struct Roots(Vec<String>);

impl Roots {
    pub fn of(query: &Query) -> Self {
        let mut roots = Vec::new();
        for place in [&query.location, &query.url] {
            match place.strip_prefix("s3://") {
                Some(path) => roots.extend(S3_SCHEMES.map(|scheme| format!("{scheme}{path}"))),
                None => roots.extend(FILE_SCHEMES.map(|scheme| format!("{scheme}{place}"))),
            }
        }
        Self(roots)
    }

    /// A local Iceberg table can have a relative `location`. That is a spelling of the place if the
    /// place's path ends with it.
    pub fn add_if_relative(&mut self, query: &Query, location: &str) {
        let is_folder = query.location.starts_with('/');
        let relative = location
            .trim_start_matches("file://")
            .trim_start_matches("./");
        if is_folder
            && Path::new(relative).is_relative()
            && Path::new(&query.location).ends_with(relative)
        {
            self.0.push(format!("{location}/"));
        }
    }

    /// The name of the object that has this full URL or path.
    pub fn name_of<'p>(&self, path: &'p str) -> Result<&'p str> {
        for root in &self.0 {
            if let Some(name) = path.strip_prefix(root)
                && !goes_up(name)
            {
                return Ok(name);
            }
        }
        Err(outside(path))
    }
}

pub fn goes_up(name: &str) -> bool {
    name.split('/').any(|part| part == "..")
}

pub fn outside(path: &str) -> Error {
    Error::invalid(format!("its metadata names the file {path:?}, which is outside the place")).help(
        "freeze each place that holds the table's files with --in; if the table was copied, give it its \
         first URL with PLACE::s3://bucket/prefix/",
    )
}
