//! For embedders whose users sleep on a descriptor that the embedder's chore makes readable.

use crate::Endpoint;

/// Whether there is a thread to run the chore while the program sleeps.
pub fn has_progress_thread(params: &crate::Params) -> bool {
    params.get(&crate::endpoint::PROGRESS_THREAD)
}

/// Has the progress thread take over now, and not after its nap. Call it without the lock.
pub fn hand_over(endpoint: &Endpoint) {
    if let Ok(mut worker) = endpoint.runtime().inspect() {
        worker.summon_progress_thread();
    }
}
