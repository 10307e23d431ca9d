//! `keyweir run`: binds the listeners and joins the parts.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tracing::info;

use crate::admin::Admin;
use crate::net::{Acceptor, Address, ConnectOptions, Connector, Listener};
use crate::proxy::{Gate, Node, Pool, StopSignals};
use crate::session::Common;
use crate::stats::Health;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[arg(long, default_value = "127.0.0.1:6380")]
    listen: Address,
    #[arg(long, default_value = "127.0.0.1:6379")]
    upstream: Address,
    #[arg(long, default_value = "127.0.0.1:9380")]
    admin: Vec<Address>,
    #[arg(long)]
    policy: Option<PathBuf>,
    #[arg(long, default_value_t = 1)]
    threads: usize,
    #[arg(long)]
    multiplex: bool,
}

pub fn run(args: Args) -> Result<ExitCode> {
    super::logging::start(Default::default(), Default::default());
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(serve(args))?;
    Ok(ExitCode::SUCCESS)
}

async fn serve(args: Args) -> Result<()> {
    let signals = StopSignals::catch()?;
    let health = Arc::new(Health::default());
    let options = ConnectOptions::default();
    let acceptor =
        Acceptor { tls: None, handshake_timeout: options.timeout, keepalive: options.keepalive };
    let node = Arc::new(Node::new(0, Connector::new(args.upstream, options)?, health.clone()));
    let listener = Listener::bind(&args.listen)
        .with_context(|| format!("cannot listen on {}", args.listen))?;
    let common = Common::new(Arc::default(), Arc::default(), health.clone(), Default::default());
    let stats = (0..args.threads).map(|_| Arc::default());
    let pool = Pool::start(&Arc::new(common), stats, args.multiplex, &acceptor)?;
    info!("listening on {}", listener.address());
    let (opener, entrances) = tokio::sync::mpsc::unbounded_channel();
    opener.send((listener, node.clone()))?;
    tokio::spawn(node.keep_checking());
    let bind = |at| Listener::bind(at).with_context(|| format!("cannot listen on {at}"));
    let admin = Admin::start(args.admin.iter().map(bind).collect::<Result<_>>()?)?;
    let grace = Duration::from_secs(20);
    Gate::new(pool, health, 10_000).run(entrances, signals, grace, || admin.set_closing()).await;
    Ok(())
}
