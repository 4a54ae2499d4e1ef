//! What wire-up tells its driver.

use super::ids::{Link, RailId};
use crate::{EndpointId, Fault};

/// What the driver must do or know next.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Action {
    /// Send this frame.
    Send(Link, Vec<u8>),
    /// Close this connection. Wire-up has forgotten it.
    Close(Link),
    /// The connection now carries the rail, in place of any other. The dialler must send a frame
    /// at once: the listener waits for one, so that nothing overtakes its welcome.
    Up {
        /// The connection.
        link: Link,
        /// Its rail.
        rail: RailId,
        /// The peer's module list.
        module_list: Vec<u8>,
    },
    /// Our dial of this rail is over, without a connection.
    Failed(RailId, Fault),
    /// The peer has begun a new epoch, so ours has ended. Close the peer's rails.
    Superseded(EndpointId),
    /// The peer has ended the epoch that we dialled in.
    Refused(EndpointId),
}

/// The answer to an incoming connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Admission {
    /// Accept it.
    Accept,
    /// Close it.
    Reject,
    /// Close it, and dial this rail.
    DialBack(RailId),
}
