//! Named prompts, as a front end lists them beside its own commands.

use tidecell_runtime::NamedPrompt;

/// Each with the shortest name that reaches it.
pub fn listed<'a>(prompts: &'a [NamedPrompt], taken: &[&str]) -> Vec<(String, &'a NamedPrompt)> {
    let named = |(place, prompt): (usize, &'a NamedPrompt)| {
        let name = prompt.name();
        let is_shadowed = taken.iter().any(|own| own.eq_ignore_ascii_case(name))
            || prompts[..place].iter().any(|other| other.is_named(name));
        if is_shadowed {
            (prompt.full_name(), prompt)
        } else {
            (name.into(), prompt)
        }
    };
    prompts.iter().enumerate().map(named).collect()
}
