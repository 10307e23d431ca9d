//! TLS to a real Redis, and from real clients.

use std::fs;
use std::process::Command;

use crate::support::*;

fn before(port: &Port, ca: &str) -> KeyweirBuilder {
    Keyweir::before(&format!("rediss://{}", port.address())).args(&["--upstream-ca", ca])
}

fn terminating(redis: &Redis, port: &Port, own: &Identity) -> KeyweirBuilder {
    Keyweir::before(&redis.address()).listen(&format!("rediss://{}", port.address())).args(&[
        "--listen-cert",
        &own.cert,
        "--listen-key",
        &own.key,
    ])
}

/// Whether redis-cli, which speaks TLS through OpenSSL, gets an answer.
fn answers(port: &Port, flags: &[&str]) -> bool {
    let mut cli = Command::new("redis-cli");
    cli.args(["--tls", "-h", "127.0.0.1", "-p", &port.number.to_string()]).args(flags).arg("PING");
    Finished::of(&mut cli).stdout == "PONG\n"
}

fn exchanges_small_and_large_values(proxy: &Keyweir) {
    let value = Vec::from_iter((0..3_000_000_u32).map(|n| (n % 251) as u8));
    let mut client = proxy.client();
    assert_eq!(client.call(&[b"SET".as_slice(), b"k", &value]), "OK");
    let replies = client.pipeline(["GET k", "PING", "GET k"]);
    assert!(replies[0].bytes() == value && replies[1] == "PONG" && replies[2].bytes() == value);
    assert_eq!(client.run("QUIT"), "OK");
    assert_eq!(client.read_until_closed(), b"");
}

#[test]
fn plain_clients_reach_a_tls_redis_of_either_version() {
    let authority = Authority::create();
    for version in ["TLSv1.2", "TLSv1.3"] {
        let (_redis, port) =
            authority.redis(&authority.issue("127.0.0.1"), &format!("tls-protocols {version}"));
        exchanges_small_and_large_values(&before(&port, &authority.ca).start());
    }
}

#[test]
fn the_systems_roots_and_the_hosts_name_are_the_default() {
    let authority = Authority::create();
    let (_redis, port) = authority.redis(&authority.issue("localhost"), "");
    let upstream = format!("rediss://localhost:{}", port.number);
    let trusting = Keyweir::before(&upstream).env("SSL_CERT_FILE", &authority.ca).start();
    assert_eq!(trusting.client().run("PING"), "PONG");
    Keyweir::before(&upstream).start().process.wait_for_log("UnknownIssuer");

    let renamed = before(&port, &authority.ca).args(&["--upstream-name", "localhost"]).start();
    assert_eq!(renamed.client().run("PING"), "PONG");
}

#[test]
fn a_wrong_name_an_unknown_authority_and_an_expired_certificate_are_refused() {
    let (authority, stranger) = (Authority::create(), Authority::create());
    for (identity, trusted, cause) in [
        (authority.issue("other.example"), &authority, "not valid for name"),
        (authority.issue("127.0.0.1"), &stranger, "UnknownIssuer"),
        (authority.issue_until("127.0.0.1", 2020), &authority, "expired"),
    ] {
        let (redis, port) = authority.redis(&identity, "");
        let proxy = before(&port, &trusted.ca).start();
        assert!(proxy.client().try_run("SET k v").is_err());
        assert!(proxy.process.wait_for_log(cause).contains("TLS handshake failed"));
        assert_eq!(redis.calls("set"), 0);
    }
}

#[test]
fn a_client_certificate_that_redis_refuses_is_logged_and_can_be_rotated() {
    let (authority, stranger) = (Authority::create(), Authority::create());
    let (_redis, port) = authority.redis(&authority.issue("127.0.0.1"), "tls-auth-clients yes");
    before(&port, &authority.ca).start().process.wait_for_log("CertificateRequired");

    let (own, next) = (stranger.issue("keyweir"), authority.issue("keyweir"));
    let flags = ["--upstream-cert", &own.cert, "--upstream-key", &own.key];
    let proxy = before(&port, &authority.ca).args(&flags).start();
    proxy.process.wait_for_log("UnknownCA");
    assert!(!proxy.client().try_run("PING").is_ok_and(|reply| reply == "PONG"));
    assert!(!proxy.process.log().contains("is reachable"));

    fs::rename(next.cert, &own.cert).unwrap();
    fs::rename(next.key, &own.key).unwrap();
    proxy.process.wait_for_log("is reachable");
    assert_eq!(proxy.client().run("PING"), "PONG");
}

#[test]
fn a_rotated_certificate_is_taken_up_and_half_a_rotation_is_not() {
    let (redis, port) = (Redis::start(), Port::reserve());
    let (old, new) = (Authority::create(), Authority::create());
    let (own, next) = (old.issue("127.0.0.1"), new.issue("127.0.0.1"));
    let proxy = terminating(&redis, &port, &own).start();
    let tunnel = before(&port, &old.ca).start();
    exchanges_small_and_large_values(&tunnel);
    let mut earlier = tunnel.client();
    assert_eq!(earlier.run("PING"), "PONG");

    fs::rename(next.cert, &own.cert).unwrap();
    proxy.process.wait_for_log("kept the previous certificates");
    assert!(answers(&port, &["--cacert", &old.ca]));

    // As Windows would save it.
    let key = format!("\u{feff}{}", fs::read_to_string(next.key).unwrap().replace('\n', "\r\n"));
    fs::write(&own.key, key).unwrap();
    proxy.process.wait_for_log("reloaded the certificates");
    assert!(answers(&port, &["--cacert", &new.ca]) && !answers(&port, &["--cacert", &old.ca]));
    assert_eq!(earlier.run("PING"), "PONG");
}

#[test]
fn listen_ca_admits_only_clients_that_it_vouches_for() {
    let (redis, port, authority) = (Redis::start(), Port::reserve(), Authority::create());
    let own = authority.issue("127.0.0.1");
    let proxy = terminating(&redis, &port, &own).args(&["--listen-ca", &authority.ca]).start();
    let shows = |Identity { cert, key }| {
        answers(&port, &["--cacert", &authority.ca, "--cert", &cert, "--key", &key])
    };
    assert!(!answers(&port, &["--cacert", &authority.ca]));
    assert!(proxy.process.wait_for_log("refused a client").contains("no certificates"));
    assert!(!shows(Authority::create().issue("app")));
    assert!(shows(authority.issue("app")));
}

#[test]
fn a_handshake_that_never_comes_is_timed_out_in_both_directions() {
    let (redis, port, authority) = (Redis::start(), Port::reserve(), Authority::create());
    let own = authority.issue("127.0.0.1");
    let proxy = terminating(&redis, &port, &own).config("handshake_timeout = '100ms'").start();
    assert_eq!(Client::connect(&port.address()).read_until_closed(), b"");
    proxy.process.wait_for_log("refused a client: TLS handshake failed: timed out");

    let (frozen, port) = authority.redis(&own, "");
    frozen.process.signal(Signal::STOP);
    let proxy = before(&port, &authority.ca).config("connect_timeout = '500ms'").start();
    assert_eq!(proxy.client().read_until_closed(), b"");
    proxy.process.wait_for_log("TLS handshake failed: timed out");
    frozen.process.signal(Signal::CONT);
    eventually("an answer", || proxy.client().try_run("PING").is_ok_and(|reply| reply == "PONG"));
}

/// Marks a certificate as X.509 version 1, which rcgen cannot make. That spoils its signature, but
/// the version is read first.
fn as_version_1(identity: Identity) -> Identity {
    const VERSION_3: [u8; 5] = [0xa0, 3, 2, 1, 2];
    let mut der = pem::parse(fs::read(&identity.cert).unwrap()).unwrap().into_contents();
    let at = der.windows(5).position(|field| field == VERSION_3).unwrap();
    der[at + 4] = 0;
    fs::write(&identity.cert, pem::encode(&pem::Pem::new("CERTIFICATE", der))).unwrap();
    identity
}

#[test]
fn a_version_1_certificate_is_named_as_the_cause_wherever_it_is_used() {
    const CAUSE: &str = "certificate is not X.509 version 3";
    let authority = Authority::create();
    let old = as_version_1(authority.issue("127.0.0.1"));
    let (redis, redis_port) = authority.redis(&old, "");
    let flags = ["--upstream-cert", &old.cert, "--upstream-key", &old.key];
    before(&redis_port, &authority.ca).args(&flags).expect_refusal(CAUSE);
    before(&redis_port, &authority.ca).start().process.wait_for_log(CAUSE);

    let (port, own) = (Port::reserve(), authority.issue("127.0.0.1"));
    terminating(&redis, &port, &old).expect_refusal(CAUSE);
    let proxy = terminating(&redis, &port, &own).args(&["--listen-ca", &authority.ca]).start();
    assert!(!answers(&port, &["--cacert", &authority.ca, "--cert", &old.cert, "--key", &old.key]));
    assert!(proxy.process.wait_for_log("refused a client").contains(CAUSE));
}

#[test]
fn unusable_tls_settings_stop_the_start() {
    let (authority, nowhere) = (Authority::create(), Port::reserve());
    let (one, other) = (authority.issue("a"), authority.issue("b"));
    let tls = format!("rediss://{}", nowhere.address());
    let with = |flags: &[&str]| Keyweir::before(&tls).args(flags);
    let plain = || Keyweir::before(&nowhere.address());
    for (proxy, cause) in [
        (with(&["--upstream-ca", "missing.pem"]), "cannot read missing.pem"),
        (with(&["--upstream-ca", &one.key]), "holds no PEM certificate"),
        (with(&["--upstream-cert", &one.cert]), "must be given together"),
        (with(&["--upstream-cert", &one.cert, "--upstream-key", &one.cert]), "no unencrypted"),
        (with(&["--upstream-cert", &one.cert, "--upstream-key", &other.key]), "used together"),
        (with(&["--upstream-name", "not a name"]), "not a host name"),
        (plain().args(&["--upstream-ca", &authority.ca]), "not a rediss:// address"),
        (plain().args(&["--listen-ca", &authority.ca]), "not a rediss:// address"),
        (plain().listen("rediss://127.0.0.1:0"), "give --listen-cert and --listen-key"),
    ] {
        proxy.expect_refusal(cause);
    }
}
