//! Module lists, and the three rounds of agreement.
#![no_main]

use bml_sim::fuzz::routes;

libfuzzer_sys::fuzz_target!(init: bml_fuzz::seed(routes::modex_seeds()), |bytes: &[u8]| {
    routes::modex(bytes).iter().for_each(|text| bml_fuzz::assert_printable(text));
});
