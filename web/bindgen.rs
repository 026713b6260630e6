//! Writes the JavaScript that loads a module: `bindgen MODULE FOLDER`. It stands in for the `wasm-bindgen` command, which takes far
//! longer to install, and whose version the lock file would not hold to that of the crate.

use std::{env::args, error::Error};

fn main() -> Result<(), Box<dyn Error>> {
    let (module, folder) = args().nth(1).zip(args().nth(2)).ok_or("usage: bindgen MODULE FOLDER")?;
    let mut bindgen = wasm_bindgen_cli_support::Bindgen::new();
    Ok(bindgen
        .input_path(module)
        .web(true)?
        .omit_default_module_path(false)
        .remove_name_section(true)
        .generate(folder)?)
}
