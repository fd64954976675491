//! `s3diode explain`.

use std::time::Duration;

use clap::Args;
use s3diode_config::explain::{Explanation, Readable, Writable};
use s3diode_engine::Engine;
use s3diode_rules::{Content, Rule, Share};
use s3diode_types::text::count;
use s3diode_types::{Result, Size, Span};

use crate::args::{Format, Report};
use crate::output::{self, Text};
use crate::setup::Setup;

#[derive(Debug, Args)]
pub struct Explain {
    #[command(flatten)]
    pub report: Report,
    #[command(flatten)]
    pub setup: Setup,
}

pub fn explain(arguments: Explain) -> Result<u8> {
    let (config, lock) = arguments.setup.load()?;
    let explanation = Explanation::checked(Engine::from_env()?.home(), &config, lock)?;
    match arguments.report.format {
        Format::Json => output::json("explanation", &explanation)?,
        Format::Text => describe(&explanation).to_stdout()?,
    }
    Ok(0)
}

fn describe(run: &Explanation) -> Text {
    let mut text = Text::default();
    text.line("The code can read:");
    for Readable {
        url,
        from,
        include,
        locked_objects,
    } in &run.inputs
    {
        let only = if include.is_empty() {
            String::new()
        } else {
            format!(", only {}", include.join(" and "))
        };
        let when = locked_objects.map_or("when it starts".to_owned(), |objects| {
            format!("by the lock, {}", count(objects, "object"))
        });
        text.line(format!(
            "  {url}{}{only}, frozen {when}",
            elsewhere("from", url, from)
        ));
    }
    run.mounts
        .iter()
        .for_each(|path| text.line(format!("  {path}, mounted and not frozen")));
    run.variables
        .iter()
        .for_each(|name| text.line(format!("  the variable {name}")));
    text.line("  its standard input, the files that its command line names, its installation and the system's folders");
    text.line("");
    if run.outputs.is_empty() {
        text.line("It can write nothing to S3, so it can send 0 bits that way.");
    } else {
        writes(run, &mut text);
        text.line("");
        bits(run, &mut text);
    }
    text.line("");
    text.line("Not counted: standard output, standard error, the exit status and the receipt, which go to the caller.");
    text
}

fn elsewhere(word: &str, url: &str, real: &str) -> String {
    if url == real {
        String::new()
    } else {
        format!(" ({word} {real})")
    }
}

fn writes(run: &Explanation, text: &mut Text) {
    text.line(format!(
        "It can write up to {} and {} in all:",
        count(run.max_outbox_objects, "object"),
        Size(run.max_outbox_bytes)
    ));
    for Writable {
        url,
        to,
        update,
        overwrite,
        add,
        rights,
        allow,
    } in &run.outputs
    {
        let mut line = format!("  {url}{}", elsewhere("to", url, to));
        if *update {
            let may_replace = allow.is_empty() || allow.iter().any(Rule::may_replace);
            let may_delete = allow.is_empty() || allow.iter().any(Rule::may_delete);
            line += match (may_replace, may_delete) {
                (true, true) => ", where it can also replace and delete the frozen objects",
                (true, false) => ", where it can also replace the frozen objects",
                (false, true) => ", where it can also delete the frozen objects",
                (false, false) => ", beside the frozen objects",
            };
        }
        if *overwrite {
            line += ", replacing what is there";
        }
        if *add {
            line += ", even beside objects that it looked for and did not see";
        }
        text.line(line);
        allow
            .iter()
            .for_each(|rule| text.line(format!("    {}: {}", rule.name, rule.describe())));
        if allow.is_empty() {
            text.line(if url.ends_with('/') {
                "    any names, any bytes"
            } else {
                "    any bytes"
            });
        }
        if !rights.is_empty() {
            text.line(format!("    the host needs {}", rights.join(", ")));
        }
    }
    text.line(match run.hold {
        true => "That is held for review, and can leave only within these rules.",
        false => {
            "That leaves once the command has exited with 0, if all of it keeps to these rules."
        }
    });
}

fn bits(run: &Explanation, text: &mut Text) {
    let capacity = &run.capacity;
    let bytes = if capacity.bits >= 8192 {
        format!(" ({})", Size(capacity.bits.div_ceil(8)))
    } else {
        String::new()
    };
    text.line(format!(
        "In one run, any code can send at most {}{bytes} through S3:",
        count(capacity.bits, "bit")
    ));
    let span = |seconds| Span(Duration::from_secs(seconds));
    let (timeout, checks) = (
        span(run.timeout_seconds),
        span(run.check_seconds.next_multiple_of(60)),
    );
    let timing = match capacity.counts_exact_times {
        true => {
            "whether the release happens, and the exact time of each of its requests".to_owned()
        }
        false => format!(
            "whether the release happens, and in which second of the {timeout} timeout and up to {checks} of checks"
        ),
    };
    let mut rows = vec![(capacity.timing_bits, timing)];
    for (output, shares) in run.outputs.iter().zip(&capacity.shares) {
        for (
            index,
            Share {
                objects,
                name_bits_each,
                content_bits_each,
                delete_bits,
                bits,
            },
        ) in shares.iter().enumerate()
        {
            let name = output
                .allow
                .get(index)
                .map_or(&output.url, |rule| &rule.name);
            let contents = content_bits_each.map_or("its size".to_owned(), |bits| {
                format!("{} bits of contents", round(bits))
            });
            rows.push((
                bits - delete_bits,
                match *name_bits_each > 0.0 {
                    true => format!(
                        "{name}: up to {}, each with {} bits of name and {contents}",
                        count(*objects, "object"),
                        round(*name_bits_each)
                    ),
                    false => format!("{name}: whether it is there, and {contents}"),
                },
            ));
            if *delete_bits > 0.0 {
                rows.push((
                    *delete_bits,
                    format!("{name}: which objects are deleted, up to {objects}"),
                ));
            }
        }
    }
    let uncounted = format!(
        "the contents that no rule counts, which share the outbox's {}",
        Size(run.max_outbox_bytes)
    );
    rows.extend((capacity.uncounted_bits > 0.0).then_some((capacity.uncounted_bits, uncounted)));
    text.table(&Vec::from_iter(
        rows.into_iter()
            .map(|(bits, what)| vec![format!("  {}", round(bits)), what]),
    ));

    let shares = || capacity.shares.iter().flatten();
    let advice = [
        (
            capacity.uncounted_bits > 0.0,
            "Give every output rules, and each rule a max_size and a max_count, or a type that can be counted.",
        ),
        (
            capacity.uncounted_bits > 0.0
                && run
                    .outputs
                    .iter()
                    .flat_map(|output| &output.allow)
                    .any(|rule| {
                        matches!(rule.content, Content::Json { .. } | Content::Jsonl { .. })
                    }),
            "A schema can be counted once it has a type everywhere, additionalProperties: false, maxItems and maxLength.",
        ),
        (
            shares().any(|share| share.name_bits_each > 1000.0),
            "A * lets a name carry a kilobyte. Exact names, [0-9] and {a,b} carry far less.",
        ),
    ];
    text.list(
        "To narrow it",
        advice
            .into_iter()
            .filter(|(applies, _)| *applies)
            .map(|(_, advice)| advice),
    );
}

fn round(bits: f64) -> String {
    if bits < 100.0 {
        format!("{bits:.1}")
    } else {
        format!("{:.0}", bits.ceil())
    }
}
