// The page in a browser, in front of the proxies that tests/it/views/page.rs starts.

import assert from "node:assert/strict";

import axe from "axe-core";

import { alterAnswers, button, disconnect, eventually, expectStatus, focused } from "./browser.js";
import { isFirefox, names, openKeysFinding, row, scene, text, visit } from "./browser.js";
import "./history.js";
import "./navigation.js";

/** @import { Locator, Page } from "playwright-core" */

/**
 * Waits until the page has drawn an answer that came after this call.
 * @param {Page} page
 */
async function refresh(page) {
  await page.waitForResponse(/overview/);
  await page.waitForResponse(/overview/);
}

/** @param {Locator} locator */
const overflow = (locator) => locator.evaluate((it) => it.scrollWidth - it.clientWidth);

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
  await button(page, "Close").click();
  for (const tab of await page.getByRole("tab").all()) {
    await tab.click();
    await page.locator("tbody tr").first().click();
    assert.equal(await page.locator("body :is(script, b, img[src=x])").count(), 0);
    await page.keyboard.press("Escape");
  }
  await eventually(async () => assert.equal(await page.locator(".chart:has(polyline)").count(), 4));
});

visit("a finding's rule can be copied", scene.busy, async (page) => {
  const finding = await openKeysFinding(page);
  await finding.getByRole("button", { name: "Copy rule" }).click();
  await finding.getByRole("button", { name: "Copied" }).waitFor();
  await page.evaluate("document.body.appendChild(document.createElement('textarea')).focus()");
  await page.keyboard.press("Control+v");
  const copied = await page.locator("textarea").inputValue();
  assert.match(copied, /^(#.*\n)*\[\[rule\]\]\n(.*\n)*action = "scan"\n(.*\n)*$/);
  assert.equal(copied, await text(finding.locator("pre")));

  await alterAnswers(page, ({ findings }) => findings.forEach((it) => (it.rule &&= "# other\n")));
  await finding.getByRole("button", { name: "Copy rule" }).waitFor();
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
  await expectStatus(page, "Paused");
  await Promise.all([page.waitForRequest(/window=1m/), keyboard.press("w")]);
});

visit("both themes are accessible, and the page fits a phone", scene.busy, async (page) => {
  const background = () => page.evaluate("getComputedStyle(document.body).backgroundColor");
  const light = await background();
  // axe takes many steps, and would misjudge a page that changed between them.
  /** @type {string | undefined} */
  let first;
  await alterAnswers(page, (it) => Object.assign(it, JSON.parse((first ??= JSON.stringify(it)))));
  await refresh(page);
  await assertAccessible(page);
  // A test cannot change the system's theme in Firefox, so there it uses the page's own switch.
  await (isFirefox ? page.keyboard.press("t") : page.emulateMedia({ colorScheme: "dark" }));
  assert.notEqual(await background(), light);
  await assertAccessible(page);
  await button(page, "Theme").click();
  await page.reload();
  assert.equal(await background(), light);

  await page.setViewportSize({ width: 340, height: 700 });
  await page.locator("tbody").waitFor();
  assert.equal(await overflow(page.locator("html")), 0);

  // After midnight, each time of the day before has a date, and is wider.
  await page.evaluate("{ const { now } = Date; Date.now = () => now() + 24 * 3600e3; }");
  await page.locator(".axis", { hasText: /[A-Z][a-z]{2} \d/ }).first().waitFor();
  assert.equal(await overflow(page.locator("html")), 0);
});

visit("the table of clients fits a laptop, with each name whole", scene.busy, async (page) => {
  await page.setViewportSize({ width: 1440, height: 900 });
  const who = { process: "python3 checkout_worker.py", pid: 1234567, library: "redis-py" };
  await alterAnswers(page, ({ clients }) => {
    for (const it of clients) Object.assign(it, who, { cached: 35172, refused: 1200, error_bound: 9 });
  });
  await page.getByRole("tab", { name: "Clients" }).click();
  const name = row(page, /^checkout .* redis-py$/).first().locator("code");
  assert.equal(await overflow(name), 0);
  assert.equal(await overflow(page.locator(".scroller")), 0);
});

visit("the last figures stay while keyweir is out of reach", scene.busy, async (page) => {
  await disconnect(page);
  assert.match(await text(page.getByRole("alert")), /These figures are from \d\d:\d\d/);
  assert.equal((await names(page)).length, 3);
  await page.unrouteAll();
  await expectStatus(page, "Live");
  assert.equal(await page.locator(".notice").count(), 0);
});

visit("a proxy without traffic or Redis says so", scene.idle, async (page) => {
  await page.getByText("No traffic in this window").waitFor();
  await page.getByText(`Point a client at keyweir on ${scene.listen}.`).waitFor();
  await page.getByText("No hot keys").waitFor();
  assert.match(await text(page.getByRole("alert")), /cannot reach Redis at 127\.0\.0\.1:\d+/);
  assert.doesNotMatch(await text(page.locator("main")), /NaN|undefined|null|Infinity/);
});

visit("a stalled Redis is neither live nor a lack of traffic", scene.idle, async (page) => {
  await alterAnswers(page, ({ proxies }) => {
    for (const proxy of proxies) proxy.upstream_stalled_since = Date.now() * 1000;
  });
  await expectStatus(page, "Redis stalled");
  assert.match(await text(page.getByRole("alert")), /has not answered since \d\d:\d\d/);
  assert.doesNotMatch(await text(page.locator("body")), /Live|No traffic/);
});

visit("a script shows its time, its keys and its process", scene.open, async (page) => {
  await page.keyboard.press("8");
  await row(page, /^[0-9a-f]{40}$/).click();
  const detail = await text(page.getByRole("dialog"));
  for (const part of [/Redis time~\d/, /Calls10/, /pid \d+/, /declared keysitem:1/]) {
    assert.match(detail, part);
  }
});

visit("a cached key shows what reached Redis, and its rules their hits", scene.open, async (page) => {
  await page.locator(".chart .legend", { hasText: /\d to Redis/ }).waitFor();
  await row(page, "offer:42").click();
  assert.match(await text(page.getByRole("dialog")), /To Redis\/s.*Cached9\d\d/);
  await page.keyboard.press("Escape");
  await page.getByRole("tab", { name: "Rules" }).click();
  assert.match(await text(page.locator("tr", { hasText: "trial" })), /dry run.*~99\.\d%~99\d/);
  await row(page, "offers").click();
  assert.match(await text(page.getByRole("dialog")), /Hit ratio9\d.*9\d\d answered from memory/);
});
