//! `s3diode runs`.

use std::io;
use std::path::PathBuf;
use std::str::FromStr;

use clap::{ArgGroup, Args, Subcommand, ValueEnum};
use s3diode_engine::{Engine, Reason, Receipt, Record, Release, State};
use s3diode_types::text::count;
use s3diode_types::{Error, LabelledDigest, Result, Size, Span};
use serde::Serialize;

use crate::args::{Format, Report};
use crate::output::{self, Text};
use crate::progress::Progress;
use crate::receipt_file::ReceiptFile;
use crate::signals::Signals;
use crate::summary::{self, Detail};
use crate::{NOT_RELEASED, OWN_ERROR, page};

/// How much of a command `runs list` shows.
const COMMAND_CHARS: usize = 40;

#[derive(Debug, Subcommand)]
pub enum Runs {
    /// List runs, oldest first
    #[command(after_help = "Example:\n  s3diode runs list --format json")]
    List(Report),
    /// Show a run's outputs, violations, warnings and denied requests
    #[command(after_help = "Example:\n  s3diode runs show last --format html > review.html")]
    Show {
        #[command(flatten)]
        chosen: Chosen,
        /// json is the receipt, and html one page with previews
        #[arg(long, value_enum, ignore_case = true, default_value = "text")]
        format: ShowFormat,
    },
    /// Print one object of a held run, or a file that a run left in its work folder
    #[command(after_help = "Example:\n  s3diode runs cat RUN s3://results/summary.csv")]
    Cat {
        #[command(flatten)]
        chosen: Chosen,
        /// An output's URL or a work file's path, as `runs show` lists it
        #[arg(value_name = "URL|PATH")]
        url: String,
    },
    /// Upload a held run; it is safe to repeat
    #[command(
        after_help = "Examples:\n  s3diode runs release RUN --expect DIGEST\n  s3diode runs release last --only 'charts/*.png'"
    )]
    Release(ReleaseFlags),
    /// Delete what held runs wrote; their receipts stay
    #[command(
        after_help = "Examples:\n  s3diode runs discard RUN\n  s3diode runs discard --older-than 7d\n  s3diode runs discard --state command-failed"
    )]
    Discard(DiscardFlags),
}

#[derive(Debug, Args)]
pub struct Chosen {
    /// Its id, the name of its conversation, or `last` for the run that started last
    run: String,
    /// Do nothing unless the outbox has this digest, which `runs show` prints
    #[arg(long, value_name = "DIGEST")]
    expect: Option<LabelledDigest>,
}

#[derive(Debug, Args)]
pub struct ReleaseFlags {
    #[command(flatten)]
    chosen: Chosen,
    /// Replace objects that have other contents
    #[arg(long)]
    overwrite: bool,
    /// Release beside other objects, even if the code looked for them and saw none
    #[arg(long)]
    add: bool,
    /// Release only the outputs and deletes whose names match, and keep the rest held
    #[arg(long, value_name = "GLOB")]
    only: Vec<String>,
    /// Release to the S3 endpoint that is set now, although the run started with another
    #[arg(long)]
    new_endpoint: bool,
    /// Write the receipt here as JSON, whatever the outcome
    #[arg(long, value_name = "FILE")]
    receipt: Option<PathBuf>,
    #[command(flatten)]
    report: Report,
}

#[derive(Debug, Args)]
#[command(group(ArgGroup::new("which").args(["run", "older_than", "state"]).required(true).multiple(true)))]
pub struct DiscardFlags {
    /// Its id, the name of its conversation, or `last` for the run that started last
    #[arg(conflicts_with_all = ["older_than", "state"])]
    run: Option<String>,
    /// Do nothing unless the outbox has this digest, which `runs show` prints
    #[arg(long, value_name = "DIGEST", conflicts_with_all = ["older_than", "state"])]
    expect: Option<LabelledDigest>,
    /// Discard every held run that has not changed for this long, such as 7d
    #[arg(long, value_name = "TIME")]
    older_than: Option<Span>,
    /// Discard every run that is `held`, or held for one reason, such as `closed` or `command-failed`
    #[arg(long, value_name = "STATE")]
    state: Option<HeldFor>,
    #[command(flatten)]
    report: Report,
}

/// `None` stands for any reason.
#[derive(Clone, Copy, Debug)]
struct HeldFor(Option<Reason>);

impl FromStr for HeldFor {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let word = text.trim().to_ascii_lowercase();
        if word == State::Held.as_str() {
            return Ok(Self(None));
        }
        let reason = serde_json::from_value(word.into()).map_err(|_| {
            Error::new("only held runs can be discarded, and this is no reason for holding one")
                .help("give `held`, or a receipt's reason, such as `closed`, `hold` or `command-failed`")
        })?;
        Ok(Self(Some(reason)))
    }
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum ShowFormat {
    Text,
    Json,
    Html,
}

impl Chosen {
    fn receipt(&self, engine: &Engine) -> Result<Receipt> {
        let receipt = engine.receipt(&engine.find(&self.run)?)?;
        receipt.expect(self.expect).map(|()| receipt)
    }
}

pub async fn perform(command: Runs) -> Result<u8> {
    let engine = Engine::from_env()?;
    match command {
        Runs::List(report) => {
            let (runs, errors) = engine.records()?;
            return list(&runs, &errors, report.format, "there are no runs");
        }
        Runs::Show { chosen, format } => match (chosen.receipt(&engine)?, format) {
            (receipt, ShowFormat::Text) => show(&receipt, Format::Text, Detail::Full)?,
            (receipt, ShowFormat::Json) => show(&receipt, Format::Json, Detail::Full)?,
            (receipt, ShowFormat::Html) => page::print(&engine, &receipt)?,
        },
        Runs::Cat { chosen, url } => {
            let contents = open(&engine, &chosen.receipt(&engine)?, &url)?;
            let mut contents = io::BufReader::with_capacity(256 << 10, contents);
            output::printed(
                io::copy(&mut contents, &mut s3diode_sandbox::standard_output()).map(drop),
            )?;
        }
        Runs::Discard(DiscardFlags {
            run: Some(run),
            expect,
            report,
            ..
        }) => {
            show(
                engine.discard(&engine.find(&run)?, expect)?.receipt(),
                report.format,
                Detail::Brief,
            )?;
        }
        Runs::Discard(flags) => return discard_many(&engine, &flags),
        Runs::Release(flags) => return release(&engine, flags).await,
    }
    Ok(0)
}

async fn release(engine: &Engine, flags: ReleaseFlags) -> Result<u8> {
    let ReleaseFlags {
        chosen,
        overwrite,
        add,
        only,
        new_endpoint,
        receipt,
        report,
    } = flags;
    let file = receipt
        .map(|path| ReceiptFile::open(&path, &[]))
        .transpose()?;
    let mut run = engine.take(&engine.find(&chosen.run)?)?;
    let signals = Signals::listen()?;
    let only = (!only.is_empty())
        .then(|| run.receipt().matching(&only))
        .transpose()?;
    let release = Release {
        overwrite,
        add,
        only,
        expect: chosen.expect,
        new_endpoint,
    };
    let released = engine
        .release(
            &mut run,
            &release,
            &Progress::observer(false),
            &signals.stop,
        )
        .await;
    file.map_or(Ok(()), |file| file.write(run.receipt()))?;
    let Err(error) = released else {
        if run.receipt().record.state == State::Discarded {
            name_newest_held_run(engine)?;
        }
        return show(run.receipt(), report.format, Detail::Brief).map(|()| 0);
    };
    if report.format == Format::Json {
        show(run.receipt(), Format::Json, Detail::Brief)?;
    }
    match &run.receipt().record {
        Record {
            state: State::Held,
            error: Some(noted),
            ..
        } if *noted == error => {
            summary::of(run.receipt(), Detail::Brief).to_stderr();
        }
        _ => output::error(&error),
    }
    Ok(signals.exit_code().unwrap_or(NOT_RELEASED))
}

/// `last` may be an empty run that came after the one that was meant.
fn name_newest_held_run(engine: &Engine) -> Result<()> {
    let (records, _) = engine.records()?;
    if let Some(held) = records.iter().rfind(|record| record.state == State::Held) {
        output::notice(&format!(
            "another run is still held: see `s3diode runs show {}`",
            held.run
        ));
    }
    Ok(())
}

fn discard_many(engine: &Engine, flags: &DiscardFlags) -> Result<u8> {
    let is_chosen = |record: &Record| {
        let age = record.age();
        let reason = flags.state.and_then(|HeldFor(reason)| reason);
        flags.older_than.is_none_or(|Span(least)| age >= least)
            && (reason.is_none() || record.reason == reason)
    };
    let (records, mut errors) = engine.records()?;
    let mut discarded = Vec::new();
    for record in records
        .iter()
        .filter(|record| record.state == State::Held && is_chosen(record))
    {
        // It is judged again under its lock, since its conversation may have gone on meanwhile.
        match engine.discard_if(&record.run, is_chosen) {
            Ok(run) => discarded.extend(run.map(|run| run.receipt().record.clone())),
            Err(error) => errors.push(error),
        }
    }
    list(
        &discarded,
        &errors,
        flags.report.format,
        "no held run matches, so none was discarded",
    )
}

/// An output by its URL or its destination, or a work file by its path.
fn open(engine: &Engine, receipt: &Receipt, name: &str) -> Result<Box<dyn io::Read>> {
    let run = &receipt.record.run;
    if let Some(file) = receipt
        .work_files
        .iter()
        .find(|file| file.path == name.trim_start_matches("./"))
    {
        return Ok(Box::new(engine.work_file(run, file)?));
    }
    let outputs = &receipt.outputs;
    let by_url = outputs
        .iter()
        .position(|output| output.url.to_string() == name);
    let index = by_url.or_else(|| {
        outputs
            .iter()
            .position(|output| output.destination.as_deref() == Some(name))
    });
    let Some(index) = index else {
        return Err(
            Error::new(format!("run {run} holds no {name}")).help(format!(
                "`s3diode runs show {run}` lists its outputs and work files"
            )),
        );
    };
    Ok(Box::new(
        engine.held(receipt)?.read(index, &outputs[index])?,
    ))
}

fn show(receipt: &Receipt, format: Format, detail: Detail) -> Result<()> {
    match format {
        Format::Json => output::json("receipt", receipt),
        Format::Text => summary::of(receipt, detail).to_stdout(),
    }
}

fn list(runs: &[Record], errors: &[Error], format: Format, if_none: &str) -> Result<u8> {
    #[derive(Serialize)]
    struct List<'a> {
        runs: &'a [Record],
    }
    match format {
        Format::Json => output::json("runs", List { runs })?,
        Format::Text if runs.is_empty() => output::notice(if_none),
        Format::Text => table(runs).to_stdout()?,
    }
    errors.iter().for_each(output::error);
    Ok(if errors.is_empty() { 0 } else { OWN_ERROR })
}

fn table(runs: &[Record]) -> Text {
    let (mut text, mut rows) = (Text::default(), Vec::new());
    let mut row = |cells: [&str; 6]| rows.push(cells.map(String::from).into());
    row(["RUN", "STATE", "EXIT", "OUTPUTS", "DENIED", "COMMAND"]);
    for Record {
        run,
        state,
        exit_code,
        outbox,
        denied_requests,
        command,
        conversation,
        ..
    } in runs
    {
        let mut command = conversation
            .as_ref()
            .map_or(command.join(" "), |name| format!("conversation {name}"));
        if let Some((at, _)) = command.char_indices().nth(COMMAND_CHARS) {
            command.replace_range(at.., "…");
        }
        let exit = exit_code.map_or("-".to_owned(), |code| code.to_string());
        let mut outputs = format!(
            "{}, {}",
            count(outbox.objects, "object"),
            Size(outbox.bytes)
        );
        if outbox.deletes > 0 {
            outputs += &format!(", {}", count(outbox.deletes, "delete"));
        }
        row([
            run.as_str(),
            state.as_str(),
            &exit,
            &outputs,
            &denied_requests.count.to_string(),
            &command,
        ]);
    }
    text.table(&rows);
    text
}
