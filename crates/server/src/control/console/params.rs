//! The fields of a query string or of a form.

use std::time::Duration;

use axum::body::Body;
use s3diode_types::{Error, Result, Size};

const BODY_TIME: Duration = Duration::from_secs(30);
/// The largest form is a page of ticked changes.
const MAX_FIELDS: usize = 1000;

#[derive(Default)]
pub struct Params(Vec<(String, String)>);

impl Params {
    pub fn parse(encoded: &[u8]) -> Result<Self> {
        let fields = form_urlencoded::parse(encoded).into_owned();
        let fields: Vec<_> = fields.take(MAX_FIELDS + 1).collect();
        if fields.len() > MAX_FIELDS {
            let error = Error::limit(format!("the request has over {MAX_FIELDS} fields"));
            return Err(error.help("use the console's own forms"));
        }
        Ok(Self(fields))
    }

    pub async fn of_form(body: Body, max_bytes: usize) -> Result<Self> {
        let reading = axum::body::to_bytes(body, max_bytes);
        let Ok(Ok(bytes)) = tokio::time::timeout(BODY_TIME, reading).await else {
            let limit = Size(max_bytes as u64);
            let message = format!("the form is over {limit}, or did not arrive whole");
            return Err(Error::invalid(message).help("go back, and try again"));
        };
        Self::parse(&bytes)
    }

    /// The first value of a field.
    pub fn get(&self, name: &str) -> Option<&str> {
        let (_, value) = self.0.iter().find(|(found, _)| found == name)?;
        Some(value)
    }

    /// The first value of a field, or the empty text.
    pub fn text(&self, name: &str) -> &str {
        self.get(name).unwrap_or_default()
    }

    pub fn all(&self, name: &str) -> Vec<&str> {
        let mut values = Vec::new();
        for (found, value) in &self.0 {
            if found == name {
                values.push(value.as_str());
            }
        }
        values
    }
}

/// `path` with a query string. Fields with an empty value are left out.
pub fn with_query(path: &str, fields: &[(&str, &str)]) -> String {
    let mut query = form_urlencoded::Serializer::new(String::new());
    for (name, value) in fields {
        if !value.is_empty() {
            query.append_pair(name, value);
        }
    }
    let query = query.finish();
    if query.is_empty() {
        return path.to_owned();
    }
    format!("{path}?{query}")
}
