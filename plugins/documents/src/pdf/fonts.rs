//! What each glyph means. Looking that up in its font is slow, so it is done once.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};

use hayro_interpret::font::{Glyph, GlyphId};
use hayro_interpret::hayro_cmap::BfString;
use rustc_hash::FxBuildHasher;

/// For a glyph whose font does not say what it means.
pub const UNKNOWN: char = '\u{fffd}';
/// The size of a font, in the units of its glyphs.
pub const EM: f64 = 1000.0;
const LIGATURES: [(char, &str); 5] = [
    ('ﬀ', "ff"),
    ('ﬁ', "fi"),
    ('ﬂ', "fl"),
    ('ﬃ', "ffi"),
    ('ﬄ', "ffl"),
];

/// By the key of a font's program.
#[derive(Default)]
pub struct Fonts(BTreeMap<u128, Font>);

/// Two fonts can share a program and differ in their codes, so the glyph is part of the key.
#[derive(Default)]
pub struct Font(HashMap<(u32, GlyphId), Letters, FxBuildHasher>);

#[derive(Clone)]
pub struct Letters {
    pub text: String,
    pub width: f64,
}

impl Fonts {
    /// The font of a run, by one of the run's glyphs.
    pub fn of(&mut self, glyph: &Glyph) -> &mut Font {
        let key = match glyph {
            Glyph::Outline(glyph) => glyph.identifier().font_key(),
            Glyph::Type3(_) => 0,
        };
        let font = self.0.entry(key).or_default();
        // One program stands in for all the fonts that are not embedded, whose widths differ.
        if font.letters(glyph).width != width(glyph) {
            font.0.clear();
        }
        font
    }
}

impl Font {
    pub fn letters(&mut self, glyph: &Glyph) -> Cow<'_, Letters> {
        let letters = || Letters {
            text: look_up(glyph),
            width: width(glyph),
        };
        match glyph {
            Glyph::Outline(outline) if outline.glyph_id() != GlyphId::NOTDEF => {
                let known = self.0.entry((glyph.char_code(), outline.glyph_id()));
                Cow::Borrowed(known.or_insert_with(letters))
            }
            _ => Cow::Owned(letters()),
        }
    }
}

fn width(glyph: &Glyph) -> f64 {
    let width = match glyph {
        Glyph::Outline(glyph) => glyph.advance_width(),
        Glyph::Type3(glyph) => glyph.advance_width(),
    };
    width.map_or(EM / 2.0, f64::from)
}

fn look_up(glyph: &Glyph) -> String {
    let meaning = match glyph.as_unicode() {
        Some(BfString::Char(letter)) => letter.into(),
        Some(BfString::String(letters)) => letters,
        None => guess(glyph).into(),
    };
    let mut text = String::new();
    for letter in meaning.chars() {
        match LIGATURES.iter().find(|(ligature, _)| *ligature == letter) {
            Some((_, letters)) => text += letters,
            None if letter.is_whitespace() => text.push(' '),
            None if letter.is_control() => text.push(UNKNOWN),
            None => text.push(letter),
        }
    }
    text
}

/// The bitmap fonts of old TeX documents name no letters, and have them where ASCII does.
fn guess(glyph: &Glyph) -> char {
    let letter = char::from_u32(glyph.char_code()).filter(char::is_ascii_graphic);
    letter
        .filter(|_| matches!(glyph, Glyph::Type3(_)))
        .unwrap_or(UNKNOWN)
}
