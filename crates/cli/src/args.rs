//! The flags and values that several commands share.

use std::str::FromStr;

use clap::{Args, ValueEnum};
use s3diode_types::{Error, Result};

/// Parses a limit. In other programs a zero often means "no limit", so a zero is refused here.
pub fn positive<T: FromStr<Err = Error> + PartialEq>(text: &str) -> Result<T> {
    let value: T = text.parse()?;
    if value == "0".parse()? {
        return Err(Error::invalid("a limit cannot be zero").help("to lift it, give a large value"));
    }
    Ok(value)
}

#[derive(Debug, Args)]
pub struct Report {
    /// How to print the result
    #[arg(long, value_enum, ignore_case = true, default_value_t)]
    pub format: Format,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
}
