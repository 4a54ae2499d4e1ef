//! PMI-1, as served by MPICH's Hydra and by Slurm's `pmi2` plugin.
//!
//! An all-gather is a put, a barrier, and a get for each other rank. Requests go one at a time,
//! because Slurm takes whatever one read returns to be one request.

mod descriptor;
pub(crate) mod line;

use std::io;
use std::os::fd::AsFd;

pub(crate) use self::descriptor::is_inherited;
use self::line::Reply;
use crate::abort;
use crate::deadline::Deadline;
use crate::limits::check_total;
use crate::session::{Exchange, Joined};
use crate::{Error, ErrorKind, Gathered};

/// Launchers read a request into a buffer of this size, whatever they say that a value may hold.
const MAX_REQUEST: usize = 1024;
/// The room that a put needs besides the store's name and the value.
const PUT_OVERHEAD: usize = 32 + MAX_KEY;
/// No key from [`key`] is longer.
const MAX_KEY: usize = 32;
const MIN_VALUE: usize = 32;

pub(crate) fn join(fd: u32, rank: u32, size: u32, deadline: Deadline) -> Result<Joined, Error> {
    let mut client = Client::new(descriptor::adopt(fd)?, rank, size);
    // A launcher that speaks another version would not understand an abort either.
    client.agree_on_version(deadline)?;
    if let Err(error) = client.learn_limits(deadline) {
        Box::new(client).abandon(&error.to_string());
        return Err(error);
    }
    Ok(Joined {
        name: "pmi",
        rank,
        size,
        local: false,
        exchange: Box::new(client),
    })
}

/// The `1` is the version of the keys and of the values' spelling.
fn key(round: u32, rank: u32, part: usize) -> String {
    format!("bml1-{round}-{rank}-{part}")
}

struct Client<S> {
    socket: S,
    input: Vec<u8>,
    rank: u32,
    size: u32,
    store: String,
    value_length: usize,
    round: u32,
}

impl<S: AsFd> Client<S> {
    fn new(socket: S, rank: u32, size: u32) -> Self {
        Self {
            socket,
            input: Vec::new(),
            rank,
            size,
            store: String::new(),
            value_length: 0,
            round: 0,
        }
    }

    /// The launcher answers with the version that it will speak. Every 1.x has what is used here,
    /// and one that names none has accepted ours.
    fn agree_on_version(&mut self, deadline: Deadline) -> Result<(), Error> {
        let request = "init pmi_version=1 pmi_subversion=1";
        let reply = self.ask(request, "response_to_init", deadline)?;
        match reply.field("pmi_version") {
            Ok(version) if version != "1" => Err(line::broken(&format!(
                "version {version:.12}.{:.12}, and bml speaks PMI 1.1; have the launcher serve \
                 PMI-1 or PMIx",
                reply.field("pmi_subversion").unwrap_or("0")
            ))),
            _ => Ok(()),
        }
    }

    fn learn_limits(&mut self, deadline: Deadline) -> Result<(), Error> {
        let maxes = self.ask("get_maxes", "maxes", deadline)?;
        self.store = self
            .ask("get_my_kvsname", "my_kvsname", deadline)?
            .field("kvsname")?
            .to_owned();

        // The stated limits count a terminating zero.
        let room = MAX_REQUEST.saturating_sub(PUT_OVERHEAD + self.store.len());
        self.value_length = room.min(maxes.number("vallen_max")?.saturating_sub(1));
        if self.value_length < MIN_VALUE || maxes.number("keylen_max")? < MAX_KEY {
            return Err(line::broken(
                "limits on keys and values that are too small to use",
            ));
        }
        Ok(())
    }

    fn ask(&mut self, request: &str, answer: &str, deadline: Deadline) -> Result<Reply, Error> {
        let failed = |error| no_answer(answer, &error);
        deadline
            .send_all(&self.socket, format!("cmd={request}\n").as_bytes())
            .map_err(failed)?;
        loop {
            if let Some(text) = line::take(&mut self.input)? {
                return Reply::parse(text, answer);
            }
            deadline
                .receive(&self.socket, &mut self.input)
                .map_err(failed)?;
        }
    }

    fn put(&mut self, contribution: &[u8], deadline: Deadline) -> Result<(), Error> {
        let text = line::encode(contribution);
        for (part, value) in text.as_bytes().chunks(self.value_length).enumerate() {
            let (key, value) = (
                key(self.round, self.rank, part),
                String::from_utf8_lossy(value),
            );
            let request = format!("put kvsname={} key={key} value={value}", self.store);
            self.ask(&request, "put_result", deadline)?;
        }
        Ok(())
    }

    fn get(&mut self, rank: u32, deadline: Deadline) -> Result<Vec<u8>, Error> {
        let mut part = 0;
        let mut next_value = || {
            let request = format!(
                "get kvsname={} key={}",
                self.store,
                key(self.round, rank, part)
            );
            part += 1;
            match self.ask(&request, "get_result", deadline)?.field("value")? {
                "" => Err(line::damaged()),
                value => Ok(value.to_owned()),
            }
        };
        let first = next_value()?;
        let (length, start) = line::split_length(&first)?;
        let mut text = start.to_owned();
        while text.len() < length {
            text += &next_value()?;
        }
        if text.len() > length {
            return Err(line::damaged());
        }
        line::decode(&text)
    }
}

impl<S: AsFd + Send + 'static> Exchange for Client<S> {
    fn all_gather(&mut self, contribution: &[u8], deadline: Deadline) -> Result<Gathered, Error> {
        let timeout = deadline.remaining();
        self.put(contribution, deadline)?;
        self.ask("barrier_in", "barrier_out", deadline)?;
        let (mut all, mut total) = (Gathered::default(), 0);
        for rank in 0..self.size {
            let bytes = if rank == self.rank {
                contribution.to_vec()
            } else {
                // Every rank has arrived. A launcher that still answers is slow, and not stuck.
                self.get(rank, Deadline::after(timeout)).map_err(|error| {
                    let message = format!("cannot read the start-up data of rank {rank}: {error}");
                    Error::new(error.kind(), message).with_ranks([rank])
                })?
            };
            total += bytes.len();
            check_total(total)?;
            all.push(&bytes);
        }
        self.round += 1;
        Ok(all)
    }

    fn finalize(mut self: Box<Self>, deadline: Deadline) -> Result<(), Error> {
        self.ask("finalize", "finalize_ack", deadline).map(drop)
    }

    fn abandon(self: Box<Self>, reason: &str) {
        let reason = reason.to_owned();
        abort::schedule(move |status, deadline| {
            // It has no reply.
            let _ = deadline.send_all(&self.socket, line::abort(status, &reason).as_bytes());
        });
    }
}

fn no_answer(awaited: &str, error: &io::Error) -> Error {
    match (error.kind(), awaited) {
        (io::ErrorKind::TimedOut, "barrier_out") => Error::new(
            ErrorKind::TimedOut,
            "not every rank arrived within bml_boot_timeout, and PMI-1 cannot say which is \
             missing; look for a rank that did not report this, or raise the timeout",
        ),
        (io::ErrorKind::TimedOut, _) => Error::new(
            ErrorKind::TimedOut,
            format!("the launcher's PMI service sent no {awaited} within bml_boot_timeout"),
        ),
        _ => Error::new(
            ErrorKind::Launcher,
            format!(
                "lost the launcher's PMI service while waiting for {awaited} ({error}); it has \
                 ended the job, or an earlier program in this rank has used up the connection"
            ),
        ),
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::os::unix::net::UnixStream;
    use std::time::Duration;

    use super::*;

    const START: &str = "cmd=response_to_init rc=0\ncmd=maxes keylen_max=64 vallen_max=33\n\
                         cmd=my_kvsname kvsname=s\n";

    /// Runs rank 0 of 2 against replies given in advance, and also returns its requests.
    fn gather(replies: &str, contribution: &[u8]) -> (Result<Gathered, Error>, String) {
        let (near, mut far) = UnixStream::pair().unwrap();
        far.write_all(replies.as_bytes()).unwrap();
        let deadline = Deadline::after(Duration::from_millis(20));
        let mut client = Client::new(near, 0, 2);
        let result = (client.agree_on_version(deadline))
            .and_then(|()| client.learn_limits(deadline))
            .and_then(|()| client.all_gather(contribution, deadline));
        drop(client);
        let mut requests = String::new();
        far.read_to_string(&mut requests).unwrap();
        (result, requests)
    }

    #[test]
    fn golden_conversation_with_values_in_parts() {
        let replies = "cmd=put_result rc=0\ncmd=put_result rc=0\ncmd=barrier_out\n\
                       cmd=get_result rc=0 value=3:a\ncmd=get_result rc=0 msg=success value=Gk\n";
        let (all, requests) = gather(&format!("{START}{replies}"), &[0; 24]);
        assert_eq!(all.unwrap(), [&[0; 24][..], b"hi"].into_iter().collect());
        assert_eq!(
            requests,
            "cmd=init pmi_version=1 pmi_subversion=1\ncmd=get_maxes\ncmd=get_my_kvsname\n\
             cmd=put kvsname=s key=bml1-0-0-0 value=32:AAAAAAAAAAAAAAAAAAAAAAAAAAAAA\n\
             cmd=put kvsname=s key=bml1-0-0-1 value=AAA\ncmd=barrier_in\n\
             cmd=get kvsname=s key=bml1-0-1-0\ncmd=get kvsname=s key=bml1-0-1-1\n"
        );
    }

    #[test]
    fn a_launcher_that_fails_is_explained() {
        let fenced = format!("{START}cmd=put_result rc=0\ncmd=barrier_out\ncmd=get_result");
        for (replies, expected) in [
            (String::new(), "no response_to_init"),
            (
                START.replace("rc=0", "pmi_version=2 pmi_subversion=0 rc=0"),
                "version 2.0, and bml speaks PMI 1.1",
            ),
            (START.replace("33", "2"), "too small"),
            (
                format!("{START}cmd=put_result rc=0\n"),
                "not every rank arrived",
            ),
            (format!("{fenced} rc=-1 msg=not_found\n"), "data of rank 1"),
            (format!("{fenced} value=2:aGk\n"), "no rank stored"),
            (
                format!("{fenced} value=9:a\ncmd=get_result value=\n"),
                "no rank stored",
            ),
        ] {
            let error = gather(&replies, b"").0.unwrap_err();
            assert!(error.to_string().contains(expected), "{error}");
        }
    }
}
