//! Whatever either side sends, in whatever pieces: a blocked command never goes upstream, and
//! without a policy the client gets exactly the upstream's bytes.
#![no_main]

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use keyweir::cache::ReadCache;
use keyweir::client::Client;
use keyweir::clock::Moment;
use keyweir::policy::LivePolicy;
use keyweir::protocol::Outbox;
use keyweir::resp::{RequestScanner, Scanned, is_option, write_request};
use keyweir::rewrite::ScanLimits;
use keyweir::session::{BatchContext, Session, Shared, Status};
use keyweir::stats::Stats;
use libfuzzer_sys::arbitrary::{self, Arbitrary};

const POLICY: &str = r#"rule = [
    { name = "never", commands = "KEYS", action = "block" },
    { name = "who", commands = "GET", users = "u", databases = 1, action = "block" },
    { name = "dry", commands = "LRANGE", elements_over = 1, action = "block", dry_run = true },
    { name = "big", commands = ["HSET", "XRANGE", "DEL"], elements_over = 5, action = "block" },
    { name = "scan", commands = "HGETALL", action = "scan" },
    { name = "unlink", commands = "DEL", action = "unlink" },
    { name = "delay", commands = "INCR", rate_over = "1/s", rate_per = "connection", action = "delay" },
    { name = "ttl", keys = "k", default_ttl = "1h", jitter = "10%", action = "ttl" },
    { name = "lease", keys = "j", action = "lease" },
    { name = "cache", commands = "GET", action = "cache" },
    { name = "coalesce", commands = "MGET", action = "coalesce" },
]"#;
const REQUESTS: &str = "GET k,GET j,SET k v,MSET k 1 j 2,INCR n,KEYS *,HGETALL k,HSET k f v,DEL k j,MGET k j,LRANGE k 0 -1,XRANGE k 1 2,\
    MULTI,EXEC,DISCARD,WATCH k,SELECT 1,AUTH u p,HELLO 3,HELLO 2 AUTH u p,RESET,QUIT,MONITOR,BLPOP k 0,\
    WAIT 1 0,SUBSCRIBE a b,UNSUBSCRIBE,SSUBSCRIBE a,CLIENT REPLY OFF,CLIENT REPLY ON,CLIENT REPLY SKIP,\
    CLIENT TRACKING ON,ASKING,CLUSTER SLOTS,REPLCONF ACK 1,FLUSHALL,";
const REPLIES: &str = "+OK,+QUEUED,+hash,:0,:3,:9,$1 v,$-1,*-1,*0,*1,*2,%0,-ERR keyweir-refused,\
    -NOAUTH x,-NOPERM x,-WRONGTYPE x,-EXECABORT x,-MOVED 1 h:1,*2 $1 0 *2 $1 f $1 v,*2 $1 7 *0,\
    *3 $9 subscribe $1 a :1,>3 $9 subscribe $1 a :2,*3 $11 unsubscribe $1 a :0,*3 $7 message $1 a $1 b,\
    >1 +x,|1 +a +b";

#[derive(Arbitrary, Debug)]
enum Step<'a> {
    Request(u8),
    Reply(u8),
    ClientBytes(&'a [u8]),
    UpstreamBytes(&'a [u8]),
    /// Enough to take a request or a reply past being held.
    Bulk {
        from_client: bool,
    },
    /// Long enough for every wait to time out.
    Wait,
    CloseClient,
    ChangeConnection,
}

thread_local! {
    static WORLD: RefCell<([Shared; 2], Stats, Moment)> = RefCell::new(([shared(""), shared(POLICY)], Stats::default(), Moment::now()));
}

fn shared(policy: &str) -> Shared {
    let policy = Arc::new(LivePolicy::from_text(policy).expect("a valid policy"));
    Shared::new(
        policy,
        Arc::default(),
        Arc::default(),
        (ScanLimits { page: 2, ..Default::default() }, Default::default()),
    )
}

fn pick(list: &str, index: u8) -> Vec<&str> {
    let line = list.split(',').cycle().nth(index.into()).unwrap_or_default();
    if line.starts_with('-') { vec![line] } else { line.split_whitespace().collect() }
}

fn drain(outbox: &mut Outbox, more: &[u8], into: &mut Vec<u8>) {
    while !outbox.is_empty() {
        into.extend_from_slice(outbox.front());
        outbox.advance(outbox.front().len());
    }
    into.extend_from_slice(more);
}

fn play(
    steps: &[Step],
    piece: usize,
    session: &mut Session,
    ctx: &mut BatchContext,
) -> ([Vec<u8>; 3], bool) {
    let [mut sent, mut said, mut heard] = [const { Vec::new() }; 3];
    for step in steps {
        let (mut from_client, mut from_upstream) = (Vec::new(), Vec::new());
        match *step {
            Step::Request(index) => write_request(&mut from_client, &pick(REQUESTS, index)),
            Step::Reply(index) => {
                from_upstream = (pick(REPLIES, index).join("\r\n") + "\r\n").into()
            }
            Step::ClientBytes(bytes) => from_client = bytes.into(),
            Step::UpstreamBytes(bytes) => from_upstream = bytes.into(),
            Step::Bulk { from_client: true } => from_client = bulk(),
            Step::Bulk { from_client: false } => from_upstream = bulk(),
            Step::Wait => ctx.now = ctx.now + Duration::from_secs(1),
            Step::CloseClient => session.on_client_closed(ctx),
            Step::ChangeConnection => match session.status() {
                Status::NeedsOwnConnection => session.use_own_connection(ctx.now),
                Status::CanShare(_) => session.share(),
                _ => {}
            },
        }
        for input in from_client.chunks(piece.max(from_client.len() / 4)) {
            let passed = session.on_client(input, ctx);
            drain(&mut session.to_upstream, passed, &mut sent);
        }
        for input in from_upstream.chunks(piece.max(from_upstream.len() / 4)) {
            said.extend_from_slice(input);
            let passed = session.on_upstream(input, ctx);
            drain(&mut session.to_client, passed, &mut heard);
        }
        if session.is_waiting() {
            session.resume(ctx);
            drain(&mut session.to_upstream, &[], &mut sent);
        }
        if session.is_over() {
            break;
        }
    }
    let is_over = session.is_over();
    session.finish(ctx);
    drain(&mut session.to_client, &[], &mut heard);
    ([sent, said, heard], is_over)
}

fn bulk() -> Vec<u8> {
    [&b"$70000\r\n"[..], &[b'x'; 70_000], b"\r\n"].concat()
}

/// The names of the whole requests in `sent`, which must be well formed.
fn names(mut sent: &[u8]) -> Vec<Vec<u8>> {
    let mut names = Vec::new();
    while !sent.is_empty() {
        let mut scanner = RequestScanner::default();
        assert_eq!(sent[0], b'*');
        let Scanned::Whole(len) = scanner.scan(sent).expect("a request") else { break };
        names.extend(scanner.request(sent).arg(0).map(<[u8]>::to_vec));
        sent = &sent[len..];
    }
    names
}

libfuzzer_sys::fuzz_target!(|data: (bool, bool, u8, Vec<Step>)| {
    let (has_policy, multiplex, piece, steps) = data;
    let mut session = Session::new(Client::new(None), multiplex);
    let ([sent, said, heard], is_over) = WORLD.with_borrow_mut(|(shared, stats, now)| {
        let shared = &shared[usize::from(has_policy)];
        let policy = &shared.policy.current();
        let reads = &RefCell::new(ReadCache::new(Arc::clone(&shared.cache)));
        let ctx = &mut BatchContext { now: *now, node: 0, shared, policy, stats, reads };
        let bytes = play(&steps, usize::from(piece) + 1, &mut session, ctx);
        *now = ctx.now;
        bytes
    });
    let names = names(&sent);
    assert!(!has_policy || !names.iter().any(|name| is_option(name, "keys")));
    if has_policy || multiplex || names.iter().any(|name| name == b"keyweir-refused") {
        return;
    }
    // The one thing that keyweir adds is the answer to a malformed request, at the very end.
    let has_own_ping = names.windows(2).any(|pair| {
        pair[1] == b"PING" && (is_option(&pair[0], "auth") || is_option(&pair[0], "hello"))
    });
    let is_own_error = |at: &usize| heard[*at..].starts_with(b"-ERR Protocol error: ");
    let is_exact = |heard: &[u8]| {
        let taken_out = said.len().checked_sub(heard.len());
        let mut rest = said.iter();
        // Only the reply to a PING of keyweir's own, behind a login, is taken out. If that cannot be
        // told from the client's replies, the client is closed, and gets no more.
        heard.iter().all(|byte| rest.any(|other| other == byte))
            && (taken_out == Some(session.own_reply_bytes() as usize) || (is_over && has_own_ping))
    };
    assert!(session.own_reply_bytes() == 0 || has_own_ping);
    assert!(
        is_exact(&heard)
            || (0..heard.len()).rfind(is_own_error).is_some_and(|at| is_exact(&heard[..at]))
    );
});
