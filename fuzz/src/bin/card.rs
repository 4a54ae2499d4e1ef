//! Cards, and the contacts that are drawn from them.
#![no_main]

use bml_sim::fuzz::routes;

libfuzzer_sys::fuzz_target!(init: bml_fuzz::seed(routes::card_seeds()), |bytes: &[u8]| {
    routes::card(bytes);
});
