//! The limit on a run's globs, which take far more memory compiled than as text.

use s3diode_types::{Error, Result, Size};

use crate::config::{Config, InputSpec};

/// A short glob takes about 10 KiB once it is compiled.
const MAX_GLOBS: usize = 5000;
/// Each byte of a long glob takes about 500 bytes once the glob is compiled.
const MAX_GLOB_BYTES: usize = 128 << 10;

/// The one name that `pattern` matches, or `None` if the pattern has to be compiled as a glob.
pub fn exact_name(pattern: &str) -> Option<&str> {
    let has_wildcards = pattern.contains(['*', '?', '[', ']', '{', '}', '\\']);
    let is_folder = pattern.ends_with('/');
    if has_wildcards || is_folder {
        return None;
    }
    Some(pattern.trim_start_matches("./"))
}

/// Refuses a run whose inputs and rules together have too many globs. Exact names do not count.
pub fn check_limits(inputs: &[InputSpec], config: &Config) -> Result<()> {
    let mut patterns = Vec::new();
    for input in inputs {
        patterns.extend(&input.include);
        patterns.extend(&input.exclude);
        patterns.extend(&input.shared_exclude);
    }
    for output in config.outputs.iter().chain(&config.updates) {
        for rule in &output.rules {
            patterns.push(&rule.name);
        }
    }
    check_size(patterns)
}

/// Refuses a list of globs that is over the limits.
pub fn check_size(mut patterns: Vec<&String>) -> Result<()> {
    patterns.retain(|pattern| exact_name(pattern).is_none());

    let help = "use fewer and wider globs, or exact names, which do not count";
    let count = patterns.len();
    if count > MAX_GLOBS {
        let message =
            format!("the inputs and rules have {count} globs, and the limit is {MAX_GLOBS}");
        return Err(Error::limit(message).help(help));
    }
    let bytes: usize = patterns.iter().map(|pattern| pattern.len()).sum();
    if bytes > MAX_GLOB_BYTES {
        let most = Size(MAX_GLOB_BYTES as u64);
        let message = format!("the globs of the inputs and rules are over {most} long in total");
        return Err(Error::limit(message).help(help));
    }
    Ok(())
}
