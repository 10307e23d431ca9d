//! What a request asks to change about its connection.
//!
//! Redis may refuse a SELECT or an AUTH, so the change is kept with the request and applied only
//! when the reply says that it was accepted.

use super::effect::CommandEffect;
use crate::resp::{Pipeline, Request};

/// Holds passwords, so it has no `Debug`.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Credentials {
    /// `None` in the form of AUTH that names no user.
    pub user: Option<Vec<u8>>,
    pub password: Vec<u8>,
}

impl Credentials {
    /// Appends the AUTH that repeats this login.
    pub fn write_auth(&self, out: &mut Pipeline) {
        let args = [Some(&b"AUTH"[..]), self.user.as_deref(), Some(&self.password)];
        out.push(&Vec::from_iter(args.into_iter().flatten()));
    }

    pub fn user(&self) -> &[u8] {
        self.user.as_deref().unwrap_or(b"default")
    }
}

#[derive(Default)]
pub struct StateChange {
    pub db: Option<u32>,
    pub resp3: Option<bool>,
    pub login: Option<Credentials>,
    pub name: Option<Vec<u8>>,
    pub library: Option<Vec<u8>>,
    pub library_version: Option<Vec<u8>>,
    pub tracking: Option<bool>,
    /// Redis up to 7.0 applies HELLO's options one by one, so a wrong password leaves those before it.
    pub options_precede_login: bool,
}

impl StateChange {
    /// `None` if an argument that matters was too long to keep, or is not what Redis takes.
    pub fn of(effect: CommandEffect, request: &Request) -> Option<Self> {
        let text = |index| request.arg(index).map(<[u8]>::to_vec);
        let mut change = Self::default();
        match effect {
            CommandEffect::Select => change.db = Some(u32::try_from(request.integer(1)?).ok()?),
            CommandEffect::Auth => {
                let user = if request.count() == 3 { Some(text(1)?) } else { None };
                change.login = Some(Credentials { user, password: text(request.count() - 1)? });
            }
            CommandEffect::Hello => return Self::of_hello(request),
            CommandEffect::SetName => change.name = Some(text(2)?),
            CommandEffect::SetInfo if request.is(2, "lib-name") => change.library = Some(text(3)?),
            CommandEffect::SetInfo if request.is(2, "lib-ver") => {
                change.library_version = Some(text(3)?)
            }
            CommandEffect::Tracking => change.tracking = Some(!request.is(2, "off")),
            _ => {}
        }
        Some(change)
    }

    fn of_hello(request: &Request) -> Option<Self> {
        let text = |index| request.arg(index).map(<[u8]>::to_vec);
        let mut change =
            Self { resp3: request.integer(1).map(|version| version == 3), ..Self::default() };
        let mut at = 2;
        while at < request.count() {
            if request.is(at, "auth") {
                let (user, password) = (Some(text(at + 1)?), text(at + 2)?);
                change.options_precede_login = at > 2;
                change.login = Some(Credentials { user, password });
                at += 3;
            } else if request.is(at, "setname") {
                change.name = Some(text(at + 1)?);
                at += 2;
            } else {
                return (at == 2).then_some(change);
            }
        }
        Some(change)
    }
}
