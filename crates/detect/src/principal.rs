//! How logs name principals and accounts.

/// The principal of an unsigned request.
pub const ANONYMOUS: &str = "anonymous";

/// What CloudTrail writes for an owner's account when another account refuses a request.
pub const HIDDEN_ACCOUNT: &str = "HIDDEN_DUE_TO_SECURITY_REASONS";

/// Whether the text is a canonical user id, which is how access logs name an account.
pub fn is_canonical_id(text: &str) -> bool {
    text.len() == 64 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// A principal's account id or canonical user id. It is empty for a service and for unsigned
/// requests.
pub fn account_of(principal: &str) -> &str {
    if is_canonical_id(principal) {
        principal
    } else {
        principal.split(':').nth(4).unwrap_or_default()
    }
}

/// The ARN of a session's role, without the role's path. `None` if the principal is not a session.
pub fn role_of(session: &str) -> Option<String> {
    let (start, rest) = session.split_once(":assumed-role/")?;
    let start = start.replace(":sts:", ":iam:");
    let name = rest.split('/').next()?;
    Some(format!("{start}:role/{name}"))
}

/// A session's role, or else the principal itself.
pub fn group_of(principal: &str) -> String {
    role_of(principal).unwrap_or_else(|| principal.to_owned())
}

/// A role's ARN in the form in which roles are compared: without the path, which a session's ARN
/// lacks, and in lower case, because IAM's names do not differ by case.
pub fn role_key(arn: &str) -> String {
    let lower = arn.to_ascii_lowercase();
    match lower.split_once(":role/") {
        Some((start, path)) => format!("{start}:role/{}", role_name(path)),
        None => lower,
    }
}

/// The last part of `team/project/name`.
pub fn role_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}
