//! The thread that answers lookups.
//!
//! A Unix socket names its peer's pid. For TCP, the kernel names only the peer's socket, and the
//! thread searches the open files of each process for it. One search serves all connections that
//! are waiting, and starts with the processes that connected last.
//!
//! The thread has a budget of CPU time, and its queue has a limit. So an app that connects for
//! every request costs a fixed amount, and some of its connections stay without a process.

use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::net::SocketAddr;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use procfs::process::{FDTarget, Process as ProcEntry};
use rustix::fs::{Dir, readlinkat};
use rustix::time::{ClockId, clock_gettime};
use tokio::net::TcpStream;

use super::sockets::SocketTable;
use super::{Process, ProcessLookup, program};
use crate::net::Stream;
use crate::threads;

/// The most connections that wait in the queue, and the most that one search serves.
const MAX_WAITING: usize = 4096;
const RECENT_PROCESSES: usize = 16;
/// The thread earns one part of CPU time in this many, which is 2% of a core.
const CPU_DIVISOR: u32 = 50;
/// The most CPU time that it can save up, for the moment when apps open their pools.
const MAX_SAVED_CPU: Duration = Duration::from_millis(500);
const PAUSE_WITHOUT_BUDGET: Duration = Duration::from_millis(50);
/// After a search, the thread pauses this many times as long. When an app opens its pool, a few
/// searches then serve all of its connections, and its first requests do not wait for a CPU.
const PAUSE_FACTOR: u32 = 20;

#[derive(Clone, Copy)]
enum Peer {
    Pid(i32),
    Tcp { client: SocketAddr, server: SocketAddr },
}

/// One connection that waits for its answer. If it is dropped, the answer is "unknown".
struct Request {
    peer: Peer,
    lookup: ProcessLookup,
}

impl Request {
    /// Whether anybody still waits for the answer.
    fn is_wanted(&self) -> bool {
        self.lookup.0.as_ref().is_some_and(|answer| Arc::strong_count(answer) > 1)
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        self.lookup.finish(None);
    }
}

/// Starts to look for the process at the other end of an accepted connection. Never blocks.
pub fn look_up(client: &Stream) -> ProcessLookup {
    static QUEUE: LazyLock<SyncSender<Request>> = LazyLock::new(|| {
        let (queue, requests) = sync_channel(MAX_WAITING);
        if let Err(cause) = threads::start("processes", move || answer_all(&requests)) {
            tracing::warn!("clients are shown without their process: {cause}");
        }
        queue
    });
    let Some(peer) = local_peer(client) else { return ProcessLookup::default() };
    let lookup = ProcessLookup::pending();
    // A full queue drops the request, which finishes the lookup.
    let _ = QUEUE.try_send(Request { peer, lookup: lookup.clone() });
    lookup
}

/// `None` for a client on another host.
fn local_peer(client: &Stream) -> Option<Peer> {
    let tcp = |stream: &TcpStream| {
        let (client, server) = (stream.peer_addr().ok()?, stream.local_addr().ok()?);
        let is_local = client.ip() == server.ip() || client.ip().to_canonical().is_loopback();
        is_local.then_some(Peer::Tcp { client, server })
    };
    match client {
        Stream::Tcp(stream) => tcp(stream),
        Stream::Tls(stream) => tcp(stream.get_ref().0),
        Stream::Unix(stream) => stream.peer_cred().ok()?.pid().map(Peer::Pid),
    }
}

fn answer_all(requests: &Receiver<Request>) {
    let (mut finder, mut budget) = (Finder::default(), CpuBudget::new());
    while let Ok(first) = requests.recv() {
        let mut waiting = vec![first];
        loop {
            waiting.extend(requests.try_iter().take(MAX_WAITING));
            // Short connections leave the list here, so that they cannot crowd out lasting ones.
            waiting.retain(Request::is_wanted);
            waiting.truncate(MAX_WAITING);
            if budget.has_time() {
                break;
            }
            std::thread::sleep(PAUSE_WITHOUT_BUDGET);
        }
        let start = Instant::now();
        finder.answer(waiting);
        std::thread::sleep((start.elapsed() * PAUSE_FACTOR).min(PAUSE_WITHOUT_BUDGET));
    }
}

#[derive(Default)]
struct Finder {
    /// The pids that owned the latest connections, the newest first.
    recent: VecDeque<i32>,
}

impl Finder {
    fn answer(&mut self, requests: Vec<Request>) {
        let mut sockets = SocketTable::open().ok();
        let mut by_inode = HashMap::new();
        for request in requests {
            match request.peer {
                Peer::Pid(pid) => request.lookup.finish(describe(pid)),
                Peer::Tcp { client, server } => {
                    let inode = sockets.as_mut().and_then(|table| table.inode(client, server));
                    by_inode.extend(inode.map(|inode| (inode, request)));
                }
            }
        }
        self.search(by_inode);
    }

    fn search(&mut self, mut wanted: HashMap<u64, Request>) {
        let recent = self.recent.clone();
        // All processes are listed only if the recent ones do not explain every connection.
        let others = std::iter::once_with(other_pids).flatten().filter(|pid| !recent.contains(pid));
        let mut pids = recent.iter().copied().chain(others);
        while !wanted.is_empty()
            && let Some(pid) = pids.next()
        {
            if answer_from(pid, &mut wanted) {
                self.recent.retain(|known| *known != pid);
                self.recent.push_front(pid);
                self.recent.truncate(RECENT_PROCESSES);
            }
        }
    }
}

/// Every pid but keyweir's own, the highest first: a new client is often a new process.
fn other_pids() -> Vec<i32> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse::<i32>().ok());
    let mut pids = Vec::from_iter(pids.filter(|pid| pid.cast_unsigned() != std::process::id()));
    pids.reverse();
    pids
}

/// Answers the requests whose sockets `pid` holds, and tells whether there were any.
fn answer_from(pid: i32, wanted: &mut HashMap<u64, Request>) -> bool {
    let Ok(files) = File::open(format!("/proc/{pid}/fd")) else { return false };
    let mut process = None;
    for inode in socket_inodes(&files) {
        if let Some(request) = wanted.remove(&inode) {
            request.lookup.finish(process.get_or_insert_with(|| describe(pid)).clone());
            if wanted.is_empty() {
                break;
            }
        }
    }
    process.is_some()
}

/// `files` is a process's `fd` directory. This takes one system call for each open file, where
/// `ProcEntry::fd` takes four.
fn socket_inodes(files: &File) -> impl Iterator<Item = u64> {
    let entries = Dir::read_from(files).into_iter().flatten().map_while(Result::ok);
    entries.filter_map(move |entry| {
        match readlinkat(files, entry.file_name(), []).ok()?.to_str().ok()?.parse() {
            Ok(FDTarget::Socket(inode)) => Some(inode),
            _ => None,
        }
    })
}

fn describe(pid: i32) -> Option<Process> {
    let entry = ProcEntry::new(pid).ok()?;
    let program = program::name(&entry.exe().ok()?, &entry.cmdline().unwrap_or_default())?;
    Some(Process { pid: pid.cast_unsigned(), program })
}

/// Limits the CPU time of the thread that owns it, as a token bucket does (GCRA).
struct CpuBudget {
    used: Duration,
    /// When the thread will have earned all the time that it has used.
    earned_at: Instant,
}

impl CpuBudget {
    fn new() -> Self {
        Self { used: Duration::ZERO, earned_at: Instant::now() }
    }

    fn has_time(&mut self) -> bool {
        let used = clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default();
        self.allows(used, Instant::now())
    }

    /// `used` is all the CPU time that the thread has used so far.
    fn allows(&mut self, used: Duration, now: Instant) -> bool {
        self.earned_at = self.earned_at.max(now) + used.saturating_sub(self.used) * CPU_DIVISOR;
        self.used = used;
        self.earned_at <= now + MAX_SAVED_CPU * CPU_DIVISOR
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn endless_work_gets_the_saved_time_and_then_its_share() {
        let (mut budget, start, step) =
            (CpuBudget::new(), Instant::now(), Duration::from_millis(1));
        let mut used = Duration::ZERO;
        for tick in 0..100_000 {
            if budget.allows(used, start + step * tick) {
                used += step;
            }
        }
        let expected = MAX_SAVED_CPU + Duration::from_secs(100) / CPU_DIVISOR;
        assert!(used.abs_diff(expected) <= 3 * step, "{used:?}");
    }

    #[test]
    fn a_request_that_is_dropped_leaves_no_lookup_pending() {
        let lookup = ProcessLookup::pending();
        let request = Request { peer: Peer::Pid(1), lookup: lookup.clone() };
        assert!(request.is_wanted() && lookup.is_pending());
        drop(request);
        assert!(!lookup.is_pending() && lookup.get().is_none());
    }

    #[tokio::test]
    async fn a_child_that_holds_the_socket_is_found() {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let socket = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let input = std::os::fd::OwnedFd::from(socket);
        let mut child = std::process::Command::new("cat").stdin(input).spawn().unwrap();
        let stream = Stream::Tcp(listener.accept().await.unwrap().0);
        // Another test's child may hold the socket for a moment, between its fork and its exec.
        let found = (0..100).find_map(|_| {
            let lookup = look_up(&stream);
            lookup.0.as_ref()?.wait().clone().filter(|process| process.program == "cat")
        });
        drop(stream);
        child.wait().unwrap();
        assert_eq!(found.map(|process| process.pid), Some(child.id()));
    }
}
