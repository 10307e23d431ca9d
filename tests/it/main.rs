//! Integration tests: the real `keyweir` binary before real servers. One file for each topic.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

pub mod support;

mod admin;
mod analyze;
mod capacity;
mod command_table;
mod counting;
mod differential;
mod extremes;
mod fleet;
mod guide;
mod harm;
mod history;
mod lifecycle;
mod logging;
mod main_job;
mod manual;
mod metrics;
mod monitoring;
mod multiplex;
mod policy;
mod purge;
mod remedies;
mod rig;
mod scan;
mod scenarios;
mod stall;
mod startup;
mod survey;
mod survey_faults;
mod tls;
mod topology;
mod transports;
mod views;
mod wire;
