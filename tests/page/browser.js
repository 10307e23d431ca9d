// Starts the browser that BROWSER_NAME names, and holds what the page's tests share.

import assert from "node:assert/strict";
import { execSync } from "node:child_process";
import { after, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { chromium, firefox } from "playwright-core";

/** @import { Locator, Page } from "playwright-core" */
/** @import { Overview } from "../../src/page/assets/types.js" */

/** @type {Record<"busy" | "idle" | "open" | "past" | "listen" | "markupKey" | "escapeKey" | "client", string>} */
export const scene = JSON.parse(process.env.SCENE ?? "");

const PATIENCE_MS = 60_000;

/** @param {string} program */
const pathOf = (program) => execSync(`command -v ${program}`).toString().trim();

export const isFirefox = process.env.BROWSER_NAME === "firefox";

// The channel "moz-firefox" drives an ordinary Firefox, through WebDriver BiDi. From version 1.65,
// playwright-core sends it a command that Firefox ESR 153 does not have.
const browser = await (isFirefox
  ? firefox.launch({
      channel: "moz-firefox",
      executablePath: process.env.FIREFOX ?? pathOf("firefox-esr"),
    })
  : chromium.launch({
      executablePath: process.env.CHROMIUM ?? pathOf("chromium"),
      args: ["--disable-gpu", "--disable-quic"],
    }));
after(() => browser.close());

/**
 * A test that also fails on any script error, dialog, CSP violation or request to another origin.
 * @param {string} name
 * @param {string} origin
 * @param {(page: Page) => Promise<void>} steps
 */
export function visit(name, origin, steps) {
  void test(name, async () => {
    const page = await browser.newPage();
    page.setDefaultTimeout(PATIENCE_MS);
    /** @type {string[]} */
    const trouble = [];
    page.on("pageerror", (error) => trouble.push(error.message));
    page.on("dialog", (dialog) => trouble.push(`a dialog: ${dialog.message()}`));
    page.on("request", (it) => it.url().startsWith(origin) || trouble.push(it.url()));
    page.on("console", (it) => /DISCONNECTED|status of 404/.test(it.text()) || trouble.push(it.text()));
    try {
      await page.goto(`${origin}#window=15m`);
      await expectStatus(page, "Live");
      await steps(page);
      assert.deepEqual(trouble, []);
    } finally {
      await page.close();
    }
  });
}

/**
 * @param {Page} page
 * @param {string} word
 */
export const expectStatus = (page, word) => page.getByRole("status").getByText(word).waitFor();

/** @param {Page} page */
export const names = (page) => page.locator("tbody th").allTextContents();

/**
 * The button of a row. A finding can have the same name in its own button, and a busy machine gets
 * findings that an idle one does not.
 * @param {Page} page
 * @param {string | RegExp} name
 */
export const row = (page, name) => page.locator("tbody").getByRole("button", { name });

/**
 * A button that is not a row or a finding, whose text could hold `name` by chance.
 * @param {Page} page
 * @param {string} name
 */
export const button = (page, name) => page.getByRole("button", { name, exact: true });

/**
 * Repeats `check` until it passes, for what the page does not show at once.
 * @param {() => Promise<void>} check
 */
export async function eventually(check) {
  for (const deadline = Date.now() + PATIENCE_MS; Date.now() < deadline; await sleep(100)) {
    if (await check().then(() => true, () => false)) return;
  }
  await check();
}

/**
 * Opens the finding about KEYS. The page itself opens the worst finding, which can change.
 * @param {Page} page
 */
export async function openKeysFinding(page) {
  const finding = page.locator("article[data-id^=keys-command]");
  const headline = finding.getByRole("button", { name: "keys command" });
  await eventually(async () => {
    if ((await headline.getAttribute("aria-expanded")) === "false") await headline.click();
    assert.equal(await headline.getAttribute("aria-expanded"), "true");
  });
  return finding;
}

/** @param {Page} page */
export const focused = (page) => page.locator(":focus").textContent();

/** @param {Locator} locator */
export const text = async (locator) => (await locator.textContent()) ?? "";

/**
 * Makes the page's requests fail until `page.unrouteAll()`.
 * @param {Page} page
 */
export async function disconnect(page) {
  await page.route(/overview/, (route) => route.abort("internetdisconnected"));
  await expectStatus(page, "Disconnected");
}

/**
 * Changes each of keyweir's answers from now on, before the page gets it.
 * @param {Page} page
 * @param {(overview: Overview) => void} change
 */
export function alterAnswers(page, change) {
  return page.route(/overview/, async (route) => {
    // keyweir closes old connections, and Node does not retry a request that meets such a close.
    const answer = await fetch(route.request().url(), { headers: { connection: "close" } });
    const overview = await answer.json();
    change(overview);
    await route.fulfill({ json: overview });
  });
}
