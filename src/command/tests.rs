use super::*;
use crate::resp::OwnedRequest;

fn request(line: &str) -> OwnedRequest {
    OwnedRequest::new(&Vec::from_iter(line.split(' ')))
}

#[test]
fn every_name_is_found_in_any_case() {
    for command in Command::all().filter(|command| command.is_known()) {
        assert_eq!(Command::of(&request(&command.to_string()).view()), command);
        assert_eq!(Command::named(command.name()), Some(command));
    }
    assert!(!Command::of(&request("\u{212a}EYS *").view()).is_known());
}

#[test]
fn a_measure_is_the_part_that_the_command_would_return() {
    for (line, expected) in [
        ("HGETALL k", Some(100)),
        ("HGETALL k extra", None),
        ("LRANGE k 0 -1", Some(100)),
        ("LRANGE k 10 19", Some(10)),
        ("LRANGE k -5 9223372036854775807", Some(5)),
        ("LRANGE k 200 -1", Some(0)),
        ("LRANGE k 0 x", None),
        ("ZRANGE k (1 +inf BYSCORE LIMIT 90 50", Some(10)),
        ("ZRANGEBYSCORE k 0 9 LIMIT 0 -1", Some(100)),
        ("XRANGE k - + COUNT 7", Some(7)),
        ("SUNIONSTORE out a b", Some(200)),
        ("SINTER a b", Some(100)),
        ("DEL a b c", Some(300)),
        ("HSETEX k EX 5 FIELDS 1 f v", Some(100)),
        ("ARINSERT k v", Some(100)),
        ("VADD k VALUES 1 0.5 e", Some(100)),
        ("GET k", None),
    ] {
        let request = request(line);
        let measure =
            Command::of(&request.view()).measure(&request.view(), |_| Bounds::exactly(100));
        assert_eq!(measure, expected.map(Bounds::exactly), "{line}");
    }
}

#[test]
fn shares_add_up_to_the_request() {
    for (line, values) in [
        ("SET k value EX 5", &[5][..]),
        ("MSET a 1 bb 4444 c 22", &[1, 4, 2]),
        ("MSETEX 2 a 1 b 22 PX 50000", &[1, 2]),
        ("JSON.MSET a $ 333 b $ 4444", &[3, 4]),
        ("DEL a b", &[0, 0]),
    ] {
        let (request, mut shares) = (request(line), Vec::new());
        Command::of(&request.view()).share_out(&request.view(), |share| shares.push(share));
        assert_eq!(
            shares.iter().map(|share| share.bytes).sum::<u64>(),
            request.encoded().len() as u64
        );
        assert_eq!(Vec::from_iter(shares.iter().map(|share| share.value_bytes)), values);
    }
}

/// The fast path takes a request for the same command as the last if it has the same name.
#[test]
fn no_subcommand_has_its_key_as_the_first_argument() {
    let request = OwnedRequest::new(&["name", "first", "second"]);
    for parent in Command::all().filter(|command| command.has_subcommands()) {
        let mut family = parent.subcommands().chain([parent]);
        assert_eq!(family.find(|command| command.sole_key(&request.view()).is_some()), None);
    }
}
