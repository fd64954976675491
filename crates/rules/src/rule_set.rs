//! One output's rules, ready to judge objects.

use globset::{GlobSet, GlobSetBuilder};
use s3diode_types::text::count;
use s3diode_types::{Error, Result, Size};

use crate::formats::Format;
use crate::{Content, Rule, glob};

/// The rules of one output, with their globs compiled. They judge names, sizes and counts, and read
/// no contents.
#[derive(Debug)]
pub struct RuleSet {
    rules: Vec<Rule>,
    /// The glob of each rule, at the same index as the rule.
    names: GlobSet,
}

impl RuleSet {
    /// With no rules, every object is allowed.
    pub fn new(rules: &[Rule]) -> Result<Self> {
        let mut names = GlobSetBuilder::new();
        for rule in rules {
            names.add(glob(&rule.name)?);
            // Compiling a schema is what shows that it is valid.
            Format::new(&rule.content)?;
        }
        let names = names
            .build()
            .map_err(|cause| Error::invalid(cause.to_string()).help("use simpler globs"))?;
        Ok(Self {
            rules: rules.to_vec(),
            names,
        })
    }

    /// The index of the one rule that judges this name. An exact name outranks a glob, and an earlier
    /// glob outranks a later one. An object that fails its rule is never tried against another.
    fn index_for(&self, name: &str) -> Option<usize> {
        self.names
            .matches(name)
            .into_iter()
            .min_by_key(|index| (!self.rules[*index].is_exact(), *index))
    }

    /// What an object's contents have to be, or why its name or size is refused.
    pub fn admit(&self, name: &str, size: u64) -> Result<&Content, String> {
        let Some(rule) = self.rule_for(name)? else {
            return Ok(&Content::Bytes);
        };
        if let Some(most) = rule.max_size
            && size > most
        {
            return Err(format!(
                "it has {size} bytes, and {} allows {}",
                rule.name,
                Size(most)
            ));
        }
        Ok(&rule.content)
    }

    /// Why the frozen object of this name may not be replaced, if it may not.
    pub fn admit_replacement(&self, name: &str) -> Result<(), String> {
        match self.rule_for(name)? {
            Some(rule) if !rule.may_replace() => {
                Err(format!("it exists, and {} allows no replacing", rule.name))
            }
            _ => Ok(()),
        }
    }

    /// Why the frozen object of this name may not be deleted, if it may not.
    pub fn admit_delete(&self, name: &str) -> Result<(), String> {
        match self.rule_for(name) {
            Ok(Some(rule)) if !rule.may_delete() => {
                Err(format!("{} allows no deleting", rule.name))
            }
            Ok(_) => Ok(()),
            Err(why) => Err(format!("it may not be deleted, since {why}")),
        }
    }

    /// Whether a warning of this kind on the object of this name holds the run.
    pub fn holds_on(&self, name: &str, warning: &str) -> bool {
        matches!(self.rule_for(name), Ok(Some(rule)) if rule.holds_on(warning))
    }

    /// The rule that judges this name, or why the name is refused. It is `None` if there are no
    /// rules.
    fn rule_for(&self, name: &str) -> Result<Option<&Rule>, String> {
        if self.rules.is_empty() {
            return Ok(None);
        }
        if let Some(index) = self.index_for(name) {
            return Ok(Some(&self.rules[index]));
        }
        let names = Vec::from_iter(self.rules.iter().take(10).map(|rule| rule.name.as_str()));
        Err(format!("its name is not one of: {}", names.join(", ")))
    }

    /// For each of these objects that leave together, the reason to refuse it if it is past its
    /// rule's `max_count`.
    pub fn surplus<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> Vec<Option<String>> {
        let mut counts = vec![0; self.rules.len()];
        let mut reasons = Vec::new();
        for name in names {
            let Some(index) = self.index_for(name) else {
                reasons.push(None);
                continue;
            };
            counts[index] += 1;
            let rule = &self.rules[index];
            let reason = match rule.max_count {
                Some(most) if counts[index] > most => Some(format!(
                    "{} allows only {}",
                    rule.name,
                    count(most, "object")
                )),
                _ => None,
            };
            reasons.push(reason);
        }
        reasons
    }

    /// The rule that judges this name, if that rule gives the contents a type.
    pub fn typed_rule(&self, name: &str) -> Option<&Rule> {
        let rule = &self.rules[self.index_for(name)?];
        if rule.content == Content::Bytes {
            return None;
        }
        Some(rule)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_object_answers_to_one_rule() {
        let rule = |name: &str, max_size, max_count| Rule {
            name: name.into(),
            max_size,
            max_count,
            ..Rule::default()
        };
        let rules = [
            rule("c/*.png", Some(5), Some(2)),
            rule("c/**", None, None),
            rule("c/logo.png", Some(1), None),
        ];
        let rules = RuleSet::new(&rules).unwrap();
        for (name, size, is_allowed) in [
            ("c/a.png", 5, true),
            ("c/a.png", 6, false),
            ("c/d/a.png", 6, true),
            ("c/logo.png", 2, false),
            ("C/a.png", 0, false),
            ("x/c/a.png", 0, false),
        ] {
            assert_eq!(rules.admit(name, size).is_ok(), is_allowed, "{name} {size}");
        }
        let surplus = rules.surplus(["c/1.png", "c/logo.png", "c/2.png", "c/x", "c/3.png"]);
        assert_eq!(
            Vec::from_iter(surplus.iter().map(Option::is_some)),
            [false, false, false, false, true]
        );
        assert!(
            RuleSet::new(&[])
                .unwrap()
                .admit("anything", u64::MAX)
                .is_ok()
        );
    }
}
