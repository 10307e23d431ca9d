//! `keyweir run`: binds the listeners and joins the parts.
//!
//! Everything that can be wrong with the settings is found before the first client is accepted.

use std::io;
use std::net::SocketAddr;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tracing::{error, info};

use super::logging::Log;
use crate::admin::Admin;
use crate::clock::Moment;
use crate::config::{self, Flags, LogFormat, Settings};
use crate::history::History;
use crate::key::Naming;
use crate::net::{Acceptor, Address, ConnectOptions, Connector, ListenTls, Listener, TlsFiles};
use crate::overview::Sources;
use crate::policy::LivePolicy;
use crate::proxy::{Node, Server, StopSignals, Workers, run_until_stopped};
use crate::session::Shared;
use crate::stats::{Health, StatsRegistry};
use crate::topology::{Endpoint, Sides, Topology};

pub fn run(flags: Flags) -> Result<ExitCode> {
    let settings = flags.into_settings()?;
    let health = Arc::new(Health::default());
    let log = Log::start(settings.log_format, settings.log_level, Arc::clone(&health))?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(serve(&settings, health));
    match &outcome {
        Ok(()) => {}
        Err(cause) if settings.log_format == LogFormat::Json => error!("{cause:#}"),
        Err(cause) => log.push(format!("error: {cause:#}\n").into_bytes()),
    }
    log.finish();
    Ok(if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

async fn serve(settings: &Settings, health: Arc<Health>) -> Result<()> {
    let signals = StopSignals::catch()?;
    let history = Arc::new(History::open(settings.data_dir.as_deref(), settings.history)?);
    let naming = Naming::new(&settings.naming());
    let policy = settings.policy.as_ref().map(|path| LivePolicy::load(path, naming.clone()));
    let policy = Arc::new(policy.transpose()?.unwrap_or_default());
    let acceptor = acceptor(settings)?;
    let listener = bind(&settings.listen, "--listen")?;
    let admin_listeners = settings.admin.iter().map(|address| bind(address, "--admin"));
    let admin_listeners = admin_listeners.collect::<Result<Vec<_>>>()?;
    let connector = connector(settings, &listener).await?;
    config::keep_fresh(Arc::clone(&policy), acceptor.tls.clone(), connector.tls().cloned())?;

    let upstream = Arc::new(Node::new(0, connector, Arc::clone(&health)));
    let (opener, new_listeners) = unbounded_channel();
    let topology = Arc::new(topology(settings, &listener, Arc::clone(&upstream), opener.clone()));
    let nodes = Arc::clone(&topology);
    let node_names = Arc::new(move |id| nodes.cluster_node_name(id));
    let stats = StatsRegistry::new(settings.threads.0, settings.findings, &naming, node_names);
    let shared = Shared::new(
        Arc::clone(&policy),
        topology,
        Arc::clone(&health),
        (settings.scan, settings.cache),
    );
    let workers =
        Workers::start(&Arc::new(shared), stats.workers(), settings.multiplex, &acceptor)?;

    let (version, address) = (env!("CARGO_PKG_VERSION"), listener.address());
    info!("keyweir {version} for Redis at {} is listening on {address}", settings.upstream);
    for listener in &admin_listeners {
        match listener.address() {
            socket @ Address::Unix(_) => info!("admin on {socket}"),
            port => info!("admin on http://{port}"),
        }
    }
    let listen = address.clone();
    let server = Server::new(workers, Arc::clone(&health), settings.max_clients.get());
    opener.send((listener, Arc::clone(&upstream)))?;
    tokio::spawn(upstream.keep_checking());
    let (upstream, started) = (settings.upstream.clone(), Moment::now());
    let mutes = settings.mute.to_vec();
    let sources = Sources {
        stats,
        health,
        policy,
        history: Arc::clone(&history),
        mutes,
        naming,
        listen,
        upstream,
        started,
    };
    sources.start_history()?;
    let admin = Admin::start(admin_listeners, sources)?;
    run_until_stopped(server, new_listeners, signals, settings.grace_period.0, || {
        admin.set_closing()
    })
    .await;
    history.finish();
    Ok(())
}

fn bind(address: &Address, flag: &str) -> Result<Listener> {
    Listener::bind(address).with_context(|| format!("cannot listen on {address} ({flag})"))
}

fn acceptor(settings: &Settings) -> Result<Acceptor> {
    let (listen, files) = (&settings.listen, settings.listen_tls());
    ensure!(
        listen.is_tls() || files == TlsFiles::default(),
        "TLS settings are given, but the listener {listen} is not a rediss:// address"
    );
    Ok(Acceptor {
        tls: listen.is_tls().then(|| ListenTls::load(files)).transpose()?.map(Arc::new),
        handshake_timeout: settings.handshake_timeout,
        keepalive: settings.keepalive,
    })
}

/// Refuses an upstream that is keyweir itself, and one whose protected mode `listener` would defeat.
async fn connector(settings: &Settings, listener: &Listener) -> Result<Connector> {
    let (upstream, listen, bound) =
        (&settings.upstream, listener.address(), listener.socket_address());
    let is_public = bound.is_some_and(|bound| !bound.ip().to_canonical().is_loopback());
    let refuse_local = is_public && !settings.allow_remote_clients;
    // The connector checks again each time, for a name that comes to mean this host later.
    let options = ConnectOptions { refuse_local, ..settings.connect_options() };
    let connector = Connector::new(upstream.clone(), options)?;
    let local = connector.local_ports().await;

    let is_ours = |port: &SocketAddr| {
        bound.is_some_and(|bound| {
            let any = bound.ip().is_unspecified() || port.ip().is_unspecified();
            bound.port() == port.port() && (any || bound.ip() == port.ip())
        })
    };
    ensure!(
        upstream != listen && !local.iter().any(is_ours),
        "the upstream {upstream} is keyweir's own listener"
    );
    ensure!(
        !refuse_local || (local.is_empty() && !matches!(upstream, Address::Unix(_))),
        "other hosts can reach {listen}, and Redis at {upstream} would treat them all as local \
         clients, which defeats its protected mode. Listen on 127.0.0.1, or, if Redis has a \
         password or the network is trusted, pass --allow-remote-clients"
    );
    Ok(connector)
}

/// Each announced node gets a listener like `listener`, and a connector like `upstream`'s.
fn topology(
    settings: &Settings,
    listener: &Listener,
    upstream: Arc<Node>,
    opener: UnboundedSender<(Listener, Arc<Node>)>,
) -> Topology {
    let sides = Sides {
        listen: listener.socket_address(),
        listen_tls: settings.listen.is_tls(),
        upstream: match &settings.upstream {
            Address::Tcp { host, port, .. } => Some(Endpoint { host: host.clone(), port: *port }),
            Address::Unix(_) => None,
        },
        upstream_tls: settings.upstream.is_tls(),
    };
    let listen = listener.address().clone();
    let open = move |id, announced: &Endpoint, port| {
        let Address::Tcp { host, tls, .. } = listen.clone() else {
            return Err(io::ErrorKind::Unsupported.into());
        };
        let listener = Listener::bind(&Address::Tcp { host, port, tls })?;
        let node = upstream.sibling(id, &announced.host, announced.port);
        info!("node {} is served on {}", node.connector().address(), listener.address());
        opener.send((listener, Arc::new(node))).or(Err(io::Error::other("keyweir is stopping")))
    };
    Topology::new(settings.cluster.clone(), sides, Box::new(open))
}
