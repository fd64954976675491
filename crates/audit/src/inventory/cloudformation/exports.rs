//! What one template exports, for the `Fn::ImportValue` of another.

use std::collections::BTreeMap;

use super::super::{Inventory, terraform};
use super::intrinsics::Template;
use super::{note_defaults, recognises, sam};
use crate::{Node, hole};

impl Inventory {
    /// Records what the templates export. Call this before reading the documents, and give them in
    /// the order in which they will be read.
    pub fn learn_exports(&mut self, documents: &[&Node], parameters: &BTreeMap<String, String>) {
        let templates = documents.iter().filter(|document| recognises(document));
        if templates.count() < 2 {
            return;
        }
        let mut exports = BTreeMap::new();
        for &document in documents {
            // A made-up name has the number of its template, so this counts as the reading will.
            if terraform::recognises(document) {
                self.templates += 1;
            } else if recognises(document) {
                self.templates += 1;
                for (name, value) in self.exports_of(document, parameters) {
                    // Two stacks with one export are in two regions, and nothing says which is
                    // meant.
                    exports
                        .entry(name)
                        .and_modify(|known| *known = None)
                        .or_insert(value);
                }
            }
        }
        self.templates = 0;
        self.exports = exports;
    }

    /// The names and the values of one template's exports. A value is `None` if it is not a known
    /// text.
    fn exports_of(
        &mut self,
        document: &Node,
        parameters: &BTreeMap<String, String>,
    ) -> Vec<(String, Option<String>)> {
        let expanded = sam::expanded(document);
        let document = expanded.as_ref().unwrap_or(document);
        let template = Template::new(document, self, parameters);
        let text = |node: Option<&Node>| template.evaluate(node?).ok()?.text().map(str::to_owned);
        let mut exports = Vec::new();
        for (_, output) in document
            .get("Outputs")
            .map(Node::entries)
            .unwrap_or_default()
        {
            if let Some(name) = text(output.at(&["Export", "Name"]))
                && !hole::is_in(&name)
            {
                // Under a condition, the export may just as well come from a stack that is not in
                // the inputs.
                let mut value = text(output.get("Value"));
                if output.get("Condition").is_some() {
                    value = None;
                }
                exports.push((name, value));
            }
        }
        let defaults = template.defaults.into_inner();
        note_defaults(self, document, defaults);
        exports
    }
}
