use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::glob::Glob;

mod frameworks;

fn group(grouper: &mut Grouper, key: impl AsRef<[u8]>) -> String {
    let id = grouper.group(&shorten(key.as_ref()));
    escape(grouper.name(id))
}

fn grouper() -> Grouper {
    Grouper::new(&Naming::default())
}

/// The masked name, with each fingerprint as a bare `#`.
fn masked(key: impl AsRef<[u8]>) -> String {
    let name = Naming::default().key(key.as_ref());
    let mut parts = name.split('#');
    let first = parts.next().unwrap().to_owned();
    parts.fold(first, |text, part| format!("{text}#{}", &part[6..]))
}

fn naming(key_names: Style, groups: &[&str], secret_keys: &[&str]) -> Naming {
    let globs = |texts: &[&str]| texts.iter().copied().map(Glob::new).collect();
    let (groups, secret_keys) = (globs(groups), globs(secret_keys));
    Naming::new(&Settings { key_names, groups, secret_keys, mask_secret: None })
}

/// A different word of letters for each number.
fn word(number: usize) -> String {
    number.to_string().bytes().map(|digit| char::from(digit - b'0' + b'k')).collect()
}

#[test]
fn escaping_leaves_only_printable_text() {
    assert_eq!(escape("größe:商品 \"<b>\"".as_bytes()), "größe:商品 \"<b>\"");
    assert_eq!(escape(b"a\\x00\0\n\x1b[2J\x7f\xff"), r"a\\x00\x00\x0a\x1b[2J\x7f\xff");
    assert_eq!(escape("\u{9b}\u{202e}\u{2066}".as_bytes()), r"\xc2\x9b\xe2\x80\xae\xe2\x81\xa6");
}

#[test]
fn a_glob_takes_the_escapes_that_names_are_shown_with() {
    assert_eq!(unescape_glob(br"cp\x00\xFF*"), b"cp\0\xff*");
    assert_eq!(unescape_glob(br"\x2a\\x00\?\xzz\"), br"\*\\x00\?\xzz\");
}

#[test]
fn raw_bytes_are_an_id() {
    assert_eq!(masked(b"id:\x9f\x01:\xe2k/\x00\x88\x17z"), "id:#");
    assert_eq!(masked(b"\xff"), r"\xff");
}

#[test]
fn names_stay_whole() {
    for key in [
        "config:blob",
        "api:v2:top100",
        "oauth2:i18n:s3bucket",
        "stats:5m:p99",
        "getUserPreferencesByAccountId",
        "USER_PERMISSIONS_CACHE_KEY",
        "App/Http/ReportController",
        "a-rather-long-name-of-plain-words",
        "GET/api/v2/UserProfile/byEmail",
        "fields:id,name,createdAt,updatedAt,ownerId",
        "feed::decade",
        "größe:商品",
        "tasks\x06\x169",
        "",
    ] {
        assert_eq!(masked(key), escape(key.as_bytes()));
        assert_eq!(group(&mut grouper(), key), escape(key.as_bytes()));
    }
}

#[test]
fn short_numbers_are_grouped_but_stay_readable() {
    for (key, expected) in [
        ("product:42", "product:*"),
        ("user:2024:profile", "user:*:profile"),
        ("key:000000012345", "key:*"),
        ("{shop:7}:order_19_items", "{shop:*}:order_*_items"),
        ("views/posts/123/page=2", "views/posts/*/page=*"),
        ("visits:2031-05-17", "visits:*"),
        (":3:cart:9", ":3:cart:*"),
        ("feed::42", "feed::*"),
        ("slot:2031:5:17:12", "slot:*:*:*:*"),
        ("tick:05:17:12:30:59", "tick:*:*:*:*:*"),
        ("quota/88/30/1/hour", "quota/*/30/1/hour"),
    ] {
        assert_eq!(masked(key), key);
        assert_eq!(group(&mut grouper(), key), expected);
    }
}

#[test]
fn secret_parts_are_masked_and_grouped() {
    for (key, expected) in [
        ("job-0b9e6c1e-77aa-4d0c-9f3b-2c5d8e41a6f0.log", "job-#.log"),
        ("Order_12345678-1234-1234-1234-123456789ABC::x", "Order_#::x"),
        ("page.9e107d9d372bb6826bd81d3542a419d6.de", "page.#.de"),
        ("job:0b9e6c1e-77aa-4d0c-9f3b-2c5d8e41a6f0:9e107d9d372bb682", "job:#:#"),
        ("commit_5f3a9c2b_diff", "commit_#_diff"),
        ("login:carol.jones+shop@mail.example:tries", "login:#:tries"),
        ("find?mail=carol%40mail.example&x", "find?mail=#&x"),
        ("mailer@box3.celery.pidbox", "#.celery.pidbox"),
        ("rate:192.0.2.44:get", "rate:#:get"),
        ("ip192.0.2.44login", "ip#login"),
        ("host:ip-10-0-3-7", "host:ip-#"),
        ("rate:2001:db8:0:1::5e:login", "rate:#:login"),
        ("rate_2A02:DB8:1:2:3:4:5:6/get", "rate_#/get"),
        ("rate_2001_db8_85a3__1_get", "rate_#_get"),
        ("vpn:fdab:cd:ef::9", "vpn:#"),
        ("[fe80::1]:x", "[#]:x"),
        ("rate:::ffff:192.0.2.44", "rate:::ffff:#"),
        ("device:00:1A:2B:3C:4D:5E:seen", "device:#:seen"),
        ("lease_ab:cd:ef:00:11:22_ttl", "lease_#_ttl"),
        ("ap:00:11:22:33:44:55:66:77", "ap:#"),
        ("arp:00:1a:2b:3c:4d:5e:10.0.0.1", "arp:#:#"),
        ("nic-00-1a-2b-3c-4d-5e", "nic-#"),
        ("port:001a.2b3c.4d5e:vlan", "port:#:vlan"),
        ("sms:+14155550123", "sms:+#"),
        ("sms:0612345678", "sms:#"),
        ("sms:+1 (415) 555-0123:code", "sms:#:code"),
        ("card4111111111111111", "card#"),
        ("ssn:078-05-1120", "ssn:#"),
        ("session_Zk3-Qp_xW9aLm2TtY7uBvC0d", "session_#"),
        ("sid:-Zk3Qp_xW9aLm2TtY7uBvC0d", "sid:#"),
        ("token:q8/Zk3Qp+xW9aLm2TtY7uA==:ttl", "token:#:ttl"),
        ("event:01ARZ3NDEKTSV4RRFFQ69G5FAV", "event:#"),
        ("php:k3j4h5g6f7d8s9a0q1w2e3r4t5", "php:#"),
        (
            "django.contrib.sessions.cached_dbzmqpwoeirutyalskdjfhgzmxncbvqpwo",
            "django.contrib.sessions.cached_db#",
        ),
    ] {
        assert_eq!(masked(key), expected);
        assert_eq!(group(&mut grouper(), key), expected.replace('#', "*"));
    }
}

#[test]
fn a_fingerprint_depends_on_the_part_and_the_secret_alone() {
    let open = Naming::default();
    let print = open.key(b"carol@mail.example");
    assert_eq!(print.len(), 7);
    assert_eq!(Naming::default().key(b"a:carol@mail.example:b"), format!("a:{print}:b"));
    assert_eq!(open.client(b"carol@mail.example"), print);
    assert_ne!(open.key(b"carl@mail.example"), print);

    let settings = Settings { mask_secret: Some("pepper".into()), ..Settings::default() };
    let keyed = Naming::new(&settings);
    assert_ne!(keyed.key(b"carol@mail.example"), print);
    assert!(!format!("{settings:?} {keyed:?}").contains("pepper"));
}

#[test]
fn settings_move_the_line() {
    let keys: [&[u8]; 4] = [b"otp:483920", b"page:home", b"cart:7", b"ban:192.0.2.1"];
    let shown = |naming: Naming| keys.map(|key| naming.key(key));
    let with = |style| naming(style, &["page:*"], &["otp:*"]);
    let plain = ["otp:*", "page:home", "cart:7", "ban:192.0.2.1"];
    assert_eq!(shown(with(Style::Plain)), plain);
    assert_eq!(shown(with(Style::Groups).local()), plain);
    assert_eq!(shown(with(Style::Masked))[..3], plain[..3]);
    assert_eq!(shown(with(Style::Groups)), ["otp:*", "page:*", "cart:*", "ban:*"]);

    let mut grouper = Grouper::new(&naming(Style::Masked, &["page:*", "*"], &["otp:*"]));
    assert_eq!(keys.map(|key| group(&mut grouper, key)), ["otp:*", "page:*", "*", "*"]);
}

#[test]
fn shortening_a_name_uncovers_no_secret() {
    let filler = "x:".repeat(115);
    let key = format!("{filler}carol.jones@mail.example:{filler}");
    assert_eq!(masked(&key), format!("{filler}#"));

    let naming = naming(Style::Plain, &[], &["pin:*:code"]);
    assert_eq!(naming.key(format!("pin:4839:{filler}{filler}:code").as_bytes()), "pin:*:code");
}

#[test]
fn a_position_turns_after_32_values() {
    for (before, after, expected) in [
        ("slug:", "", "slug:*"),
        ("user:", ":cart", "user:*:cart"),
        ("cache_", "", "cache_*"),
        ("", "", "*"),
    ] {
        let mut grouper = grouper();
        let key = |n| format!("{before}{}{after}", word(n));
        let first = grouper.group(key(0).as_bytes());
        (0..32).for_each(|n| assert_eq!(group(&mut grouper, key(n)), key(n)));
        assert_eq!(group(&mut grouper, key(32)), expected);
        assert_eq!(group(&mut grouper, key(5)), expected);

        let mut folded = Vec::new();
        grouper.reclaim(|from, into| folded.push((from, into)));
        assert_eq!(folded.len(), 31);
        assert!(folded.iter().all(|&(from, into)| from != first && into == first));
    }
}

#[test]
fn a_position_that_turns_spares_its_neighbours() {
    let mut grouper = grouper();
    for n in 0..100 {
        group(&mut grouper, format!("app:{}", word(n)));
        group(&mut grouper, format!("app:{}:{n}", word(n)));
        group(&mut grouper, format!("{}:all", word(n)));
        group(&mut grouper, format!("tag:item{n}"));
    }
    assert_eq!(group(&mut grouper, "app:new"), "app:*");
    assert_eq!(group(&mut grouper, "app:order:7"), "app:order:*");
    assert_eq!(group(&mut grouper, "order:all"), "order:all");
    assert_eq!(group(&mut grouper, "tag:item500"), "tag:item*");
    assert_eq!(group(&mut grouper, "tag:index"), "tag:index");
}

#[test]
fn a_keys_group_does_not_depend_on_the_keys_before_it() {
    let templates = [
        "user:NN:cart",
        "api:vN:item:NNN",
        ":N:a_NN",
        "topN",
        "a:N\0",
        "a:N",
        "N/N/hour",
        "N.N.N.N:x",
    ];
    let mut random = fastrand::Rng::with_seed(1);
    let mut seasoned = grouper();
    for _ in 0..2_000 {
        let template = random.choice(templates).unwrap().chars();
        let key: String = template.map(|c| if c == 'N' { random.digit(4) } else { c }).collect();
        assert_eq!(group(&mut seasoned, &key), group(&mut grouper(), &key), "{key}");
    }
}

#[test]
fn groups_are_bounded_and_freed_ids_are_used_again() {
    let mut grouper = grouper();
    let key = |n: usize| format!("{}:{}:{}", word(n % 30), word(n / 30 % 30), word(n / 900));
    let ids: BTreeSet<_> = (0..20_000).map(|n| grouper.group(key(n).as_bytes())).collect();
    assert_eq!(ids.len(), grouper.capacity());
    assert_eq!(group(&mut grouper, "late:7"), "other");

    for n in 0..40 {
        grouper.group(format!("k:{}:k", word(n)).as_bytes());
    }
    grouper.reclaim(|_, _| {});
    assert_eq!(group(&mut grouper, "late:7"), "late:*");
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2_000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn ids_lie_in_order_within_any_name(pieces in prop::collection::vec(
        prop::sample::select(vec![
            &b":"[..], b",", b"PHPREDIS_SESSION:", b"_LOCK", b"::", b"/", b"-", b"_", b".", b" ", b"=", b"@", b"+", b"\0", b"\xff", b"7",
            b"2001", b"fe80", b"db8", b"aZ", b"word", b"minute", b"0123456789", b"Xy3kQ9zL",
            b"0b9e6c1e-77aa-4d0c-9f3b-2c5d8e41a6f0", b"\xac\xed\0\x05t\0", b".celery.pidbox",
        ]),
        0..60,
    )) {
        let name = pieces.concat();
        let name = shorten(&name);
        let mut reached = 0;
        ids::find(&name, |id, _| {
            assert!(reached <= id.start && id.start < id.end && id.end <= name.len());
            reached = id.end;
        });
        prop_assert!(!Naming::default().key(&name).contains(char::is_control));
        prop_assert!(group(&mut grouper(), &name).len() <= 4 * MAX_NAME);
    }
}
