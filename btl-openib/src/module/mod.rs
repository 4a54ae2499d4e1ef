//! The component opened on one port.
//!
//! `PortModule` only passes calls and events to these parts, each of which owns its state. A part
//! uses only those listed below it.
//!
//! | Part | Owns |
//! |---|---|
//! | `watch` | The descriptor to sleep on, and whether the port is up |
//! | `setup` | The listeners, the acceptor and the dialler |
//! | `teardown` | The lanes of closed connections, until the device has finished with them |
//! | `reaper` | The thread that stops and destroys them |
//! | `data` | Completion queues, the send side, the receive side and reads |
//! | `regions` | Registrations of the application's memory |
//! | `shared_cache` | The module's part of the process's registration cache |
//! | `connection` | The table of connections and their lanes, and the events not yet delivered |
//! | `port` | The device, and the settings as fitted to it |

mod conn_set;
mod connection;
mod cq_progress;
mod data;
mod discover;
mod fail_points;
mod port;
mod port_module;
mod reaper;
mod regions;
mod setup;
mod shared_cache;
mod side_table;
mod teardown;
mod watch;

pub(crate) use discover::{list_ports, open_late_port, open_ports};
pub(crate) use shared_cache::try_cache;
