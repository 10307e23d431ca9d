// Finding a row, and getting back to it: the filter, links, the Back button and the keyboard.

import assert from "node:assert/strict";

import { alterAnswers, button, disconnect, eventually, expectStatus, focused } from "./browser.js";
import { names, openKeysFinding, row, scene, text, visit } from "./browser.js";

/** @import { Locator, Page } from "playwright-core" */

/**
 * @param {Page} page
 * @param {Locator} locator
 */
function assertInView(page, locator) {
  return eventually(async () => {
    const [box, view] = [await locator.boundingBox(), page.viewportSize()];
    assert.ok(box && view);
    const isInside = box.x >= 0 && box.x + box.width <= view.width;
    assert.ok(isInside && box.y >= 0 && box.y + box.height <= view.height, JSON.stringify(box));
  });
}

visit("on an open port the filter finds a key that is not loaded", scene.open, async (page) => {
  assert.match(await text(page.getByRole("alert")), /masked/);
  // On a busy machine one delayed reply can put any key among those with the most of Redis's time.
  await alterAnswers(page, (overview) => (overview.hot_keys_by_time = []));
  await eventually(async () => assert.ok(!(await names(page)).includes("rare:key")));
  await page.keyboard.type("p/RARE");
  await page.getByText("None of the loaded rows matches").waitFor();
  await button(page, "Resume").click();
  await row(page, "rare:key").click();
  assert.match(await text(page.getByRole("dialog")), /Requests10/);
});

visit("a link holds the sort order, and Back undoes a change of tab", scene.busy, async (page) => {
  const heading = page.getByRole("button", { name: "Bytes/s" });
  await heading.click();
  await heading.click();
  await page.getByRole("tab", { name: "Clients" }).click();
  await page.evaluate("history.back()");
  await page.getByRole("tab", { name: "Hot keys", selected: true }).waitFor();
  await page.reload();
  await page.locator("[aria-sort=ascending]", { hasText: "Bytes/s" }).waitFor();
  assert.equal((await names(page)).at(-1), "config:blob");
});

visit("on a phone, a link or a finding brings its rows into view", scene.busy, async (page) => {
  await page.setViewportSize({ width: 340, height: 600 });
  await page.goto(`${scene.busy}?fresh#tab=rules&window=15m`);
  await assertInView(page, row(page, "watch-get"));
  await assertInView(page, page.getByRole("tab", { selected: true }));
  assert.match(await text(page.locator(".about")), /whatever the window/);

  const finding = await openKeysFinding(page);
  await finding.getByRole("button", { name: "Find in the rankings" }).click();
  await assertInView(page, page.locator("tbody button", { hasText: "KEYS" }).first());
  await assertInView(page, page.getByRole("tab", { selected: true }));
});

visit("the pressed window is that of the figures", scene.busy, async (page) => {
  const pressed = () => text(page.locator("[aria-pressed=true]"));
  await page.keyboard.press("p");
  await page.evaluate("location.hash = 'window=5m'");
  await page.locator(".requested").waitFor();
  assert.equal(await pressed(), "15m");
  await page.keyboard.press("p");
  await page.getByRole("button", { name: "5m", exact: true, pressed: true }).waitFor();

  await disconnect(page);
  await button(page, "1m").click();
  assert.equal(await pressed(), "5m");
  await page.unrouteAll();
  await expectStatus(page, "Live");
  await page.getByRole("button", { name: "1m", exact: true, pressed: true }).waitFor();
});

visit("when the focused row drops out, the next one takes over", scene.busy, async (page) => {
  const leaving = row(page, scene.escapeKey);
  await leaving.focus();
  await alterAnswers(page, (overview) => {
    for (const keys of [overview.hot_keys, overview.hot_keys_by_bytes, overview.hot_keys_by_time]) {
      keys.splice(0, keys.length, ...keys.filter(({ key }) => key !== scene.escapeKey));
    }
  });
  await leaving.waitFor({ state: "detached" });
  assert.equal(await focused(page), "config:blob");
  await page.keyboard.press("k");
  assert.equal(await focused(page), scene.markupKey);
});

visit("an answer that comes during a click does not move its target", scene.busy, async (page) => {
  // The press comes from inside the page, at the very moment that the next answer arrives.
  await page.evaluate(`{
    const { json } = Response.prototype;
    Response.prototype.json = async function () {
      const answer = await json.call(this);
      const top = () => document.getElementById("tabs").offsetTop;
      const before = top();
      answer.notes.push("This moves the tabs.");
      dispatchEvent(new PointerEvent("pointerdown"));
      setTimeout(() => (document.body.dataset.moved ??= top() - before));
      return answer;
    };
  }`);
  assert.equal(await page.locator("body[data-moved]").getAttribute("data-moved"), "0");
  await page.getByText("This moves the tabs.").waitFor();
});
