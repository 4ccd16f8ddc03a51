//! QR codes.

use fast_qr::convert::svg::SvgBuilder;
use fast_qr::{ECL, QRBuilder, QRCode};
use serde::Deserialize;
use url::Url;

use crate::links::error::{LinkError, Result};
use crate::links::policy::{address_of, is_loopback};

/// The blank border that the standard asks for, in modules.
const QUIET_ZONE: usize = 4;

#[derive(Clone, Copy, Default, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    #[default]
    Svg,
    Png,
}

/// The image and its media type. A PNG is at least `pixels` wide.
pub fn render(short_url: &str, format: Format, pixels: usize) -> Result<(&'static str, Vec<u8>)> {
    if !(1..=4096).contains(&pixels) {
        return Err(LinkError::invalid("`size` must be from 1 to 4096"));
    }
    if Url::parse(short_url).is_ok_and(|url| is_local(&url)) {
        return Err(LinkError::LocalShortUrl(short_url.to_owned()));
    }
    let code = QRBuilder::new(short_url)
        .ecl(ECL::M)
        .build()
        .map_err(|_| LinkError::invalid("the short URL is too long for a QR code"))?;
    Ok(match format {
        Format::Svg => (
            "image/svg+xml",
            SvgBuilder::default().to_str(&code).into_bytes(),
        ),
        Format::Png => (
            "image/png",
            png(&code, pixels).map_err(std::io::Error::from)?,
        ),
    })
}

fn is_local(url: &Url) -> bool {
    let is_local_name =
        |name: &str| !name.contains('.') || name.ends_with(".local") || name.ends_with(".internal");
    is_loopback(url)
        || address_of(url).map_or_else(
            || url.host_str().is_none_or(is_local_name),
            crate::message::is_private,
        )
}

fn png(code: &QRCode, pixels: usize) -> Result<Vec<u8>, png::EncodingError> {
    let modules = code.size + 2 * QUIET_ZONE;
    let scale = pixels.div_ceil(modules);
    let side = modules * scale;
    let mut image = Vec::new();
    let module = |pixel: usize| {
        (pixel / scale)
            .checked_sub(QUIET_ZONE)
            .filter(|&module| module < code.size)
    };
    let is_dark = |at: usize| {
        module(at / side)
            .zip(module(at % side))
            .is_some_and(|(row, column)| code[row][column].value())
    };
    let shades: Vec<u8> = (0..side * side)
        .map(|at| if is_dark(at) { 0 } else { 255 })
        .collect();
    png::Encoder::new(&mut image, side as u32, side as u32)
        .write_header()?
        .write_image_data(&shades)?;
    Ok(image)
}
