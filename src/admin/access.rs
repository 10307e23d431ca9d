//! Decides who may see plain key names: only a client on this host whose request names this host.
//!
//! A loopback listener is not enough. A web page can point its own name at 127.0.0.1 (DNS
//! rebinding), and a reverse proxy on this host relays the whole network.

use std::net::IpAddr;

use axum::http::header::HOST;
use axum::http::request::Parts;
use axum::http::uri::Authority;

/// Reverse proxies add these, and some of them put their upstream's address in `Host`.
const RELAYED: [&str; 5] = ["forwarded", "via", "x-forwarded-for", "x-forwarded-host", "x-real-ip"];

/// Whether the request names no host but this one, and shows no sign of having been relayed.
pub(super) fn is_local(request: &Parts) -> bool {
    let headers = &request.headers;
    let local_header =
        |host: &[u8]| Authority::try_from(host).is_ok_and(|host| is_this_host(&host));
    headers.contains_key(HOST)
        && headers.get_all(HOST).iter().all(|host| local_header(host.as_bytes()))
        && request.uri.authority().is_none_or(is_this_host)
        && !RELAYED.iter().any(|name| headers.contains_key(*name))
}

fn is_this_host(authority: &Authority) -> bool {
    let host = authority.host();
    host.eq_ignore_ascii_case("localhost")
        || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

#[cfg(test)]
mod tests {
    use axum::http::Request;

    use super::*;

    fn local(uri: &str, headers: &[(&str, &str)]) -> bool {
        let request = Request::get(uri);
        let request = headers.iter().fold(request, |all, (name, value)| all.header(*name, *value));
        is_local(&request.body(()).unwrap().into_parts().0)
    }

    #[test]
    fn this_machine_is_local_under_each_of_its_names() {
        for host in ["localhost", "LocalHost:9380", "127.0.0.1:1", "127.8.0.1", "[::1]:9380"] {
            assert!(local("/", &[("host", host)]), "{host}");
        }
    }

    #[test]
    fn a_name_that_only_looks_local_is_not() {
        for host in ["", "example.com", "localhost.example.com", "127.0.0.1.example.com", "0.0.0.0"]
        {
            assert!(!local("/", &[("host", host)]), "{host}");
        }
    }

    #[test]
    fn every_place_that_names_a_host_must_be_local() {
        assert!(!local("/", &[]));
        assert!(!local("/", &[("host", "localhost"), ("host", "example.com")]));
        assert!(!local("http://example.com/", &[("host", "localhost")]));
    }

    #[test]
    fn a_relayed_request_is_not_local() {
        assert!(!local("/", &[("host", "127.0.0.1:9380"), ("X-Forwarded-For", "192.0.2.1")]));
    }
}
