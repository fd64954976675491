//! `s3diode gc` and `s3diode doctor`: the commands about the machine and not about one run.

use clap::CommandFactory;
use s3diode_engine::{Check, Collected, Engine, Status};
use s3diode_types::text::count;
use s3diode_types::{Result, Size};
use serde::Serialize;

use crate::args::{Format, Gc};
use crate::output::{self, Text};
use crate::progress::Progress;

pub fn gc(arguments: &Gc) -> Result<u8> {
    let collected = Engine::from_env()?.collect(
        arguments.keep.0,
        arguments.keep_receipts.0,
        &*Progress::observer(true),
    )?;
    if arguments.report.format == Format::Json {
        return output::json("gc", collected).map(|()| 0);
    }
    let Collected {
        cache,
        receipts_removed,
        held_runs,
        held_bytes,
        live_runs,
        ..
    } = collected;
    let (objects, receipts) = (
        count(cache.objects, "cached object"),
        count(receipts_removed, "old receipt"),
    );
    let (held, live) = (count(held_runs, "held run"), count(live_runs, "live run"));
    let mut text = Text::default();
    text.line(format!(
        "removed {objects} ({}) and {receipts}",
        Size(cache.bytes)
    ));
    text.line(format!(
        "kept {} of cache, {held} ({}) and {live}",
        Size(cache.kept_bytes),
        Size(held_bytes)
    ));
    text.to_stdout().map(|()| 0)
}

pub async fn doctor(format: Format) -> Result<u8> {
    #[derive(Serialize)]
    struct Report<'a> {
        ok: bool,
        checks: &'a [Check],
    }
    let checks = Check::all().await;
    let ok = checks.iter().all(|check| check.status != Status::Failed);
    let mut text = Text::default();
    for Check {
        name,
        status,
        detail,
        help,
    } in &checks
    {
        let status = match status {
            Status::Ok => "ok",
            Status::Warning => "warning",
            Status::Failed => "FAILED",
        };
        text.line(format!("{status:8} {name:11} {detail}"));
        help.iter()
            .for_each(|help| text.line(format!("{:20} help: {help}", "")));
    }
    match format {
        Format::Json => output::json(
            "doctor",
            Report {
                ok,
                checks: &checks,
            },
        )?,
        Format::Text => text.to_stdout()?,
    }
    Ok(u8::from(!ok))
}

pub fn completions(shell: clap_complete::Shell) -> Result<u8> {
    let mut script = Vec::new();
    clap_complete::generate(
        shell,
        &mut crate::args::Arguments::command(),
        "s3diode",
        &mut script,
    );
    output::printed(std::io::Write::write_all(&mut std::io::stdout(), &script)).map(|()| 0)
}
