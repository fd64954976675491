//! Which snapshot of a Delta or Iceberg table an input is.

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TableVersion {
    Current,
    /// A Delta version, or an Iceberg snapshot id, branch or tag, as it was typed.
    Named(String),
}
