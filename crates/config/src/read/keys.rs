//! The tables of the operator's file and their keys. A request may have only those in `allow_list`.

/// One kind of table.
pub struct TableKind {
    /// What a message calls the table.
    pub name: &'static str,
    pub keys: &'static [&'static str],
}

pub const TOP: TableKind = TableKind {
    name: "the top of the file",
    keys: &[
        "version",
        "hold",
        "release_on_close",
        "isolation",
        "image",
        "project",
        "packages",
        "scratch",
        "stage",
        "mounts",
        "env",
        "conversations",
        "limits",
        "budget",
        "input",
        "output",
        "update",
    ],
};
pub const LIMITS: TableKind = TableKind {
    name: "[limits]",
    keys: &[
        "timeout",
        "max_outbox_size",
        "max_outbox_objects",
        "max_work_size",
        "max_connections",
        "max_processes",
        "max_memory",
        "max_in_files",
    ],
};
pub const INPUT: TableKind = TableKind {
    name: "[[input]]",
    keys: &[
        "from",
        "as",
        "include",
        "exclude",
        "table",
        "table_version",
        "profile",
        "region",
        "endpoint",
        "expected_owner",
        "no_sign_request",
        "requester_pays",
        "addressing_style",
    ],
};
pub const OUTPUT: TableKind = TableKind {
    name: "[[output]]",
    keys: &[
        "to",
        "as",
        "overwrite",
        "add",
        "hold_on",
        "allow",
        "profile",
        "region",
        "endpoint",
        "expected_owner",
        "kms_key",
        "requester_pays",
        "addressing_style",
    ],
};
pub const OUTPUT_RULE: TableKind = TableKind {
    name: "[[output.allow]]",
    keys: &[
        "name",
        "max_size",
        "max_count",
        "format",
        "hold_on",
        "schema",
        "columns",
        "max_rows",
        "max_width",
        "max_height",
    ],
};
pub const COLUMN: TableKind = TableKind {
    name: "a column",
    keys: &[
        "name",
        "type",
        "nullable",
        "min",
        "max",
        "decimals",
        "max_length",
        "formulas",
        "values",
    ],
};
pub const UPDATE: TableKind = TableKind {
    name: "[[update]]",
    keys: &[
        "to",
        "as",
        "overwrite",
        "add",
        "replace",
        "delete",
        "hold_on",
        "allow",
        "profile",
        "region",
        "endpoint",
        "expected_owner",
        "kms_key",
        "requester_pays",
        "addressing_style",
    ],
};
pub const UPDATE_RULE: TableKind = TableKind {
    name: "[[update.allow]]",
    keys: &[
        "name",
        "max_size",
        "max_count",
        "format",
        "hold_on",
        "schema",
        "columns",
        "max_rows",
        "max_width",
        "max_height",
        "replace",
        "delete",
    ],
};

pub const STAGE: TableKind = TableKind {
    name: "[stage]",
    keys: &[
        "to",
        "profile",
        "region",
        "endpoint",
        "expected_owner",
        "kms_key",
        "addressing_style",
    ],
};

pub const BUDGET: TableKind = TableKind {
    name: "[budget]",
    keys: &["name", "bits", "period"],
};

pub const CONVERSATIONS: TableKind = TableKind {
    name: "[conversations]",
    keys: &[
        "python",
        "idle_timeout",
        "lifetime",
        "share_freeze",
        "max_open",
        "reserve_memory",
    ],
};

pub const ALL_TABLES: [&TableKind; 11] = [
    &TOP,
    &LIMITS,
    &INPUT,
    &OUTPUT,
    &OUTPUT_RULE,
    &COLUMN,
    &UPDATE,
    &UPDATE_RULE,
    &STAGE,
    &BUDGET,
    &CONVERSATIONS,
];

/// The first kind of table that takes `key`.
pub fn table_with(key: &str) -> Option<&'static TableKind> {
    ALL_TABLES.into_iter().find(|kind| kind.keys.contains(&key))
}

/// Spells a key as the tables do: `Max-Size` becomes `max_size`.
pub fn normalized(typed: &str) -> String {
    typed.to_lowercase().replace('-', "_")
}

/// The help for a word that is not among the choices.
pub fn suggest(typed: &str, choices: &[&str]) -> String {
    match likely_choice(typed, choices) {
        Some(choice) => format!("did you mean \"{choice}\"?"),
        None => format!("use one of: {}", choices.join(", ")),
    }
}

fn likely_choice<'a>(typed: &str, choices: &[&'a str]) -> Option<&'a str> {
    // The time to compute a distance grows with the length of the word.
    let start = &typed[..typed.floor_char_boundary(80)];
    let (distance, closest) = choices
        .iter()
        .map(|choice| (strsim::damerau_levenshtein(start, choice), *choice))
        .min()?;
    if distance <= 1 + closest.len() / 5 {
        return Some(closest);
    }
    if typed.len() <= 3 {
        return None;
    }
    choices
        .iter()
        .copied()
        .find(|choice| choice.contains(typed) || typed.starts_with(choice))
}
