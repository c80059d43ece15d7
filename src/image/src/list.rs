//! Tells the kinds of image apart.

use crate::entry::Listing;
use crate::{cubin, fatbin, ptx};

/// Lists the fatbin, cubin or PTX that `image` starts with. Touches no fatbin's payloads.
pub fn list(image: &[u8]) -> Listing {
    if image.starts_with(&fatbin::MAGIC) {
        return fatbin::list(image);
    }
    let arch = if cubin::is_cubin(image) { cubin::arch(image) } else { ptx::arch(image) };
    match arch {
        Ok(arch) => Listing::bare(arch, image.len()),
        Err(error) => Listing::failed(error),
    }
}
