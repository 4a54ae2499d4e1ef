//! What the rest of the process does: limits, forks, signals and exits.
#![allow(unsafe_code)]

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use btl_core::Sent;
use rustix::process::{Pid, Resource, Rlimit, Signal, WaitOptions, getrlimit, setrlimit};

use crate::support::{Node, hello, is_closed, isolated, plain};

#[test]
fn running_out_of_descriptors_names_the_limit_and_does_not_spin() {
    isolated(&[], || {
        let (mut log, writer) = std::io::pipe().unwrap();
        let subscriber = tracing_subscriber::fmt().with_writer(std::sync::Arc::new(writer));
        let logging = tracing::subscriber::set_default(subscriber.finish());
        let mut node = Node::new(&[]);
        let mut waiting = TcpStream::connect(node.socket()).unwrap();
        waiting.write_all(&hello()).unwrap();
        let limit = Rlimit {
            current: Some(64),
            ..getrlimit(Resource::Nofile)
        };
        setrlimit(Resource::Nofile, limit).unwrap();
        let hoard: Vec<_> = std::iter::from_fn(|| waiting.try_clone().ok()).collect();

        let fault = node.dial(node.socket()).unwrap_err().to_string();
        assert!(fault.contains("`ulimit -n` is 64"), "{fault}");
        let start = Instant::now();
        for _ in 0..7 {
            assert!(node.wakes(Duration::from_secs(60)));
            node.poll();
        }
        assert!(start.elapsed() > Duration::from_millis(200), "it spins");
        assert!(node.seen.shortages > 0);

        drop(hoard);
        node.accept();
        bml_host::log::flush();
        drop(logging);
        let mut text = String::new();
        log.read_to_string(&mut text).unwrap();
        assert_eq!(text.matches("`ulimit -n` is 64").count(), 1, "{text}");
    });
}

struct Child(Pid);

impl Child {
    fn fork(first: impl FnOnce()) -> Self {
        let (mut ready, mut signal) = std::io::pipe().unwrap();
        // SAFETY: the only other thread is the harness's, which holds no lock while it waits.
        let Some(pid) = Pid::from_raw(unsafe { libc::fork() }) else {
            first();
            let _ = signal.write(&[0]);
            std::thread::sleep(Duration::from_secs(120));
            std::process::abort();
        };
        drop(signal);
        ready.read_exact(&mut [0]).unwrap();
        Self(pid)
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        rustix::process::kill_process(self.0, Signal::KILL).unwrap();
        rustix::process::waitpid(Some(self.0), WaitOptions::empty()).unwrap();
    }
}

#[test]
fn a_forked_child_keeps_nothing_alive() {
    isolated(&[], || {
        let mut node = Node::new(&[]);
        let (stream, conn) = node.raw_peer();
        let _child = Child::fork(|| {});
        node.module.close(conn);
        node.until(|_| is_closed(&stream));
        stream.shutdown(std::net::Shutdown::Both).unwrap();
        let quiet = (0..100).any(|_| {
            node.poll();
            !node.wakes(Duration::from_millis(300))
        });
        assert!(quiet, "a closed socket is still in the epoll set");

        let socket = node.socket();
        drop(node);
        assert!(TcpStream::connect(socket).is_err(), "it still listens");
    });
}

#[test]
fn a_forked_child_may_drop_its_copy() {
    isolated(&[], || {
        let (mut a, mut b) = (Node::new(&[]), Node::new(&[]));
        let to = b.socket();
        let (conn, _) = a.connect(&mut b, to);
        let mut copy = Some(b);
        drop(Child::fork(|| copy = None));
        let mut b = copy.unwrap();
        a.carries(conn, &mut b);
        a.connect(&mut b, to);
    });
}

#[test]
fn a_forked_child_holds_no_socket_and_its_drop_spares_its_own_files() {
    isolated(&[], || {
        let (mut a, mut b) = (Node::new(&[]), Node::new(&[]));
        let to = b.socket();
        a.connect(&mut b, to);
        let mut copy = Some(b);
        let child = Child::fork(|| {
            let open = |_| std::fs::File::open("/dev/null").unwrap();
            let files: Vec<_> = (0..32).map(open).collect();
            copy = None;
            if files.iter().any(|file| file.metadata().is_err()) {
                std::process::abort();
            }
        });
        let held = std::fs::read_dir(format!("/proc/{}/fd", child.0.as_raw_nonzero())).unwrap();
        for entry in held.map(Result::unwrap) {
            let target = std::fs::read_link(entry.path()).unwrap_or_default();
            let target = target.to_string_lossy();
            let standard = entry.file_name().len() == 1 && entry.file_name().as_os_str() < "3";
            assert!(
                standard || !(target.contains("socket") || target.contains("anon_inode")),
                "{target}"
            );
        }
    });
}

#[test]
fn a_command_inherits_no_descriptor() {
    isolated(&[], || {
        let inherited = || {
            let listing = std::process::Command::new("ls")
                .arg("/proc/self/fd")
                .output();
            listing.unwrap().stdout
        };
        let before = inherited();
        let (mut a, mut b) = (Node::new(&[]), Node::new(&[]));
        let to = b.socket();
        a.connect(&mut b, to);
        assert_eq!(inherited(), before);
    });
}

#[test]
fn last_words_arrive_before_broken_and_no_signal_is_raised() {
    isolated(&[], || {
        // SAFETY: the default action needs no handler. It is what a C program has.
        unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
        let mut node = Node::new(&[]);
        let (mut stream, conn) = node.raw_peer();
        stream.write_all(&plain(b"bye")).unwrap();
        drop(stream);
        while node.send(conn, b"anyone there?") == Sent::Yes {}
        assert!(node.broken().to_string().starts_with("send: "));
        assert_eq!(node.seen.frames, [b"bye"]);
    });
}

#[test]
fn close_delivers_what_the_kernel_has_though_the_peer_talks_on() {
    isolated(&[], || {
        let mut node = Node::new(&[]);
        let (mut stream, conn) = node.raw_peer();
        let mut frames = 0;
        while !crate::support::ss("-i").contains("notsent") {
            assert_eq!(node.send(conn, &[0; 9987]), Sent::Yes);
            frames += 1;
        }
        stream.write_all(&plain(b"ack")).unwrap();
        node.module.close(conn);
        stream.write_all(&plain(b"ack")).unwrap();
        assert_eq!(
            stream.read_to_end(&mut Vec::new()).unwrap(),
            frames * 10_000
        );
    });
}
