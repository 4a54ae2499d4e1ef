//! The patches here put bugs into a copy of the worker, for `make planted-bugs` to find.

use std::fs;
use std::path::Path;

#[test]
fn the_patches_still_apply() {
    let package = Path::new(env!("CARGO_MANIFEST_DIR"));
    let entries = fs::read_dir(package.join("src/simulator/planted")).unwrap();
    let mut patches: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    patches.retain(|path| {
        path.extension()
            .is_some_and(|extension| extension == "patch")
    });
    assert!(!patches.is_empty());
    for path in patches {
        // Each replaces single lines and has no context, so that edits nearby do not disturb it.
        let patch = fs::read_to_string(&path).unwrap();
        let after = |prefix| {
            patch
                .lines()
                .filter_map(move |line| line.strip_prefix(prefix))
        };
        let file = after("--- a/").next().unwrap();
        let source = fs::read_to_string(package.join("..").join(file)).unwrap();
        assert!(after("- ").count() > 0);
        for old in after("- ").map(|old| format!(" {old}")) {
            let places = source.lines().filter(|line| *line == old).count();
            assert_eq!(places, 1, "{} needs bringing up to date", path.display());
        }
    }
}
