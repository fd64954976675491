//! PNG: eight-bit pixels and nothing else, so that chunks, palette order, filters, compression and
//! the colour of invisible pixels carry nothing.

use std::io::{self, Cursor, Read, Write};

use png::{ColorType, Transformations};
use s3diode_types::Size;

use super::{Allowance, Fault};

pub const MAX_PNG_SIDE: u32 = 32_768;
/// An image is held in memory, at four bytes for each pixel.
pub const MAX_PNG_PIXELS: u64 = 50_000_000;
const MAX_FILE_BYTES: u64 = 128 << 20;

pub(super) fn rewrite(
    (max_width, max_height): (u32, u32),
    allowance: &mut Allowance,
    from: impl Read,
    to: impl Write,
) -> Result<(), Fault> {
    let mut file = Vec::new();
    from.take(MAX_FILE_BYTES + 1).read_to_end(&mut file)?;
    if file.len() as u64 > MAX_FILE_BYTES {
        return Err(Fault::invalid(format_args!(
            "a PNG over {} is not checked",
            Size(MAX_FILE_BYTES)
        )));
    }
    file.shrink_to_fit();
    let invalid =
        |cause: png::DecodingError| Fault::invalid(format_args!("it is not a PNG: {cause}"));
    let mut decoder = png::Decoder::new(Cursor::new(file));
    decoder.set_transformations(Transformations::EXPAND);
    decoder.set_ignore_text_chunk(true);
    decoder.set_ignore_iccp_chunk(true);
    let header = decoder.read_header_info().map_err(invalid)?;
    if header.bit_depth == png::BitDepth::Sixteen {
        return Err(Fault::invalid(
            "it has 16 bits for each sample, and only 8 would leave",
        ));
    }
    let (width, height) = header.size();
    let area = u64::from(width) * u64::from(height);
    if width > max_width || height > max_height {
        return Err(Fault::invalid(format_args!(
            "it is {width}x{height}, and at most {max_width}x{max_height} is allowed"
        )));
    }
    if area > MAX_PNG_PIXELS || area > allowance.pixels {
        return Err(Fault::invalid(format_args!(
            "at {width}x{height} it is over 50 megapixels, or the run's images are over 4000"
        )));
    }
    allowance.pixels -= area;

    let mut reader = decoder.read_info().map_err(invalid)?;
    let mut pixels = vec![0; area as usize * 4];
    let frame = reader.next_frame(&mut pixels).map_err(invalid)?;
    if (frame.width, frame.height) != (width, height) {
        return Err(Fault::invalid("its first frame is not the whole image"));
    }
    // The encoder needs about as much memory as the file that the reader holds.
    drop(reader);
    let is_opaque = widen(&mut pixels, frame.color_type.samples());
    let mut encoder = png::Encoder::new(to, width, height);
    if is_opaque {
        drop_alpha(&mut pixels);
        encoder.set_color(ColorType::Rgb);
    } else {
        encoder.set_color(ColorType::Rgba);
    }
    let mut writer = encoder.write_header().map_err(io::Error::from)?;
    writer.write_image_data(&pixels).map_err(io::Error::from)?;
    writer.finish().map_err(io::Error::from)?;
    Ok(())
}

/// Turns RGBA pixels into RGB.
fn drop_alpha(pixels: &mut Vec<u8>) {
    let count = pixels.len() / 4;
    for pixel in 0..count {
        pixels.copy_within(pixel * 4..pixel * 4 + 3, pixel * 3);
    }
    pixels.truncate(count * 3);
}

/// Turns pixels of `samples` bytes at the start of the buffer into RGBA, and tells whether all are
/// opaque. It goes from the last pixel to the first, so that none is overwritten before it is read.
fn widen(pixels: &mut [u8], samples: usize) -> bool {
    let mut is_opaque = true;
    for pixel in (0..pixels.len() / 4).rev() {
        let rgba = match pixels[pixel * samples..][..samples] {
            [_, 0] | [_, _, _, 0] => [0; 4],
            [grey] => [grey, grey, grey, 255],
            [grey, alpha] => [grey, grey, grey, alpha],
            [red, green, blue] => [red, green, blue, 255],
            [red, green, blue, alpha] => [red, green, blue, alpha],
            _ => [0; 4],
        };
        is_opaque &= rgba[3] == 255;
        pixels[pixel * 4..][..4].copy_from_slice(&rgba);
    }
    is_opaque
}
