//! Request and reply on tokio, over bml or over plain TCP. It runs as two ranks, and prints JSON.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bml::{Job, Peer};
use clap::{Parser, ValueEnum};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

#[derive(Parser, Clone, Copy)]
struct Options {
    over: Over,
    /// Tasks that each wait for a message that never comes
    #[arg(long, default_value_t = 0)]
    pending: u64,
    /// Worker threads, or 0 for the runtime that has only the current one
    #[arg(long, default_value_t = 0)]
    threads: usize,
    /// Microseconds that the client sleeps between requests
    #[arg(long, default_value_t = 0)]
    pause: u64,
    /// Measure the processor time of three idle seconds instead
    #[arg(long)]
    idle: bool,
}

#[derive(ValueEnum, Clone, Copy)]
enum Over {
    Bml,
    Tcp,
}

const REQUEST: u64 = 0;
const PORT: u16 = 7401;

enum Channel {
    Bml(Job, Peer),
    Tcp(TcpStream),
}

impl Channel {
    async fn open(options: Options, rank: u32) -> Result<Self> {
        if let Over::Bml = options.over {
            let job = Job::init()?;
            let peer = job.peer(1 - rank);
            for tag in 1..=options.pending {
                tokio::spawn(job.recv_async(peer, tag, vec![0; 64]));
            }
            return Ok(Self::Bml(job, peer));
        }
        let (address, deadline) = (
            ("127.0.0.1", PORT),
            Instant::now() + Duration::from_secs(10),
        );
        let stream = match rank {
            0 => loop {
                match TcpStream::connect(address).await {
                    Ok(stream) => break stream,
                    Err(error) => ensure!(Instant::now() < deadline, error),
                }
                tokio::time::sleep(Duration::from_millis(5)).await;
            },
            _ => TcpListener::bind(address).await?.accept().await?.0,
        };
        stream.set_nodelay(true)?;
        Ok(Self::Tcp(stream))
    }

    async fn send(&mut self, bytes: Vec<u8>) -> Result<Vec<u8>> {
        match self {
            Self::Bml(job, peer) => {
                let (result, bytes) = job.send_async(*peer, REQUEST, bytes).await;
                Ok(result.map(|()| bytes)?)
            }
            Self::Tcp(stream) => Ok(stream.write_all(&bytes).await.map(|()| bytes)?),
        }
    }

    async fn receive(&mut self, mut room: Vec<u8>) -> Result<Vec<u8>> {
        match self {
            Self::Bml(job, peer) => {
                let (result, room) = job.recv_async(*peer, REQUEST, room).await;
                Ok(result.map(|_| room)?)
            }
            Self::Tcp(stream) => Ok(stream.read_exact(&mut room).await.map(|_| room)?),
        }
    }

    /// The mean round trip in microseconds, after a warm-up.
    async fn time(&mut self, rank: u32, len: usize, rounds: u32, pause: u64) -> Result<f64> {
        let (mut bytes, mut total) = (vec![0; len], Duration::ZERO);
        for round in 0..rounds + rounds / 4 {
            if rank == 1 {
                bytes = self.receive(bytes).await?;
                bytes[0] = bytes[0].wrapping_add(1);
                bytes = self.send(bytes).await?;
                continue;
            }
            if pause > 0 {
                tokio::time::sleep(Duration::from_micros(pause)).await;
            }
            let (start, expected) = (Instant::now(), bytes[0].wrapping_add(1));
            bytes = self.send(bytes).await?;
            bytes = self.receive(bytes).await?;
            ensure!(bytes[0] == expected, "a wrong reply");
            if round >= rounds / 4 {
                total += start.elapsed();
            }
        }
        Ok(total.as_secs_f64() * 1e6 / f64::from(rounds))
    }
}

fn processor_time() -> Duration {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::ProcessCPUTime);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

async fn measure(options: Options, rank: u32) -> Result<()> {
    let mut channel = Channel::open(options, rank).await?;
    let report = |metric: &str, bytes: usize, value: f64| {
        if rank == 0 {
            println!(
                "{}",
                json!({"metric": metric, "bytes": bytes, "value": value})
            );
        }
    };
    if options.idle {
        channel.time(rank, 8, 1000, 0).await?;
        let (before, idle) = (processor_time(), Duration::from_secs(3));
        tokio::time::sleep(idle).await;
        report(
            "idle_percent",
            0,
            100.0 * (processor_time() - before).div_duration_f64(idle),
        );
        channel.time(rank, 8, 4, 0).await?;
        return Ok(());
    }
    for (len, rounds) in [(8, 4000), (4096, 4000), (65536, 1000)] {
        let rounds = if options.pause > 0 { 60 } else { rounds };
        report(
            "round_trip_us",
            len,
            channel.time(rank, len, rounds, options.pause).await?,
        );
    }
    Ok(())
}

fn main() -> Result<()> {
    let (options, rank) = (Options::parse(), std::env::var("BML_RANK")?.parse()?);
    let mut builder = match options.threads {
        0 => tokio::runtime::Builder::new_current_thread(),
        _ => tokio::runtime::Builder::new_multi_thread(),
    };
    let runtime = builder
        .worker_threads(options.threads.max(1))
        .enable_all()
        .build()?;
    runtime.block_on(runtime.spawn(measure(options, rank)))?
}
