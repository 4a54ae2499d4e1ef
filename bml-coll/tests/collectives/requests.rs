//! The typed calls, and the life of a request.
#![allow(unsafe_code)]

use std::pin::pin;
use std::sync::{Arc, Barrier, mpsc};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use bml_coll::{Collective, Communicator, Datatype, Limits, Op, Request};

use crate::jobs;

/// Only ever polls, so the call must advance by itself.
fn block_on<F: Future + Send + 'static>(future: F) -> F::Output {
    struct Unpark(std::thread::Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let waker = Waker::from(Arc::new(Unpark(std::thread::current())));
    let mut future = pin!(future);
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => std::thread::park(),
        }
    }
}

fn finished<B: Send + 'static>(request: Request<B>) -> B {
    let (result, buffers) = block_on(request);
    result.map(|()| buffers).unwrap()
}

#[test]
fn each_typed_call_does_what_its_name_says_in_both_forms() {
    jobs::world(2, |_, comm| {
        let rank = comm.rank() as usize;
        macro_rules! check {
            ($call:ident $start:ident, $data:expr, ($($argument:expr),*), $expected:expr) => {
                let (mut data, expected): (Vec<i32>, [&[i32]; 2]) = ($data[rank].to_vec(), $expected);
                assert_eq!(finished(comm.$start(data.clone(), $($argument),*)), expected[rank]);
                comm.$call(&mut data, $($argument),*).unwrap();
                assert_eq!(data, expected[rank]);
            };
            ($call:ident $start:ident; $send:expr, ($($argument:expr),*), $expected:expr) => {
                let (send, expected): ([&[i32]; 2], [&[i32]; 2]) = ($send, $expected);
                let mut recv = vec![0; expected[rank].len()];
                let request = comm.$start(send[rank].to_vec(), recv.clone(), $($argument),*);
                assert_eq!(finished(request), (send[rank].to_vec(), expected[rank].to_vec()));
                comm.$call(send[rank], &mut recv, $($argument),*).unwrap();
                assert_eq!(recv, expected[rank]);
            };
        }
        finished(comm.barrier_async());
        comm.barrier().unwrap();
        check!(broadcast broadcast_async, [[1], [2]], (1), [&[2], &[2]]);
        check!(reduce reduce_async, [[1], [2]], (Op::Sum, 1), [&[1], &[3]]);
        check!(all_reduce all_reduce_async, [[1], [2]], (Op::Sum), [&[3], &[3]]);
        check!(gather gather_async; [&[1], &[2]], (1), [&[], &[1, 2]]);
        check!(gather_v gather_v_async; [&[1], &[2, 3]], (&[1, 2], 0), [&[1, 2, 3], &[]]);
        check!(scatter scatter_async; [&[], &[1, 2]], (1), [&[1], &[2]]);
        check!(scatter_v scatter_v_async; [&[1, 2, 3], &[]], (&[1, 2], 0), [&[1], &[2, 3]]);
        check!(all_gather all_gather_async; [&[1], &[2]], (), [&[1, 2], &[1, 2]]);
        check!(all_gather_v all_gather_v_async; [&[], &[2]], (&[0, 1]), [&[2], &[2]]);
        let terms: [&[i32]; 2] = [&[1, 2], &[10, 20]];
        check!(reduce_scatter reduce_scatter_async; terms, (Op::Sum), [&[11], &[22]]);
        check!(reduce_scatter_v reduce_scatter_v_async; terms, (&[2, 0], Op::Sum), [&[11, 22], &[]]);
        check!(all_to_all all_to_all_async; terms, (), [&[1, 10], &[2, 20]]);
        let (out, back) = ([[0, 2], [1, 1]][rank], [[0, 1], [2, 1]][rank]);
        check!(all_to_all_v all_to_all_v_async; terms, (&out, &back), [&[10], &[1, 2, 20]]);
    });
}

#[test]
fn a_call_ends_while_its_caller_is_away_even_if_all_its_handles_are_dropped() {
    let done = Barrier::new(2);
    jobs::world(2, |job, comm| {
        let mut data = vec![1_u64; 1 << 18];
        if comm.rank() == 0 {
            drop(comm.all_reduce_async(data, Op::Sum));
            drop(comm);
        } else {
            comm.all_reduce(&mut data, Op::Sum).unwrap();
            assert!(data.iter().all(|sum| *sum == 2));
        }
        done.wait();
        job.barrier().unwrap();
    });
}

#[test]
fn a_dropped_request_keeps_its_owner_until_the_call_has_ended() {
    let started = Barrier::new(2);
    jobs::world(2, |_, comm| {
        if comm.rank() == 1 {
            started.wait();
            return comm.barrier().unwrap();
        }
        let (owner, alive) = mpsc::channel::<()>();
        // SAFETY: there are no bytes.
        drop(unsafe {
            comm.start_raw(Collective::Barrier, Datatype::U8, &[], &mut [], owner, None)
        });
        assert_eq!(alive.try_recv(), Err(mpsc::TryRecvError::Empty));
        started.wait();
        assert!(alive.recv().is_err());
    });
}

#[test]
fn a_panic_in_an_owners_drop_does_not_stop_later_calls() {
    struct Bomb;
    impl Drop for Bomb {
        fn drop(&mut self) {
            panic!("on purpose");
        }
    }
    let started = Barrier::new(2);
    jobs::world(2, |_, comm| {
        if comm.rank() == 0 {
            // SAFETY: there are no bytes.
            drop(unsafe {
                comm.start_raw(Collective::Barrier, Datatype::U8, &[], &mut [], Bomb, None)
            });
        }
        started.wait();
        if comm.rank() == 1 {
            comm.barrier().unwrap();
        }
        assert_eq!(
            finished(comm.all_reduce_async(vec![1; 100_000], Op::Sum)),
            [2; 100_000]
        );
    });
}

#[test]
fn a_wait_that_times_out_leaves_the_call_running() {
    let waited = Barrier::new(2);
    jobs::world(2, |_, comm| {
        if comm.rank() == 1 {
            waited.wait();
        }
        let mut request = comm.all_reduce_async(vec![2_u8; 100_000], Op::Product);
        if comm.rank() == 0 {
            assert!(!request.test() && !request.wait_timeout(Duration::from_millis(5)));
            waited.wait();
        }
        assert!(request.wait_timeout(Duration::MAX) && request.test());
        request.cancel();
        assert_eq!(finished(request), [4; 100_000]);
        comm.barrier().unwrap();
    });
}

#[test]
fn more_calls_than_the_queue_holds_run_in_order() {
    jobs::world(3, |_, comm| {
        let start = |call| comm.all_reduce_async(vec![call; 1 + call as usize % 5], Op::Sum);
        let requests: Vec<_> = (0..2500_u32).map(start).collect();
        for (call, request) in (0..2500).zip(requests).rev() {
            let (result, sums) = request.wait();
            assert_eq!((result.ok(), sums[0]), (Some(()), 3 * call));
        }
    });
}

#[test]
fn a_full_queue_has_room_again_when_a_call_ends() {
    let filled = Barrier::new(2);
    jobs::world(2, |_, comm| {
        if comm.rank() == 1 {
            filled.wait();
        }
        for _ in 0..1024 {
            assert!(comm.wait_for_room(Duration::ZERO));
            drop(comm.barrier_async());
        }
        if comm.rank() == 0 {
            assert!(!comm.wait_for_room(Duration::from_millis(1)));
            filled.wait();
        }
        assert!(comm.wait_for_room(Duration::MAX));
        comm.barrier().unwrap();
    });
}

#[test]
fn threads_share_a_communicator_and_two_communicators_do_not_wait_for_each_other() {
    jobs::world(2, |job, first| {
        let second = jobs::communicator(job, "second");
        let [a, b] = [[&first, &second], [&second, &first]][job.rank() as usize];
        let request = a.all_reduce_async(vec![1_i16; 200_000], Op::Sum);
        b.all_reduce(&mut vec![1_i16; 200_000], Op::Sum).unwrap();
        assert_eq!(finished(request), [2; 200_000]);
        std::thread::scope(|scope| {
            for comm in [first.clone(), first.clone(), first.clone()] {
                scope.spawn(move || {
                    for _ in 0..100 {
                        let mut one = [1];
                        comm.all_reduce(&mut one, Op::Sum).unwrap();
                        assert_eq!(one, [2]);
                    }
                });
            }
        });
    });
}

#[test]
fn a_group_has_one_communicator_at_a_time() {
    jobs::run(2, "sm", |job| {
        let group = job.context("group").unwrap();
        for _ in 0..20 {
            let comm = Communicator::new(&group).unwrap();
            assert!(Communicator::new(&group).is_err());
            let request = comm.barrier_async();
            drop(comm);
            finished(request);
        }
    });
}

#[test]
fn send_may_overlap_recv() {
    jobs::world(3, |_, comm| {
        const BLOCK: usize = 100_000;
        let rank = comm.rank() as usize;
        let blocks = |values: [usize; 3]| values.map(|value| vec![value as u8; BLOCK]).concat();
        let run = |call,
                   mut data: Vec<u8>,
                   send: std::ops::Range<usize>,
                   recv: std::ops::Range<usize>| {
            let start = data.as_mut_ptr();
            let [send, recv] = [send, recv].map(|it| {
                std::ptr::slice_from_raw_parts_mut(
                    start.wrapping_add(it.start * BLOCK),
                    it.len() * BLOCK,
                )
            });
            // SAFETY: both are within `data`.
            unsafe { comm.run_raw(call, Datatype::U8, send, recv, Limits::default()) }.unwrap();
            data
        };
        let own = || blocks([0, 1, 2].map(|block| 10 * rank + block));
        let (send_counts, recv_counts, counts) = (None, None, None);
        let swapped = run(
            Collective::AllToAll {
                send_counts,
                recv_counts,
            },
            own(),
            0..3,
            0..3,
        );
        assert!(swapped == blocks([rank, 10 + rank, 20 + rank]));
        let gathered = run(
            Collective::AllGather { counts },
            own(),
            rank..rank + 1,
            0..3,
        );
        assert!(gathered == blocks([0, 11, 22]));
        let op = Op::Sum;
        let summed = run(
            Collective::ReduceScatter { op, counts },
            own(),
            0..3,
            rank..rank + 1,
        );
        assert!(summed[rank * BLOCK..][..BLOCK] == [30 + 3 * rank as u8; BLOCK]);
    });
}
