//! Integration tests: the real `keyweir` binary before real servers. One file for each topic.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

pub mod support;

mod main_job;

mod rig;

mod analyze;
mod policy;

mod capacity;

mod counting;

mod findings;

mod lifecycle;

mod startup;

mod survey;

mod survey_faults;

mod tls;

mod admin;
mod fleet;
mod metrics;
mod monitoring;
mod transports;

mod command_table;

mod differential;

mod multiplex;

mod scan;

mod topology;
mod wire;

mod views;
