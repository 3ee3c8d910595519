//! Counts the work of validating a value, before it is done. Through references it can grow
//! exponentially.

use std::cell::OnceCell;

use serde_json::Value;

/// The validator recurses as deeply, with larger frames.
const MAX_DEPTH: usize = 500;

/// No deadline covers validation. It gets so many steps, and what one pass of each subschema over
/// each value takes.
const FREE_STEPS: usize = 50_000;
const MAX_STEPS: usize = 20_000_000;
/// A pattern or a length looks at all of a string.
const BYTES_PER_STEP: usize = 256;

/// At most how often a subschema is applied to a part of `value`. `None` if that is out of all
/// proportion.
pub(crate) fn count_steps(schema: &Value, value: &Value) -> Option<usize> {
    let most = (FREE_STEPS + size(schema).saturating_mul(size(value))).min(MAX_STEPS);
    let mut counter = Counter {
        root: schema,
        named: OnceCell::new(),
        path: Vec::new(),
        left: most,
    };
    counter.apply(schema, value)?;
    Some(most - counter.left)
}

fn own_size(value: &Value) -> usize {
    1 + value.as_str().map_or(0, str::len) / BYTES_PER_STEP
}

fn size(value: &Value) -> usize {
    own_size(value) + children(value).map(size).sum::<usize>()
}

struct Counter<'a> {
    root: &'a Value,
    /// The subschemas that have an id or an anchor.
    named: OnceCell<Vec<&'a Value>>,
    /// The schemas that are being applied, each with its value.
    path: Vec<(&'a Value, &'a Value)>,
    left: usize,
}

impl<'a> Counter<'a> {
    fn apply(&mut self, schema: &'a Value, value: &'a Value) -> Option<()> {
        self.left = self.left.checked_sub(1)?;
        let Value::Object(keywords) = schema else {
            return Some(());
        };
        if ["pattern", "format", "minLength", "maxLength"]
            .iter()
            .any(|key| value.is_string() && keywords.contains_key(*key))
        {
            self.left = self.left.checked_sub(own_size(value))?;
        }
        // The validator also stops at a reference that leads back without descending into the
        // value.
        let mut on_this_value = self
            .path
            .iter()
            .rev()
            .take_while(|(_, other)| std::ptr::eq(*other, value));
        if on_this_value.any(|(other, _)| std::ptr::eq(*other, schema)) {
            return Some(());
        }
        if self.path.len() == MAX_DEPTH {
            return None;
        }
        // These two look at what all the other keywords cover, by running them again.
        let runs_twice = keywords.contains_key("unevaluatedProperties")
            || keywords.contains_key("unevaluatedItems");
        self.path.push((schema, value));
        for _ in 0..=usize::from(runs_twice) {
            for (keyword, inner) in keywords {
                self.apply_keyword(schema, keyword, inner, value)?;
            }
        }
        self.path.pop();
        Some(())
    }

    fn apply_keyword(
        &mut self,
        schema: &Value,
        keyword: &str,
        inner: &'a Value,
        value: &'a Value,
    ) -> Option<()> {
        let items = || value.as_array().into_iter().flatten();
        match keyword {
            "$ref" | "$dynamicRef" | "$recursiveRef" => {
                let targets = self.targets(inner.as_str().unwrap_or_default());
                targets
                    .into_iter()
                    .try_for_each(|target| self.apply(target, value))
            }
            "not" | "if" | "then" | "else" => self.apply(inner, value),
            "allOf" | "anyOf" | "oneOf" | "dependentSchemas" | "dependencies" => {
                children(inner).try_for_each(|case| self.apply(case, value))
            }
            "properties" => {
                fields(value).try_for_each(|(name, field)| self.apply(&inner[name], field))
            }
            "patternProperties" => children(inner).try_for_each(|case| {
                fields(value).try_for_each(|(_, field)| self.apply(case, field))
            }),
            "additionalProperties" | "unevaluatedProperties" => fields(value)
                .filter(|(name, _)| schema["properties"].get(name).is_none())
                .try_for_each(|(_, field)| self.apply(inner, field)),
            "propertyNames" => fields(value).try_for_each(|_| self.apply(inner, &Value::Null)),
            "items" | "prefixItems" if inner.is_array() => children(inner)
                .zip(items())
                .try_for_each(|(case, item)| self.apply(case, item)),
            "items" | "additionalItems" | "unevaluatedItems" | "contains" => {
                items().try_for_each(|item| self.apply(inner, item))
            }
            _ => Some(()),
        }
    }

    /// Every subschema that a reference could mean.
    fn targets(&self, reference: &str) -> Vec<&'a Value> {
        let named = self.named.get_or_init(|| {
            let mut named = vec![self.root];
            children(self.root).for_each(|child| collect_named(child, &mut named));
            named
        });
        let fragment = reference
            .split_once('#')
            .map_or("", |(_, fragment)| fragment);
        let fragment = percent_encoding::percent_decode_str(fragment).decode_utf8_lossy();
        if fragment.is_empty() || fragment.starts_with('/') {
            return named
                .iter()
                .filter_map(|resource| resource.pointer(&fragment))
                .collect();
        }
        let is_anchor =
            |schema: &&Value| names(schema).any(|name| name.rsplit('#').next() == Some(&fragment));
        named.iter().copied().filter(is_anchor).collect()
    }
}

fn fields(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

fn children(value: &Value) -> impl Iterator<Item = &Value> {
    value
        .as_array()
        .into_iter()
        .flatten()
        .chain(fields(value).map(|(_, child)| child))
}

fn names(schema: &Value) -> impl Iterator<Item = &str> {
    ["$id", "id", "$anchor", "$dynamicAnchor"]
        .into_iter()
        .filter_map(|key| schema[key].as_str())
}

fn collect_named<'a>(schema: &'a Value, named: &mut Vec<&'a Value>) {
    if names(schema).next().is_some() {
        named.push(schema);
    }
    children(schema).for_each(|child| collect_named(child, named));
}
