//! Reading a `Config` from the operator's TOML file, or from the JSON of a control API request.
//!
//! `file` and `request` each turn their own syntax into a `document` and build the `Config`
//! themselves. They share the readers of places, rules and limits. Whatever reaches into the host
//! (mounts, variables, profiles, endpoints and schema files) is read in `file` alone.

mod access;
mod allow_list;
mod author;
mod budget;
mod columns;
mod conversations;
mod document;
mod file;
mod keys;
mod limits;
mod places;
mod request;
mod rules;
mod table;
mod tenants;
#[cfg(test)]
mod tests;
mod toml_text;
