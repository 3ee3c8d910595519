//! The modes, as users name them.

use tidecell_runtime::Mode;

pub const MODES: [(&str, Mode, &str); 3] = [
    ("work", Mode::Work, "change the project without asking"),
    ("ask", Mode::Ask, "ask before each edit and command"),
    ("plan", Mode::Plan, "read only, and answer with a plan"),
];

pub fn named(name: &str) -> Option<Mode> {
    MODES
        .iter()
        .find(|(listed, ..)| *listed == name)
        .map(|(_, mode, _)| *mode)
}

pub fn name(mode: Mode) -> &'static str {
    MODES
        .iter()
        .find(|(_, listed, _)| *listed == mode)
        .map_or("", |(name, ..)| name)
}
