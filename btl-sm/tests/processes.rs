//! The transport between real processes. The far one is this program, running [`far_side`].
#![allow(unsafe_code)]

use std::io::Read as _;
use std::os::fd::{AsFd, OwnedFd};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use btl_core::{
    Access, BULK_HEADER, Class, Conn, Depth, Dial, EndpointId, Event, FaultKind, Frame, Module,
    OpenContext, Read, Readiness, Region, RegionId, Sent, Sink, Span,
};
use btl_sm as _;
use mca_params::Params;
use rustix::event::{PollFd, PollFlags};
use rustix::process::{Pid, Resource, Rlimit, WaitOptions, getrlimit, setrlimit, waitpid};
use rustix::{fs, mm};

const LEN: usize = 256 << 10;
const FILL: u8 = 0x5a;

#[derive(Default)]
struct Log {
    frames: Vec<Vec<u8>>,
    events: Vec<Event>,
}

impl Sink for Log {
    fn frame(&mut self, _: Conn, frame: &[u8]) {
        assert!(!matches!(self.events.last(), Some(Event::Broken(..))));
        self.frames.push(frame.to_vec());
    }

    fn bulk_buffer(&mut self, _: Conn, _: &[u8; BULK_HEADER], _: usize) -> Option<&mut [u8]> {
        None
    }

    fn bulk_filled(&mut self, _: Conn, _: &[u8; BULK_HEADER], _: usize, _: usize) {}

    fn event(&mut self, event: Event) {
        self.events.push(event);
    }
}

struct Side {
    id: EndpointId,
    module: Box<dyn Module>,
    conn: Conn,
    log: Log,
}

impl Side {
    fn open() -> Self {
        let id = EndpointId::new(fastrand::u64(..));
        let params = Params::builder().isolated().load().unwrap();
        let modules = btl_core::components()[0].open(&OpenContext::new(&params, id));
        let mut module = modules.unwrap().remove(0);
        module.activate().unwrap();
        Self {
            id,
            module,
            conn: Conn(0),
            log: Log::default(),
        }
    }

    fn wait_until(&mut self, done: impl Fn(&Log) -> bool) {
        let deadline = Instant::now() + Duration::from_secs(60);
        while !done(&self.log) {
            let left = deadline
                .checked_duration_since(Instant::now())
                .expect("timed out");
            let wait = match self.module.prepare_wait() {
                Readiness::Ready => Duration::ZERO,
                Readiness::Idle => left,
                Readiness::IdleFor(wait) => wait,
            };
            let descriptor = self.module.descriptor().unwrap();
            let entry = &mut [PollFd::new(&descriptor, PollFlags::IN)];
            let _ = rustix::event::poll(entry, Some(&wait.try_into().unwrap()));
            self.module.poll(&mut self.log, Depth::Full);
        }
    }

    fn event(&mut self) -> Event {
        self.wait_until(|log| !log.events.is_empty());
        self.log.events.remove(0)
    }

    fn frame(&mut self) -> Vec<u8> {
        self.wait_until(|log| !log.frames.is_empty() || !log.events.is_empty());
        assert!(!self.log.frames.is_empty(), "{:?}", self.log.events);
        self.log.frames.remove(0)
    }

    fn send(&mut self, header: &[u8]) {
        let frame = Frame {
            header,
            payload: &[],
            class: Class::Control,
        };
        assert_eq!(self.module.send(self.conn, frame, false), Sent::Yes);
    }

    fn dial(&mut self, id: EndpointId) {
        let address = self.module.info().addresses[0].clone();
        self.conn = self
            .module
            .connect(Dial::new(id, &address, [1; 32]))
            .unwrap();
    }

    fn accept(&mut self) {
        let Event::Incoming { conn, .. } = self.event() else {
            panic!("nobody called");
        };
        self.module.accept(conn);
        self.conn = conn;
        assert_eq!(self.event(), Event::Connected(conn));
    }

    /// Whether a read of the last bytes of the registration was done.
    fn read(&mut self, key: &[u8]) -> bool {
        let mut bytes = vec![0; LEN - 100];
        // SAFETY: the bytes are left alone until the read has ended.
        let span = unsafe { Span::new(bytes.as_mut_ptr(), bytes.len()) };
        let (target, _) = self
            .module
            .register(Region::new(span, Access::Target))
            .unwrap();
        let read = Read::new(key.try_into().unwrap(), 100, span, target, 7);
        assert_eq!(self.module.read(self.conn, read), Sent::Yes);
        let done = match self.event() {
            Event::ReadDone { token: 7, .. } => true,
            Event::ReadRefused { token: 7, .. } => false,
            other => panic!("{other:?}"),
        };
        self.module.deregister(target);
        assert!(!done || bytes.iter().all(|&byte| byte == FILL));
        done
    }

    /// Registers a buffer that lives as long as the process, and sends its key.
    fn offer(&mut self, name: &str, with_file: bool) -> RegionId {
        let flags = fs::MemfdFlags::CLOEXEC | fs::MemfdFlags::ALLOW_SEALING;
        let file = fs::memfd_create(name, flags).unwrap();
        assert_eq!(rustix::io::write(&file, &vec![FILL; LEN]), Ok(LEN));
        fs::fcntl_add_seals(&file, fs::SealFlags::SHRINK).unwrap();
        let (anywhere, protection) = (std::ptr::null_mut(), mm::ProtFlags::READ);
        // SAFETY: a new mapping, which is never unmapped.
        let span = unsafe {
            let start = mm::mmap(anywhere, LEN, protection, mm::MapFlags::SHARED, &file, 0);
            Span::new(start.unwrap().cast(), LEN)
        };
        let mut region = Region::new(span, Access::Source);
        region.lasting = with_file;
        region.file = with_file.then(|| file.as_fd());
        let (id, key) = self.module.register(region).unwrap();
        self.send(&key);
        id
    }
}

fn spawn(launcher: &[&str], role: &str, id: EndpointId) -> Child {
    let mut command = Command::new("env");
    command.args(launcher).arg(std::env::current_exe().unwrap());
    command.args(["far_side", "--exact", "--ignored", "--nocapture"]);
    command
        .env("SM_ROLE", role)
        .env("SM_PEER", id.get().to_string());
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .spawn()
        .unwrap()
}

fn pair(launcher: &[&str], role: &str) -> (Side, Child) {
    let mut side = Side::open();
    let child = spawn(launcher, role, side.id);
    side.accept();
    (side, child)
}

fn is_mapped(name: &str) -> bool {
    std::fs::read_to_string("/proc/self/maps")
        .unwrap()
        .contains(name)
}

fn wait_for_end_of_input() {
    std::io::stdin().read_to_end(&mut Vec::new()).unwrap();
}

#[test]
#[ignore = "the other tests run it as their far process"]
fn far_side() {
    let Ok(role) = std::env::var("SM_ROLE") else {
        return;
    };
    let mut side = Side::open();
    if role == "starved" {
        return accept_without_descriptors(side);
    }
    side.dial(EndpointId::new(
        std::env::var("SM_PEER").unwrap().parse().unwrap(),
    ));
    assert_eq!(side.event(), Event::Connected(side.conn));
    if role == "reader" {
        let transient = side.frame();
        assert!(!side.read(&transient) && !side.read(&transient));
        let lasting = side.frame();
        assert!(side.read(&lasting) && is_mapped("lent-buffer"));
        side.send(b"withdraw it");
        side.wait_until(|_| !is_mapped("lent-buffer"));
        assert!(!side.read(&lasting));
        return side.send(b"finished");
    }
    // SAFETY: the child makes only async-signal-safe calls.
    unsafe {
        // Without the fork handlers, which would close the socket.
        let flags = libc::c_long::from(libc::SIGCHLD);
        if role == "forker" && libc::syscall(libc::SYS_clone, flags, 0, 0, 0, 0) == 0 {
            libc::read(0, [0_u8].as_mut_ptr().cast(), 1);
            libc::_exit(0);
        }
    }
    (0..50).for_each(|number| side.send(&[number]));
    if role == "closer" {
        side.module.close(side.conn);
        return wait_for_end_of_input();
    }
    rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::KILL)
        .unwrap();
}

fn accept_without_descriptors(mut side: Side) {
    let mut caller = Side::open();
    caller.dial(side.id);
    let limit = getrlimit(Resource::Nofile);
    setrlimit(
        Resource::Nofile,
        Rlimit {
            current: Some(64),
            ..limit
        },
    )
    .unwrap();
    let spare = || std::io::stdin().as_fd().try_clone_to_owned().ok();
    let hoard: Vec<OwnedFd> = std::iter::from_fn(spare).collect();

    side.module.poll(&mut side.log, Depth::Full);
    assert_eq!(side.event(), Event::Exhausted);
    assert!(matches!(side.module.prepare_wait(), Readiness::IdleFor(_)));
    let descriptor = side.module.descriptor().unwrap();
    let entry = &mut [PollFd::new(&descriptor, PollFlags::IN)];
    assert_eq!(
        rustix::event::poll(entry, Some(&Default::default())),
        Ok(0),
        "it would spin"
    );
    let address = side.module.info().addresses[0].clone();
    let fault = side
        .module
        .connect(Dial::new(caller.id, &address, [0; 32]))
        .unwrap_err();
    assert!(fault.to_string().contains("`ulimit -n` is 64"), "{fault}");

    drop(hoard);
    side.accept();
    assert_eq!(caller.event(), Event::Connected(caller.conn));

    // With room for the socket but not for the hello's files, standbys are asked to give way too.
    let mut late = Side::open();
    late.dial(side.id);
    let mut hoard: Vec<OwnedFd> = std::iter::from_fn(spare).collect();
    hoard.pop();
    assert_eq!(side.event(), Event::Exhausted);
}

fn end_after_fifty_frames(role: &str) -> FaultKind {
    let (mut side, mut child) = pair(&[], role);
    let Event::Broken(_, fault) = side.event() else {
        panic!("not broken");
    };
    assert_eq!(side.log.frames.concat(), Vec::from_iter(0..50));
    child.wait().unwrap();
    fault.kind()
}

#[test]
fn a_killed_peer_is_reported_after_its_frames() {
    assert_eq!(end_after_fifty_frames("victim"), FaultKind::ProcessExited);
}

#[test]
fn a_killed_peer_is_reported_while_its_child_holds_the_socket() {
    assert_eq!(end_after_fifty_frames("forker"), FaultKind::ProcessExited);
}

#[test]
fn a_peer_that_only_closes_is_not_called_dead() {
    assert_eq!(end_after_fifty_frames("closer"), FaultKind::Failed);
}

#[test]
fn running_out_of_descriptors_pauses_the_listener() {
    assert!(
        spawn(&[], "starved", EndpointId::new(0))
            .wait()
            .unwrap()
            .success()
    );
}

#[test]
fn a_module_dropped_in_a_child_touches_nothing() {
    let (mut a, mut b) = (Side::open(), Side::open());
    b.dial(a.id);
    a.accept();
    assert_eq!(b.event(), Event::Connected(b.conn));
    // SAFETY: the C library's allocator is usable after a fork.
    let child = unsafe { libc::fork() };
    if child == 0 {
        // These take the numbers that the fork has freed.
        let files: Vec<_> = (0..64)
            .flat_map(|_| std::fs::File::open("/dev/null"))
            .collect();
        drop((a, b));
        let intact = files.iter().all(|file| file.metadata().is_ok());
        // SAFETY: ends the child without returning to the test harness.
        unsafe { libc::_exit((!intact).into()) };
    }
    let ended = waitpid(Pid::from_raw(child), WaitOptions::empty()).unwrap();
    assert_eq!(ended.unwrap().1.exit_status(), Some(0));
    a.send(b"still here");
    assert_eq!(b.frame(), b"still here");
}

#[test]
fn closing_a_connection_revokes_reads_over_it() {
    let (mut owner, mut reader) = (Side::open(), Side::open());
    reader.dial(owner.id);
    owner.accept();
    assert_eq!(reader.event(), Event::Connected(reader.conn));
    owner.offer("revoked-buffer", false);
    let key = reader.frame();
    assert!(reader.read(&key));
    owner.module.close(owner.conn);
    assert!(!reader.read(&key));
}

/// From a user namespace the kernel denies cross-memory attach to us, and from a PID namespace
/// we have no number at all.
#[test]
fn a_confined_reader_is_refused_quietly_but_can_map_what_is_lent() {
    for launcher in [["unshare", "-Ur"], ["unshare", "-Urpfm"]] {
        let probe = Command::new("env").args(launcher).arg("true").status();
        if !probe.unwrap().success() {
            assert!(
                std::env::var("CI").as_deref() != Ok("true"),
                "{launcher:?} is not allowed"
            );
            eprintln!("skipped: {launcher:?} is not allowed here");
            continue;
        }
        let (mut side, mut child) = pair(&launcher, "reader");
        side.offer("heap-buffer", false);
        let lasting = side.offer("lent-buffer", true);
        assert_eq!(side.frame(), b"withdraw it");
        side.module.deregister(lasting);
        assert_eq!(side.frame(), b"finished");
        assert!(child.wait().unwrap().success());
    }
}
