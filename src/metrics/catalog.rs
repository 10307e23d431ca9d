//! Every metric that keyweir exports. `docs/metrics.md` repeats this table, and a test compares them.

use prometheus::proto::MetricType;

#[derive(Debug)]
pub struct Spec {
    /// Without [`PREFIX`].
    pub name: &'static str,
    pub kind: MetricType,
    pub labels: &'static [&'static str],
    pub help: &'static str,
}

pub const PREFIX: &str = "keyweir_";

macro_rules! catalog {
    ($($metric:ident $kind:ident $name:literal [$($label:ident),*] $help:literal;)*) => {
        #[derive(Clone, Copy, Debug)]
        pub(super) enum Name { $($metric),* }

        /// In the order of `Name`.
        pub const CATALOG: &[Spec] = &[$(Spec {
            name: $name,
            kind: MetricType::$kind,
            labels: &[$(stringify!($label)),*],
            help: $help,
        }),*];
    };
}

catalog! {
    Commands COUNTER "commands_total" [command] "Requests.";
    CommandErrors COUNTER "command_errors_total" [command] "Error replies of every class.";
    Errors COUNTER "errors_total" [class] "Error replies. The class named failed counts the errors that need attention.";
    CommandDuration HISTOGRAM "command_duration_seconds" [command]
        "From a request's arrival to its reply's end, without commands that block on purpose.";
    WorstLatency GAUGE "command_duration_max_seconds" [command]
        "The latency of the slowest request in the last minute.";
    CommandTime COUNTER "command_time_seconds_total" [command]
        "The estimated time that Redis spent on the requests.";
    ReplySize HISTOGRAM "reply_size_bytes" [command] "Size of replies on the wire.";
    RequestBytes COUNTER "request_bytes_total" [] "Size of requests on the wire.";
    Unattributed COUNTER "unattributed_requests_total" []
        "Requests whose reply was not seen, so that its size and latency are missing.";

    HotKeyRequests GAUGE "hot_key_requests_per_second" [db, key]
        "Requests for a hot key over the last minute; a lower bound.";
    HotKeyBytes GAUGE "hot_key_bytes_per_second" [db, key]
        "Bytes in and out for a hot key over the last minute; a lower bound.";
    HotKeyTime GAUGE "hot_key_time_ratio" [db, key]
        "The estimated share of the last minute that Redis spent on a key.";
    HotKeyCached GAUGE "hot_key_cached_ratio" [db, key]
        "The share of a hot key's requests that a cache or coalesce rule answered, if it is not 0.";
    HotKeyExpected GAUGE "hot_key_expected" [db, key]
        "1 for a hot key that belongs to a job queue or is muted, so that alerts can leave it out.";
    BigKeyBytes GAUGE "big_key_bytes" [db, key]
        "The largest value or reply of a key in the last minute.";
    BigKeyElements GAUGE "big_key_elements" [db, key]
        "The most elements that a key was seen to have in the last minute.";
    ScriptRequests GAUGE "script_requests_per_second" [script]
        "Calls of a script or function over the last minute.";
    ScriptTime GAUGE "script_time_ratio" [script]
        "The estimated share of the last minute that Redis spent on a script or function.";
    ClientRequests GAUGE "client_requests_per_second" [client, process]
        "Requests of a client over the last minute; a lower bound.";
    ClientTime GAUGE "client_time_ratio" [client, process]
        "The estimated share of the last minute that Redis spent on a client's requests.";
    Withheld GAUGE "key_series_withheld" []
        "Keys, scripts and clients that the limit on new series keeps out of this scrape.";

    GroupRequests COUNTER "group_requests_total" [group] "Requests for a group's keys.";
    GroupHits COUNTER "group_hits_total" [group] "Reads of a group's keys that found something.";
    GroupMisses COUNTER "group_misses_total" [group]
        "Reads of a group's keys that found nothing, including those that a rule answered.";
    GroupBytes COUNTER "group_bytes_total" [group] "Bytes in and out for a group's keys.";
    GroupTime COUNTER "group_time_seconds_total" [group]
        "The estimated time that Redis spent on a group's keys.";
    GroupMissesExpected GAUGE "group_misses_expected" [group]
        "1 if the group looks like a deny list or is muted, so that alerts can leave it out.";
    Findings GAUGE "findings" [kind, severity] "Findings about the last minute.";

    RuleMatches COUNTER "rule_matches_total" [rule, action, dry_run] "Requests that a rule matched.";
    RuleUnknownSizes COUNTER "rule_unknown_sizes_total" [rule]
        "Requests that a rule let pass because their size was not known.";
    RewriteFallbacks COUNTER "rewrite_fallbacks_total" [rule, reason]
        "Requests that a scan could not answer, so that the rule's fallback applied.";
    RuleHeld COUNTER "rule_held_requests_total" [rule, action, dry_run]
        "Requests that a delay or lease rule made wait.";
    RuleDelayRefusals COUNTER "rule_delay_refusals_total" [rule, dry_run]
        "Requests that a delay rule refused, because they would have waited beyond max_wait.";
    RuleUnchanged COUNTER "rule_unchanged_writes_total" [rule]
        "Writes that a ttl rule matched, but had to forward as they were.";
    CacheRequests COUNTER "cache_requests_total" [rule, result]
        "Reads that an enforced cache or coalesce rule matched, by how they were answered.";
    CacheEstimates COUNTER "cache_estimated_requests_total" [rule, result]
        "The hits and misses that the dry run of a cache rule would have had.";
    CacheBytes GAUGE "cache_bytes" []
        "The memory that the cache uses.";
    CacheTrackingFailures COUNTER "cache_tracking_failures_total" [reason]
        "Tracking connections that failed, so that cache rules could only coalesce.";
    PolicyInfo GAUGE "policy_info" [hash] "1, with the hash of the policy in force.";
    PolicyReloadSuccessful GAUGE "policy_last_reload_successful" []
        "0 while the policy file is rejected and an older policy is in force.";
    PolicyReloads COUNTER "policy_reloads_total" [] "Reloads that put a policy in force.";
    PolicyReloadFailures COUNTER "policy_reload_failures_total" [] "Reloads that were rejected.";

    UpstreamUp GAUGE "upstream_up" [] "Whether the last attempt to connect to Redis succeeded.";
    UpstreamStalled GAUGE "upstream_stalled" []
        "1 while Redis has stopped answering the requests that it was sent.";
    OldestRequest GAUGE "upstream_oldest_request_seconds" []
        "How long the oldest request has waited for Redis, without those that block on purpose.";
    InFlight GAUGE "upstream_requests_in_flight" []
        "Requests that were sent to Redis and have no reply yet.";
    UpstreamConnections GAUGE "upstream_connections" [] "Open connections to Redis.";
    UpstreamConnectErrors COUNTER "upstream_connect_errors_total" []
        "Failed attempts to connect to Redis for a client.";
    ClientConnections GAUGE "client_connections" [] "Open connections from clients.";
    ClientsAccepted COUNTER "client_connections_accepted_total" [] "Connections accepted.";
    ClientsRefused COUNTER "client_connections_refused_total" []
        "Connections turned away: too many clients, no file descriptor, or a failed TLS handshake.";
    ProtocolErrors COUNTER "protocol_errors_total" [] "Connections closed for malformed RESP.";
    OpaqueConnections COUNTER "opaque_connections_total" [reason]
        "Connections whose replies could no longer be matched to requests, as after MONITOR.";
    RefusedWaits COUNTER "refused_waits_total" []
        "WAIT and WAITAOF requests that were refused because of --multiplex.";
    StuckWorkers GAUGE "stuck_workers" [] "Worker threads that have stopped serving their clients.";
    DroppedLogLines COUNTER "log_lines_dropped_total" []
        "Log lines that were dropped because stderr did not take them in time.";
    HistoryPaused GAUGE "history_paused" []
        "1 while the history cannot be written to disk. Only with --data-dir.";
    HistoryBytes GAUGE "history_bytes" [] "The size of the history on disk. Only with --data-dir.";

    BuildInfo GAUGE "build_info" [version] "1, with keyweir's version.";
    StartTime GAUGE "process_start_time_seconds" [] "When keyweir started, since the Unix epoch.";
    Cpu COUNTER "process_cpu_seconds_total" [] "User and system CPU time.";
    Memory GAUGE "process_resident_memory_bytes" [] "Resident memory. Linux only.";
    OpenFiles GAUGE "process_open_fds" [] "Open file descriptors. Linux only.";
    MaxFiles GAUGE "process_max_fds" [] "The limit on open file descriptors.";
}
