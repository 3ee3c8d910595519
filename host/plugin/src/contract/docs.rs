//! The doc comments that a component may carry from its WIT.
//!
//! Two tags in them stand in for a manifest: `@needs GRANT` on the world, and `@effect EFFECT` on a
//! function.

use serde_json::Value;

#[derive(Default)]
pub(crate) struct Docs(Value);

/// A doc comment.
#[derive(Default)]
pub(super) struct Comment<'a>(&'a str);

impl Docs {
    pub const SECTION: &str = "package-docs";

    /// A version byte, and then JSON. Docs that cannot be read are as good as none.
    pub fn parse(section: &[u8]) -> Self {
        Self(
            section
                .get(1..)
                .and_then(|json| serde_json::from_slice(json).ok())
                .unwrap_or_default(),
        )
    }

    fn worlds(&self) -> impl Iterator<Item = &Value> {
        self.0["worlds"]
            .as_object()
            .into_iter()
            .flat_map(|worlds| worlds.values())
    }

    pub(super) fn of_world(&self) -> Comment<'_> {
        self.worlds().find_map(Comment::of).unwrap_or_default()
    }

    pub(super) fn of_function(&self, interface: Option<&str>, name: &str) -> Comment<'_> {
        let owners: Vec<_> = match interface {
            None => self.worlds().collect(),
            Some(interface) => {
                let inline = self.worlds().flat_map(|world| {
                    [
                        &world["interface_exports"][interface],
                        &world["interfaces"][interface],
                    ]
                });
                inline.chain([&self.0["interfaces"][interface]]).collect()
            }
        };
        owners
            .into_iter()
            .flat_map(|owner| [&owner["func_exports"][name], &owner["funcs"][name]])
            .find_map(Comment::of)
            .unwrap_or_default()
    }
}

impl<'a> Comment<'a> {
    fn of(item: &'a Value) -> Option<Self> {
        item.as_str().or(item["docs"].as_str()).map(Self)
    }

    pub fn tagged(&self, tag: &'static str) -> impl Iterator<Item = &'a str> + use<'a> {
        self.0
            .lines()
            .filter_map(move |line| Some(line.trim().strip_prefix(tag)?.strip_prefix(' ')?.trim()))
    }

    pub fn prose(&self) -> String {
        let is_tag = |line: &&str| {
            ["@needs ", "@effect "]
                .iter()
                .any(|tag| line.starts_with(tag))
        };
        self.0
            .lines()
            .map(str::trim)
            .filter(|line| !is_tag(line))
            .collect::<Vec<_>>()
            .join("\n")
            .trim()
            .into()
    }
}
