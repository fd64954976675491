//! `s3diode explain`: says what a run could read, write and send, without running anything.

use std::time::Duration;

use clap::Args;
use s3diode_config::explain::{Explanation, Readable, Writable};
use s3diode_engine::{Amount, BudgetForecast, Engine, StageForecast, StagePolicy, StagedObjects};
use s3diode_rules::{Content, Rule, Share};
use s3diode_types::text::count;
use s3diode_types::{Result, Size, Span};
use serde::Serialize;

use crate::args::{Format, Report};
use crate::budget::describe_forecast;
use crate::output::{self, Text};
use crate::progress::Progress;
use crate::setup::Setup;

#[derive(Debug, Args)]
pub struct Explain {
    #[command(flatten)]
    pub report: Report,
    #[command(flatten)]
    pub setup: Setup,
}

/// The body of the `explanation` document.
#[derive(Serialize)]
struct Explained {
    #[serde(flatten)]
    run: Explanation,
    #[serde(skip_serializing_if = "Option::is_none")]
    stage: Option<StageForecast>,
    #[serde(skip_serializing_if = "Option::is_none")]
    budget: Option<BudgetForecast>,
}

/// From this many bits on, which is 1 KiB, a capacity is also given in bytes.
const MIN_BITS_SHOWN_AS_BYTES: u64 = 8192;
/// A rule whose names can each carry more bits than this gets advice on narrower names.
const MANY_NAME_BITS: f64 = 1000.0;

pub fn explain(arguments: Explain) -> Result<u8> {
    let (config, lock) = arguments.setup.load()?;
    let engine = Engine::from_env()?;
    let run = Explanation::checked(engine.home(), &config, lock.clone())?;
    let stage = StageForecast::of(&engine, &config, lock, &*Progress::observer(true))?;
    let budget = BudgetForecast::of(engine.home(), &config, &run);
    let explanation = Explained { run, stage, budget };
    match arguments.report.format {
        Format::Json => output::json("explanation", &explanation)?,
        Format::Text => describe(&explanation).to_stdout()?,
    }
    Ok(0)
}

fn describe(Explained { run, stage, budget }: &Explained) -> Text {
    let mut text = Text::default();
    describe_reads(run, &mut text);
    text.line("");
    if let Some(stage) = stage {
        describe_stage(stage, &mut text);
        text.line("");
    }
    if run.outputs.is_empty() {
        text.line("It can write nothing to S3, so it can send 0 bits that way.");
    } else {
        describe_writes(run, &mut text);
        text.line("");
        describe_capacity(run, stage.is_some(), &mut text);
        text.list("To narrow it", advice(run));
        if let Some(budget) = budget {
            text.line("");
            describe_forecast(budget, &mut text);
        }
    }
    text.line("");
    text.line(
        "Not counted: standard output, standard error, the exit status and the receipt, \
         which go to the caller.",
    );
    if stage.is_some() {
        text.line(
            "Nor is what the code reads from the stage, and when, which shows in the stage's logs.",
        );
    }
    text
}

fn describe_stage(stage: &StageForecast, text: &mut Text) {
    let url = &stage.url;
    if let Some(error) = &stage.error {
        text.line(format!("What it would copy to the stage {url} is unknown:"));
        text.line(format!("  {}", error.message));
        if let Some(help) = &error.help {
            text.line(format!("  help: {help}"));
        }
    }
    if let Some(objects) = &stage.objects {
        text.line(format!("A freeze would now use the stage {url} like this:"));
        describe_staged_objects(objects, text);
    }
    match stage.policy {
        Some(StagePolicy::Private) => text.line("  its bucket's policy lets in no other account"),
        Some(StagePolicy::None) => text.line("  its bucket has no policy"),
        Some(StagePolicy::Unknown) => text.line("  whether it is private is unknown"),
        None => {}
    }
}

fn describe_staged_objects(objects: &StagedObjects, text: &mut Text) {
    let shown = |amount: &Amount| {
        format!(
            "{} ({})",
            count(amount.objects, "object"),
            Size(amount.bytes)
        )
    };
    text.line(format!("  to copy: {}", shown(&objects.to_copy)));
    text.line(format!(
        "  already there: {}",
        shown(&objects.already_there)
    ));
    if objects.not_staged.objects > 0 {
        text.line(format!(
            "  not staged, and kept in the cache: {}",
            shown(&objects.not_staged)
        ));
    }
    let relayed = &objects.through_host;
    let perhaps_relayed = &objects.perhaps_through_host;
    if relayed.objects > 0 {
        text.line(format!(
            "  through this host, from another server: {}",
            shown(relayed)
        ));
    }
    if perhaps_relayed.objects > 0 {
        text.line(format!(
            "  through this host only if the server cannot make a copy conditional: {}",
            shown(perhaps_relayed)
        ));
    }
    if objects.to_copy.objects > 0 && relayed.objects + perhaps_relayed.objects == 0 {
        text.line("  S3 makes the copies, so no byte passes through this host");
    }
}

fn describe_reads(run: &Explanation, text: &mut Text) {
    text.line("The code can read:");
    for input in &run.inputs {
        text.line(input_line(input));
    }
    if let Some(path) = &run.project {
        text.line(format!(
            "  the project {path}, copied when it starts, without secrets and ignored files"
        ));
    }
    if let Some(path) = &run.packages {
        text.line(format!("  the packages in {path}, mounted and not frozen"));
    }
    for path in &run.mounts {
        text.line(format!("  {path}, mounted and not frozen"));
    }
    for name in &run.variables {
        text.line(format!("  the variable {name}"));
    }
    if let Some(image) = &run.image {
        text.line(format!(
            "  the image {image}, in place of the host's system folders"
        ));
        text.line("  its standard input, and the files that its command line names");
        return;
    }
    text.line(
        "  its standard input, the files that its command line names, its installation and \
         the system's folders",
    );
}

fn input_line(input: &Readable) -> String {
    let mut line = format!("  {}", input.url);
    if input.from != input.url {
        line += &format!(" (from {})", input.from);
    }
    if !input.include.is_empty() {
        line += &format!(", only {}", input.include.join(" and "));
    }
    if !input.exclude.is_empty() {
        line += &format!(", without {}", input.exclude.join(" and "));
    }
    if let Some(version) = &input.table {
        line += &format!(", only {}", version.describe());
    }
    match input.locked_objects {
        Some(objects) => line += &format!(", frozen by the lock, {}", count(objects, "object")),
        None => line += ", frozen when it starts",
    }
    line
}

fn describe_writes(run: &Explanation, text: &mut Text) {
    let objects = count(run.max_outbox_objects, "object");
    let size = Size(run.max_outbox_bytes);
    text.line(format!("It can write up to {objects} and {size} in all:"));
    for output in &run.outputs {
        describe_output(output, text);
    }
    if run.hold {
        text.line("That is held for review, and can leave only within these rules.");
    } else {
        text.line(
            "That leaves once the command has exited with 0, if all of it keeps to these rules.",
        );
    }
}

/// Adds a line for the place, and below it the place's rules and the rights that the host needs.
fn describe_output(output: &Writable, text: &mut Text) {
    text.line(output_line(output));
    for rule in &output.allow {
        text.line(format!("    {}: {}", rule.name, rule.describe()));
    }
    if output.allow.is_empty() {
        let is_prefix = output.url.ends_with('/');
        if is_prefix {
            text.line("    any names, any bytes");
        } else {
            text.line("    any bytes");
        }
    }
    if !output.rights.is_empty() {
        text.line(format!("    the host needs {}", output.rights.join(", ")));
    }
}

fn output_line(output: &Writable) -> String {
    let mut line = format!("  {}", output.url);
    if output.to != output.url {
        line += &format!(" (to {})", output.to);
    }
    if output.update {
        line += update_clause(&output.allow);
    }
    if output.overwrite {
        line += ", replacing what is there";
    }
    if output.add {
        line += ", even beside objects that it looked for and did not see";
    }
    line
}

/// What the code may do to the frozen objects of an updated place. Without rules it may do anything.
fn update_clause(rules: &[Rule]) -> &'static str {
    let may_replace = rules.is_empty() || rules.iter().any(Rule::may_replace);
    let may_delete = rules.is_empty() || rules.iter().any(Rule::may_delete);
    match (may_replace, may_delete) {
        (true, true) => ", where it can also replace and delete the frozen objects",
        (true, false) => ", where it can also replace the frozen objects",
        (false, true) => ", where it can also delete the frozen objects",
        (false, false) => ", beside the frozen objects",
    }
}

/// Adds the most bits that a run can send, and a table of what carries them.
fn describe_capacity(run: &Explanation, has_stage: bool, text: &mut Text) {
    let capacity = &run.capacity;
    let mut total = count(capacity.bits, "bit");
    if capacity.bits >= MIN_BITS_SHOWN_AS_BYTES {
        total += &format!(" ({})", Size(capacity.bits.div_ceil(8)));
    }
    let way = if has_stage { "its outputs" } else { "S3" };
    text.line(format!(
        "In one run, any code can send at most {total} through {way}:"
    ));

    let mut rows = vec![timing_row(run)];
    for (output, shares) in run.outputs.iter().zip(&capacity.shares) {
        for (index, share) in shares.iter().enumerate() {
            // Each rule has a share. An output without rules has a single share of its own.
            let name = match output.allow.get(index) {
                Some(rule) => &rule.name,
                None => &output.url,
            };
            rows.push(writes_row(name, share));
            if share.delete_bits > 0.0 {
                rows.push(deletes_row(name, share));
            }
        }
    }
    if capacity.uncounted_bits > 0.0 {
        let size = Size(run.max_outbox_bytes);
        let carrier = format!("the contents that no rule counts, which share the outbox's {size}");
        rows.push(row(capacity.uncounted_bits, carrier));
    }
    text.table(&rows);
}

fn timing_row(run: &Explanation) -> Vec<String> {
    let when = if run.capacity.counts_exact_times {
        "the exact time of each of its requests".to_owned()
    } else {
        let timeout = Span(Duration::from_secs(run.timeout_seconds));
        // The time for the checks is rounded up to whole minutes.
        let checks = Span(Duration::from_secs(run.check_seconds.next_multiple_of(60)));
        format!("in which second of the {timeout} timeout and up to {checks} of checks")
    };
    let carrier = format!("whether the release happens, and {when}");
    row(run.capacity.timing_bits, carrier)
}

fn writes_row(name: &str, share: &Share) -> Vec<String> {
    let contents = match share.content_bits_each {
        Some(bits) => format!("{} bits of contents", round(bits)),
        None => "its size".to_owned(),
    };
    let carrier = if share.name_bits_each > 0.0 {
        let objects = count(share.objects, "object");
        let name_bits = round(share.name_bits_each);
        format!("{name}: up to {objects}, each with {name_bits} bits of name and {contents}")
    } else {
        format!("{name}: whether it is there, and {contents}")
    };
    row(share.bits - share.delete_bits, carrier)
}

fn deletes_row(name: &str, share: &Share) -> Vec<String> {
    let carrier = format!("{name}: which objects are deleted, up to {}", share.objects);
    row(share.delete_bits, carrier)
}

/// A row of the capacity's table: a number of bits, and what carries them.
fn row(bits: f64, carrier: String) -> Vec<String> {
    vec![format!("  {}", round(bits)), carrier]
}

/// The changes to the rules that would lower the capacity most.
fn advice(run: &Explanation) -> Vec<&'static str> {
    let mut advice = Vec::new();
    if run.capacity.uncounted_bits > 0.0 {
        advice.push(
            "Give every output rules, and each rule a max_size and a max_count, or a type that \
             can be counted.",
        );
        let mut rules = run.outputs.iter().flat_map(|output| &output.allow);
        if rules.any(is_for_json) {
            advice.push(
                "A schema can be counted once it has a type everywhere, \
                 additionalProperties: false, maxItems and maxLength.",
            );
        }
    }
    let mut shares = run.capacity.shares.iter().flatten();
    if shares.any(|share| share.name_bits_each > MANY_NAME_BITS) {
        advice
            .push("A * lets a name carry a kilobyte. Exact names, [0-9] and {a,b} carry far less.");
    }
    advice
}

fn is_for_json(rule: &Rule) -> bool {
    matches!(rule.content, Content::Json { .. } | Content::Jsonl { .. })
}

/// A small number of bits gets one decimal, and a large number is rounded up to whole bits.
fn round(bits: f64) -> String {
    if bits < 100.0 {
        format!("{bits:.1}")
    } else {
        format!("{:.0}", bits.ceil())
    }
}
