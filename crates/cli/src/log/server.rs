//! The log of `serve`: each event of the control server becomes one line of JSON.
//!
//! `tracing` has no nested or null values. So a field named `NAME.json` holds JSON text, and the
//! line has that value under `NAME`.

use std::fmt::Debug;

use s3diode_server::control::LOG_TARGET;
use serde_json::{Map, Value};
use tracing::field::{Field, Visit};
use tracing::{Event, Level};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::Context;
use tracing_subscriber::{Layer, Registry};

use super::line;

/// The layer sees no event of any library, since those could hold a secret or an object's name.
pub fn layer() -> Box<dyn Layer<Registry> + Send + Sync> {
    let own_events = Targets::new().with_target(LOG_TARGET, Level::INFO);
    ServerLog.with_filter(own_events).boxed()
}

struct ServerLog;

impl Layer<Registry> for ServerLog {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, Registry>) {
        let mut values = Values::default();
        event.record(&mut values);
        let level = event.metadata().level().as_str().to_ascii_lowercase();
        line::write_json(&level, &values.message, values.fields);
    }
}

/// The message and the other fields of one event.
#[derive(Default)]
struct Values {
    message: String,
    fields: Map<String, Value>,
}

impl Visit for Values {
    fn record_u64(&mut self, field: &Field, value: u64) {
        self.fields.insert(field.name().into(), value.into());
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.fields.insert(field.name().into(), value.into());
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.fields.insert(field.name().into(), value.into());
    }

    fn record_str(&mut self, field: &Field, text: &str) {
        if field.name() == "message" {
            self.message = text.to_owned();
        } else if let Some(name) = field.name().strip_suffix(".json") {
            let value = serde_json::from_str(text).unwrap_or_else(|_| text.into());
            self.fields.insert(name.into(), value);
        } else {
            self.fields.insert(field.name().into(), text.into());
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}
