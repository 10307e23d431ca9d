//! Flags, variables and the config file, and every way in which a start is refused.

use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::process::Command;

use crate::support::*;

/// A proxy for a port on which nothing listens.
fn proxy() -> KeyweirBuilder {
    Keyweir::before("127.0.0.1:0")
}

#[test]
fn a_flag_beats_its_variable_which_beats_the_file() {
    let redis = Redis::start();
    let from_file = || Keyweir::before(&redis.address()).config("max_clients = 1");
    let from_variable = || from_file().env("KEYWEIR_MAX_CLIENTS", "2");
    let from_flag = from_variable().args(&["--max-clients", "3"]);
    for (proxy, allowed) in [(from_file(), 1), (from_variable(), 2), (from_flag, 3)] {
        let proxy = proxy.start();
        let mut clients = Vec::from_iter((0..4).map(|_| proxy.client()));
        let served = clients.iter_mut().map(|client| client.try_run("PING"));
        assert_eq!(served.flatten().filter(|reply| *reply == "PONG").count(), allowed);
    }
}

#[test]
fn a_bad_file_or_a_port_in_use_is_one_clear_line() {
    let redis = Redis::start();
    proxy().config("\nthreads = 'two'").expect_refusal("keyweir.toml:2: invalid type");
    proxy().args(&["--config", "none.toml"]).expect_refusal("cannot read the config file none");
    proxy().env("KEYWEIR_MASK_SECRET", "\n").expect_refusal("KEYWEIR_MASK_SECRET is empty");
    let taken = |flag| format!("cannot listen on {} ({flag}): Address", redis.address());
    proxy().listen(&redis.address()).expect_refusal(&taken("--listen"));
    proxy().args(&["--admin", &redis.address()]).expect_refusal(&taken("--admin"));
}

/// Runs with stacks of 1 GiB, and address space for only so many of them.
fn with_room_for(threads: u64, args: &str) -> Finished {
    let kilobytes = (threads << 20) + (900 << 10);
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!("ulimit -v {kilobytes} && exec \"$0\" {args}")]);
    shell.arg(keyweir_command().get_program()).env_clear();
    Finished::of(shell.env("RUST_MIN_STACK", (1 << 30).to_string()))
}

#[test]
fn a_thread_that_the_system_refuses_is_an_error_that_names_it() {
    let run = "run --upstream 127.0.0.1:0 --listen 127.0.0.1:0 --admin 127.0.0.1:0";
    for (room, args, thread) in [
        (0, run, "log"),
        (1, run, "reload"),
        (2, run, "worker-0"),
        (3, run, "incidents"),
        (4, run, "admin"),
        (0, "report --admin localhost:0", "dns"),
        (0, "analyze", "reader"),
    ] {
        let Finished { code, stderr, .. } = with_room_for(room, args);
        assert_eq!(code, Some(1), "{stderr}");
        assert!(stderr.contains(&format!("cannot start the {thread} thread")), "{stderr}");
    }
}

#[test]
fn a_bad_policy_stops_the_start_with_its_file_and_line() {
    let mut proxy = proxy().policy("[[rule]]\nname = 'a'\naction = 'blok'\n").spawn();
    assert_eq!(proxy.process.wait().code(), Some(1));
    let log = proxy.process.log();
    assert!(log.contains("policy.toml:3") && log.matches("error:").count() == 1, "{log}");
}

#[test]
fn a_password_in_an_address_is_refused_and_never_printed() {
    let url = "rediss://app:hunter2@127.0.0.1:0";
    let with_variable =
        |args: &[&str]| Finished::of(keyweir_command().args(args).env("KEYWEIR_UPSTREAM", url));
    for refused in [
        keyweir(&["run", "--upstream", url]),
        keyweir(&["run", "--listen", url]),
        keyweir(&["run", "--admin", "app:hunter2@127.0.0.1:0"]),
        keyweir(&["run", url]),
        keyweir(&[url]),
        keyweir(&["report", "--admin", "127.0.0.1:0/?password=hunter2"]),
        keyweir(&["survey", "127.0.0.1:0,Password=hunter2"]),
        with_variable(&["run"]),
    ] {
        let text = refused.stdout + &refused.stderr;
        assert_eq!(refused.code, Some(2));
        assert!(text.contains("password") && !text.contains("hunter2"), "{text}");
    }
    assert!(!with_variable(&["run", "--help"]).success().contains("hunter2"));
}

#[test]
fn the_admin_port_takes_its_own_url_and_no_tls() {
    let port = Port::reserve();
    let url = format!("http://{}/", port.address());
    let _proxy = proxy().args(&["--admin", &url]).start();
    keyweir(&["report", "--admin", &url]).success();
    for address in ["rediss://127.0.0.1:0", "https://127.0.0.1:0"] {
        let mut refused = proxy().args(&["--admin", address]).spawn();
        assert_eq!(refused.process.wait().code(), Some(2));
        assert!(refused.process.log().contains("the admin port speaks plain HTTP"));
    }
}

#[test]
fn a_bad_value_in_a_variable_names_the_variable() {
    for (variable, value, cause) in [
        ("KEYWEIR_POLICY", "", "a value is required"),
        ("KEYWEIR_MAX_CLIENTS", "0", "from 1 up"),
        ("KEYWEIR_LOG_LEVEL", "loud", "possible values"),
    ] {
        let mut refused = proxy().env(variable, value).spawn();
        assert_eq!(refused.process.wait().code(), Some(2));
        let log = refused.process.log();
        assert!(log.contains(variable) && log.contains(cause), "{log}");
    }
}

#[test]
fn a_listener_that_would_defeat_protected_mode_takes_a_flag() {
    let (redis, port) = (Redis::start(), Port::reserve());
    let (everywhere, number) = (format!("0.0.0.0:{}", port.number), redis.port.number);
    for host in ["127.0.0.1", "localhost", "[::1]", "[::ffff:127.0.0.1]", "0.0.0.0"] {
        let local = Keyweir::before(&format!("{host}:{number}"));
        local.listen(&everywhere).expect_refusal("--allow-remote-clients");
    }
    let socket = format!("unix://{}/redis.sock", redis.directory().display());
    Keyweir::before(&socket).listen(&everywhere).expect_refusal("protected mode");

    let meant = Keyweir::before(&redis.address()).args(&["--allow-remote-clients"]);
    let _proxy = meant.listen(&everywhere).start();
    assert_eq!(Client::connect(&port.address()).run("PING"), "PONG");
}

#[test]
fn keyweir_will_not_be_its_own_upstream() {
    let port = Port::reserve();
    let alias = format!("localhost:{}", port.number);
    Keyweir::before(&alias).listen(&port.address()).expect_refusal("keyweir's own listener");
}

#[test]
fn json_logs_are_json_to_the_last_line() {
    let mut served = proxy().args(&["--log-format", "json"]).start();
    served.process.wait_for_log("cannot reach Redis");
    let mut refused = proxy().config("log_format = 'json'").listen(&served.address()).spawn();
    assert_eq!(refused.process.wait().code(), Some(1));
    served.process.signal(Signal::INT);
    assert!(served.process.wait().success());

    for line in (served.process.log() + &refused.process.log()).lines() {
        let event: serde_json::Value = serde_json::from_str(line).unwrap();
        assert!(["timestamp", "level", "message"].iter().all(|field| event[field].is_string()));
    }
    assert!(refused.process.log().contains("cannot listen"));
}

fn expect_ready_at(socket: &SocketAddr, variable: &str) {
    let systemd = UnixDatagram::bind_addr(socket).unwrap();
    systemd.set_read_timeout(Some(PATIENCE)).unwrap();
    let proxy = proxy().env("NOTIFY_SOCKET", variable).spawn();
    let mut message = [0; 16];
    let length = systemd.recv(&mut message).unwrap();
    assert_eq!(&message[..length], b"READY=1");
    assert!(Client::try_connect(&proxy.address()).is_ok());
}

#[test]
fn systemd_hears_when_the_listener_is_open() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("notify");
    expect_ready_at(&SocketAddr::from_pathname(&path).unwrap(), path.to_str().unwrap());
}

#[test]
#[cfg(target_os = "linux")]
fn systemd_hears_on_an_abstract_socket_too() {
    use std::os::linux::net::SocketAddrExt;

    let name = format!("keyweir-test-{}", fastrand::u64(..));
    expect_ready_at(&SocketAddr::from_abstract_name(&name).unwrap(), &format!("@{name}"));
}

#[test]
fn each_shell_gets_completions() {
    for shell in ["bash", "zsh", "fish"] {
        assert!(keyweir(&["completions", shell]).success().contains("upstream-ca"));
    }
}
