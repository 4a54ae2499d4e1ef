//! Greetings and handshake messages, with and without a good seal, and what carries them.
#![no_main]

use btl_core::wireup::fuzz;

fn seeds() -> impl Iterator<Item = Vec<u8>> {
    fuzz::seeds()
        .into_iter()
        .chain(btl_tcp::fuzz::seeds())
        .chain([btl_sm::fuzz::seed()])
}

libfuzzer_sys::fuzz_target!(init: bml_fuzz::seed(seeds()), |bytes: &[u8]| {
    fuzz::run(bytes);
    btl_tcp::fuzz::run(bytes);
    btl_sm::fuzz::run(bytes);
});
