//! The phrases that several parts of the audit put into a report.
//!
//! Some reasons for uncertainty only say that the inputs lack something, and the fix is then to add
//! it. They are all written here, beside the function that recognises them.

const UNKNOWN_VALUE_START: &str = "the value of";
const MISSING_INPUT_END: &str = "not in the inputs";

pub fn comma_separated(items: impl IntoIterator<Item: AsRef<str>>) -> String {
    let mut text = String::new();
    for (index, item) in items.into_iter().enumerate() {
        if index > 0 {
            text += ", ";
        }
        text += item.as_ref();
    }
    text
}

/// The reason for something that depends on a hole or a condition key called `name`.
pub fn unknown_value(name: &str) -> String {
    format!("{UNKNOWN_VALUE_START} {name} is not known")
}

/// The reason for something that depends on a managed policy whose document was not given.
pub fn missing_policy(arn: &str) -> String {
    format!("the policy {arn} is {MISSING_INPUT_END}")
}

/// The reason for something that depends on a role whose definition was not given.
pub fn missing_role(arn: &str) -> String {
    format!("the policies of {arn} are {MISSING_INPUT_END}")
}

/// Whether a reason was made by [`unknown_value`], [`missing_policy`] or [`missing_role`].
pub fn is_about_missing_input(reason: &str) -> bool {
    reason.starts_with(UNKNOWN_VALUE_START) || reason.ends_with(MISSING_INPUT_END)
}
