//! The manual's links lead somewhere, and the README's policy is a valid one.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::keyweir;

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// The anchors that GitHub makes of a page's headings.
fn anchors(page: &Path) -> Vec<String> {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|letter: char| !letter.is_alphanumeric() && !"-_".contains(letter), "")
    };
    fs::read_to_string(page)
        .unwrap()
        .lines()
        .filter(|line| line.starts_with('#'))
        .map(anchor)
        .collect()
}

#[test]
fn every_link_has_its_target() {
    let docs = fs::read_dir(root().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages =
        docs.chain(["README.md", "CHANGELOG.md", "CONTRIBUTING.md"].map(|name| root().join(name)));
    for page in pages.filter(|page| page.extension().is_some_and(|ending| ending == "md")) {
        let text = fs::read_to_string(&page).unwrap();
        let links = text.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        for link in links.filter(|link| !link.starts_with("http")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target: PathBuf =
                if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            assert!(target.exists(), "{page:?} links to {link}");
            assert!(
                anchor.is_empty() || anchors(&target).contains(&anchor.to_owned()),
                "{page:?} links to {link}"
            );
        }
    }
}

#[test]
fn the_readmes_policy_caches_its_hot_key() {
    let readme = fs::read_to_string(root().join("README.md")).unwrap();
    let policy = tempfile::NamedTempFile::new().unwrap();
    fs::write(&policy, readme.split("```toml\n").nth(1).unwrap().split("```").next().unwrap())
        .unwrap();
    let path = policy.path().to_str().unwrap();
    let explained = keyweir(&["explain", "--policy", path, "GET", "product:42"]);
    assert!(explained.success().starts_with("cache"));
}
