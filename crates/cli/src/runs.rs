//! `s3diode runs`.

use std::io;
use std::path::PathBuf;
use std::str::FromStr;

use clap::{ArgGroup, Args, Subcommand, ValueEnum};
use s3diode_engine::{Engine, Reason, Receipt, Record, Review, Runs, Selection, State};
use s3diode_types::text::count;
use s3diode_types::{Error, LabelledDigest, Result, Size, Span, stdio};
use serde::Serialize;

use crate::args::{Format, Report};
use crate::exit::{NOT_RELEASED, OWN_ERROR};
use crate::output::{self, Text};
use crate::page;
use crate::progress::Progress;
use crate::receipt_file::ReceiptFile;
use crate::signals::Signals;
use crate::summary::{self, Detail};

/// How much of a command `runs list` shows.
const COMMAND_CHARS: usize = 40;

#[derive(Debug, Subcommand)]
pub enum RunsCommand {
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
    /// Release although the run's budget has no room; the receipt records that
    #[arg(long, requires = "expect")]
    over_budget: bool,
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
            Error::invalid("only held runs can be discarded, and this is no reason for holding one")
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
    fn receipt(&self, runs: Runs<'_>) -> Result<Receipt> {
        let receipt = runs.receipt(&runs.find(&self.run)?)?;
        receipt.expect(self.expect)?;
        Ok(receipt)
    }
}

impl DiscardFlags {
    /// Whether `--older-than` and `--state` choose this held run.
    fn chooses(&self, record: &Record) -> bool {
        if let Some(Span(least)) = self.older_than
            && record.age() < least
        {
            return false;
        }
        match self.state {
            Some(HeldFor(Some(reason))) => record.reason() == Some(reason),
            Some(HeldFor(None)) | None => true,
        }
    }
}

pub fn perform(command: RunsCommand) -> Result<u8> {
    let engine = Engine::from_env()?;
    let notices = Progress::observer(true);
    let runs = Runs::of(&engine).observed_by(&*notices);
    match command {
        RunsCommand::List(report) => {
            let records = runs.records()?;
            list(
                &records.readable,
                &records.unreadable,
                report.format,
                "there are no runs",
            )
        }
        RunsCommand::Show { chosen, format } => {
            let receipt = chosen.receipt(runs)?;
            match format {
                ShowFormat::Text => show(&receipt, Format::Text, Detail::Full)?,
                ShowFormat::Json => show(&receipt, Format::Json, Detail::Full)?,
                ShowFormat::Html => page::print(&engine, &receipt)?,
            }
            Ok(0)
        }
        RunsCommand::Cat { chosen, url } => {
            let contents = open(runs, &chosen.receipt(runs)?, &url)?;
            let mut contents = io::BufReader::with_capacity(256 << 10, contents);
            let copied = io::copy(&mut contents, &mut stdio::standard_output());
            output::printed(copied.map(drop))?;
            Ok(0)
        }
        RunsCommand::Discard(flags) => match &flags.run {
            Some(run) => {
                let receipt = runs.discard(&runs.find(run)?, flags.expect)?;
                show(&receipt, flags.report.format, Detail::Brief)?;
                Ok(0)
            }
            None => discard_many(runs, &flags),
        },
        RunsCommand::Release(flags) => release(runs, &flags),
    }
}

fn release(runs: Runs<'_>, flags: &ReleaseFlags) -> Result<u8> {
    let file = ReceiptFile::open(flags.receipt.as_deref(), &[])?;
    #[expect(
        clippy::disallowed_methods,
        reason = "`s3diode runs release` is the operator's command"
    )]
    let taken = runs.take(&runs.find(&flags.chosen.run)?)?;
    let signals = Signals::listen()?;
    let mut review = Review {
        overwrite: flags.overwrite,
        add: flags.add,
        only: None,
        expect: flags.chosen.expect,
        new_endpoint: flags.new_endpoint,
        over_budget: flags.over_budget,
    };
    if !flags.only.is_empty() {
        review.only = Some(Selection::matching(taken.receipt(), &flags.only)?);
    }
    let format = flags.report.format;
    match taken.release(review, &Progress::observer(false), &signals.stop) {
        Ok(released) => {
            file.write(&released.receipt)?;
            if released.receipt.record.state() == State::Discarded {
                name_newest_held_run(runs)?;
            }
            show(&released.receipt, format, Detail::Brief)?;
            Ok(0)
        }
        Err(failed) => {
            file.write(&failed.receipt)?;
            report_failed_release(&failed.receipt, &failed.error, format)?;
            Ok(signals.exit_code().unwrap_or(NOT_RELEASED))
        }
    }
}

fn report_failed_release(receipt: &Receipt, error: &Error, format: Format) -> Result<()> {
    if format == Format::Json {
        show(receipt, Format::Json, Detail::Brief)?;
    }
    // The summary of a held run ends with its error, and says what has left.
    if receipt.record.state() == State::Held && receipt.record.error() == Some(error) {
        summary::of(receipt, Detail::Brief).to_stderr();
    } else {
        output::error(error);
    }
    Ok(())
}

/// `last` may be an empty run that came after the one that the user meant.
fn name_newest_held_run(runs: Runs<'_>) -> Result<()> {
    let records = runs.records()?.readable;
    if let Some(held) = records.iter().rfind(|record| record.state() == State::Held) {
        output::notice(&format!(
            "another run is still held: see `s3diode runs show {}`",
            held.run
        ));
    }
    Ok(())
}

fn discard_many(runs: Runs<'_>, flags: &DiscardFlags) -> Result<u8> {
    let discarded = runs.discard_all(|record| flags.chooses(record))?;
    let if_none = "no held run matches, so none was discarded";
    list(
        &discarded.readable,
        &discarded.unreadable,
        flags.report.format,
        if_none,
    )
}

/// Opens a work file by its path, or an output by its URL or its destination.
fn open(runs: Runs<'_>, receipt: &Receipt, name: &str) -> Result<Box<dyn io::Read>> {
    let run = &receipt.record.run;
    let path = name.trim_start_matches("./");
    if let Some(file) = receipt.work_files.iter().find(|file| file.path == path) {
        return Ok(Box::new(runs.work_file(run, file)?));
    }
    let outputs = || receipt.outputs.iter().enumerate();
    let by_url = outputs().find(|(_, output)| output.url.to_string() == name);
    let by_destination = outputs().find(|(_, output)| output.destination.as_deref() == Some(name));
    let Some((index, output)) = by_url.or(by_destination) else {
        let help = format!("`s3diode runs show {run}` lists its outputs and work files");
        return Err(Error::not_found(format!("run {run} holds no {name}")).help(help));
    };
    Ok(Box::new(runs.outputs(receipt)?.read(index, output)?))
}

fn show(receipt: &Receipt, format: Format, detail: Detail) -> Result<()> {
    match format {
        Format::Json => output::json("receipt", receipt),
        Format::Text => summary::of(receipt, detail).to_stdout(),
    }
}

/// Prints the runs and then the errors, and returns the exit status.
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
    for error in errors {
        output::error(error);
    }
    Ok(if errors.is_empty() { 0 } else { OWN_ERROR })
}

fn table(runs: &[Record]) -> Text {
    let headings = ["RUN", "STATE", "EXIT", "OUTPUTS", "DENIED", "COMMAND"];
    let mut rows = vec![headings.map(String::from).to_vec()];
    rows.extend(runs.iter().map(row));
    let mut text = Text::default();
    text.table(&rows);
    text
}

fn row(record: &Record) -> Vec<String> {
    let exit = match record.exit_code {
        Some(code) => code.to_string(),
        None => "-".to_owned(),
    };
    let outbox = &record.outbox;
    let mut outputs = format!(
        "{}, {}",
        count(outbox.objects, "object"),
        Size(outbox.bytes)
    );
    if outbox.deletes > 0 {
        outputs += &format!(", {}", count(outbox.deletes, "delete"));
    }
    let mut command = match &record.conversation {
        Some(name) => format!("conversation {name}"),
        None => record.command.join(" "),
    };
    if let Some((end, _)) = command.char_indices().nth(COMMAND_CHARS) {
        command.replace_range(end.., "…");
    }
    vec![
        record.run.to_string(),
        record.state().as_str().to_owned(),
        exit,
        outputs,
        record.denied_requests.count.to_string(),
        command,
    ]
}
