//! Fuzzes the `.npz` reader. A mutated archive would only fail its checksums, so the input is the members, and this
//! target packs them.
#![cfg_attr(feature = "link", no_main)]

use std::io::{Cursor, Write};

#[cfg(not(feature = "link"))]
use lockstride_fuzz::main;
use zip::{CompressionMethod, ZipWriter, write::SimpleFileOptions};

/// Comes before each member's name, which ends at a line break.
const MARK: u8 = 0xfe;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if bytes.first() != Some(&MARK) {
        return lockstride_fuzz::check("x.npz", bytes);
    }
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    for member in bytes.split(|&byte| byte == MARK) {
        let Some(end) = member.iter().position(|&byte| byte == b'\n') else { continue };
        let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
        if archive.start_file(String::from_utf8_lossy(&member[..end]), options).is_ok() {
            archive.write_all(&member[end + 1..]).unwrap();
        }
    }
    lockstride_fuzz::check("x.npz", archive.finish().unwrap().get_ref());
});
