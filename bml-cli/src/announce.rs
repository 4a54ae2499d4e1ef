//! Telling the user of an error, once for the whole job.

use anyhow::Error;
use bml::mca_params;

use crate::failure::Told;
use crate::launch::mailbox;
use crate::output;

/// Prints the error, or hands it to the `bml run` above this process, which prints only one.
pub fn announce(error: &Error) -> Told {
    let told = Told::of(error);
    let text = format!("{error:#}");
    if !error.is::<Told>() && !mailbox::post(told, &text) {
        let lines: Vec<_> = text.lines().map(mca_params::escape).collect();
        output::note(&format!("bml: error: {}\n", lines.join("\n")));
    }
    told
}
