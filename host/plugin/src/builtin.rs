//! The built-in plugins, from `plugins/dist`. They are components on the public contract.

use std::sync::LazyLock;

use super::record::sha256;

macro_rules! dist {
    ($($name:literal),*) => {
        &[$((
            $name,
            include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/assets/dist/", $name, ".json")),
            include_bytes!(concat!(env!("CARGO_MANIFEST_DIR"), "/assets/dist/", $name, ".wasm")),
        )),*]
    };
}

/// The name, record and component of each.
pub(super) static DIST: &[(&str, &str, &[u8])] = dist!("shell", "files", "search", "web", "code");

/// It runs the `code` tool, or else the module that it is given.
pub(super) fn quickjs() -> &'static [u8] {
    let code = DIST.iter().find(|(name, ..)| *name == "code");
    code.map_or(&[], |(_, _, component)| component)
}

pub(super) fn quickjs_digest() -> &'static str {
    static DIGEST: LazyLock<String> = LazyLock::new(|| sha256(quickjs()));
    &DIGEST
}

pub fn has(name: &str) -> bool {
    // The `code` tool's plugin has a longer name, so that users can have their own named `code`.
    name == "tidecell-code"
        || DIST
            .iter()
            .any(|(builtin, ..)| *builtin == name && name != "code")
}

/// What other agents call the built-in tools.
const OTHER_NAMES: [(&str, &str); 8] = [
    (
        "shell",
        "bash exec_command execute_bash execute_command local_shell run_command run_shell_command \
         run_terminal_cmd shell_command",
    ),
    ("read", "read_file view view_file view_image"),
    ("write", "create_file write_file write_to_file"),
    (
        "edit",
        "edit_file multiedit replace replace_in_file search_replace str_replace \
         str_replace_based_edit_tool str_replace_editor",
    ),
    ("apply_patch", "patch"),
    (
        "search",
        "file_search find glob grep grep_search list list_dir list_directory list_files ls \
         search_files",
    ),
    ("agent", "spawn_agent task"),
    ("fetch", "web_fetch webfetch"),
];

/// The built-in tool that does what another agent's tool of this name does.
pub fn counterpart(name: &str) -> Option<&'static str> {
    let is_listed = |others: &str| {
        others
            .split(' ')
            .any(|other| name.eq_ignore_ascii_case(other))
    };
    let found = OTHER_NAMES.iter().find(|(_, others)| is_listed(others));
    found.map(|(own, _)| *own)
}
