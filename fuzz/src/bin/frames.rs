//! Channel frames, fed to connected workers that have exposed regions and work under way.
#![no_main]

use bml_sim::fuzz::frames;

libfuzzer_sys::fuzz_target!(init: bml_fuzz::seed(frames::seeds()), |bytes: &[u8]| {
    frames::run(bytes);
});
