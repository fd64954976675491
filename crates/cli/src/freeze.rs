//! `s3diode freeze`.

use std::path::PathBuf;

use clap::Args;
use s3diode_engine::{Engine, Inputs, freeze_for_lock};
use s3diode_types::text::count;
use s3diode_types::{Context, Result, Size};
use serde::Serialize;

use crate::args::{Format, Report};
use crate::out_file::OutFile;
use crate::output::{self, Text};
use crate::progress::Progress;
use crate::setup::Places;
use crate::signals::Signals;

#[derive(Debug, Args)]
pub struct Freeze {
    #[command(flatten)]
    pub places: Places,
    /// The lock to write
    #[arg(long, value_name = "FILE")]
    pub lock: PathBuf,
    #[command(flatten)]
    pub report: Report,
}

/// The body of the `freeze` document.
#[derive(Serialize)]
struct Frozen {
    inputs: Inputs,
}

pub fn freeze(flags: &Freeze) -> Result<u8> {
    let path = &flags.lock;
    let cannot = || format!("cannot write the lock {}", path.display());
    let config = flags.places.config(Some(path))?;
    let file = OutFile::open(path).context(cannot)?;
    file.refuse_other_than("lock").context(cannot)?;

    let signals = Signals::listen()?;
    let engine = Engine::from_env()?;
    let observer = Progress::observer(false);
    let frozen = freeze_for_lock(&engine, &config, path, &observer, &signals.stop);
    if frozen.is_err()
        && let Some(status) = signals.exit_code()
    {
        return Ok(status);
    }
    let (lock, inputs) = frozen?;
    file.write(|out| lock.write(out)).context(cannot)?;

    match flags.report.format {
        Format::Json => output::json("freeze", Frozen { inputs })?,
        Format::Text => {
            let mut text = Text::default();
            text.line(format!(
                "s3diode: {} pins {}, {}, {}",
                path.display(),
                count(inputs.objects, "object"),
                Size(inputs.bytes),
                inputs.digest.unwrap_or_default()
            ));
            text.to_stderr();
        }
    }
    Ok(0)
}
