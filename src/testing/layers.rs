//! Tests that imports point down the layers of `docs/architecture.md`, and never up.

use std::{fs, path::Path};

/// The layers, from the bottom. A layer may use those before it.
const LAYERS: [&str; 17] = [
    "base",
    "observe",
    "ir",
    "plan",
    "backends",
    "runtime",
    "profile",
    "tensor",
    "kernel",
    "sparse",
    "autograd",
    "nn",
    "interop",
    "io",
    "train",
    "distributed",
    "conformance",
];

/// The first segment of each path that starts with `crate::`, outside comments and before a file's tests.
fn imports(source: &str) -> Vec<String> {
    let lines = source.lines().take_while(|line| *line != "#[test]" && *line != "mod tests {");
    let code: String = lines.map(|line| line.split("//").next().unwrap()).collect();
    let mut found = Vec::new();
    for path in code.split("crate::").skip(1) {
        let (mut depth, mut starts_a_path) = (0, true);
        for piece in path.split_inclusive(|letter: char| !letter.is_alphanumeric() && letter != '_') {
            let word = piece.trim_end_matches(|letter: char| !letter.is_alphanumeric() && letter != '_');
            if starts_a_path && !word.is_empty() {
                found.push(word.to_owned());
                starts_a_path = false;
            }
            depth += i32::from(piece.ends_with('{')) - i32::from(piece.ends_with('}'));
            starts_a_path |= depth == 1 && piece.ends_with(',');
            if depth <= 0 {
                break;
            }
        }
    }
    found
}

/// Adds to `found` each import under `folder` that leads to none of the `allowed` layers.
fn strays(folder: &Path, allowed: &[&str], found: &mut Vec<String>) {
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.file_stem().is_some_and(|stem| stem == "tests") {
            continue;
        } else if path.is_dir() {
            strays(&path, allowed, found);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            let names = imports(&fs::read_to_string(&path).unwrap()).into_iter();
            found.extend(
                names.filter(|name| !allowed.contains(&&name[..])).map(|name| format!("{}: {name}", path.display())),
            );
        }
    }
}

#[test]
fn imports_point_down() {
    let (root, mut found) = (Path::new(env!("CARGO_MANIFEST_DIR")), Vec::new());
    // The top layer may use anything, the crate's public names too.
    for (at, &layer) in LAYERS[..LAYERS.len() - 1].iter().enumerate() {
        let folder = if layer == "backends" { root.join(layer) } else { root.join("src").join(layer) };
        strays(&folder, &LAYERS[..=at], &mut found);
    }
    // The seam is the one way up, and it exists only in test builds.
    found.retain(|stray| !stray.ends_with("seam.rs: testing"));
    assert_eq!(found, [""; 0]);
}

#[test]
fn every_form_of_import_is_seen() {
    let source =
        "use crate::{a::{b, c}, d, E};\n// crate::f\nfn g(x: crate::h::I, y: J) { $crate::k!() }\n#[test]\ncrate::l";
    assert_eq!(imports(source), ["a", "d", "E", "h", "k"]);
}
