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

const HTML: &str = "text/html; charset=utf-8";

const ASSETS: &[(&str, Asset)] =
    &[("/", Asset { content_type: HTML, body: include_str!("assets/index.html") })];

/// The file for a request's path, such as `/` or `/page/app.js`.
pub fn asset(path: &str) -> Option<Asset> {
    ASSETS.iter().find(|(at, _)| *at == path).map(|(_, asset)| *asset)
}
