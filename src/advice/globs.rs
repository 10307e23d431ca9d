//! Turns the names that findings show into globs for a rule's `keys`.
//!
//! A shown name is escaped: `\\` stands for a backslash, and `\xff` for a byte that is not text.

use crate::stats::Group;

/// A glob that matches this escaped name. Each byte that is not text becomes a `?`.
pub(super) fn exact_glob(name: &str) -> String {
    rewrite_escapes(name, r"\\", |text| {
        text.replace('*', r"\*").replace('?', r"\?").replace('[', r"\[")
    })
}

/// A glob that covers the group. A bracket in its name may be part of a glob or part of the keys, so
/// brackets and backslashes become wildcards, which match in both cases.
///
/// `None` if the glob would match nearly every key, as `*:*` does.
pub(super) fn group_glob(name: &str) -> Option<String> {
    if name == Group::OTHER {
        return None;
    }
    let name = match name.split_once('[') {
        Some((head, rest)) => {
            format!("{head}*{}", rest.rsplit_once(']').map_or("", |(_, end)| end))
        }
        None => name.to_owned(),
    };
    Some(rewrite_escapes(&name, "*", str::to_owned))
        .filter(|glob| glob.contains(char::is_alphanumeric))
}

/// A key that matches a glob from this module.
pub(super) fn sample_key(glob: &str) -> String {
    let (mut key, mut letters) = (String::new(), glob.chars());
    while let Some(letter) = letters.next() {
        match letter {
            '*' | '?' => key.push('1'),
            '\\' => key.extend(letters.next()),
            _ => key.push(letter),
        }
    }
    key
}

fn rewrite_escapes(name: &str, backslash: &str, plain: fn(&str) -> String) -> String {
    let without_backslashes = |piece: &str| {
        let mut parts = piece.split(r"\x");
        let head = plain(parts.next().unwrap_or_default());
        parts.fold(head, |glob, part| glob + "?" + &plain(part.get(2..).unwrap_or_default()))
    };
    name.split(r"\\").map(without_backslashes).collect::<Vec<_>>().join(backslash)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::glob::Glob;
    use crate::key::escape;

    #[test]
    fn globs_match_the_names_they_were_made_from() {
        for name in [&b"a*b?[c]"[..], b"\\x41\\", b"\\a\xff\n\"", "é[".as_bytes(), b"]a[b"] {
            for glob in [exact_glob(&escape(name)), group_glob(&escape(name)).unwrap()] {
                assert!(Glob::new(&glob).matches(name), "{glob}");
                assert!(Glob::new(&glob).matches(sample_key(&glob).as_bytes()), "{glob}");
            }
        }
        assert!(!Glob::new(&exact_glob("a*")).matches(b"ab"));
        assert!(Glob::new(&group_glob("v[0-9]:*").unwrap()).matches(b"v1:x"));
    }
}
