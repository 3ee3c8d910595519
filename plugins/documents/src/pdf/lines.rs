//! Joins a page's glyphs into words and lines.
//!
//! A PDF only places glyphs. They are taken in the order in which they are drawn, which is nearly
//! always that of reading, also in columns. The distance from one to the next tells what is between.

use hayro_interpret::font::GlyphRun;
use hayro_interpret::hayro_cmap::WritingMode;
use hayro_interpret::kurbo::{Affine, BezPath, Point, Vec2};
use hayro_interpret::{
    BlendMode, ClipPath, Device, DrawMode, DrawProps, Image, ImageDrawProps, SoftMask,
};

use super::fonts::{EM, Fonts, Letters};

/// These are in units of the font's size.
const WORD_GAP: f64 = 0.12;
const COLUMN_GAP: f64 = 1.5;
const LINE_GAP: f64 = 0.6;
const PARAGRAPH_GAP: f64 = 1.8;
const SAME_PLACE: f64 = 0.08;
/// TeX draws an accent by itself, and then the letter under it.
const ACCENTS: [(char, char); 7] = [
    ('´', '\u{301}'),
    ('¨', '\u{308}'),
    ('ˆ', '\u{302}'),
    ('˜', '\u{303}'),
    ('ˇ', '\u{30c}'),
    ('¸', '\u{327}'),
    ('`', '\u{300}'),
];

/// What is drawn on a document's pages, one page at a time.
#[derive(Default)]
pub struct Reader {
    fonts: Fonts,
    pub page: Lines,
}

#[derive(Default)]
pub struct Lines {
    pub text: String,
    pub has_drawing: bool,
    last: Option<Placed>,
}

struct Placed {
    letter: char,
    start: Point,
    end: Point,
    /// That of writing. Its length is 1.
    direction: Vec2,
    size: f64,
}

impl Lines {
    fn add(&mut self, letters: &str, placed: Placed) {
        let mut accent = None;
        if let Some(last) = &self.last {
            let size = last.size.max(placed.size);
            // Drawing a glyph twice is a way to make it bold.
            if last.letter == placed.letter && last.start.distance(placed.start) < size * SAME_PLACE
            {
                return;
            }
            let step = (placed.start - last.end) / size;
            let ahead = step.dot(last.direction);
            let aside = step.cross(last.direction).abs();
            let over = ACCENTS.iter().find(|(alone, _)| *alone == last.letter);
            if let Some((alone, combining)) =
                over.filter(|_| aside < LINE_GAP && (-1.0..-0.2).contains(&ahead))
            {
                self.text.truncate(self.text.trim_end_matches(*alone).len());
                accent = Some(*combining);
            } else {
                self.separate(ahead, aside);
            }
        }
        self.text += letters;
        self.text.extend(accent);
        self.last = Some(placed);
    }

    fn separate(&mut self, ahead: f64, aside: f64) {
        let separator = if aside > PARAGRAPH_GAP {
            "\n\n"
        } else if aside > LINE_GAP {
            "\n"
        } else if ahead.abs() > COLUMN_GAP {
            "\t"
        } else if ahead > WORD_GAP {
            " "
        } else {
            return;
        };
        self.text
            .truncate(self.text.trim_end_matches([' ', '\t']).len());
        if !self.text.ends_with("\n\n") {
            self.text += separator;
        }
    }
}

impl Placed {
    fn new(letters: &Letters, transform: Affine, is_vertical: bool) -> Self {
        let start = transform * Point::ZERO;
        let scaled = |x, y| transform * Point::new(x, y) - start;
        let (forward, advance) = match is_vertical {
            true => (scaled(0.0, -EM), scaled(0.0, -EM)),
            false => (scaled(EM, 0.0), scaled(letters.width, 0.0)),
        };
        Self {
            letter: letters.text.chars().next().unwrap_or(' '),
            start,
            end: start + advance,
            direction: forward.normalize(),
            // A bitmap font can have any scale, and then its glyph tells the size best.
            size: forward.length().max(advance.length()),
        }
    }
}

impl<'a> Device<'a> for Reader {
    fn draw_glyph_run(&mut self, run: &GlyphRun<'_, 'a>, props: DrawProps<'a>, _: &DrawMode) {
        let Some(first) = run.glyphs().first() else {
            return;
        };
        let font = self.fonts.of(first);
        let is_vertical = run.writing_mode() == WritingMode::Vertical;
        for glyph in run.glyphs() {
            let transform = props.transform * glyph.transform();
            let letters = font.letters(glyph);
            let placed = Placed::new(&letters, transform, is_vertical);
            self.page.add(&letters.text, placed);
        }
    }

    fn draw_path(&mut self, _: &BezPath, _: DrawProps<'a>, _: &DrawMode) {
        self.page.has_drawing = true;
    }

    fn draw_image(&mut self, _: Image<'a, '_>, _: ImageDrawProps<'a>) {
        self.page.has_drawing = true;
    }

    fn push_clip_path(&mut self, _: &ClipPath) {}

    fn pop_clip(&mut self) {}

    fn push_transparency_group(
        &mut self,
        _: f32,
        _: Option<SoftMask<'a>>,
        _: BlendMode,
        _: bool,
        _: bool,
    ) {
    }

    fn pop_transparency_group(&mut self) {}
}
