//! The counts of sectors and bank conflicts are those of the textbook cases.

use cuda_sim::Settings;

use crate::rig::{Rig, compile};

/// Runs one warp, and gives the numbers of its line in the file of counts.
fn counted(element: &str, body: &str) -> Option<Vec<usize>> {
    let (ptx, file) = (compile(element, body)?, tempfile::NamedTempFile::new().unwrap());
    let mut rig = Rig::new(Settings { traffic: Some(file.path().into()), ..Settings::default() });
    rig.start(&ptx, [1, 32], &[0; 1024], 1024).and_then(|_| rig.wait()).unwrap();
    let line = std::fs::read_to_string(file.path()).unwrap();
    Some(line.split(|letter: char| !letter.is_ascii_digit()).flat_map(str::parse).collect())
}

/// Checks the sectors loaded and stored, the passes through shared memory and the conflicts.
#[track_caller]
fn counts(element: &str, body: &str, want: [usize; 4]) {
    counted(element, body).iter().for_each(|found| assert_eq!(found[..4], want, "{body}"));
}

#[test]
fn needed_sectors_and_working_threads() {
    let by =
        |who| counted("int", &format!("if ({who}) for (int at = 0; at < 300 + x[0]; at++) y[8 * t] = x[at] + at;"));
    let Some((all, one)) = by("true").zip(by("t == 0")) else { return };
    let &[.., threads, instructions, offered, _] = &all[..] else { unreachable!() };
    assert!(threads == 32 && instructions == offered && instructions > 32 * 300, "{all:?}");
    let &[.., instructions, offered, _] = &one[..] else { unreachable!() };
    assert!((25..=32).contains(&(offered / instructions)), "{one:?}");
    assert_eq!(counted("int", "y[8 * t] = x[t];").unwrap()[..5], [4, 32, 0, 0, 8]);
}

#[test]
fn sectors() {
    counts("int", "y[t] = x[t];", [4, 4, 0, 0]);
    counts("int", "y[2 * t] = x[t + 1];", [5, 8, 0, 0]);
    counts("int", "y[t] = x[0] + x[8 * t + 8];", [33, 4, 0, 0]);
    counts("int4", "y[t] = x[t];", [16, 16, 0, 0]);
    counts("int", "for (int at = t; at < 72 + x[0]; at += 32) y[at] = 1;", [4, 9, 0, 0]);
}

#[test]
fn bank_conflicts() {
    let through = |place| format!("__shared__ T s[1100]; s[{place}] = t; __syncthreads(); y[t] = s[0];");
    counts("int", &through("t"), [0, 4, 2, 0]);
    counts("int", &through("2 * t"), [0, 4, 3, 1]);
    counts("int", &through("32 * t"), [0, 4, 33, 31]);
    counts("int", &through("33 * t"), [0, 4, 2, 0]);
    counts("long long", &through("t"), [0, 8, 4, 0]);
}
