//! `--multiplex`: clients share connections, and nothing else.

use std::os::unix::fs::symlink;
use std::time::Duration;
use std::{fs, thread};

use fastrand::Rng;

use crate::support::{Client, Cluster, Keyweir, Redis, Signal, Value, encode, eventually, request};

fn start(redis: &Redis) -> Keyweir {
    Keyweir::before(&redis.address()).args(&["--multiplex"]).start()
}

/// A client whose next request goes over a shared connection.
fn sharing(proxy: &Keyweir, handshake: &[&str]) -> Client {
    let mut client = proxy.client();
    for line in handshake.iter().chain(&["PING", "PING"]) {
        client.run(line);
    }
    client
}

fn expect_connections(redis: &Redis, count: usize) {
    let with_the_asker = (count + 1).to_string();
    eventually("the connections to Redis", || {
        redis.info("connected_clients").unwrap() == with_the_asker
    });
}

#[test]
fn real_handshakes_do_not_end_the_sharing() {
    let redis = Redis::with_config("user app on >p ~* +@all");
    let proxy = start(&redis);
    let handshake = [
        "HELLO 3 AUTH app p",
        "CLIENT SETINFO LIB-NAME x",
        "CLIENT MAINT_NOTIFICATIONS ON",
        "CLIENT SETNAME web",
        "SELECT 2",
    ];
    let mut clients = Vec::from_iter((0..40).map(|_| sharing(&proxy, &handshake)));
    let mut quiet = proxy.client();
    quiet.pipeline(handshake);
    expect_connections(&redis, 1);
    assert_eq!(clients[0].run("SELECT 2"), "OK");
    assert_eq!(clients[0].run("CLIENT GETNAME"), "web");
    assert_eq!(clients[0].pipeline(vec!["INCR n"; 3000])[2999], Value::Integer(3000));
    assert_eq!(quiet.run_raw("GET none"), b"_\r\n");
    expect_connections(&redis, 1);
    eventually("the client to be known by name", || {
        proxy.api("clients").to_string().contains("web")
    });
}

#[test]
fn a_stateful_command_gets_a_connection_with_the_clients_state() {
    let redis = Redis::with_config("user app on >p ~* +@all");
    let proxy = start(&redis);
    let mut client = sharing(&proxy, &["HELLO 3 AUTH app p SETNAME web", "SELECT 2"]);
    let replies = client.pipeline(["SET k 1", "MULTI", "INCR k", "EXEC", "CLIENT INFO", "GET k"]);
    assert!(["name=web", "db=2", "user=app"].iter().all(|fact| replies[4].text().contains(fact)));
    assert_eq!(replies[5], "2");
    assert_eq!(client.run_raw("GET none"), b"_\r\n");

    let mut waiter = sharing(&proxy, &[]);
    waiter.send("BLPOP jobs 0");
    assert_eq!(sharing(&proxy, &[]).run("RPUSH jobs one"), Value::Integer(1));
    assert_eq!(waiter.read().items()[1], "one");
}

#[test]
fn a_new_connection_takes_no_right_that_the_user_lacks() {
    let redis = Redis::with_config("user narrow on >p ~* +@all -client -select");
    let proxy = start(&redis);
    for handshake in [
        &["HELLO 3 AUTH narrow p SETNAME web"][..],
        &["SELECT 2", "CLIENT SETINFO LIB-NAME x", "AUTH narrow p"],
    ] {
        let replies = sharing(&proxy, handshake).pipeline(["MULTI", "INCR n", "EXEC"]);
        assert_eq!(replies[2], Value::Array(vec![Value::Integer(1)]));
    }
}

#[test]
fn nobody_rides_on_another_login_or_an_old_password() {
    let redis = Redis::with_config("user app on >old ~* +@all");
    let proxy = start(&redis);
    let (mut anonymous, mut app) = (sharing(&proxy, &[]), sharing(&proxy, &["AUTH app old"]));
    redis.client().pipeline(["ACL SETUSER app resetpass >new", "CONFIG SET requirepass late"]);
    // As in Redis, those who are logged in stay so.
    assert_eq!([anonymous.run("SET k v"), app.run("SET k v")], ["OK", "OK"]);
    let mut newcomer = proxy.client();
    for (line, code) in [
        ("GET k", "NOAUTH"),
        ("GET k", "NOAUTH"),
        ("AUTH app old", "WRONGPASS"),
        ("GET k", "NOAUTH"),
    ] {
        assert!(newcomer.run(line).error().starts_with(code));
    }
    assert_eq!(sharing(&proxy, &["AUTH app new"]).run("GET k"), "v");
    app.write(&["MULTI", "SET k stolen", "EXEC"].map(request).concat());
    assert_eq!(app.read_until_closed(), b"");
    assert_eq!(anonymous.run("GET k"), "v");
}

#[test]
fn wait_covers_writes_that_were_shared() {
    let primary = Redis::start();
    let replica = Redis::with_config(&format!("replicaof 127.0.0.1 {}", primary.port.number));
    replica.wait_until_in_sync();
    let proxy = start(&primary);
    assert_eq!(sharing(&proxy, &[]).pipeline(["SET k 1", "WAIT 1 0"])[1], Value::Integer(1));
    replica.process.signal(Signal::STOP);
    assert_eq!(sharing(&proxy, &[]).pipeline(["SET k 2", "WAIT 1 200"])[1], Value::Integer(0));
    let mut first_request = proxy.client();
    first_request.run("SET k 3");
    assert_eq!(first_request.run("WAIT 1 200"), Value::Integer(0));
    replica.process.signal(Signal::CONT);
}

#[test]
fn wait_that_cannot_vouch_says_so_and_works_the_next_time() {
    let cluster = Cluster::start();
    let node = &cluster.nodes[0];
    let key = (0..)
        .map(|n| format!("k{n}"))
        .find(|key| node.run(&format!("SET {key} 0")) == "OK")
        .unwrap();
    let proxy = start(node);
    let lines = [&format!("SET {key} 1"), "WAIT 1 0"];
    let mut client = sharing(&proxy, &[]);
    assert!(client.pipeline(lines)[1].error().starts_with("ERR keyweir: WAIT cannot confirm"));
    assert!(client.is_closed());
    assert_eq!(sharing(&proxy, &[]).pipeline(lines)[1], Value::Integer(1));
    proxy.process.wait_for_log("writes are not shared any more");
    proxy.expect_metric("keyweir_refused_waits_total", &[], 1.0);
}

#[test]
fn a_lost_shared_connection_closes_its_clients_and_replays_nothing() {
    let redis = Redis::start();
    let proxy = start(&redis);
    let (mut busy, mut idle) = (sharing(&proxy, &[]), sharing(&proxy, &[]));
    let mut admin = redis.client();
    admin.run("CLIENT PAUSE 60000 WRITE");
    busy.send("INCR n");
    eventually("the write to wait", || redis.info("blocked_clients").unwrap() == "1");
    admin.pipeline(["CLIENT KILL TYPE normal", "CLIENT UNPAUSE"]);
    assert_eq!(busy.read_until_closed(), b"");
    assert_eq!(idle.read_until_closed(), b"");
    assert_eq!(sharing(&proxy, &[]).run("GET n"), Value::Null);
}

#[test]
fn a_client_that_stalls_leaves_or_sends_garbage_harms_no_other() {
    let redis = Redis::start();
    let value = vec![b'v'; 8 << 20];
    redis.client().call(&[b"SET", &b"big"[..], &value]);
    let proxy = start(&redis);
    let mut clients = Vec::from_iter((0..6).map(|_| sharing(&proxy, &[])));
    let mut bystander = clients.remove(0);
    let before = proxy.process.peak_memory();
    clients[0].write(b"*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$100\r\nhalf");
    clients[1].write(&[&request("PING")[..], b"*1\r\n$x\r\n"].concat());
    // Redis holds all the replies back, so that the bystander's is behind 264 MiB of others'.
    redis.process.signal(Signal::STOP);
    clients[2].write(&request("GET big"));
    clients[3].write(&request("GET big").repeat(16));
    clients[4].write(&request("GET big").repeat(16));
    drop(clients.remove(4));
    thread::sleep(Duration::from_millis(100));
    bystander.send("ECHO unharmed");
    redis.process.signal(Signal::CONT);
    assert_eq!(bystander.read(), "unharmed");
    assert_eq!(bystander.run("GET k"), Value::Null);
    assert!(proxy.process.peak_memory() < before + (64 << 20));
    assert!(clients[1].read_until_closed().starts_with(b"+PONG\r\n-ERR Protocol error"));
    assert!(clients[2].read().bytes() == value);
}

#[test]
fn a_new_client_never_shares_a_connection_to_the_old_primary() {
    let [old, new] = [(); 2].map(|()| Redis::with_config("unixsocket redis.sock"));
    let primary = old.directory().join("primary.sock");
    symlink(old.directory().join("redis.sock"), &primary).unwrap();
    let upstream = format!("unix://{}", primary.display());
    let proxy = Keyweir::before(&upstream).args(&["--multiplex"]).start();
    let _earlier = sharing(&proxy, &[]);

    fs::remove_file(&primary).unwrap();
    symlink(new.directory().join("redis.sock"), &primary).unwrap();
    // More clients than may each have the shared connection replaced for them.
    let mut clients = Vec::from_iter((0..80).map(|_| sharing(&proxy, &["INCR n"])));
    clients.iter_mut().for_each(|client| drop(client.run("INCR n")));
    assert_eq!(new.run("GET n"), "160");
    eventually("every client to share", || {
        clients.iter_mut().for_each(|client| drop(client.run("PING")));
        new.info("connected_clients").unwrap() == "2"
    });
    expect_connections(&old, 0);
}

#[test]
fn a_shared_connection_outlives_a_replacement_that_fails() {
    for obstacle in ["ACL SETUSER app resetpass >new", "CONFIG SET maxclients 2"] {
        let redis = Redis::with_config("user app on >old ~* +@all");
        let proxy = start(&redis);
        let login = if obstacle.starts_with("ACL") { "AUTH app old" } else { "PING" };
        let mut established = sharing(&proxy, &[login]);
        let mut newcomer = proxy.client();
        newcomer.run(login);
        expect_connections(&redis, 1);
        let mut admin = redis.client();
        assert_eq!(admin.run(obstacle), "OK");
        assert!(newcomer.try_run("INCR n").ok().is_none_or(|reply| reply.is_error()));
        assert_eq!(established.run("INCR n"), Value::Integer(1));
    }
}

#[test]
fn shared_connections_that_get_only_errors_do_not_pile_up() {
    let redis = Redis::with_config("maxmemory 1\nmaxclients 30");
    let proxy = start(&redis);
    for _ in 0..50 {
        let mut client = proxy.client();
        (0..2).for_each(|_| assert!(client.run("SET k v").error().starts_with("OOM")));
    }
    expect_connections(&redis, 0);
}

#[test]
fn large_replies_after_small_ones_do_not_end_a_long_pipeline() {
    let redis = Redis::start();
    redis.client().call(&["SET", "large", &"x".repeat(50_000)]);
    let proxy = start(&redis);
    let mut client = sharing(&proxy, &[]);
    (0..3).for_each(|_| drop(client.pipeline(["GET none"; 2000])));
    let write = encode(&["RPUSH", "list", &"y".repeat(10_000)]);
    client.write(&[request("GET large").repeat(1000), write.repeat(2000)].concat());
    (0..1000).for_each(|_| assert_eq!(client.read().bytes().len(), 50_000));
    (1..=2000).for_each(|length| assert_eq!(client.read().integer(), length));
}

#[test]
fn a_request_that_gets_two_frames_shifts_no_other_clients_reply() {
    for words in [
        &["EVAL", "error(ARGV[1])", "0", "x\r\n+forged"][..],
        &["SET", "k", "v", "IFDEQ", "short", "GET"],
    ] {
        let redis = Redis::start();
        let proxy = start(&redis);
        let (mut odd, mut bystander) = (sharing(&proxy, &["SET k old"]), sharing(&proxy, &[]));
        // Both requests are on their way before either is answered.
        redis.process.signal(Signal::STOP);
        odd.write(&encode(words));
        thread::sleep(Duration::from_millis(100));
        bystander.send("ECHO mine");
        thread::sleep(Duration::from_millis(100));
        redis.process.signal(Signal::CONT);
        assert_eq!(bystander.read(), "mine");
        odd.read();
        expect_connections(&redis, 2);
    }
}

#[test]
fn every_reply_reaches_the_client_that_asked() {
    let users =
        Vec::from_iter((0..3).map(|user| format!("user u{user} on >p{user} ~u{user}:* +@all\n")));
    let redis = Redis::with_config(&users.concat());
    let proxy = Keyweir::before(&redis.address()).args(&["--multiplex", "--threads", "2"]).start();
    thread::scope(|scope| {
        for seed in 0..4 {
            let proxy = &proxy;
            scope.spawn(move || {
                let rng = &mut Rng::with_seed(seed);
                let mut apps = Vec::from_iter((0..75).map(|_| App::connect(proxy, rng)));
                for _ in 0..6000 {
                    let app = &mut apps[rng.usize(..75)];
                    match rng.u8(..40) {
                        0 => std::mem::replace(app, App::connect(proxy, rng)).vanish(rng),
                        1..20 => app.ask(rng),
                        _ => app.check(),
                    }
                }
                apps.iter_mut().for_each(App::check);
            });
        }
    });
    let opened: usize = redis.info("total_connections_received").unwrap().parse().unwrap();
    assert!(opened < 2000, "{opened} connections for about 900 clients");
    // Two workers, with a link for each of three users, three databases and two protocols.
    eventually("own connections to go", || {
        redis.info("connected_clients").unwrap().parse::<u32>().unwrap() <= 37
    });
}

/// A client that knows what each of its replies must be.
struct App {
    client: Client,
    key: String,
    resp3: bool,
    count: u64,
    due: Vec<Vec<u8>>,
}

impl App {
    fn connect(proxy: &Keyweir, rng: &mut Rng) -> Self {
        let (user, db, resp3) = (rng.u8(..3), rng.u8(..3), rng.bool());
        let mut client = proxy.client();
        client.pipeline([
            format!("HELLO {} AUTH u{user} p{user}", 2 + u8::from(resp3)),
            format!("SELECT {db}"),
        ]);
        let key = format!("u{user}:{}", rng.u64(..));
        // The count starts where only this database has it.
        let count = 1000 * u64::from(db);
        assert_eq!(client.run(&format!("SET {key} {count}")), "OK");
        Self { client, key, resp3, count, due: Vec::new() }
    }

    fn ask(&mut self, rng: &mut Rng) {
        let mut bytes = Vec::new();
        for _ in 0..rng.usize(1..30) {
            let word = self.key.repeat(rng.usize(1..40));
            let (asked, reply) = match rng.u8(..200) {
                0 => (
                    Vec::from_iter(["MULTI", "DISCARD"].into_iter().flat_map(request)),
                    "+OK\r\n+OK\r\n".to_owned(),
                ),
                1..80 => {
                    self.count += 1;
                    (encode(&["INCR", &self.key]), format!(":{}\r\n", self.count))
                }
                80..120 => (
                    encode(&["GET", &format!("{}:no", self.key)]),
                    if self.resp3 { "_\r\n" } else { "$-1\r\n" }.to_owned(),
                ),
                _ => (encode(&["ECHO", &word]), format!("${}\r\n{word}\r\n", word.len())),
            };
            bytes.extend(asked);
            self.due.push(reply.into_bytes());
        }
        self.client.write(&bytes);
    }

    fn check(&mut self) {
        let expected = std::mem::take(&mut self.due).concat();
        assert_eq!(
            self.client.read_bytes(expected.len()).escape_ascii().to_string(),
            expected.escape_ascii().to_string()
        );
    }

    /// Leaves with replies in flight and a request half sent.
    fn vanish(mut self, rng: &mut Rng) {
        self.ask(rng);
        self.client.write(&request("ECHO unfinished")[..rng.usize(..25)]);
    }
}

#[test]
fn clients_are_closed_with_their_shared_connection_as_after_a_sentinel_failover() {
    let redis = Redis::start();
    let proxy = start(&redis);
    // One has sent over the shared connection, and one has only given up its own.
    let mut clients = [sharing(&proxy, &[]), proxy.client()];
    clients[1].run("PING");
    expect_connections(&redis, 1);
    redis.run("CLIENT KILL TYPE normal");
    assert!(clients.iter_mut().all(Client::is_closed));
    let mut alone = proxy.client();
    let opened = |redis: &Redis| redis.run("CLIENT LIST").text().contains("cmd=NULL");
    alone.run("PING");
    eventually("a shared connection for the idle client", || opened(&redis));
    redis.run("CLIENT KILL TYPE normal");
    assert!(alone.is_closed());
}

#[test]
fn a_client_that_has_sent_nothing_is_closed_by_client_kill() {
    let redis = Redis::start();
    let proxy = start(&redis);
    let mut silent = proxy.client();
    proxy.expect_metric("keyweir_upstream_connections", &[], 1.0);
    redis.run("CLIENT KILL TYPE normal");
    assert!(silent.is_closed());
}

#[test]
fn a_client_that_reads_slowly_is_never_closed() {
    let redis = Redis::start();
    let item = "v".repeat(1 << 20);
    (0..60).for_each(|_| drop(redis.client().call(&["RPUSH", "list", &item])));
    let proxy = start(&redis);
    let (mut slow, mut bystander) = (sharing(&proxy, &[]), sharing(&proxy, &[]));
    slow.send("LPOP list 60");
    assert_eq!(slow.read_bytes(5), b"*60\r\n");
    bystander.send("ECHO behind");
    for number in 0..60 {
        assert_eq!(slow.read().bytes().len(), item.len());
        // For three seconds, it holds the bystander up with the worker's buffer full.
        thread::sleep(Duration::from_millis(if number < 15 { 200 } else { 0 }));
    }
    assert_eq!(bystander.read(), "behind");
}

#[test]
fn a_client_can_renew_a_token_that_has_expired() {
    let redis = Redis::with_config("user app on >token0 ~* +@all");
    let proxy = start(&redis);
    let mut client = sharing(&proxy, &["AUTH app token0", "SELECT 2", "SET k v"]);
    for (number, login) in [(1, "AUTH app token1"), (2, "HELLO 2 AUTH app token2")] {
        assert!(client.run("AUTH app mistyped").error().starts_with("WRONGPASS"));
        assert_eq!([client.run("GET k"), client.run("GET k")], ["v", "v"]);
        redis.run(&format!("ACL SETUSER app resetpass >token{number}"));
        assert!(!client.run(login).is_error());
        assert_eq!([client.run("GET k"), client.run("GET k")], ["v", "v"]);
    }
}
