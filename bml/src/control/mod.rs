//! The control socket, by which `bml status` and `bml drain` reach a running process.
//!
//! A process with an endpoint listens on one abstract Unix socket. That leaves no file behind, and
//! cannot be reached from another network namespace. A client sends one request, and gets one reply.
//!
//! | File | Job |
//! |---|---|
//! | `message` | Requests and replies, and their bytes |
//! | `name` | What a socket is called, and finding them all |
//! | `presence` | Starting the service with a process's first endpoint, and ending it with the last |
//! | `server` | The thread that admits clients, and bounds what they cost |
//! | `answer`, `member` | Carrying out a request; an endpoint as a request sees it |
//! | `client`, `procfs` | Asking all processes at once; what can be known of one that cannot answer |

mod answer;
mod client;
mod member;
mod message;
mod name;
mod presence;
mod procfs;
mod report;
mod server;

pub use client::{Answer, Silence, ask};
pub use message::{Reply, Request};
pub use name::{Socket, sockets};
pub(crate) use presence::Presence;
pub use report::*;
