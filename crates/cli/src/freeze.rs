//! `s3diode freeze`.

use s3diode_engine::{Engine, Inputs};
use s3diode_types::text::count;
use s3diode_types::{Context, Result, Size};
use serde::Serialize;

use crate::args::{Format, Freeze};
use crate::out_file::OutFile;
use crate::output::{self, Text};
use crate::progress::Progress;
use crate::signals::Signals;

pub async fn freeze(arguments: Freeze) -> Result<u8> {
    #[derive(Serialize)]
    struct Frozen {
        inputs: Inputs,
    }
    let path = &arguments.lock;
    let cannot = || format!("cannot write the lock {}", path.display());
    let (config, file) = (
        arguments.places.config(Some(path))?,
        OutFile::open(path).context(cannot)?,
    );
    file.refuse_other_than("lock").context(cannot)?;
    let signals = Signals::listen()?;
    let frozen = Engine::from_env()?
        .lock(&config, path, &Progress::observer(false), &signals.stop)
        .await;
    if let (Err(_), Some(code)) = (&frozen, signals.exit_code()) {
        return Ok(code);
    }
    let (lock, inputs) = frozen?;
    file.write(|out| lock.write(out)).context(cannot)?;
    if arguments.report.format == Format::Json {
        return output::json("freeze", Frozen { inputs }).map(|()| 0);
    }
    let (objects, size) = (count(inputs.objects, "object"), Size(inputs.bytes));
    let mut text = Text::default();
    text.line(format!(
        "s3diode: {} pins {objects}, {size}, {}",
        path.display(),
        inputs.digest.unwrap_or_default()
    ));
    text.to_stderr();
    Ok(0)
}
