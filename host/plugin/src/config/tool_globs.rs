//! Tools as a user lists them: by name or by glob, in any case.

use anyhow::Result;
use globset::{GlobBuilder, GlobSet};

#[derive(Clone, Debug)]
pub struct ToolGlobs {
    set: GlobSet,
    pub patterns: Vec<String>,
}

impl ToolGlobs {
    /// `-` and `_` are the same in a tool's name, though not in a class such as `[a-z]`.
    pub fn new(patterns: &[String]) -> Result<Self> {
        let mut set = GlobSet::builder();
        for pattern in patterns {
            let pattern = if pattern.contains('[') {
                pattern.clone()
            } else {
                pattern.replace('-', "_")
            };
            set.add(GlobBuilder::new(&pattern).case_insensitive(true).build()?);
        }
        Ok(Self {
            set: set.build()?,
            patterns: patterns.into(),
        })
    }

    pub fn covers(&self, tool: &str) -> bool {
        self.set.is_match(tool) || self.set.is_match(tool.replace('-', "_"))
    }
}
