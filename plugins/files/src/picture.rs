//! Returns an image at a size that every provider accepts.

use std::io::{Cursor, Read};

use image::codecs::jpeg::JpegEncoder;
use image::{ImageFormat, ImageReader};
use tidecell_sdk::{Content, Image, Result};

/// The longest side that providers take in a request with many images.
const MAX_SIDE: u32 = 2000;
/// Under 5 MB once in base64.
const MAX_BYTES: usize = 3_500_000;

pub fn format(start: &[u8]) -> Option<ImageFormat> {
    image::guess_format(start)
        .ok()
        .filter(ImageFormat::reading_enabled)
}

pub fn read(mut file: impl Read, format: ImageFormat) -> Result<Vec<Content>> {
    let mut data = Vec::new();
    file.read_to_end(&mut data)?;
    // Decoded even if it fits: a damaged image would fail every later request of the session.
    let picture = ImageReader::with_format(Cursor::new(&data), format).decode()?;
    let width = picture.width();
    let height = picture.height();
    let image = |format: ImageFormat, data| {
        Content::Image(Image {
            media_type: format.to_mime_type().into(),
            data,
        })
    };
    if width.max(height) <= MAX_SIDE && data.len() <= MAX_BYTES {
        return Ok(vec![image(format, data)]);
    }
    let mut side = width.max(height).min(MAX_SIDE);
    loop {
        let scaled = image::DynamicImage::from(flatten(picture.thumbnail(side, side).into_rgba8()));
        data.clear();
        scaled.write_with_encoder(JpegEncoder::new_with_quality(&mut data, 85))?;
        if data.len() <= MAX_BYTES {
            let note = format!(
                "Scaled from {width}x{height} to {}x{}.",
                scaled.width(),
                scaled.height()
            );
            return Ok(vec![Content::Text(note), image(ImageFormat::Jpeg, data)]);
        }
        side = side * 3 / 4;
    }
}

/// JPEG has no transparency, so the picture is laid on white.
fn flatten(picture: image::RgbaImage) -> image::RgbImage {
    image::RgbImage::from_fn(picture.width(), picture.height(), |x, y| {
        let [red, green, blue, alpha] = picture.get_pixel(x, y).0.map(u32::from);
        image::Rgb(
            [red, green, blue].map(|value| ((value * alpha + 255 * (255 - alpha)) / 255) as u8),
        )
    })
}
