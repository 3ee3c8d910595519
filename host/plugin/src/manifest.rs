//! What a plugin offers and asks for. All of it comes from the plugin, so all of it is checked.

use anyhow::{Context, Result, anyhow, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;
use tidecell_core::event::{Effect, Tool, Traits, text};
use tidecell_core::grant::{Grant, Permission};

/// Providers refuse longer tool names.
pub(super) const MAX_NAME_BYTES: usize = 64;
pub(super) const MAX_TOOLS: usize = 256;
const MAX_NEEDS: usize = 64;
/// Every request to the model repeats a tool's description and schema.
pub(super) const MAX_DESCRIPTION_BYTES: usize = 4 << 10;
const MAX_SCHEMA_BYTES: usize = 64 << 10;
/// References can multiply the work of compiling a schema, which no deadline covers.
const MAX_REFERENCES: usize = 24;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Manifest {
    pub version: String,
    pub description: String,
    pub needs: Vec<Grant>,
    pub tools: Vec<Export>,
    pub skipped: Vec<String>,
    /// What an MCP server tells a model about all of its tools.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub instructions: String,
    /// Whether it relies on its private folder.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub state: bool,
    /// The `wasm:` grants without which it cannot run.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub features: Vec<Grant>,
    /// The imports that no host here has, and that trap.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stubbed: Vec<String>,
    /// The digest of its component without its script, if it has both.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub interpreter: Option<String>,
}

/// A tool, under its name within the plugin.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "StoredExport<Box<RawValue>>", into = "StoredExport<Value>")]
pub struct Export {
    /// Its schema is null while that is kept in `raw_schema`.
    pub tool: Tool,
    pub entry: Entry,
    /// Servers can have hundreds of tools. Reading all their schemas would be a fifth of start-up.
    raw_schema: Option<Box<RawValue>>,
}

impl Export {
    pub fn new(tool: Tool, entry: Entry) -> Self {
        Self {
            tool,
            entry,
            raw_schema: None,
        }
    }

    /// The tool, with its schema parsed.
    pub fn whole_tool(&self) -> Tool {
        let mut tool = self.tool.clone();
        if let Some(json) = &self.raw_schema {
            tool.input_schema = serde_json::from_str(json.get()).unwrap_or_default();
        }
        tool
    }
}

#[derive(Serialize, Deserialize)]
struct StoredExport<Schema> {
    name: String,
    description: String,
    input_schema: Schema,
    effect: Effect,
    #[serde(default, skip_serializing_if = "Traits::is_default")]
    traits: Traits,
    entry: Entry,
}

impl TryFrom<StoredExport<Box<RawValue>>> for Export {
    type Error = serde_json::Error;

    fn try_from(stored: StoredExport<Box<RawValue>>) -> Result<Self, Self::Error> {
        let StoredExport {
            name,
            description,
            input_schema,
            effect,
            traits,
            entry,
        } = stored;
        let (input_schema, raw_schema) = match entry {
            Entry::Mcp { .. } => (Value::Null, Some(input_schema)),
            _ => (serde_json::from_str(input_schema.get())?, None),
        };
        Ok(Self {
            tool: Tool {
                name,
                description,
                input_schema,
                effect,
                traits,
            },
            entry,
            raw_schema,
        })
    }
}

impl From<Export> for StoredExport<Value> {
    fn from(export: Export) -> Self {
        let Tool {
            name,
            description,
            input_schema,
            effect,
            traits,
        } = export.whole_tool();
        Self {
            name,
            description,
            input_schema,
            effect,
            traits,
            entry: export.entry,
        }
    }
}

/// What a tool is called through.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    Native,
    Function {
        interface: Option<String>,
        name: String,
    },
    Command {
        interface: String,
    },
    /// With a `tool`, the function is one that calls tools by their names.
    Extism {
        function: String,
        tool: Option<String>,
    },
    /// A tool of an MCP server, under the server's name for it.
    Mcp {
        name: String,
        claims_to_read: bool,
    },
}

/// People and models write `-` and `_` for each other, so two names may not differ only in that.
pub fn fold_name(name: &str) -> String {
    name.replace('-', "_")
}

pub fn same_name(a: &str, b: &str) -> bool {
    a.len() == b.len() && fold_name(a) == fold_name(b)
}

pub fn check_name(name: &str, of: &str) -> Result<()> {
    let is_valid = name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.len() < MAX_NAME_BYTES
        && name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || c == '_' || c == '-');
    let shown = text::one_line(&name.escape_debug().to_string(), 80);
    ensure!(
        is_valid,
        "`{shown}` cannot be the name of {of}: use under {MAX_NAME_BYTES} letters, digits, `_` \
         and `-`"
    );
    Ok(())
}

pub(super) fn parse_needs<'a>(needs: impl Iterator<Item = &'a str>) -> Result<Vec<Grant>> {
    let needs = needs.map(str::parse).collect::<Result<Vec<_>, _>>();
    needs.context("it needs something that this version of Tidecell does not know")
}

impl Manifest {
    pub(super) fn checked(mut self) -> Result<Self> {
        self.version = text::one_line(&self.version, 40);
        self.description = text::one_line(&self.description, 300);
        let reasons: String = self
            .skipped
            .iter()
            .take(5)
            .map(|reason| format!("\n  {reason}"))
            .collect();
        ensure!(
            !self.tools.is_empty(),
            "it exports no function that could be a tool. See `tidecell plugin new`{reasons}"
        );
        ensure!(
            self.tools.len() <= MAX_TOOLS,
            "it has over {MAX_TOOLS} tools"
        );
        ensure!(
            self.needs.len() <= MAX_NEEDS,
            "it asks for over {MAX_NEEDS} grants"
        );
        let mut names: Vec<String> = Vec::new();
        for Export { tool, .. } in &mut self.tools {
            check_name(&tool.name, "a tool")?;
            ensure!(
                !names.iter().any(|name| same_name(name, &tool.name)),
                "it has two tools named `{}`",
                tool.name
            );
            names.push(tool.name.clone());
            tool.description =
                text::abridge(text::plain(&tool.description).trim(), MAX_DESCRIPTION_BYTES).into();
            check_schema(&tool.input_schema)
                .with_context(|| format!("the input schema of `{}` is not valid", tool.name))?;
            for need in limit_needs(tool) {
                if !self.needs.iter().any(|listed| listed.covers(&need)) {
                    self.needs.retain(|listed| !need.covers(listed));
                    self.needs.push(need);
                }
            }
        }
        Ok(self)
    }
}

/// A limit above the default is the user's to give, so it is shown with the other needs.
fn limit_needs(tool: &Tool) -> impl Iterator<Item = Grant> {
    let raised = tool
        .traits
        .limits
        .iter()
        .filter(|(limit, value)| *value > limit.default_value());
    raised.map(|(limit, value)| {
        Grant(Permission::Limit {
            limit,
            value: value.ceil() as u64,
        })
    })
}

pub fn check_schema(schema: &Value) -> Result<()> {
    let json = schema.to_string();
    ensure!(
        schema["type"] == "object",
        r#"its root must have "type": "object""#
    );
    ensure!(
        json.len() <= MAX_SCHEMA_BYTES,
        "it is over {MAX_SCHEMA_BYTES} bytes"
    );
    let references =
        ["\"$ref\"", "\"$dynamicRef\"", "\"$recursiveRef\""].map(|key| json.matches(key).count());
    ensure!(
        references.iter().sum::<usize>() <= MAX_REFERENCES,
        "it has over {MAX_REFERENCES} references; inline them"
    );
    jsonschema::validator_for(schema)
        .map(drop)
        .map_err(|error| anyhow!(text::one_line(&error.to_string(), 300)))
}
