//! A request's JSON as TOML, so that one reader checks both. Each value gets a line, and each line a name.

use std::fmt::Write;

use serde_json::{Map, Value};

#[derive(Debug, Default)]
pub struct Translated {
    pub text: String,
    /// Like `output[0].allow[1]`: what holds the value on that line.
    pub lines: Vec<String>,
}

impl Translated {
    pub fn of(top: &Map<String, Value>) -> Self {
        let mut translated = Self {
            text: "\n".to_owned(),
            lines: vec![String::new()],
        };
        translated.members(top, "", "");
        translated
    }

    /// At the top a null stands for a key that is left out. Below it could be a lost restriction, so it becomes
    /// an empty list, which no key there takes.
    fn members(&mut self, members: &Map<String, Value>, within: &str, end: &str) {
        for (key, value) in members
            .iter()
            .filter(|(_, value)| !(value.is_null() && within.is_empty()))
        {
            let _ = write!(self.text, "{} = ", quoted(key));
            match key.as_str() {
                "schema" => self.line(&(quoted(&value.to_string()) + end), within),
                _ => self.value(
                    value,
                    within,
                    &format!(
                        "{within}{}{key:.20}",
                        if within.is_empty() { "" } else { "." }
                    ),
                    end,
                ),
            }
        }
    }

    fn value(&mut self, value: &Value, within: &str, name: &str, end: &str) {
        let name = &name[..name.floor_char_boundary(80)];
        match value {
            Value::Object(members) => {
                self.line("{", name);
                self.members(members, name, ",");
                self.line(&format!("}}{end}"), name);
            }
            Value::Array(items) => {
                self.line("[", within);
                (0..)
                    .zip(items)
                    .for_each(|(at, item)| self.value(item, within, &format!("{name}[{at}]"), ","));
                self.line(&format!("]{end}"), within);
            }
            Value::String(text) => self.line(&(quoted(text) + end), within),
            Value::Null => self.line(&format!("[]{end}"), within),
            other => self.line(&format!("{other}{end}"), within),
        }
    }

    fn line(&mut self, text: &str, name: &str) {
        self.text.extend([text, "\n"]);
        self.lines.push(name.to_owned());
    }
}

fn quoted(text: &str) -> String {
    Value::from(text).to_string().replace('\x7f', "\\u007f")
}
