//! The sizes of the kernel's socket buffers, as far as the host allows them.

use bml_host::Descriptor;
use rustix::io::Result;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};

/// One direction's buffer.
pub(crate) struct Direction {
    parameter: &'static str,
    /// The stem of the kernel's settings.
    memory: &'static str,
    /// Asks for a size, and gives the one that the socket then has.
    resize: fn(&Descriptor, usize) -> Result<usize>,
}

pub(crate) const SEND: Direction = Direction {
    parameter: "btl_tcp_sndbuf",
    memory: "wmem",
    resize: |fd, size| {
        sockopt::set_socket_send_buffer_size(fd, size)?;
        sockopt::socket_send_buffer_size(fd)
    },
};

pub(crate) const RECEIVE: Direction = Direction {
    parameter: "btl_tcp_rcvbuf",
    memory: "rmem",
    resize: |fd, size| {
        sockopt::set_socket_recv_buffer_size(fd, size)?;
        sockopt::socket_recv_buffer_size(fd)
    },
};

impl Direction {
    /// The size to ask of each socket, or 0 to leave it to the kernel.
    ///
    /// Linux cuts a request down in silence, and stops tuning that buffer. The result can be far
    /// smaller than if nothing had been asked.
    pub(crate) fn fit(&self, wanted: usize, warns: bool) -> usize {
        // The kernel reports twice what it grants, to cover its own bookkeeping.
        let granted = (wanted > 0).then(|| self.try_size(wanted).ok()).flatten();
        let Some(granted) = granted.filter(|granted| granted / 2 < wanted) else {
            return wanted;
        };
        let (size, outcome) = match self.tuned_limit() {
            Some(limit) if limit > granted => (0, format!("the kernel tunes it, up to {limit}")),
            _ => (wanted, "that is used".to_owned()),
        };
        if !warns {
            return size;
        }
        let (parameter, memory, most) = (self.parameter, self.memory, granted / 2);
        bml_host::log_later!(
            WARN,
            "tcp: {parameter} is {wanted}, but net.core.{memory}_max allows only {most}, so \
             {outcome}; raise that sysctl, or unset the parameter"
        );
        size
    }

    fn try_size(&self, size: usize) -> Result<usize> {
        let flags = SocketFlags::CLOEXEC;
        let open = || net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None);
        (self.resize)(&Descriptor::open(open)?, size)
    }

    fn tuned_limit(&self) -> Option<usize> {
        let text = std::fs::read_to_string(format!("/proc/sys/net/ipv4/tcp_{}", self.memory));
        text.ok()?.split_whitespace().last()?.parse().ok()
    }
}
