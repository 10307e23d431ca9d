//! A TCP relay on loopback that makes a server seem far away, and records what passes through it.
//!
//! Bytes on their way to the server are held for a fixed time after they arrive, as on a long wire:
//! a pipeline pays the delay once, and the bandwidth is not limited.

use std::io::{self, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use super::value::read_frame;
use super::{Port, Value};

const CHUNK: usize = 64 << 10;
/// The most chunks on the wire of one connection. Beyond it the sender feels backpressure.
const CHUNKS_IN_FLIGHT: usize = 1024;

#[derive(Debug)]
pub struct Relay {
    port: Port,
    state: Arc<State>,
}

#[derive(Debug, Default)]
struct State {
    delay: Duration,
    round_trips: AtomicU64,
    /// The bytes that each connection has sent to the server, in the order of the connections.
    sent: Mutex<Vec<Vec<u8>>>,
    is_recording: bool,
    drops_pushes: bool,
    is_stopped: AtomicBool,
}

impl Relay {
    /// Relays to `upstream`, adds `delay` to each round trip, and records the commands.
    pub fn start(upstream: &str, delay: Duration) -> Self {
        Self::launch(upstream, State { delay, is_recording: true, ..State::default() })
    }

    /// The same without the record of commands, which would grow without bound in a benchmark.
    pub fn unrecorded(upstream: &str, delay: Duration) -> Self {
        Self::launch(upstream, State { delay, ..State::default() })
    }

    /// Loses every RESP3 push, such as the invalidations of client tracking.
    pub fn dropping_pushes(upstream: &str) -> Self {
        Self::launch(upstream, State { drops_pushes: true, ..State::default() })
    }

    fn launch(upstream: &str, state: State) -> Self {
        let relay = Self { port: Port::reserve(), state: Arc::new(state) };
        let listener = TcpListener::bind(relay.address()).unwrap();
        let (upstream, state) = (upstream.to_owned(), Arc::clone(&relay.state));
        thread::spawn(move || {
            for client in listener.incoming().take_while(|_| !state.is_stopped.load(SeqCst)) {
                // If the server is down, the client is closed, as by any other relay.
                let _ = client.and_then(|client| connect(client, &upstream, &state));
            }
        });
        relay
    }

    pub fn address(&self) -> String {
        self.port.address()
    }

    /// The round trips so far, on all connections together.
    ///
    /// This is the length of each connection's longest chain of "send, then wait for a reply": bytes
    /// start a new round trip only if they were sent after a reply to the latest one. Use a delay
    /// that is longer than the sender needs to write a pipeline, or that can count as several.
    pub fn round_trips(&self) -> u64 {
        self.state.round_trips.load(SeqCst)
    }

    /// The whole commands so far, each as its words joined by spaces, one connection after another.
    /// They must have been sent in the multibulk form.
    pub fn commands(&self) -> Vec<String> {
        let line = |frame: Vec<u8>| {
            let request = Value::decode(&frame);
            let words = request.items().iter().map(|word| String::from_utf8_lossy(word.bytes()));
            words.collect::<Vec<_>>().join(" ")
        };
        let sent = self.state.sent.lock().unwrap();
        let frames = sent.iter().flat_map(|bytes| {
            let mut input = BufReader::new(bytes.as_slice());
            std::iter::from_fn(move || read_frame(&mut input).ok())
        });
        frames.map(line).collect()
    }

    /// Forgets the round trips and commands so far. Call it while no request is on its way.
    pub fn reset(&self) {
        self.state.round_trips.store(0, SeqCst);
        self.state.sent.lock().unwrap().iter_mut().for_each(Vec::clear);
    }
}

/// Stops accepting. An open connection lasts until one of its ends closes.
impl Drop for Relay {
    fn drop(&mut self) {
        self.state.is_stopped.store(true, SeqCst);
        let _ = TcpStream::connect(self.address());
    }
}

/// One relayed connection.
struct Connection {
    client: TcpStream,
    server: TcpStream,
    state: Arc<State>,
    /// Its place in [`State::sent`].
    number: usize,
    /// The latest round trip whose bytes have reached the server, and the latest with a reply.
    delivered: AtomicU64,
    answered: AtomicU64,
}

/// Bytes on their way to the server.
struct Chunk {
    bytes: Vec<u8>,
    due: Instant,
    round_trip: u64,
}

fn connect(client: TcpStream, upstream: &str, state: &Arc<State>) -> io::Result<()> {
    let server = TcpStream::connect(upstream)?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let mut sent = state.sent.lock().unwrap();
    let connection = Arc::new(Connection {
        client,
        server,
        state: Arc::clone(state),
        number: sent.len(),
        delivered: AtomicU64::new(0),
        answered: AtomicU64::new(0),
    });
    sent.push(Vec::new());
    let (sender, receiver) = mpsc::sync_channel(CHUNKS_IN_FLIGHT);
    let (reader, writer) = (Arc::clone(&connection), Arc::clone(&connection));
    thread::spawn(move || reader.read_requests(&sender));
    thread::spawn(move || writer.deliver_requests(receiver));
    thread::spawn(move || connection.pass_replies());
    Ok(())
}

impl Connection {
    fn read_requests(&self, wire: &mpsc::SyncSender<Chunk>) {
        let (mut buffer, mut latest) = (vec![0; CHUNK], 0);
        while let Ok(len @ 1..) = (&self.client).read(&mut buffer) {
            let due = Instant::now() + self.state.delay;
            let round_trip = self.answered.load(SeqCst) + 1;
            self.state.round_trips.fetch_add(round_trip - latest, SeqCst);
            latest = round_trip;
            if self.state.is_recording {
                self.state.sent.lock().unwrap()[self.number].extend_from_slice(&buffer[..len]);
            }
            if wire.send(Chunk { bytes: buffer[..len].to_vec(), due, round_trip }).is_err() {
                return;
            }
        }
    }

    fn deliver_requests(&self, wire: mpsc::Receiver<Chunk>) {
        for chunk in wire {
            thread::sleep(chunk.due.saturating_duration_since(Instant::now()));
            self.delivered.store(chunk.round_trip, SeqCst);
            if (&self.server).write_all(&chunk.bytes).is_err() {
                break;
            }
        }
        let _ = self.server.shutdown(Shutdown::Write);
    }

    fn pass_replies(&self) {
        let _ = if self.state.drops_pushes { self.pass_all_but_pushes() } else { self.pass_all() };
        let _ = self.client.shutdown(Shutdown::Both);
        let _ = self.server.shutdown(Shutdown::Both);
    }

    fn pass_all(&self) -> io::Result<()> {
        let mut buffer = vec![0; CHUNK];
        while let len @ 1.. = (&self.server).read(&mut buffer)? {
            self.answered.store(self.delivered.load(SeqCst), SeqCst);
            (&self.client).write_all(&buffer[..len])?;
        }
        Ok(())
    }

    fn pass_all_but_pushes(&self) -> io::Result<()> {
        let mut input = BufReader::new(&self.server);
        loop {
            let frame = read_frame(&mut input)?;
            if frame[0] != b'>' {
                (&self.client).write_all(&frame)?;
            }
        }
    }
}
