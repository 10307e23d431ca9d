// Going back in time, on a proxy that has been restarted since its incident.

import assert from "node:assert/strict";

import { button, expectStatus, names, scene, text, visit } from "./browser.js";

/** @import { Page } from "playwright-core" */

/** @param {Page} page */
async function expectTheIncident(page) {
  await expectStatus(page, "Past");
  await page.locator("article", { hasText: /hot key reads.*offer:42.*flash-sale/ }).waitFor();
  await page.getByRole("tab", { name: "Hot keys" }).click();
  assert.deepEqual(await names(page), ["offer:42"]);
}

visit("a click on a marked incident shows it, and the link holds it", scene.past, async (page) => {
  await button(page, "All").click();
  // The page asks again only once it has drawn an answer. Each one rescales the charts.
  await page.waitForResponse(/timeline/);
  await page.waitForRequest(/overview/);
  await page.keyboard.press("p");
  assert.deepEqual(await names(page), []);
  await page.locator(".chart .event").first().waitFor({ state: "attached" });
  // The lines of events and of the pointer can lie over the band, and a click on them counts too.
  await page.locator(".chart .incident").first().click({ force: true });
  await expectTheIncident(page);
  assert.match(page.url(), /at=\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ&zoom=all/);
  await page.reload();
  await expectTheIncident(page);
  assert.doesNotMatch(await text(page.locator("main")), /NaN|undefined|null|Infinity/);

  await page.getByRole("button", { name: "Back to live" }).click();
  await expectStatus(page, "Live");
  assert.doesNotMatch(page.url(), /at=/);
});

visit("the incidents tab leads to an incident's peak", scene.past, async (page) => {
  await page.keyboard.press("9");
  const incident = page.locator("tbody tr", { hasText: "hot key reads" });
  await incident.getByRole("button", { name: "offer:42" }).click();
  assert.match(await text(page.getByRole("dialog")), /requests a second/);
  await page.getByRole("button", { name: "Show its peak" }).click();
  await expectTheIncident(page);
});

visit("a time outside the history gets its range, and no figures", scene.past, async (page) => {
  await page.evaluate("location.hash = 'at=2020-01-01T00:00:00Z'");
  await page.getByText(/outside the history, which runs from/).waitFor();
  assert.ok(await page.locator("#rankings").isHidden());
  await page.getByRole("button", { name: "Back to live" }).click();
  await expectStatus(page, "Live");
});
