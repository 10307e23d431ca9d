//! The names that web frameworks make, with thousands of generated ids.

use super::*;

const BASE64_URL: &str = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-_";
const BASE64: &str = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
const PHP: &str = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ,-";
const IDS: usize = 3_000;

fn random_id(random: &mut fastrand::Rng, alphabet: &str, length: usize) -> String {
    (0..length).map(|_| char::from(*random.choice(alphabet.as_bytes()).unwrap())).collect()
}

#[test]
fn no_random_session_id_survives() {
    let mut random = fastrand::Rng::with_seed(1);
    for (framework, prefix, alphabet, length) in [
        ("PHP, 6 bits a character", "s:", PHP, 32),
        ("PHP, 6 bits a character, in Magento", "sess_", PHP, 32),
        ("PHP, 6 bits a character, in Symfony", "sf_s", PHP, 48),
        ("PHP, 5 bits a character", "s:", &PHP[..32], 26),
        ("PHP, 4 bits a character, and Rails", "s:", &PHP[..16], 32),
        ("Express", "sess:", BASE64_URL, 32),
        ("Flask-Session and Drupal", "session:", BASE64_URL, 43),
        ("Laravel", "laravel_cache_:", &BASE64[..62], 40),
        ("Django", "s:", &BASE64[26..62], 32),
        ("lower-case letters and digits", "s:", &BASE64[26..62], 26),
        ("ASP.NET", "s:", &BASE64[26..58], 24),
        ("Tomcat", "s:", "0123456789ABCDEF", 32),
        ("upper-case hex", "s:", "0123456789ABCDEF", 24),
        ("Gorilla", "session_", "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567", 52),
        ("Base64 without padding", "s:", BASE64, 64),
    ] {
        for _ in 0..IDS {
            let id = random_id(&mut random, alphabet, length);
            let left = masked(format!("{prefix}{id}"));
            // A start such as `abcd_` stays, since it cannot be told from `session_`.
            let shown = left.len().saturating_sub(prefix.len());
            assert!(shown + 2 <= length / 2, "{framework}: {id} became {left}");
        }
    }
}

#[test]
fn phpredis_sessions_are_one_group_and_their_locks_another() {
    let (mut random, mut grouper) = (fastrand::Rng::with_seed(1), grouper());
    for _ in 0..IDS {
        let length = random.usize(22..=64);
        let id = random_id(&mut random, PHP, length);
        for suffix in ["", "_LOCK"] {
            let key = format!("PHPREDIS_SESSION:{id}{suffix}");
            assert_eq!(masked(&key), format!("PHPREDIS_SESSION:#{suffix}"));
            assert_eq!(group(&mut grouper, &key), format!("PHPREDIS_SESSION:*{suffix}"));
        }
    }
    assert_eq!(masked("shop:MwqnR-oTDk,gBtx2-zSDY-l-,mKMHrqy_LOCK"), "shop:#_LOCK");
}

fn serialised(text: &str) -> Vec<u8> {
    [JAVA_STRING, &(text.len() as u16).to_be_bytes(), text.as_bytes()].concat()
}

#[test]
fn java_names_of_any_length_are_one_group() {
    let mut grouper = grouper();
    // Lengths such as 32 and 58 are the bytes of a space and a colon.
    for digits in 1..200 {
        let key = serialised(&format!("user:{}", "7".repeat(digits)));
        assert_eq!(group(&mut grouper, key), r"\xac\xed\x00\x05t*user:*");
    }
    assert_eq!(masked(serialised("cart:7")), r"\xac\xed\x00\x05t\x00\x06cart:7");
    assert_eq!(masked(serialised("to:a@b.example")), r"\xac\xed\x00\x05t\x00\x0eto:#");
}

#[test]
fn globs_apply_to_the_text_of_a_java_name() {
    let naming = naming(Style::Plain, &["page:*"], &["otp:*:code"]);
    assert_eq!(naming.key(&serialised("otp:4839:code")), "otp:*:code");
    assert_eq!(naming.key(&serialised(&format!("otp:{}:code", "4".repeat(300)))), "otp:*:code");
    assert_eq!(group(&mut Grouper::new(&naming), serialised("page:home")), "page:*");
}

#[test]
fn magentos_constant_names_stay_readable_and_apart_from_its_blocks() {
    let (mut random, mut grouper) = (fastrand::Rng::with_seed(1), grouper());
    for prefix in ["a1f", "69d", "fed", "0c3"] {
        let constant = format!("zc:k:{prefix}_GLOBAL_PLUGIN_LIST");
        assert_eq!(masked(&constant), constant);
        assert_eq!(group(&mut grouper, &constant), constant);
        // So many constants that they become one group, which must not take the blocks in.
        for n in 0..40 {
            group(&mut grouper, format!("zc:k:{prefix}_CONFIG_{}", word(n).to_uppercase()));
        }
        for alphabet in ["0123456789abcdef", "0123456789ABCDEF"].repeat(100) {
            let block = format!("zc:k:{prefix}_BLOCK_{}", random_id(&mut random, alphabet, 40));
            assert_eq!(masked(&block), format!("zc:k:{prefix}_BLOCK_#"));
            assert_eq!(group(&mut grouper, &block), format!("zc:k:{prefix}_BLOCK_*"));
        }
    }
}
