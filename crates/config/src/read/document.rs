//! A parsed file or request, in which every value knows where it was written.

use std::rc::Rc;

/// How an error says where a value is: `s3diode.toml:12` in a file, and `output[0].allow[1]` in a request.
pub type Position = Rc<str>;

pub struct Node {
    pub position: Position,
    pub value: Value,
}

pub enum Value {
    String(String),
    Boolean(bool),
    Integer(i64),
    Float(f64),
    List(Vec<Node>),
    Table(Vec<Entry>),
    /// What a request gave as a rule's schema, unchanged.
    Schema(serde_json::Value),
    /// A value that no key takes, such as a date or an integer that does not fit in an `i64`.
    Unusable,
}

/// One key of a table, with its value.
pub struct Entry {
    pub key: String,
    pub key_position: Position,
    /// Orders the keys as they were written, so that an error names the first wrong key.
    pub order: usize,
    pub node: Node,
}
