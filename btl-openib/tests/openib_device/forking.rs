//! A module that a forked child inherits.
#![allow(unsafe_code)]

use std::fs::File;

use rustix::process::{Pid, WaitOptions, waitpid};

use crate::node::{Node, carry, connect};

guest_tests! {
    fn dropping_it_there_touches_neither_the_childs_files_nor_the_parents_connections() {
        let (mut a, mut b) = (Node::new(&[]), Node::new(&[]));
        let (conn, _) = connect(&mut a, &mut b);
        // SAFETY: the C library's allocator is usable after a fork.
        let child = unsafe { libc::fork() };
        if child == 0 {
            // These take the numbers that the fork has freed.
            let files: Vec<_> = (0..64).flat_map(|_| File::open("/dev/null")).collect();
            drop((a, b));
            let intact = files.iter().all(|file| file.metadata().is_ok());
            // SAFETY: ends the child without returning to the test harness.
            unsafe { libc::_exit((!intact).into()) };
        }
        let ended = waitpid(Pid::from_raw(child), WaitOptions::empty()).unwrap();
        assert_eq!(ended.unwrap().1.exit_status(), Some(0));
        carry(&mut a, conn, &mut b, 20_000);
    }
}
