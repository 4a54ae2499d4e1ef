//! A farm on tokio. Rank 0 hands out batches of numbers, and gives a dead worker's to another.
//!
//! ```sh
//! cargo build -p bml --example farm
//! bml run -n 4 --keep-going -- target/debug/examples/farm 200
//! ```
//!
//! The argument is the number of batches. Kill a worker meanwhile, and the sum is still right.

use std::error::Error;
use std::time::Duration;

use bml::{Group, Job, Match, Numbers, Peer};
use tokio::task::JoinSet;

const WORK: u64 = 1;
const ANSWER: u64 = 2;
const STOP: u64 = 3;
const BATCH: u64 = 50_000;

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let batches = std::env::args().nth(1).map_or(Ok(200), |it| it.parse())?;
    let farm = Job::join("farm")?;
    match farm.rank() {
        0 => lead(farm, batches).await,
        _ => Ok(work(farm).await?),
    }
}

async fn lead(farm: Group, batches: u64) -> Result<(), Box<dyn Error>> {
    let events = farm.clone();
    tokio::spawn(async move {
        while let Ok(event) = events.next_event_async().await {
            println!("rank {}: {}", event.peer.index(), event.kind.as_str());
        }
    });
    let mut idle: Vec<Peer> = (1..farm.size()).map(|rank| farm.peer(rank)).collect();
    let (mut todo, mut busy, mut sum) = (Vec::from_iter(0..batches), JoinSet::new(), 0);
    loop {
        while !idle.is_empty()
            && let Some(batch) = todo.pop()
        {
            let (farm, worker) = (farm.clone(), idle.swap_remove(0));
            busy.spawn(async move { (worker, batch, ask(&farm, worker, batch).await) });
        }
        match busy.join_next().await.transpose()? {
            Some((worker, batch, Ok(part))) => {
                if batch % 50 == 0 {
                    println!("about {batch} batches to go");
                }
                sum += part;
                idle.push(worker);
            }
            Some((_, batch, Err(error))) => {
                println!("batch {batch} goes to another worker: {error}");
                todo.push(batch);
            }
            None if todo.is_empty() => break,
            None => return Err("no worker is left; start at least two ranks".into()),
        }
    }
    println!("the numbers below {} add up to {sum}", batches * BATCH);
    for worker in idle {
        // One that has died by now needs no telling.
        farm.send_async(worker, STOP, ()).await.0.ok();
    }
    Ok(())
}

async fn ask(farm: &Group, worker: Peer, batch: u64) -> bml::Result<u64> {
    let numbers = Numbers(Vec::from_iter(batch * BATCH..(batch + 1) * BATCH));
    farm.send_async(worker, WORK, numbers).await.0?;
    let (message, Numbers(sum)) = farm.recv_async(worker, ANSWER, Numbers(vec![0_u64])).await;
    message.map(|_| sum[0])
}

async fn work(farm: Group) -> bml::Result<()> {
    let leader = farm.peer(0);
    loop {
        let (message, bytes) = farm.recv_vec_async(leader, Match::any_tag()).await;
        if message?.tag == STOP {
            return Ok(());
        }
        // Real work would take a while.
        tokio::time::sleep(Duration::from_millis(10)).await;
        let numbers = bytes.as_chunks().0.iter().map(|it| u64::from_ne_bytes(*it));
        let sum = Numbers(vec![numbers.sum::<u64>()]);
        farm.send_async(leader, ANSWER, sum).await.0?;
    }
}
