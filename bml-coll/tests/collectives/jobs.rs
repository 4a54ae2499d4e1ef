//! Jobs whose ranks are threads with real endpoints.

use std::sync::{Barrier, Mutex};

use bml::{Job, Params};
use bml_coll::Communicator;

/// Starts `size` ranks on one transport, and returns what `body` makes on each.
pub fn run<T: Send>(size: u32, btl: &str, body: impl Fn(&Job) -> T + Sync) -> Vec<T> {
    let parts = Mutex::new(vec![Vec::new(); size as usize]);
    let meeting = Barrier::new(size as usize);
    let main = |rank: u32| {
        let params = Params::builder().isolated().set("btl", btl);
        let params = params.set("btl_tcp_if_include", "lo");
        let job = Job::with_all_gather(rank, size, params, |part| {
            parts.lock().unwrap()[rank as usize] = part.to_vec();
            meeting.wait();
            let all = parts.lock().unwrap().clone();
            meeting.wait();
            Ok::<_, String>(all)
        });
        let job = job.unwrap();
        let made = body(&job);
        // It fails where a test has closed a rank.
        job.barrier().ok();
        made
    };
    std::thread::scope(|scope| {
        let ranks: Vec<_> = ((0..size).map(|rank| scope.spawn(move || main(rank)))).collect();
        ranks.into_iter().map(|rank| rank.join().unwrap()).collect()
    })
}

pub fn communicator(job: &Job, name: &str) -> Communicator {
    Communicator::new(&job.context(name).unwrap()).unwrap()
}

/// The same, with a communicator of all ranks, on shared memory.
pub fn world<T: Send>(size: u32, body: impl Fn(&Job, Communicator) -> T + Sync) -> Vec<T> {
    run(size, "sm", |job| body(job, communicator(job, "world")))
}
