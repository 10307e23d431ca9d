//! The page at `/`: static files compiled into the binary.
//!
//! They load nothing from elsewhere and hold no data: the page reads `api/v1/overview` by a relative
//! URL, so it also works under the path prefix of a reverse proxy.

/// Sent with every asset. Trusted Types make the browser refuse any string used as markup, so a key
/// name stays text even if a script here were to forget that.
pub const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'none'; require-trusted-types-for 'script'";

#[derive(Clone, Copy, Debug)]
pub struct Asset {
    pub content_type: &'static str,
    pub body: &'static str,
}

/// Files of one type, each with the path that it is served at.
macro_rules! files {
    ($($name:literal),+) => {
        &[$((concat!("/page/", $name), include_str!(concat!("assets/", $name)))),+]
    };
}

const FILES: [(&str, &[(&str, &str)]); 4] = [
    ("text/html; charset=utf-8", &[("/", include_str!("assets/index.html"))]),
    ("image/svg+xml", files!("icon.svg")),
    (
        "text/css; charset=utf-8",
        files!("base.css", "charts.css", "detail.css", "findings.css", "table.css"),
    ),
    (
        "text/javascript; charset=utf-8",
        files!(
            "app.js",
            "charts.js",
            "detail.js",
            "dom.js",
            "figure.js",
            "findings.js",
            "parts.js",
            "poll.js",
            "rankings.js",
            "render.js",
            "state.js",
            "table.js",
            "timeline.js"
        ),
    ),
];

/// The file for a request's path, such as `/` or `/page/app.js`.
pub fn asset(path: &str) -> Option<Asset> {
    FILES.into_iter().find_map(|(content_type, files)| {
        let (_, body) = files.iter().find(|(at, _)| *at == path)?;
        Some(Asset { content_type, body })
    })
}
