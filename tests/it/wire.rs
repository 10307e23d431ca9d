//! Conversations that have broken other proxies, in both modes.

use crate::support::{Client, Keyweir, Redis, Value, encode, eventually, request};

const NO_KEYS: &str = "[[rule]]\nname = 'no-keys'\ncommands = ['KEYS']\naction = 'block'";
const MIB: u64 = 1 << 20;

/// Runs `check` with a client that is past its first request, so that it shares where it can.
fn in_both_modes(policy: &str, check: impl Fn(&Redis, &Keyweir, Client)) {
    for flags in [&[][..], &["--multiplex"]] {
        let redis = Redis::start();
        let proxy = Keyweir::before(&redis.address()).policy(policy).args(flags).start();
        let mut client = proxy.client();
        assert_eq!(client.run("PING"), "PONG");
        check(&redis, &proxy, client);
    }
}

fn is_refusal(reply: &Value) -> bool {
    reply.error().starts_with("ERR keyweir: KEYS blocked by rule 'no-keys'")
}

#[test]
fn the_protocol_changes_only_when_hello_succeeds() {
    let redis = Redis::with_config("requirepass right");
    let proxy = Keyweir::start(&redis);
    let mut client = proxy.client();
    let wrong = "HELLO 3 AUTH default wrong";
    assert_eq!(client.run_raw(wrong), redis.client().run_raw(wrong));
    assert!(client.run("GET k").error().starts_with("NOAUTH"));
    assert!(client.run_raw("HELLO 3 AUTH default right").starts_with(b"%"));
    assert_eq!(client.run_raw("GET k"), b"_\r\n");
}

#[test]
fn a_declared_length_reserves_no_memory() {
    in_both_modes("", |_, proxy, mut client| {
        let before = proxy.process.peak_memory();
        let starts = [
            &b"*2000000000\r\n"[..],
            b"*2\r\n$3\r\nGET\r\n$500000000\r\nx",
            b"*1\r\n$500000000\r\n",
        ];
        let _hoarders = Vec::from_iter(starts.iter().cycle().take(30).map(|start| {
            let mut hoarder = proxy.client();
            hoarder.write(start);
            hoarder
        }));
        proxy.expect_metric("keyweir_client_connections", &[], 31.0);
        assert_eq!(client.run("SET k v"), "OK");
        assert!(proxy.process.peak_memory() < before + 8 * MIB);
    });
}

#[test]
fn malformed_requests_get_redis_own_error_after_the_earlier_replies() {
    in_both_modes("", |redis, proxy, mut bystander| {
        let long_line = vec![b'a'; 70_000];
        for garbage in [
            &b"*1\r\n$nonsense\r\n"[..],
            b"*3000000000\r\n",
            b"*+1\r\n",
            b"*01\r\n",
            b"*1\r\n$-1\r\n",
            b"*1\r\n:1\r\n",
            b"*2\r\n$3\r\nGET\r\n$2000000000\r\n",
            b"GET \"unclosed\r\n",
            &long_line,
        ] {
            let heard = [redis.client(), proxy.client()].map(|mut client| {
                client.write(&[&request("ECHO first")[..], garbage].concat());
                String::from_utf8(client.read_until_closed()).unwrap()
            });
            assert!(heard[0].starts_with("$5\r\nfirst\r\n-ERR Protocol error"), "{heard:?}");
            assert_eq!(heard[0], heard[1]);
        }
        assert_eq!(bystander.run("PING"), "PONG");
    });
}

/// Valkey 9 would join the two parts into one word. The manual names this difference.
#[test]
fn text_after_a_closing_quote_gets_the_error_of_redis_on_every_server() {
    in_both_modes("", |redis, _, mut client| {
        client.write(b"set k \"a\"\"b\"\r\n");
        let error = b"-ERR Protocol error: unbalanced quotes in request\r\n";
        assert_eq!(client.read_until_closed(), error);
        assert_eq!(redis.calls("set"), 0);
    });
}

/// Redis 8.8.0 itself never answers this, and leaves the connection open.
#[test]
fn a_malformed_request_gets_its_error_when_it_arrives_in_pieces() {
    in_both_modes("", |_, _, mut client| {
        client.write(&[&request("PING")[..], b"*1\r\n$non"].concat());
        assert_eq!(client.read(), "PONG");
        client.write(b"sense\r\n");
        assert_eq!(client.read_until_closed(), b"-ERR Protocol error: invalid bulk length\r\n");
    });
}

#[test]
fn a_deeply_nested_reply_is_passed_on() {
    in_both_modes("", |_, _, mut client| {
        client.write(&encode(&[
            "EVAL",
            "local t = 1; for i = 1, 7000 do t = {t} end; return t",
            "0",
        ]));
        let expected = [b"*1\r\n".repeat(7000), b":1\r\n".to_vec()].concat();
        assert_eq!(client.read_bytes(expected.len()), expected);
        assert_eq!(client.run("PING"), "PONG");
    });
}

#[test]
fn a_value_is_charged_to_its_key_after_pub_sub() {
    for protocol in [2, 3] {
        in_both_modes("", |redis, proxy, mut client| {
            redis.run(&format!("SET k {}", "v".repeat(5000)));
            client.run(&format!("HELLO {protocol}"));
            let long_name = "c".repeat(100_000);
            client.write(
                &[&format!("SUBSCRIBE a b {long_name}"), "UNSUBSCRIBE", "GET k"]
                    .map(request)
                    .concat(),
            );
            let replies = Vec::from_iter((0..7).map(|_| client.read()));
            assert_eq!(replies[6].bytes().len(), 5000);
            eventually("the key to be counted", || {
                let row = &proxy.api("hot-keys?by=bytes")["keys"][0];
                row["key"] == "k" && row["bytes_out"] == 5009
            });
        });
    }
}

#[test]
fn a_refusal_is_silent_while_replies_are_off() {
    in_both_modes(NO_KEYS, |redis, _, mut client| {
        let lines = [
            "CLIENT REPLY OFF",
            "KEYS *",
            "CLIENT REPLY ON",
            "CLIENT REPLY SKIP",
            "KEYS *",
            "KEYS *",
        ];
        client.write(&lines.map(request).concat());
        assert_eq!(client.read(), "OK");
        assert!(is_refusal(&client.read()));
        assert_eq!(client.run("PING"), "PONG");
        assert_eq!(redis.calls("keys"), 0);
    });
}

#[test]
fn a_refusal_keeps_its_place_behind_a_blocking_command() {
    in_both_modes(NO_KEYS, |_, _, mut client| {
        let replies = client.pipeline(["BLPOP q 0.2", "KEYS *"]);
        assert!(replies[0] == Value::Null && is_refusal(&replies[1]));
    });
}

#[test]
fn a_refusal_aborts_its_transaction() {
    in_both_modes(NO_KEYS, |redis, _, mut client| {
        let replies = client.pipeline(["MULTI", "SET t 1", "KEYS *", "EXEC"]);
        assert!(is_refusal(&replies[2]) && replies[3].error().starts_with("EXECABORT"));
        assert_eq!(redis.run("GET t"), Value::Null);
    });
}

#[test]
fn a_refused_exec_ends_its_transaction() {
    in_both_modes(
        "[[rule]]\nname = 'no'\ncommands = ['EXEC']\naction = 'block'",
        |_, _, mut client| {
            let replies = client.pipeline(["MULTI", "SET t 1", "EXEC", "GET t"]);
            assert!(replies[2].error().starts_with("ERR keyweir: EXEC blocked"));
            assert_eq!(replies[3], Value::Null);
        },
    );
}

#[test]
fn no_spelling_slips_past_a_block_rule() {
    in_both_modes(NO_KEYS, |redis, proxy, mut client| {
        for spelling in
            [&request("keys *")[..], b"\"\\x4bEYS\" *\r\n", b"KE\"YS\" *\n", b" \x0bKEYS *\r\n"]
        {
            client.write(spelling);
            assert!(is_refusal(&client.read()));
        }
        // Redis runs one in some hundreds of these as KEYS.
        let names =
            Vec::from_iter((0..5000).map(|suffix| encode(&[&format!("KEYS\0{suffix}"), "*"])));
        client.write(&names.concat());
        assert!(names.iter().all(|_| client.read().error().contains("NUL")));
        assert!(client.call(&["CLIENT", "GETNAME\0x"]).error().contains("NUL"));
        for garbage in
            [&b"*2\rX$4\rXKEYSxx$1\rX*xx"[..], b"*2\r\n$4\r\nKEYS\r\n$1\r\n*xx", b"KEYS\0 *\r\n"]
        {
            let mut sloppy = proxy.client();
            sloppy.write(garbage);
            assert!(sloppy.read_until_closed().starts_with(b"-ERR Protocol error"));
        }
        assert_eq!(redis.calls("keys"), 0);
    });
}

#[test]
fn a_monitor_is_relayed_and_still_policed() {
    in_both_modes(NO_KEYS, |redis, proxy, mut client| {
        assert_eq!(client.run("MONITOR"), "OK");
        redis.run("SET seen 1");
        assert!(client.read().text().ends_with(r#""SET" "seen" "1""#));
        assert!(client.run("KEYS *").error().contains("keyweir-refused"));
        proxy.expect_metric("keyweir_opaque_connections_total", &[], 1.0);
        assert_eq!(redis.calls("keys"), 0);
    });
}

#[test]
fn a_streamed_request_that_is_refused_at_its_end_never_runs() {
    let policy = "[[rule]]\nname = 'no'\ncommands = ['MSET']\nkeys = ['locked']\naction = 'block'";
    in_both_modes(policy, |redis, _, mut client| {
        let value = "v".repeat(3 << 20);
        assert!(client.call(&["MSET", "locked", &value]).error().contains("blocked"));
        assert_eq!(client.call(&["MSET", "open", &value, "other", "1"]), "OK");
        client.write(
            &[request("DEL open"), encode(&["MSET", "open", &value, "locked", "1"])].concat(),
        );
        assert!(client.read_until_closed().starts_with(b":1\r\n-ERR keyweir: MSET blocked"));
        assert_eq!(redis.calls("mset"), 1);
    });
}

#[test]
fn millions_of_requests_may_be_written_before_any_reply_is_read() {
    in_both_modes(
        "[[rule]]\nname = 'scan'\ncommands = ['KEYS']\naction = 'scan'",
        |redis, proxy, mut client| {
            redis.fill_keys("filler", 3000);
            redis.run("MSET a 1234567890 b 2");
            let before = proxy.process.peak_memory();
            let half = [request("GET a"), request("GET b")].concat().repeat(500_000);
            client.write(&[&half[..], &request("KEYS a"), &half].concat());
            let replies = b"$10\r\n1234567890\r\n$1\r\n2\r\n".repeat(500_000);
            let expected = [&replies[..], b"*1\r\n$1\r\na\r\n", &replies].concat();
            assert!(client.read_bytes(expected.len()) == expected);
            assert!(proxy.process.peak_memory() < before + 24 * MIB);
            proxy.expect_metric("keyweir_commands_total", &[("command", "get")], 2e6);
        },
    );
}

#[test]
fn a_huge_value_and_a_stalled_reader_cost_no_memory() {
    in_both_modes("", |redis, proxy, mut client| {
        let value = vec![b'v'; 64 << 20];
        redis.client().call(&[b"SET", &b"huge"[..], &value]);
        let before = proxy.process.peak_memory();
        client.write(&request("GET huge").repeat(2));
        eventually("Redis to answer", || redis.calls("get") == 2);
        assert_eq!(proxy.client().pipeline(["PING", "PING"]), ["PONG", "PONG"]);
        assert!(client.read().bytes() == value && client.read().bytes() == value);
        assert_eq!(client.call(&[b"SET", &b"copy"[..], &value]), "OK");
        assert!(proxy.process.peak_memory() < before + 12 * MIB);
    });
}

#[test]
fn a_half_closed_client_gets_its_replies() {
    in_both_modes("", |_, _, mut client| {
        client.write(&["SET k v", "GET k"].map(request).concat());
        client.finish_writing();
        assert_eq!(client.read_until_closed(), b"+OK\r\n$1\r\nv\r\n");
    });
}

#[test]
fn a_client_that_left_takes_no_item_even_with_requests_waiting() {
    let policy =
        "[[rule]]\nname = 'big'\ncommands = ['HGETALL']\nelements_over = 5\naction = 'block'";
    for behind in [&b""[..], &request("HGETALL h"), b"*x\r\n"] {
        in_both_modes(policy, |redis, _, mut client| {
            client.write(&[&request("BLPOP jobs 0")[..], behind].concat());
            let blocked = |count| {
                eventually("the waiters to change", || {
                    redis.info("blocked_clients").unwrap() == count
                })
            };
            blocked("1");
            drop(client);
            blocked("0");
        });
    }
}

#[test]
fn a_lost_upstream_closes_its_client() {
    in_both_modes("", |redis, _, mut client| {
        assert_eq!(client.run("WATCH k"), "OK");
        redis.run("CLIENT KILL TYPE normal");
        assert!(client.is_closed());
    });
}

#[test]
fn a_client_that_may_not_touch_a_key_does_not_rank_it() {
    let redis = Redis::with_config("requirepass right\nuser narrow on >p ~mine +@all");
    let policy = "[[rule]]\nname = 'no'\ncommands = ['STRLEN']\naction = 'block'\n\
                  [[rule]]\nname = 'scan'\ncommands = ['HGETALL']\naction = 'scan'";
    let proxy = Keyweir::with_policy(&redis, policy);
    let mut client = proxy.client();
    for line in [
        "STRLEN a",
        "GET b",
        "GET c too many",
        "HGETALL d",
        "AUTH narrow p",
        "GET theirs",
        "GET mine",
    ] {
        client.run(line);
    }
    eventually("only the user's own key to rank", || {
        let rows = proxy.api("hot-keys");
        rows["keys"].as_array().unwrap().iter().map(|row| &row["key"]).eq(["mine"])
    });
    assert!(!client.run("INFO commandstats").text().contains("hlen"));
}

#[test]
fn a_wrong_password_that_redis_does_not_answer_logs_nobody_in() {
    let redis = Redis::with_config("user admin on >right ~* +@all");
    let exempt = "[[rule]]\nname = 'admin'\nusers = ['admin']\naction = 'allow'\n";
    let proxy = Keyweir::with_policy(&redis, &format!("{exempt}{NO_KEYS}"));
    for login in ["AUTH admin wrong", "HELLO 2 AUTH admin wrong"] {
        let mut client = proxy.client();
        client.write(&["ECHO first", login, "SET k v", "KEYS *", "QUIT"].map(request).concat());
        let heard = String::from_utf8(client.read_until_closed()).unwrap();
        let heard = Vec::from_iter(heard.lines().filter(|line| !line.starts_with("-WRONGPASS")));
        assert!(matches!(heard[..], ["$5", "first", "+OK", _, "+OK"]), "{heard:?}");
        assert!(heard[3].starts_with("-ERR keyweir: KEYS blocked"));
    }
}

#[test]
fn requests_that_were_read_still_run_after_their_client_has_gone() {
    let policy =
        "[[rule]]\nname = 'cap'\ncommands = ['RPUSH']\nelements_over = 5000\naction = 'block'";
    in_both_modes(policy, |redis, _, mut client| {
        let pushes =
            (0..100).flat_map(|n| [request("SELECT 0"), request(&format!("RPUSH list {n}"))]);
        client.write(&Vec::from_iter(pushes).concat());
        drop(client);
        eventually("every push to run", || redis.run("LLEN list") == 100);
    });
}
