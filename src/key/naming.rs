//! Turns names into the text that a given audience may see.

use std::fmt::{self, Write};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use siphasher::sip::SipHasher13;
use siphasher::sip128::SipHasher13 as WideSipHasher13;

use super::{KEPT, Kind, MAX_NAME, escape, ids, is_shortened, java_text, shorten};
use crate::glob::Glob;

/// How much of a key's name is shown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Style {
    Plain,
    /// Parts that look secret or personal become a fingerprint: `session:#3fa9c1`.
    #[default]
    Masked,
    /// Every id becomes `*`.
    Groups,
}

/// The config file's settings of the same names.
#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// What the network and the logs see.
    pub key_names: Style,
    /// Keys that match form one group, named by the glob. The first match decides.
    pub groups: Vec<Glob>,
    /// Keys that match are shown only as the glob, to everyone.
    pub secret_keys: Vec<Glob>,
    /// A secret that is mixed into each fingerprint, so that outsiders cannot test a guess.
    pub mask_secret: Option<String>,
}

impl fmt::Debug for Settings {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.debug_struct("Settings").field("key_names", &self.key_names).finish_non_exhaustive()
    }
}

/// Shows names as the [`Settings`] say. Every text is escaped and of bounded length. Cheap to clone.
///
/// Distinct keys can get one name (under `secret_keys`, or [`Style::Groups`]), so whoever needs
/// distinct names, as for labels, must merge rows by name.
#[derive(Clone)]
pub struct Naming {
    style: Style,
    /// `secret_keys`, then `groups`.
    globs: Arc<[Glob]>,
    secrets: usize,
    hasher: SipHasher13,
}

impl Naming {
    /// More globs than this would slow every request down. The config file refuses them.
    pub const MAX_GLOBS: usize = 1_000;

    /// Names for the network and the logs.
    pub fn new(settings: &Settings) -> Self {
        let secret = settings.mask_secret.as_deref().unwrap_or_default();
        let key = WideSipHasher13::new().hash(secret.as_bytes()).as_bytes();
        Self {
            style: settings.key_names,
            globs: settings.secret_keys.iter().chain(&settings.groups).cloned().collect(),
            secrets: settings.secret_keys.len(),
            hasher: SipHasher13::new_with_key(&key),
        }
    }

    /// Names for someone on this host: plain, except for `secret_keys`.
    pub fn local(&self) -> Self {
        Self { style: Style::Plain, ..self.clone() }
    }

    /// The same, but never plain.
    pub fn masked(&self) -> Self {
        let style = if self.style == Style::Plain { Style::Masked } else { self.style };
        Self { style, ..self.clone() }
    }

    pub fn style(&self) -> Style {
        self.style
    }

    /// A key, or the pattern of a KEYS.
    pub fn key(&self, key: &[u8]) -> String {
        let key = shorten(key);
        let glob =
            self.glob_of(&key).filter(|&at| at < self.secrets || self.style == Style::Groups);
        match (glob, self.style) {
            (Some(at), _) => escape(self.globs[at].as_str().as_bytes()),
            (None, Style::Plain) => escape(&key),
            (None, Style::Masked) => self.mask(&key),
            (None, Style::Groups) => {
                let mut shape = Vec::new();
                write_shape(&key, &mut shape);
                escape(&shape)
            }
        }
    }

    /// The name of the key's group, unless a [`super::Grouper`] has learned a wider one.
    pub fn group(&self, key: &[u8]) -> String {
        Self { style: Style::Groups, ..self.clone() }.key(key)
    }

    /// How a fixed key is shown. It has a plain id and a secret one, so two ways of naming show
    /// keys alike if they agree in this.
    pub fn sample(&self) -> String {
        self.key(b"keyweir:1:someone@example.com")
    }

    /// A client's name, user or library.
    pub fn client(&self, name: &[u8]) -> String {
        let name = shorten(name);
        if self.style == Style::Plain { escape(&name) } else { self.mask(&name) }
    }

    fn mask(&self, name: &[u8]) -> String {
        let (mut text, mut copied) = (String::new(), 0);
        ids::find(name, |id, kind| {
            if kind == Kind::Secret {
                text.push_str(&escape(&name[copied..id.start]));
                copied = id.end;
                let _ = write!(text, "#{:06x}", self.hasher.hash(&name[id]) >> 40);
            }
        });
        text + &escape(&name[copied..])
    }

    pub(super) fn globs(&self) -> impl Iterator<Item = &str> {
        self.globs.iter().map(Glob::as_str)
    }

    /// The place in [`Self::globs`] of the first that matches.
    #[inline]
    pub(super) fn glob_of(&self, key: &[u8]) -> Option<usize> {
        if self.globs.is_empty() { None } else { self.find_glob(key) }
    }

    #[inline(never)]
    fn find_glob(&self, key: &[u8]) -> Option<usize> {
        self.globs.iter().enumerate().position(|(at, glob)| {
            // The end of a shortened key is unknown, so it is secret if it could have matched.
            let matches = |text: &[u8]| {
                let kept = || &text[..text.len() - (MAX_NAME - KEPT)];
                let could_match = || glob.prefix().iter().zip(kept()).all(|(a, b)| a == b);
                glob.matches(text) || at < self.secrets && is_shortened(key) && could_match()
            };
            matches(key) || java_text(key).is_some_and(matches)
        })
    }
}

impl Default for Naming {
    fn default() -> Self {
        Self::new(&Settings::default())
    }
}

impl fmt::Debug for Naming {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.debug_struct("Naming").field("style", &self.style).finish_non_exhaustive()
    }
}

/// Whether a group's name or a pattern, as it is shown, is safe to publish even if it is rarely
/// used. It must have a wildcard, and no word that could be a short token such as `a8Kx9Qp2`.
pub fn is_general(pattern: &str) -> bool {
    let is_ordinary = |word: &str| {
        word.len() < 6
            || word.starts_with('#')
            || word.bytes().all(|byte| byte.is_ascii_uppercase())
            || word.bytes().skip(1).all(|byte| byte.is_ascii_lowercase())
    };
    let mut words = pattern.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '#');
    pattern.contains(['*', '?', '[']) && words.all(is_ordinary)
}

/// Writes `key` to `shape`, with `*` for each id. Returns whether all ids were numbers.
#[inline]
pub(super) fn write_shape(key: &[u8], shape: &mut Vec<u8>) -> bool {
    shape.clear();
    let (mut copied, mut numbers) = (0, true);
    ids::find(key, |id, kind| {
        numbers &= kind == Kind::Number || key[id.clone()].iter().all(u8::is_ascii_digit);
        shape.extend_from_slice(&key[copied..id.start]);
        shape.push(b'*');
        copied = id.end;
    });
    shape.extend_from_slice(&key[copied..]);
    numbers
}
