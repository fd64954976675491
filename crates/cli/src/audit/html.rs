//! An audit's report as one HTML page. The template escapes every value, and the page may run and
//! load nothing.

use std::io::{self, Write};

use askama::Template;
use s3diode_types::Result;
use s3diode_types::text::inert;

use super::view::View;
use crate::output;

#[derive(Template)]
#[template(path = "audit.html")]
struct Page<'a> {
    view: &'a View,
}

pub fn print(view: &View) -> Result<()> {
    let mut out = io::BufWriter::new(io::stdout().lock());
    output::printed(
        Page { view }
            .write_into(&mut out)
            .and_then(|()| out.flush()),
    )
}
