//! How a value in memory becomes a field of a record, and back.

use std::net::IpAddr;
use std::sync::Arc;

use crate::clock::Moment;
use crate::command::Command;
use crate::sketch::Weight;
use crate::stats::{ClientSet, Distribution, Handling, Span, ValueType};

/// The stored form of a `Live`.
pub(super) trait Stores<Live> {
    fn store(live: &Live) -> Self;

    fn load(self) -> Live;
}

/// Defines a record and both of its conversions. Each line gives a field's stored name, its stored
/// type, and its place in the live type. Whatever is not stored is taken from the blank value.
macro_rules! record {
    ($record:ident stores $live:ty = $blank:expr; $($name:ident: $stored:ty = $($place:ident).+,)*) => {
        #[derive(Default, PartialEq, serde::Serialize, serde::Deserialize)]
        #[serde(default)]
        struct $record {
            $(#[serde(skip_serializing_if = "is_default")] $name: $stored,)*
        }

        impl Stores<$live> for $record {
            fn store(live: &$live) -> Self {
                Self { $($name: Stores::store(&live.$($place).+),)* }
            }

            // A struct literal cannot name a nested place such as `errors.failed`.
            #[allow(clippy::field_reassign_with_default)]
            fn load(self) -> $live {
                let mut live = $blank;
                $(live.$($place).+ = self.$name.load();)*
                live
            }
        }
    };
}
pub(super) use record;

pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

macro_rules! conversions {
    ($($stored:ty, $live:ty: $store:expr, $load:expr;)*) => {$(
        impl Stores<$live> for $stored {
            fn store(live: &$live) -> Self {
                let store: fn(&$live) -> Self = $store;
                store(live)
            }

            fn load(self) -> $live {
                let load: fn(Self) -> $live = $load;
                load(self)
            }
        }
    )*};
}

conversions! {
    bool, bool: Clone::clone, |same| same;
    u16, u16: Clone::clone, |same| same;
    u32, u32: Clone::clone, |same| same;
    u64, u64: Clone::clone, |same| same;
    String, String: Clone::clone, |same| same;
    IpAddr, IpAddr: Clone::clone, |same| same;
    String, Arc<str>: ToString::to_string, Arc::from;
    u64, Moment: |moment| moment.0, Moment;
    [u64; 2], Span: |span| [span.first.0, span.last.0],
        |[first, last]| Span { first: Moment(first), last: Moment(last) };
    [u64; 2], Weight: |weight| [weight.requests, weight.bytes],
        |[requests, bytes]| Weight { requests, bytes };
    [u64; 2], ClientSet: |set| set.0, ClientSet;
    Histogram, Distribution: |values| (values.buckets().to_vec(), values.sum, values.max),
        |(buckets, sum, max)| Distribution::new(buckets, sum, max);
    String, Command: |command| command.name().to_owned(),
        |name| Command::named(&name).unwrap_or_else(Command::unknown);
    String, Handling: |handling| handling.as_str().to_owned(),
        |name| Handling::named(&name).unwrap_or(Handling::Forwarded);
    String, Option<ValueType>: |known| known.map(ValueType::as_str).unwrap_or_default().to_owned(),
        |name| ValueType::ALL.into_iter().find(|known| known.as_str() == name);
}

/// Each bucket's highest value with its count, the sum of all values, and the largest.
pub(super) type Histogram = (Vec<(u32, u32)>, u64, u64);

impl<Live, Stored: Stores<Live>> Stores<Vec<Live>> for Vec<Stored> {
    fn store(live: &Vec<Live>) -> Self {
        live.iter().map(Stored::store).collect()
    }

    fn load(self) -> Vec<Live> {
        self.into_iter().map(Stored::load).collect()
    }
}

impl<Live, Stored: Stores<Live>> Stores<Option<Live>> for Option<Stored> {
    fn store(live: &Option<Live>) -> Self {
        live.as_ref().map(Stored::store)
    }

    fn load(self) -> Option<Live> {
        self.map(Stored::load)
    }
}

/// A box in a record stands for a value that is shared in memory.
impl<Live, Stored: Stores<Live>> Stores<Arc<Live>> for Box<Stored> {
    fn store(live: &Arc<Live>) -> Self {
        Box::new(Stored::store(live))
    }

    fn load(self) -> Arc<Live> {
        Arc::new(Stored::load(*self))
    }
}
