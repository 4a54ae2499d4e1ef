//! The grammar of `bml_inject`.
#![no_main]

use bml_fuzz::assert_printable;

const SEEDS: [&str; 4] = [
    "openib:create_cq@2",
    "openib/rxe0:1:stall@1,3-5+500ms..2s",
    "tcp/eth0:reset+1.5s; sm:init;tcp:add_procs@0",
    "tcp/eth0:slow=2.5mbit@1+1s..2s;openib:lossy=0.1%;sm:corrupt",
];

libfuzzer_sys::fuzz_target!(init: bml_fuzz::seed(SEEDS), |bytes: &[u8]| {
    let text = String::from_utf8_lossy(bytes);
    match mca_params::Params::builder().isolated().set("bml_inject", text).load() {
        Ok(params) => {
            let faults = btl_core::read_injections(&params, Some(1));
            faults.warning().inspect(|warning| assert_printable(warning));
        }
        Err(error) => assert_printable(&error.to_string()),
    }
});
