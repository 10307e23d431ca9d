// The page in Chromium, before the proxies that tests/it/views/page.rs starts.

import assert from "node:assert/strict";
import { execSync } from "node:child_process";
import { after, test } from "node:test";

import axe from "axe-core";
import { chromium } from "playwright-core";

/** @import { Locator, Page } from "playwright-core" */

/** @type {Record<"busy" | "idle" | "markupKey" | "escapeKey" | "client", string>} */
const scene = JSON.parse(process.env.SCENE ?? "");

const browser = await chromium.launch({
  executablePath: process.env.CHROMIUM ?? execSync("command -v chromium").toString().trim(),
  args: ["--disable-gpu", "--disable-quic"],
});
after(() => browser.close());

/**
 * A test that also fails on any script error, dialog, CSP violation or request to another origin.
 * @param {string} name
 * @param {string} origin
 * @param {(page: Page) => Promise<void>} steps
 */
function visit(name, origin, steps) {
  void test(name, async () => {
    const page = await browser.newPage({ permissions: ["clipboard-read"] });
    page.setDefaultTimeout(60_000);
    /** @type {string[]} */
    const trouble = [];
    page.on("pageerror", (error) => trouble.push(error.message));
    page.on("dialog", (dialog) => trouble.push(`a dialog: ${dialog.message()}`));
    page.on("request", (it) => it.url().startsWith(origin) || trouble.push(it.url()));
    page.on("console", (it) => /DISCONNECTED/.test(it.text()) || trouble.push(it.text()));
    try {
      await page.goto(`${origin}#window=15m`);
      await page.getByRole("status").getByText("Live").waitFor();
      await steps(page);
      assert.deepEqual(trouble, []);
    } finally {
      await page.close();
    }
  });
}

/** @param {Page} page */
const names = (page) => page.locator("tbody th").allTextContents();

/** @param {Page} page */
const focused = (page) => page.locator(":focus").textContent();

/** @param {Locator} locator */
const text = async (locator) => (await locator.textContent()) ?? "";

/**
 * Waits until the page has drawn an answer that came after this call.
 * @param {Page} page
 */
async function refresh(page) {
  await page.waitForResponse(/overview/);
  await page.waitForResponse(/overview/);
}

/** @param {Page} page */
async function assertAccessible(page) {
  await page.evaluate(axe.source);
  /** @type {import("axe-core").AxeResults} */
  const { violations } = await page.evaluate("axe.run({ preload: false })");
  const faults = violations.flatMap(({ id, nodes }) => nodes.map(({ html }) => `${id}: ${html}`));
  assert.deepEqual(faults, []);
}

visit("awkward names stay text, and a key's detail says who", scene.busy, async (page) => {
  assert.deepEqual(await names(page), [scene.markupKey, scene.escapeKey, "config:blob"]);
  await page.locator("tbody tr").first().click();
  const detail = await text(page.getByRole("dialog", { name: scene.markupKey }));
  for (const part of [`${scene.client} · 127.0.0.1`, "CommandsGET", "Since", "hot key reads"]) {
    assert.ok(detail.includes(part), `${part} is missing from ${detail}`);
  }
  await page.getByRole("button", { name: "Close" }).click();
  for (const tab of await page.getByRole("tab").all()) {
    await tab.click();
    await page.locator("tbody tr").first().click();
    assert.equal(await page.locator("body :is(script, b, img[src=x])").count(), 0);
    await page.keyboard.press("Escape");
  }
  assert.equal(await page.locator(".chart:has(polyline)").count(), 4);
});

visit("a finding's rule can be copied", scene.busy, async (page) => {
  const finding = page.locator("article", { hasText: "keys command" });
  const headline = finding.getByRole("button").first();
  if ((await headline.getAttribute("aria-expanded")) === "false") await headline.click();
  await finding.getByRole("button", { name: "Copy rule" }).click();
  await finding.getByRole("button", { name: "Copied" }).waitFor();
  const copied = String(await page.evaluate("navigator.clipboard.readText()"));
  assert.match(copied, /^\[\[rule\]\]\n(.*\n)*action = "scan"/);
  assert.equal(copied.trim(), (await text(finding.locator("pre"))).trim());
});

visit("the keyboard alone sorts, filters and opens a row", scene.busy, async (page) => {
  const { keyboard } = page;
  await page.getByRole("button", { name: "Bytes/s" }).press("Enter");
  assert.equal((await names(page))[0], "config:blob");
  await keyboard.press("Enter");
  assert.equal((await names(page)).at(-1), "config:blob");

  await keyboard.type("/CHECKOUT\n");
  assert.deepEqual(await names(page), ["config:blob"]);
  await refresh(page);
  assert.equal(await focused(page), "config:blob");
  await keyboard.press("Enter");
  assert.match(await text(page.getByRole("dialog")), /As a big key/);
  await keyboard.press("Escape");
  assert.equal(await focused(page), "config:blob");

  await keyboard.press("1");
  await keyboard.press("ArrowRight");
  assert.equal(await focused(page), "Big keys 1");
  await page.reload();
  await page.getByRole("tab", { name: "Big keys 1", selected: true }).waitFor();
  await keyboard.type("/nothing");
  await page.getByText("Nothing matches the filter").waitFor();
  await keyboard.press("Escape");
  await keyboard.press("j");
  assert.equal(await page.locator(".finding > :focus").count(), 1);
  await keyboard.press("p");
  await page.getByRole("status").getByText("Paused").waitFor();
  await Promise.all([page.waitForRequest(/window=1m/), keyboard.press("w")]);
});

visit("both themes are accessible, and the page fits a phone", scene.busy, async (page) => {
  const background = () => page.evaluate("getComputedStyle(document.body).backgroundColor");
  const light = await background();
  await assertAccessible(page);
  await page.emulateMedia({ colorScheme: "dark" });
  assert.notEqual(await background(), light);
  await assertAccessible(page);
  await page.getByRole("button", { name: "Theme" }).click();
  await page.reload();
  assert.equal(await background(), light);

  await page.setViewportSize({ width: 340, height: 700 });
  await page.locator("tbody").waitFor();
  assert.equal(await page.evaluate("document.documentElement.scrollWidth"), 340);
});

visit("the last figures stay while keyweir is out of reach", scene.busy, async (page) => {
  await page.context().setOffline(true);
  await page.getByRole("status").getByText("Disconnected").waitFor();
  assert.match(await text(page.getByRole("alert")), /These figures are from \d\d:\d\d/);
  assert.equal((await names(page)).length, 3);
  await page.context().setOffline(false);
  await page.getByRole("status").getByText("Live").waitFor();
  assert.equal(await page.locator(".notice").count(), 0);
});

visit("a proxy without traffic or Redis says so", scene.idle, async (page) => {
  await page.getByText("No traffic in this window").waitFor();
  await page.getByText("No hot keys").waitFor();
  assert.match(await text(page.getByRole("alert")), /cannot reach Redis at 127\.0\.0\.1:\d+/);
  assert.doesNotMatch(await text(page.locator("main")), /NaN|undefined|null|Infinity/);
});
