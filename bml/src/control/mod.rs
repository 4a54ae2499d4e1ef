//! The control socket, by which `bml status` and `bml drain` reach a running process.
//!
//! A process with an endpoint listens on one abstract Unix socket. That leaves no file behind, and
//! cannot be reached from another network namespace. A client sends one request, and gets one reply.
//!
//! | File | Job |
//! |---|---|
//! | `message` | Requests and replies, and their bytes |
//! | `name`, `owners` | What a socket is called; finding them all, and their users |
//! | `presence` | Starting the service with a process's first endpoint, and ending it with the last |
//! | `server` | The thread that admits clients, and bounds what they cost |
//! | `answer`, `member` | Carrying out a request; an endpoint as a request sees it |
//! | `report`, `snapshot`, `odometer`, `origin` | What a process says of itself, and how it finds that out |
//! | `metrics`, `words` | Reports as Prometheus's text |
//! | `order`, `drainer`, `decision` | The requests of a drain; carrying them out; deciding for all processes at once |
//! | `client`, `procfs` | Asking all processes at once; what can be known of one that cannot answer |

mod answer;
mod client;
mod decision;
mod drainer;
pub mod fuzz;
mod member;
mod message;
mod metrics;
mod name;
mod odometer;
mod order;
mod origin;
mod owners;
mod presence;
mod procfs;
mod report;
mod server;
mod snapshot;
mod words;

pub use bml_proto::{Counter, Totals, WaitKind, Waiting};
pub use client::{Answer, Silence, ask, ask_with};
pub use decision::Decision;
pub(crate) use member::Member;
pub use message::{Reply, Request};
pub use metrics::Metrics;
pub use name::{Socket, sockets};
pub use order::{DrainOrder, DrainReport, DrainStanding, DrainStep};
pub use origin::Origin;
pub(crate) use presence::{Presence, StartUp};
pub use report::{EndpointReport, ProcessReport, Seat, degraded, has_ended, is_standing};
pub(crate) use snapshot::metrics_of;
pub use words::{RAIL_STATES, peer_state, rail_state};
