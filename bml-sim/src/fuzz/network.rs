//! Modules joined by queues that a script can reach into, and a clock that it moves.

use std::collections::VecDeque;
use std::os::fd::BorrowedFd;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use btl_core::{
    Address, Class, Conn, Depth, Dial, Event, Fault, Frame, Limits, Module, ModuleInfo, Ranking,
    Readiness, Sent, Sink,
};

use bml_proto::Environment;
use bml_proto::wire::FIRST_SEQ;

/// Two workers with two modules each. A module's port is twice its side, plus its index.
#[derive(Clone, Default)]
pub(super) struct Network(Arc<Mutex<State>>);

#[derive(Default)]
pub(super) struct State {
    pub now: Duration,
    pub inboxes: [VecDeque<Arrival>; 4],
    /// How many frames each side has numbered, or had numbered for it.
    numbered: [u32; 2],
    /// By connection number. Numbers that differ in their last bit are the ends of one connection.
    ends: Vec<End>,
}

pub(super) enum Arrival {
    Frame(Conn, Vec<u8>),
    Event(Conn, Event),
}

struct End {
    port: usize,
    open: bool,
    kept: VecDeque<(u32, Vec<u8>)>,
}

impl Network {
    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("a panic ends the run")
    }

    pub fn module(&self, port: u8) -> Box<dyn Module> {
        let (component, exclusivity) = (port % 2, 2 - u32::from(port % 2));
        let mut limits = Limits::new(Limits::MIN_FRAME, 6000);
        limits.chunk = 8192;
        let (address, ranking) = (Address::Opaque(vec![port]), Ranking::new(exclusivity, 1, 1));
        let info = ModuleInfo::new(format!("port{component}"), vec![address], ranking, limits);
        Box::new(Port {
            network: self.clone(),
            port: port.into(),
            info,
        })
    }
}

impl State {
    /// The newest open connection of a port.
    pub fn connection(&self, port: usize) -> Option<Conn> {
        let index = self
            .ends
            .iter()
            .rposition(|end| end.port == port && end.open)?;
        Some(Conn(index as u32))
    }

    /// The number of a side's next frame.
    pub fn next_number(&self, side: usize) -> u64 {
        FIRST_SEQ + u64::from(self.numbered[side])
    }

    pub fn note_number(&mut self, side: usize, seq: u32) {
        let count = seq.wrapping_sub(FIRST_SEQ as u32).wrapping_add(1);
        self.numbered[side] = self.numbered[side].max(count);
    }

    fn end(&mut self, conn: Conn) -> &mut End {
        &mut self.ends[conn.0 as usize]
    }

    fn tell(&mut self, conn: Conn, event: Event) {
        let port = self.end(conn).port;
        self.inboxes[port].push_back(Arrival::Event(conn, event));
    }
}

fn far(conn: Conn) -> Conn {
    Conn(conn.0 ^ 1)
}

impl Environment for Network {
    fn now(&self) -> Duration {
        self.lock().now
    }

    fn watch(&self, _: u8, _: BorrowedFd<'_>) -> std::io::Result<()> {
        Ok(())
    }

    fn unwatch(&self, _: BorrowedFd<'_>) {}
}

struct Port {
    network: Network,
    port: usize,
    info: ModuleInfo,
}

impl Module for Port {
    fn info(&self) -> &ModuleInfo {
        &self.info
    }

    fn connect(&mut self, dial: Dial<'_>) -> Result<Conn, Fault> {
        let far_port = (0..4).find(|&port| *dial.address == Address::Opaque(vec![port]));
        let far_port = far_port.ok_or_else(|| Fault::failed("no such port"))?;
        let mut state = self.network.lock();
        let conn = Conn(state.ends.len() as u32);
        let end = |port| End {
            port,
            open: true,
            kept: VecDeque::new(),
        };
        state.ends.extend([end(self.port), end(far_port.into())]);
        let incoming = Event::Incoming {
            conn: far(conn),
            greeting: dial.greeting,
            return_address: None,
        };
        state.tell(far(conn), incoming);
        Ok(conn)
    }

    fn accept(&mut self, conn: Conn) {
        for conn in [conn, far(conn)] {
            self.network.lock().tell(conn, Event::Connected(conn));
        }
    }

    fn close(&mut self, conn: Conn) {
        let mut state = self.network.lock();
        assert!(std::mem::take(&mut state.end(conn).open), "closed twice");
        state.tell(far(conn), Event::Broken(far(conn), Fault::failed("closed")));
    }

    fn send(&mut self, conn: Conn, frame: Frame<'_>, _: bool) -> Sent {
        let (mut state, bytes) = (self.network.lock(), [frame.header, frame.payload].concat());
        assert!(state.end(conn).open, "sent after closing");
        assert!(bytes.len() <= self.info.limits.max_frame as usize);
        if let Class::Kept(seq) = frame.class {
            state.note_number(self.port / 2, seq);
            state.end(conn).kept.push_back((seq, bytes.clone()));
        }
        let port = state.end(far(conn)).port;
        state.inboxes[port].push_back(Arrival::Frame(far(conn), bytes));
        Sent::Yes
    }

    fn release(&mut self, conn: Conn, next: u32) {
        let mut state = self.network.lock();
        let kept = &mut state.end(conn).kept;
        while kept
            .front()
            .is_some_and(|(seq, _)| (seq.wrapping_sub(next) as i32) < 0)
        {
            kept.pop_front();
        }
    }

    fn salvage(&mut self, conn: Conn, each: &mut dyn FnMut(u32, &[u8])) {
        let kept = std::mem::take(&mut self.network.lock().end(conn).kept);
        kept.iter().for_each(|(seq, bytes)| each(*seq, bytes));
    }

    fn poll(&mut self, sink: &mut dyn Sink, _: Depth) -> bool {
        let mut arrivals = std::mem::take(&mut self.network.lock().inboxes[self.port]);
        arrivals.retain(|(Arrival::Frame(conn, _) | Arrival::Event(conn, _))| {
            self.network.lock().end(*conn).open
        });
        let any = !arrivals.is_empty();
        for arrival in arrivals {
            match arrival {
                Arrival::Frame(conn, bytes) => sink.frame(conn, &bytes),
                Arrival::Event(_, event) => sink.event(event),
            }
        }
        any
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    fn prepare_wait(&mut self) -> Readiness {
        match self.network.lock().inboxes[self.port].is_empty() {
            true => Readiness::Idle,
            false => Readiness::Ready,
        }
    }
}
